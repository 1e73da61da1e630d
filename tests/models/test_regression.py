"""What the methods learn of numbers, counts and follow-up times."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import mean_poisson_deviance
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from hedgerow.engines.embedded import train
from hedgerow.outcomes.guards import GuardedCounts, GuardedNumbers
from hedgerow.outcomes.survival.hazards import Hazards
from tests.outcomes.tables import KEYS, score_of, table, true_risk
from tests.support import QUICK

every_kind = pytest.mark.parametrize("kind", KEYS)


def fitted(frame, kind="number", **keys):
    return train([frame], KEYS[kind] | QUICK | keys).model


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    "likelihood", [GuardedNumbers(-9, 9), GuardedCounts(2.0, 99), Hazards(np.array([0.2, 0.5, 0.3]))]
)
def test_a_likelihoods_derivatives_are_those_of_its_loss(likelihood):
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=50) / 2, rng.poisson(2, 50).astype(float)
    if isinstance(likelihood, Hazards):
        labels = np.column_stack([rng.uniform(0, 3, 50), labels > 1])
    loss, (lower, higher) = (
        likelihood.loss(scores[None], labels),
        (likelihood.loss(scores[None] + nudge, labels) for nudge in (-1e-5, 1e-5)),
    )
    np.testing.assert_allclose((higher.value - lower.value) / 2e-5, loss.gradient, atol=1e-6)
    np.testing.assert_allclose((higher.gradient - lower.gradient) / 2e-5, loss.curvature, atol=1e-6)


@every_kind
def test_glm_is_the_textbook_regression(kind):
    frame = table(kind, 2000)
    inputs = pd.get_dummies(frame[["dose", "age", "ward"]], drop_first=True).astype(float)
    model = fitted(frame, kind, method="glm", sites=2)
    assert model.predictor.converged
    if kind == "survival":
        cox = CoxPHSurvivalAnalysis().fit(inputs, Surv.from_arrays(frame["died"] == 1, frame["y"]))
        expected = [1 - curve(model.schema.targets[0].horizon) for curve in cox.predict_survival_function(inputs[:99])]
    else:
        peer = Ridge(0) if kind == "number" else PoissonRegressor(alpha=0, solver="newton-cholesky")
        expected = peer.fit(inputs, frame["y"]).predict(inputs[:99])
    assert rms(model.predict(frame[:99]) - expected) < 0.04 * np.std(expected)


@every_kind
@pytest.mark.parametrize(
    "method", [pytest.param("glm", marks=pytest.mark.extended), pytest.param("rvfl", marks=pytest.mark.slow)]
)
def test_federated_equals_pooled(kind, method):
    frame = table(kind).sort_values("y")
    keys = {"method": method} | ({"coefficients": False} if method == "glm" else {})  # Cox's would be stratified
    run = train([frame[:2], frame[2:90], frame[90:]], KEYS[kind] | QUICK | keys | {"masking": True})
    pooled = fitted(frame, kind, **keys)
    pd.testing.assert_frame_equal(run.model.predict_table(frame), pooled.predict_table(frame), rtol=1e-4)


@pytest.mark.parametrize(("origin", "unit"), [(1.7e12, 1.0), (0.0, -1e-9)])
def test_the_unit_of_a_number_does_not_matter(origin, unit):
    frame = table("number")
    moved = fitted(frame.assign(y=origin + unit * frame["y"]), method="glm", sites=2, masking=True)
    np.testing.assert_allclose(
        (moved.predict(frame) - origin) / unit, fitted(frame, method="glm").predict(frame), atol=0.05
    )


def test_heavy_tails_and_a_wild_label_do_not_spoil_the_fit():
    frame, rng = table("number", 600), np.random.default_rng(1)
    labels = 3 * score_of(frame) + rng.standard_t(1.5, 600)
    labels[0] = 1e30
    assert rms(fitted(frame.assign(y=labels)).predict(frame) - 3 * score_of(frame)) < 0.8


@pytest.mark.slow
def test_intervals_cover_nine_in_ten_and_widen_where_the_noise_does():
    def noisy(seed):
        frame = table("number", 1500, seed)
        noise = np.where(frame["age"] > 55, 3, 1) * (np.random.default_rng(seed + 9).exponential(size=1500) - 1)
        return frame.assign(y=np.sin(2 * frame["dose"]) + noise)

    new = noisy(1)
    found, *others = (fitted(noisy(0), seed=seed).predict_table(new) for seed in range(3))
    above = sum(each["y_upper"] - each["y_predicted"] for each in (found, *others))
    assert 0.87 < new["y"].between(found["y_lower"], found["y_upper"]).mean() < 0.93
    assert above[new["age"] > 70].mean() > 1.7 * above[new["age"] < 40].mean()
    assert rms(found["y_predicted"] - np.sin(2 * new["dose"])) < 0.4  # a line would leave 0.65
    usual = pd.concat([found, *others]).filter(like="y_").mean()  # one draw of the noise moves the far end by a fifth
    assert usual["y_upper"] - usual["y_predicted"] > 1.4 * (usual["y_predicted"] - usual["y_lower"])


def test_a_counts_interval_allows_for_overdispersion():
    new = table("count", 1500, seed=1)
    found = fitted(table("count", 1000), "count").predict_table(new)
    assert 0.89 < new["y"].between(found["y_lower"], found["y_upper"]).mean() < 0.97
    assert rms(np.log(found["y_predicted"] / 3) - score_of(new)) < 0.14
    large = found[found["y_predicted"] > 10]
    assert ((large["y_upper"] - large["y_lower"]) / (3.3 * np.sqrt(large["y_predicted"]))).mean() > 1.5
    assert found["y_lower"].min() == 0
    assert found["y_upper"].dtype.kind == "i"


def test_the_risk_is_right_by_any_horizon():
    model, new = fitted(frame := table("survival", 1500), "survival"), table("survival", seed=1)
    assert model.schema.targets[0].horizon == pytest.approx(frame["y"].median(), rel=0.07)
    errors = [rms(model.at_horizon(horizon).predict(new) - true_risk(new, horizon)) for horizon in (20, 137.5, 600)]
    assert np.mean(errors) < 0.04
    assert max(errors) < 0.06


def test_rows_that_are_censored_on_the_horizon_have_reached_it():
    frame = table("survival", 600)
    frame = frame.assign(y=frame["y"].clip(upper=90).round(), died=frame["died"] * (frame["y"] <= 90))
    run = train([frame], KEYS["survival"] | {"method": "glm", "horizon": 90, "baselines": False})
    assert run.metrics["scores"]["y"]["observed_risk"] == pytest.approx(frame["died"].mean(), abs=0.005)
    assert run.model.predict(frame).mean() == pytest.approx(frame["died"].mean(), abs=0.015)


@every_kind
def test_a_site_adapts_to_its_own_level_and_a_usual_site_keeps_the_model(kind):
    sites = {"usual": table(kind, 900), "high": table(kind, 150, seed=1, shift=1.0)}
    run, new = train(sites, KEYS[kind] | QUICK | {"method": "glm"}), table(kind, seed=2)
    link = {"number": lambda y: y / 10, "count": np.log, "survival": lambda risk: np.log(-np.log1p(-risk))}[kind]
    usual, high = (link(run.site_models[name].predict(new)) for name in sites)
    assert np.mean(high - usual) == pytest.approx(1, abs=0.3)
    assert rms(usual - link(run.model.predict(new))) < 0.3


@pytest.mark.slow
def test_tabfedsl_predicts_a_number_from_its_embedding(tmp_path):
    keys = {"method": "tabfedsl", "head": "embedding", "rounds": 1, "local-epochs": 1, "width": 32, "sites": 2}
    run = train([table("number", 500)], KEYS["number"] | keys | {"out": str(tmp_path / "run")})
    assert run.metrics["scores"]["y"]["r2"] > 0.6
    assert 0.8 < run.metrics["scores"]["y"]["coverage"] < 0.98
    assert "Ridge regression read" in (tmp_path / "run/report.html").read_text()


@pytest.mark.extended
@every_kind
def test_a_long_table_of_straight_effects_loses_little_to_the_trees(kind):
    frame = table(kind, 7000).assign(rare=lambda own: np.where(own.index % 400 == 0, "yes", "no"))
    link = {"number": lambda y: y / 10, "count": np.log, "survival": lambda risk: np.log(-np.log1p(-risk))}[kind]
    assert np.std(link(fitted(frame, kind).predict(frame)) - score_of(frame)) < 0.1


def test_times_that_crowd_together_keep_their_risks():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": random.normal(size=1000), "died": 1})
    frame["y"] = (51 - frame["dose"] + 3 * random.normal(size=1000)).round(1)
    keys = {"target": "y", "event": "died", "horizon": 47, "method": "glm", "folds": 0, "baselines": False}
    run = train([frame], keys)
    assert run.model.predict_table(frame)["y_risk"].mean() == pytest.approx((frame["y"] <= 47).mean(), abs=0.02)
    assert any("an event in every row" in warning for warning in run.metrics["warnings"])


@pytest.mark.parametrize(("perturb", "deviance"), [pytest.param(False, 1.5, marks=pytest.mark.extended), (True, 2.2)])
def test_counts_whose_means_span_thousands_are_fitted_nearly_as_closely_as_chance_allows(perturb, deviance):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2000, 4))).add_prefix("v")
    frame["y"] = random.poisson(5 * np.exp(2 * frame["v0"]))
    model = train([frame[:1500]], KEYS["count"] | QUICK | {"perturb": perturb}).model
    unseen = frame[1500:].query("-2.5 < v0 < 2.5")
    assert mean_poisson_deviance(unseen["y"], model.predict_table(unseen)["y_predicted"]) < deviance
