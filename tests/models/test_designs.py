"""Weights, delayed entry and competing events give the estimates and errors of statsmodels or lifelines."""

import numpy as np
import pytest

from benchmarks.study.cases import designs
from benchmarks.study.regression import worst_errors
from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.outcomes.families import Sample
from hedgerow.outcomes.survival.cox import RiskSets
from tests.models.studies import FAMILIES, keys_of, study

METHODS = {
    "Frequency weights": "as many cases as its frequency",
    "Sampling weights": "weighted by its sampling weight",
    "Delayed entry": "entered the risk sets after",
    "Start-and-stop rows": "pieces of one follow-up",
    "A competing event": "cause-specific",
}
IN_CI = [("classes", "Sampling weights"), ("survival", "Sampling weights"), ("survival", "Start-and-stop rows")]


def design(family, title):
    frame, keys = study(family).rename(columns={"dose": "level"}), keys_of(family) | {"use": ["level", "age", "ward"]}
    return next((rows, keys | {"method": "glm"}) for name, rows, keys in designs(frame, keys) if name == title)


@pytest.mark.parametrize(
    ("family", "title"),
    [
        pytest.param(family, title, marks=pytest.mark.slow if (family, title) in IN_CI else pytest.mark.extended)
        for family in FAMILIES
        for title in METHODS
        if family == "survival" or "weights" in title
    ],
)
def test_they_are_those_of_the_pooled_rows(family, title):
    frame, keys = design(family, title)
    result = run_job([frame], keys | {"folds": None})
    assert max(worst_errors(frame, keys, result.metrics)) < 1e-3
    assert METHODS[title] in result.model.predictor.description
    assert bool(result.metrics["scores"]) == (title == "Frequency weights")
    if "weights" not in title:
        with pytest.raises(BadInput, match="predicts no risks"):
            result.model.predict(frame)


def test_risk_sets_under_entries_weights_and_ties_are_those_of_the_definition():
    random = np.random.default_rng(0)
    entries = random.integers(0, 4, 40).astype(float)
    times, died = entries + random.integers(1, 4, 40), random.random(40) < 0.7
    times[entries == 0] -= 1  # some events at time 0
    inputs, shares, weights = random.normal(size=(40, 2)), random.lognormal(size=40), np.array([0.4, -0.7])

    def efron(weights):
        risks, loss = shares * np.exp(inputs @ weights), -(shares * died) @ inputs @ weights
        for time in np.unique(times[died]):
            tied, at_risk = died & (times == time), ((entries < time) | (entries == 0)) & (times >= time)
            left = risks[at_risk].sum() - np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
            loss += shares[tied].mean() * np.log(left).sum()
        return loss

    sample = Sample(inputs, 0 * times, times, np.column_stack([times, died]), None, False, shares, entries)
    (sets,) = RiskSets.of(sample, weights)
    sums, steps = sets.sums(np.ones(died.sum())), 1e-4 * np.eye(2)
    gradient = [(efron(weights + step) - efron(weights - step)) / 2e-4 for step in steps]
    curvatures = [(efron(weights + step) + efron(weights - step) - 2 * efron(weights)) / 1e-8 for step in steps]
    assert sums.loss == pytest.approx(efron(weights))
    np.testing.assert_allclose([sums.gradient, -sets.score_residuals().sum(axis=0)], [gradient] * 2, rtol=1e-6)
    np.testing.assert_allclose(sums.triangle[[0, 2]], curvatures, rtol=1e-4)


@pytest.mark.slow
def test_a_weight_that_outweighs_its_level_is_refused_and_can_be_capped():
    frame, keys = design("number", "Sampling weights")
    frame.loc[frame.index[frame["ward"] == "East"][-1], "weight"] = 100_000
    with pytest.raises(BadInput, match=r"'ward=East'.*--derive 'capped=min\(weight,LIMIT\)'"):
        run_job([frame], keys)
    capped = {"derive": "capped=min(weight,3000)", "weight": "capped", "ignore": "weight"}
    metrics = run_job([frame], keys | capped).metrics
    assert max(worst_errors(frame.assign(capped=frame["weight"].clip(upper=3000)), keys | capped, metrics)) < 1e-3
