"""A kind of outcome that Hedgerow does not have works everywhere, once it is in the table of kinds."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.outcomes import KINDS
from hedgerow.settings.methods import BUILT_IN
from tests.outcomes import toy
from tests.support import shares, site_configs

KEYS = {"method": "line", "outcome": "numbers", "target": "stay", "min-category-count": 1, "perturb": False}
FLAGS = ["--method", "line", "--set", "outcome=numbers", "--target", "stay", "--set", "min-category-count=1"]
FLAGS += ["--set", "perturb=false"]


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setitem(KINDS, "numbers", toy.Numbers())
    monkeypatch.setitem(BUILT_IN, "line", "tests.outcomes.toy:METHOD")


def stays(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 12)).round(3)).add_prefix("x")
    return frame.assign(stay=(5 + 3 * frame["x0"] - frame["x1"] + rng.normal(size=rows)).round(3))


def least_squares(model, training, scored):
    """NumPy's predictions, from inputs that are clipped to the ranges that the model's sites agreed."""

    def inputs(frame):
        clipped = [frame[column.name].clip(column.low, column.high) for column in model.schema.numeric]
        return np.column_stack([*clipped, np.ones(len(frame))])

    return inputs(scored) @ np.linalg.lstsq(inputs(training), training["stay"])[0]


@pytest.mark.slow
@pytest.mark.parametrize("masking", [pytest.param(False, marks=pytest.mark.extended), True])
def test_it_trains_beside_its_baselines_and_writes_a_run_folder(masking, tmp_path):
    frame = stays(240)
    run = train(shares(frame, 10), KEYS | {"masking": masking})
    np.testing.assert_allclose(run.model.predict(frame), least_squares(run.model, frame, frame), atol=1e-3)
    baselines, joining = run.metrics["baselines"]["stay"], run.metrics["joining"]["stay"]
    assert run.metrics["scores"]["stay"]["mse"] < baselines["own"]["mse"] < baselines["mean"]["mse"]
    assert joining["all_sites"]["verdict"] == "gain"
    assert {site["all_rows"]["verdict"] for site in joining["sites"].values()} == {"not measured"}
    assert [entry["column"] for entry in run.metrics["importance"]["stay"]["columns"][:2]] == ["x0", "x1"]
    run.save(tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text().partition("<body>")[2]
    assert "Mean squared error" in page
    assert not re.findall(r".{30}(?:(?<!rare-)classes|accuracy|logistic|AUC|Wilson)", page, re.DOTALL)


@pytest.mark.slow
def test_sites_that_require_noise_run_it(tmp_path):
    frame, keys = stays(900), {"method": "line", "outcome": "numbers", "target": "stay", "baselines": False, "folds": 1}
    sites = site_configs(tmp_path, shares(frame), base={"require-approval": False})
    model = run_as_deployed(sites, keys).model
    assert np.mean((model.predict(frame) - least_squares(model, frame, frame)) ** 2) < 0.03 * frame["stay"].var()


def test_held_out_scores_equal_numpys():
    sites = shares(stays())
    run = train(sites, KEYS | {"leave-site-out": True})
    metrics, errors, null_errors = run.metrics, [], []
    for own, name in zip(sites, metrics["site_scores"], strict=True):
        others = pd.concat(sites).drop(own.index)
        errors.append(np.mean((least_squares(run.model, others, own) - own["stay"]) ** 2))
        null_errors.append(np.mean((pd.concat(sites)["stay"].mean() - own["stay"]) ** 2))
        assert metrics["site_scores"][name]["scores"]["stay"]["mse"] == pytest.approx(errors[-1], rel=1e-3)
    assert metrics["scores"]["stay"]["mse"] == pytest.approx(np.mean(errors), rel=1e-3)
    assert metrics["baselines"]["stay"]["mean"]["mse"] == pytest.approx(np.mean(null_errors), rel=1e-3)


@pytest.mark.slow
def test_groups_two_targets_and_a_site_without_labels(tmp_path):
    frame = stays().assign(patient=np.arange(120) // 3, cost=lambda own: (2 * own["x2"]).where(own.index % 2 == 0))
    sites = [frame[:51], frame[51:102], frame[102:].assign(stay=np.nan, cost=np.nan)]
    keys = KEYS | {"target": ["stay", "cost"], "group": "patient", "out": str(tmp_path / "run")}
    metrics = run_as_deployed(site_configs(tmp_path, sites, {0: {"show-own-figures": False}}), keys).metrics
    assert metrics["masked"]
    assert (metrics["validation"]["groups"], metrics["scores"]["cost"]["rows"]) == pytest.approx((34, 51), abs=4)
    labels = pd.read_csv(next(tmp_path.glob("c/work/runs/*/labels.csv")))
    model = hedgerow.load(tmp_path / "run")
    np.testing.assert_allclose(labels["stay_predicted"], least_squares(model, frame[:102], frame[102:]), atol=1e-3)
    assert model.predict(frame).shape == (120, 2)


@pytest.mark.parametrize("split", [pytest.param("iid", marks=pytest.mark.extended), "label-skew"])
def test_an_experiment_hides_the_share_of_labels_that_it_was_asked_to(split):
    run = train([stays()], KEYS | {"sites": 3, "split": split, "labelled": 0.25, "folds": 0, "baselines": False})
    assert run.model.schema.labels == 30
    assert sum(map(len, run.labels.values())) == 90


def test_a_local_baseline_that_cannot_predict_the_kind_is_left_out(monkeypatch, tmp_path):
    monkeypatch.setattr(toy, "METHOD", replace(toy.METHOD, local_baseline="rvfl"))
    train(shares(stays()), KEYS).save(tmp_path / "run")
    assert "does not predict this outcome" in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_the_commands_check_train_predict_and_evaluate(command):
    frame, new = stays(), stays(30, seed=1) / 2  # within the range to which inputs are clipped
    frame.assign(stay=frame["stay"].mask(frame.index >= 100)).to_csv("rows.csv", index=False)
    new.to_csv("new.csv", index=False)

    status, checked, _ = command("check", "rows.csv", "--sites", 3, *FLAGS)
    assert status == 0
    assert float(re.search(r"mean ([\d.]+)", checked)[1]) == pytest.approx(frame["stay"][:100].mean(), rel=0.03)
    status, trained, _ = command("train", "rows.csv", "--sites", 3, "--out", "run", *FLAGS)
    assert status == 0
    assert "MSE" in trained
    assert not re.findall("class|accuracy", checked + trained, re.IGNORECASE)
    assert sum(len(pd.read_csv(path)) for path in Path("run.sites").glob("*/labels.csv")) == 20

    expected = least_squares(hedgerow.load("run"), frame[:100], new)
    assert command("predict", "run", "new.csv", "--out", "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["stay_predicted"], expected, atol=1e-3)
    noisy, exact = (
        json.loads(command("evaluate", "run", "new.csv", "--set", f"perturb={each}")[1])["scores"]["stay"]
        for each in ("true", "false")
    )
    assert exact["mse"] == pytest.approx(np.mean((expected - new["stay"]) ** 2), rel=1e-3)
    assert noisy["intervals"]["mse"][0] < exact["mse"] < noisy["intervals"]["mse"][1]


def test_a_method_refuses_a_kind_that_it_does_not_predict():
    with pytest.raises(hedgerow.BadInput, match="predicts 'classes'"):
        train([stays()], KEYS | {"method": "glm"})
