"""What the totals of the scores tell of one person, and what the published tables show."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance, r2_score, root_mean_squared_error

from benchmarks.disclosure.wire import recorded
from benchmarks.validation_reference import train_and_pool
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.outcomes.quantities.tally import published
from hedgerow.storage.records import pack
from tests.outcomes.tables import KEYS, table
from tests.outcomes.test_scores import score, simulate
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy
DEFAULTS = {"perturb": True, "min_category_count": 3}


@pytest.mark.parametrize(("floor", "is_read"), [(3, False), (1, True)])
def test_a_model_made_to_single_one_person_out_says_nothing_more_of_them(floor, is_read):
    """Everyone else gets even odds, so only that person's outcome could move a loss."""
    truth, risks = np.arange(600) % 2, np.r_[0.99, np.full(599, 0.5)]
    with recorded() as messages:
        scores = score((truth, np.c_[1 - risks, risks]), sites=2, perturb=True, min_category_count=floor)["scores"][
            "y0"
        ]
    assert not messages.totals("summed scores")  # no sum of a model that was sent is exact
    exact = score((truth, np.c_[1 - risks, risks]), min_category_count=floor)["scores"]["y0"]
    assert (exact["brier"] != 0.25) == is_read
    assert scores["intervals"]["brier"][0] < 0.25 < scores["intervals"]["brier"][1]


def test_a_wild_label_moves_no_total_further_than_a_large_one(tmp_path):
    train([table("number")], KEYS["number"] | QUICK | {"method": "glm"}).save(tmp_path / "model")
    config, totals = KEYS["number"] | {"job": "evaluate", "model": str(tmp_path / "model"), "method": "glm"}, []
    for label in (900, 9000):
        frame = table("number", 300, seed=1)
        frame.loc[0, "y"] = label
        with recorded() as messages:
            scores = run_job(shares(frame), config | {"real": ["y"]}).metrics["scores"]["y"]
        assert scores["rmse"] < 5
        assert (scores["lower_bounds"], scores["r2"]) == (["rmse", "mae", "relative_error"], None)
        totals.append(pack(messages.totals("scores")))
    assert totals[0] == totals[1]


PLAIN = {"method": "glm", "coefficients": False, "folds": 2}


