"""Folds, baselines and verdicts, on whole runs."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets
from benchmarks import validation as figures
from benchmarks.validation_reference import score_errors
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Numeric, Schema, Target
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation import cross_validation, importance
from hedgerow.jobs.validation.folds import NOT_SCORED, ValidationPlan
from hedgerow.outcomes.task import Task
from hedgerow.settings import resolve
from tests.support import patients, shares, site_configs

EXACT = {"perturb": False, "min-category-count": 1}


def task_of(labels, numbers=None, groups=None, seed=0):
    labels = np.asarray(labels)
    numbers = np.zeros((len(labels), 1)) if numbers is None else numbers
    columns = tuple(Numeric(f"x{i}", 0.0, 1.0, -9.0, 9.0, np.zeros(1), np.zeros(1), 0) for i in range(numbers.shape[1]))
    counts = np.bincount(labels[labels >= 0], minlength=2)
    schema = Schema(columns, (), (Target("y", tuple(map(str, range(len(counts)))), counts, 1),), len(labels), {})
    return Task(schema, Rows(numbers, np.empty((len(labels), 0), np.int32)), labels[:, None], groups, seed)


def verdicts(metrics, view, target="y"):
    return [site[view]["verdict"] for site in metrics["joining"][target]["sites"].values()]


@pytest.mark.parametrize(
    ("labels", "sites", "keys", "expected"),
    [
        (900, 4, {}, ("folds", 5)),
        (9000, 4, {}, ("hold-out", 1)),
        (900, 400, {}, ("hold-out", 1)),
        (900, 4, {"method": "smudc"}, ("hold-out", 1)),
        (9000, 4, {"folds": 3}, ("folds", 3)),
        (12, 4, {}, ("folds", 4)),
        (12, 4, {"folds": 1}, ("folds", 4)),
        (5, 4, {}, ("none", 0)),
        (900, 4, {"folds": 0}, ("none", 0)),
        (900, 4, {"leave-site-out": True}, ("leave-site-out", 4)),
        (900, 30, {"leave-site-out": True}, ("leave-site-out", 30)),
        (900, 31, {"leave-site-out": True}, ("leave-site-out", 10)),
    ],
)
def test_the_design_follows_the_job(labels, sites, keys, expected):
    design = ValidationPlan.choose(labels, resolve({"target": "y", **keys}), sites, units=labels)
    assert (design.name, design.fits) == expected


def test_leaving_a_site_out_needs_two_sites():
    with pytest.raises(BadInput, match="takes 2 sites or more"):
        ValidationPlan.choose(100, resolve({"target": "y", "leave-site-out": True}), 1)


def test_only_sites_that_reach_the_floor_get_a_fold_of_their_own():
    assert ValidationPlan("leave-site-out", 4).site_folds(np.array([False, True, False, True])).tolist() == [1, 1, 1, 3]
    folds = ValidationPlan("leave-site-out", 10).site_folds(np.arange(40) % 10 == 1)
    assert folds[1::10].tolist() == [0, 1, 2, 3]
    assert np.bincount(folds).tolist() == [37, 1, 1, 1]


def test_folds_are_stratified_and_leave_unlabelled_rows_alone():
    labels = np.repeat([0, 1, 2, -1], [53, 8, 21, 30])
    folds = ValidationPlan("folds", 5).deal(Site("a"), labels[:, None], None, 0)
    assert (folds.of_rows[labels < 0] == NOT_SCORED).all()
    for each in range(3):
        assert np.ptp(np.bincount(folds.of_rows[labels == each], minlength=5)) <= 1


def test_a_tiny_site_gives_the_hold_out_a_row_of_either_class_alike():
    held = [
        np.flatnonzero(
            ValidationPlan("hold-out", 1).deal(Site("a", index), np.array([[0], [1]]), None, 0).of_rows == 0
        ).item()
        for index in range(200)
    ]
    assert np.mean(held) == pytest.approx(0.5, abs=0.1)


def test_a_group_keeps_its_fold_at_every_site_and_inner_folds_cut_across():
    task = task_of(np.arange(900) % 2, groups=pd.util.hash_array(np.arange(900) // 3))
    here, there = (
        ValidationPlan("folds", 5).deal(Site("a", index), task.labels, task.groups, 0).of_rows for index in (0, 1)
    )
    assert (here == there).all()
    assert not np.ptp(here.reshape(-1, 3), axis=1).any()
    assert len(set(zip(here, task.inner_folds, strict=True))) == 25


@pytest.mark.parametrize("keys", [{"folds": 1}, pytest.param({"leave-site-out": True}, marks=pytest.mark.slow)])
def test_a_scored_rows_label_reaches_no_model_that_scores_it(keys):
    frames = shares(patients(180).assign(patient=np.arange(180) // 6), 2)

    def predictions_at_the_first_site():
        with patch.object(cross_validation, "score_everywhere", wraps=cross_validation.score_everywhere) as overheard:
            train(frames, {"target": "y", "group": "patient", "perturb": False, **keys})
        scored = next(call.args[1] for call in overheard.call_args_list if call.args[0].index == 0)
        # The site alone may be chosen on the scored rows, and a left-out site is adapted to its other local folds.
        names = ["model", "logistic", *(() if "leave-site-out" in keys else ("adapted", "frequencies"))]
        return scored.rows, np.array([scored.answers[name][0] for name in names])

    scored, before = predictions_at_the_first_site()
    frames[0] = frames[0].copy()
    # The schema counts every label, so the classes keep their sizes.
    labels = frames[0]["y"].to_numpy()[scored]
    assert (labels != np.roll(labels, 1)).sum() > 2
    frames[0].iloc[scored, frames[0].columns.get_loc("y")] = np.roll(labels, 1)
    assert predictions_at_the_first_site()[1] == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("target", ["y", "grade", ["y", "grade"]], ids=["binary", "classes", "targets"])
def test_reported_scores_are_those_of_the_pooled_held_out_predictions(target):
    frame = patients(240).assign(grade=patients(240, classes=3)["y"].mask(np.arange(240) % 7 == 0))
    frame = frame[["dose", "age", "ward", *np.atleast_1d(target)]]
    errors = score_errors(shares(frame), {"target": target, "folds": 2, "baselines": False, "penalty": 10} | EXACT)
    assert max(errors.pop("auc"), errors.pop("calibration_error")) < 0.002
    assert max(errors.pop("calibration_slope"), errors.pop("calibration_intercept")) < 0.01
    assert max(errors.values()) < 1e-9


@pytest.mark.slow
def test_validation_adds_two_rounds_and_leaves_the_model_alone():
    bare, full = (
        train(shares(patients(), 2), {"target": "y", "perturb": False, **keys}) for keys in ({"folds": 0}, {"folds": 2})
    )
    assert full.metrics["rounds"] == bare.metrics["rounds"] + 2
    assert full.model.probabilities(patients(seed=1))["y"] == pytest.approx(
        bare.model.probabilities(patients(seed=1))["y"]
    )
    assert bare.metrics["scores"] == {}
    assert full.metrics["importance"]["y"]["columns"][0]["column"] == "dose"
    assert full.metrics["baselines"]["y"]["majority"]["auc"] == 0.5


def test_a_wide_table_tries_the_columns_that_logistic_regression_points_to(monkeypatch):
    monkeypatch.setattr(importance, "MOST_COLUMNS", 2)
    ranked = train([patients()], {"target": "y", "folds": 1}).metrics["importance"]["y"]["columns"]
    assert {entry["column"] for entry in ranked} == {"dose", "ward"}


def test_a_site_without_labels_has_no_scores_and_gains_a_model():
    first, second, third = shares(patients())
    metrics = train([first, second.assign(y=None), third[:1]], {"target": "y", "folds": 2} | EXACT).metrics
    assert metrics["site_scores"]["site-2"]["scores"]["y"]["accuracy"] is None
    assert verdicts(metrics, "own_rows")[1:] == ["not measured"] * 2
    assert verdicts(metrics, "all_rows")[1:] == ["gain"] * 2
    json.dumps(metrics, allow_nan=False)


@pytest.mark.slow
def test_a_site_that_withholds_its_figures_counts_only_in_the_total(tmp_path):
    configs = site_configs(tmp_path, shares(patients(450)), {place: {"show-own-figures": False} for place in (1, 2)})
    metrics = run_as_deployed(configs, {"target": "y", "folds": 1, "rounds": 3, "masking": False}).metrics
    assert metrics["site_scores"]["b"] is None
    assert list(metrics["joining"]["y"]["sites"]) == ["a"]
    assert metrics["scores"]["y"]["rows"] == pytest.approx(90, abs=20)  # a fifth of all three sites' rows


@pytest.mark.extended
def test_groups_undo_the_optimism_of_repeated_patients(shared_data):
    keys = {"perturb": False, "baselines": False}  # noise keeps a model from learning its rows by heart
    plain, by_row, by_patient = figures.grouped_aucs(datasets.hospitals(shared_data), seed=0, **keys)
    assert by_row > plain + 0.02
    assert by_patient == pytest.approx(plain, abs=0.02)


@pytest.mark.extended
def test_leaving_a_site_out_foretells_the_next_site(shared_data):
    aucs = figures.left_out_aucs(datasets.hospitals(shared_data), perturb=False)  # noise would hide the likeness
    assert np.mean([abs(foretold - found) for foretold, found in aucs.values()]) < 0.02


@pytest.mark.slow
def test_shuffled_hospitals_gain_nothing(shared_data):
    shuffled = figures.shuffle_labels(datasets.hospitals(shared_data), "num", 0, within_sites=True)
    run = train(shuffled, {"target": "num", "folds": 2})
    assert run.metrics["joining"]["num"]["verdict"] not in ("gain", "mixed")


def test_a_shuffled_reading_takes_its_uncertainty_with_it():
    schema = task_of([0], np.zeros((1, 2))).schema
    rows, donors = (
        Rows(np.full((1, 2), each), np.empty((1, 0), np.int32), np.full((1, 2), each), np.full((1, 2, 2), each))
        for each in (1.0, 5.0)
    )
    importance._replace_column(schema, rows, donors, "x1")
    assert rows.numbers.tolist() == rows.deviations.tolist() == [[1, 5]]
    assert rows.covariances.tolist() == [[[1, 0], [0, 5]]]
