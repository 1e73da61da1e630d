"""The scores of numbers, counts and follow-up times, against scikit-learn and scikit-survival."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance, r2_score, root_mean_squared_error
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from hedgerow.engines.embedded import run_job, train
from hedgerow.outcomes.survival.scores import pairs
from tests.outcomes.tables import KEYS, table
from tests.support import QUICK, shares

EXACT = {"perturb": False, "min-category-count": 1}


def evaluated(run, frames, folder, **keys):
    run.save(folder / "model", overwrite=True)
    config = run.model.evaluation_config | {"job": "evaluate", "model": str(folder / "model")} | EXACT | keys
    return run_job(frames, config).metrics


@pytest.mark.parametrize("kind", ["number", "count"])
def test_errors_equal_scikit_learns_on_the_pooled_predictions(kind, tmp_path):
    run, new = train([table(kind)], KEYS[kind] | QUICK | {"method": "glm"}), table(kind, 150, seed=1)
    new.loc[0, "y"] = 900  # far beyond the range that training saw
    metrics = evaluated(run, [new[:100], new[100:130], new[130:]], tmp_path, masking=True)
    found, scores = run.model.predict_table(new), metrics["scores"]["y"]
    functions = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
    for name, function in (functions | ({"deviance": mean_poisson_deviance} if kind == "count" else {})).items():
        assert scores[name] == pytest.approx(function(new["y"], found["y_predicted"]), abs=1e-8)
        assert scores["intervals"][name][0] < scores[name] < scores["intervals"][name][1]
    assert scores["coverage"] == pytest.approx(new["y"].between(found["y_lower"], found["y_upper"]).mean())
    assert scores["interval_width"] == pytest.approx((found["y_upper"] - found["y_lower"]).mean())
    own = metrics["site_scores"]["site-3"]["scores"]["y"]
    assert own["mae"] == pytest.approx(mean_absolute_error(new["y"][130:], found["y_predicted"][130:]))
    groups = pd.DataFrame(metrics["details"]["y"]["by_prediction"])
    assert groups["rows"] @ groups["observed"] == pytest.approx(new["y"].sum(), rel=1e-3)
    assert sum(bar["rows"] for bar in metrics["details"]["y"]["residuals"]) == 150


def test_the_interval_of_the_rmse_has_the_width_that_theory_gives(tmp_path):
    run = train([table("number", 2000)], KEYS["number"] | QUICK | {"method": "glm"})
    low, high = evaluated(run, [table("number", 2000, seed=1)], tmp_path)["scores"]["y"]["intervals"]["rmse"]
    assert high - low == pytest.approx(2 * 1.96 * 4 / np.sqrt(2 * 2000), rel=0.4)


@pytest.mark.parametrize(
    ("whole", "horizon"), [(False, None), (True, 365.0), pytest.param(False, 50.0, marks=pytest.mark.extended)]
)
def test_survival_scores_are_within_their_binning_error_of_scikit_survivals(whole, horizon, tmp_path):
    old, new = (table("survival", 600, seed).round({"y": 0 if whole else 4}) for seed in (0, 1))
    run = train([old], KEYS["survival"] | QUICK | {"method": "glm"})
    metrics = evaluated(run, shares(new), tmp_path, horizon=horizon)
    scores, risks = metrics["scores"]["y"], run.model.at_horizon(horizon).predict(new)
    died, horizon = new["died"] == 1, scores["horizon"]
    labels = Surv.from_arrays(died, new["y"])
    assert scores["c_index"] == pytest.approx(concordance_index_censored(died, new["y"], risks)[0], abs=0.005)
    assert scores["brier"] == pytest.approx(brier_score(labels, labels, 1 - risks, horizon)[1][0], abs=0.002)
    times, survival = kaplan_meier_estimator(died, new["y"])
    assert scores["observed_risk"] == pytest.approx(1 - survival[times <= horizon][-1], abs=0.003)
    assert scores["calibration_ratio"] == pytest.approx(scores["observed_risk"] / risks.mean())
    assert (scores["rows"], scores["events"]) == (600, died.sum())
    assert 0.02 < np.ptp(scores["intervals"]["c_index"]) < 0.08

    highest = metrics["details"]["y"]["curves"][-1]
    group = np.argsort(risks)[-highest["rows"] :]
    times, survival = kaplan_meier_estimator(died[group], new["y"][group])
    for time, share in highest["survival"][1:6]:
        assert share == pytest.approx(survival[times <= time][-1], abs=0.01)

    lowest = metrics["details"]["y"]["curves"][0]
    group = np.argsort(risks)[: lowest["rows"]]
    at_risk = zip(metrics["details"]["y"]["at_risk_times"], lowest["at_risk"], strict=True)
    shown = {time: rows for time, rows in at_risk if rows is not None}
    ended, events = new["y"].to_numpy()[group], died.to_numpy()[group]
    followed = np.array([(ended > time) | ((ended == time) & ~events) | (time == 0) for time in shown])
    assert len(shown) >= 3
    assert list(shown.values()) == followed.sum(axis=1).tolist()
    for status in (events, ~events):  # no difference of two numbers shown counts one or two rows of a status
        assert not {1, 2} & set(-np.diff((followed & status).sum(axis=1), append=0))


def test_the_c_index_counts_every_pair():
    rng = np.random.default_rng(0)
    stretch, event, risk = rng.integers(4, size=60), rng.integers(2, size=60), rng.integers(5, size=60)
    histogram = np.zeros((4, 2, 5))
    np.add.at(histogram, (stretch, event, risk), 1)
    first, second = np.nonzero((event[:, None] == 1) & (stretch[:, None] <= stretch) & ~np.eye(60, dtype=bool))
    weights = np.where(stretch[first] == stretch[second], 0.5, 1)
    right = (np.sign(risk[first] - risk[second]) + 1) / 2
    concordant, comparable = ((histogram * each).sum() / 2 for each in pairs(histogram, discrete=False))
    with_itself = event.sum() / 2
    assert (concordant - with_itself / 2, comparable - with_itself) == pytest.approx((weights @ right, weights.sum()))


def test_rows_that_all_leave_before_the_horizon_have_no_brier_score(command):
    train([table("survival")], KEYS["survival"] | QUICK | {"method": "glm", "horizon": 500}).save("run")
    new = table("survival", seed=1)
    new.assign(y=new["y"].clip(upper=100), died=new["died"] * (new["y"] <= 100)).to_csv("new.csv", index=False)
    _, printed, warned = command("evaluate", "run", "new.csv")
    scores = json.loads(printed)["scores"]["y"]
    assert scores["brier"] is None
    assert scores["c_index"] > 0.6
    assert "followed to the horizon of 500" in warned


@pytest.mark.parametrize("kind", ["number", "count"])
def test_the_mean_baseline_predicts_the_mean_of_the_runs_labels(kind):
    frame = table(kind, 150)
    metrics = train(shares(frame), KEYS[kind] | {"method": "glm", "folds": 2} | EXACT).metrics
    assert metrics["baselines"]["y"]["mean"]["rmse"] == pytest.approx(frame["y"].std(ddof=0), rel=5e-3)