@pytest.mark.parametrize("kind", ["number", "count"])
def test_a_heavy_tail_that_many_rows_carry_is_scored_in_full(kind):
    generator = np.random.default_rng(3000)
    dose = generator.normal(size=3000).round(3)
    frames = shares(pd.DataFrame({"dose": dose, "y": np.exp(2 + dose / 2 + 0.9 * generator.normal(size=3000)) // 1}), 2)
    run, [(truth, predictions)] = train_and_pool(frames, KEYS[kind] | PLAIN | {"baselines": False})
    scores, target = run.metrics["scores"]["y"], run.model.schema.targets[0]
    truth, means = target.to_values(truth), published(target, predictions)[:, 0]
    assert "lower_bounds" not in scores
    functions = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
    for key, function in (functions | ({"deviance": mean_poisson_deviance} if kind == "count" else {})).items():
        assert scores[key] == pytest.approx(function(truth, means), rel=0.005, abs=0.01), key


def test_scores_that_one_row_would_decide_are_shown_as_bounds(command):
    frame = table("number", 200)
    frame.loc[0, "y"] = 900
    run = train(shares(frame, 2), KEYS["number"] | PLAIN | {"real": ["y"]})
    scores, null = run.metrics["scores"]["y"], run.metrics["baselines"]["y"]["mean"]
    assert "rmse" in scores["lower_bounds"]
    assert "rmse" in null["lower_bounds"]
    assert (scores["intervals"]["rmse"], scores["r2"], null["r2"]) == (None, None, None)
    run.save("run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert pytest.approx(scores["rmse"], abs=0.05) in list(map(float, re.findall(r"≥(\d+\.\d+)", page)))
    assert "lie so far out" in page


@pytest.mark.slow
def test_equal_totals_do_not_tell_that_a_change_of_the_model_touched_no_one(tmp_path):
    """Otherwise a change could be made that touches only one person, and only if their outcome is as guessed."""
    frames, keys = shares(table("number", seed=1), 2), KEYS["number"] | PLAIN | {"folds": 0, "perturb": False}
    runs = [train([table("number")], keys | {"baselines": each}) for each in (True, False)]
    assert (runs[0].model.predict(frames[0]) == runs[1].model.predict(frames[0])).all()
    sites, totals = site_configs(tmp_path, frames, **{"evaluation-data": "data.csv"}), []
    for run in (runs[0], *runs):
        run.save(tmp_path / "model", overwrite=True)
        config = run.model.evaluation_config | {"job": "evaluate", "model": str(tmp_path / "model")}
        with recorded() as messages:
            run_as_deployed(sites, config)
        totals.append(pack(messages.totals("scores")))
    assert totals[0] == totals[1] != totals[2]


def test_a_model_that_leaves_a_class_unnamed_gets_no_exact_count_of_it(tmp_path):
    frame, folder = table("number", 300).drop(columns="y"), tmp_path / "model"
    frame.loc[0, "ward"] = "west"
    run = train([frame], {"target": "ward"} | PLAIN | {"folds": 0})
    run.save(folder)
    model = run.model
    assert model.schema.targets[0].has_unnamed
    found = []
    for seed in range(3):
        with recorded() as messages:
            config = model.evaluation_config | {"job": "evaluate", "model": str(folder), "seed": seed}
            assert abs(run_job(shares(frame, 2), config).metrics["scores"]["ward"]["rows"] - 299) < 10
        assert tuple(messages.totals("scored rows")[0]) == (300, 300)
        found.append(messages.totals("labels scored")[0].ravel()[0])
    assert len(set(found)) > 1


@pytest.mark.parametrize(("rows", "is_exact"), [((300, 300), True), ((580, 20), False), ((200, 200), False)])
def test_a_sum_is_exact_only_if_many_of_its_rows_are_unknown_to_every_site(rows, is_exact):
    frames = [table("number", size, seed) for seed, size in enumerate(rows)]
    with recorded() as messages:
        train(frames, KEYS["number"] | {"method": "glm", "folds": 2, "baselines": False})
    assert bool(messages.totals("summed scores")) == is_exact


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "survival"])
@pytest.mark.parametrize(("elsewhere", "is_exact"), [(1, False), (30, True)])
def test_a_site_with_nearly_all_the_events_gets_no_exact_sum_of_the_others(kind, elsewhere, is_exact):
    frame = patients(600).assign(days=np.random.default_rng(0).integers(1, 900, 600))[["dose", "days"]]
    frames = [
        own.assign(died=1 * (np.arange(300) < n)) for own, n in zip(shares(frame, 2), (90, elsewhere), strict=True)
    ]
    keys = {"target": "died"} if kind == "classes" else {"target": "days", "event": "died"}
    with recorded() as messages:
        train(frames, keys | {"method": "glm", "folds": 2, "baselines": False, "use": "dose", "real": "died"})
    assert bool(messages.totals("summed scores") or messages.totals("reference for the ranks")) == is_exact


@pytest.mark.parametrize(("rows", "error"), [(60, 0.3), (900, 0.03)])
def test_the_table_of_thresholds_is_full_and_near_the_truth(rows, error):
    truth, probabilities = simulate(rows, 2, signal=1.2)
    flagged = probabilities[:, 1] >= np.arange(1, 20)[:, None] / 20
    expected, worst = np.c_[flagged[:, truth == 1].mean(axis=1), 1 - flagged[:, truth == 0].mean(axis=1)], []
    for seed in range(4):  # one draw's worst cell is mostly chance
        metrics = score((truth, probabilities), sites=2, seed=seed, **DEFAULTS)
        scores, details = metrics["scores"]["y0"], metrics["details"]["y0"]
        found = [(line["sensitivity"], line["specificity"]) for line in details["by_threshold"]]
        worst.append(np.abs(found - expected).max())
    assert np.mean(worst) < error
    assert details["by_threshold"][9]["sensitivity"] == pytest.approx(scores["sensitivity"], abs=0.002)
    assert all(cell % 5 == 0 for line in details["confusion"] for cell in line)
    assert scores["auc"] == round(scores["auc"], 3)


def test_without_noise_a_small_cell_is_hidden_and_the_others_are_rounded():
    truth, risks = np.repeat([0, 1, 1], [21, 23, 2]), np.repeat([0.1, 0.9, 0.2], [21, 23, 2])
    metrics = score((truth, np.c_[1 - risks, risks]), min_category_count=3)
    assert metrics["details"]["y0"]["confusion"] == [[20, 0], [None, 25]]
    assert (metrics["scores"]["y0"]["rows"], metrics["scores"]["y0"]["sensitivity"]) == (45, 1)


@pytest.mark.slow
def test_many_rows_of_two_patients_are_a_small_cell():
    truth, risks = np.repeat([0, 1, 1], [30, 30, 10]), np.repeat([0.1, 0.9, 0.2], [30, 30, 10])
    drawn, groups = (truth, np.c_[1 - risks, risks]), np.arange(70) // 5
    assert score(drawn, min_category_count=3)["details"]["y0"]["confusion"] == [[30, 0], [10, 30]]
    grouped = score(drawn, groups=groups, group="patient", min_category_count=3)
    assert grouped["details"]["y0"]["confusion"] == [[30, 0], [None, 30]]


def test_two_scored_rows_have_no_scores():
    metrics = score(simulate(2, 2), **DEFAULTS)
    assert not any(character.isdigit() for character in json.dumps([metrics["scores"]["y0"], metrics["all_targets"]]))
    assert metrics["validation"]["rows"] is None


@pytest.mark.parametrize(("rows", "classes"), [(4, 2), pytest.param(12, 2, marks=pytest.mark.extended), (20, 5)])
def test_tiny_samples_get_scores_within_their_limits_and_wide_intervals(rows, classes):
    for seed in range(4):
        metrics = score(simulate(rows, classes, seed=seed), sites=2, seed=seed, **DEFAULTS)["scores"]["y0"]
        low, high = metrics["intervals"]["accuracy"]
        assert 0 <= low <= metrics["accuracy"] <= high <= 1
        assert high - low > 0.2


@pytest.mark.slow
def test_a_site_that_withholds_its_scores_costs_no_other_site_its_own(tmp_path):
    frames = [table("number", rows, seed) for seed, rows in enumerate((100, 30, 70))]
    sites = site_configs(tmp_path, frames, {0: {"show-own-figures": False}})
    metrics = run_as_deployed(sites, KEYS["number"] | PLAIN | {"baselines": False}).metrics
    assert metrics["withheld"] == {"a": "policy"}
    assert [name for name, scores in metrics["site_scores"].items() if scores] == ["b", "c"]
