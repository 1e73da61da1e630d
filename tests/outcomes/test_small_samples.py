"""Among 20 rows the noise on a sum is as large as the sum. The scores must still be possible, and near the truth."""

import math

import numpy as np
import pytest

from benchmarks.validation_coverage import Scenario
from hedgerow.numerics.tilting import Measured, tilt

SEEDS, ROUNDING = range(10), 0.005


def drawn(scenario):
    """Each sample's published scores, those of the null model, and the exact ones of the same rows."""
    for seed in SEEDS:
        noisy, exact = (scenario.metrics(scenario.groups, seed, perturb) for perturb in (True, False))
        *_, null = noisy["baselines"]["y"].values()
        yield noisy["scores"]["y"], null, exact["scores"]["y"]


def error(samples, name):
    return math.sqrt(np.mean([(noisy[name] - exact[name]) ** 2 for noisy, _, exact in samples if noisy[name]]))


@pytest.mark.parametrize(("trust", "of_the_loss"), [(1, 0.2), pytest.param(-1, 0.6, marks=pytest.mark.extended)])
def test_the_scores_of_two_classes_are_those_of_some_rows(trust, of_the_loss):
    samples = list(drawn(Scenario("", 20, trust=trust)))
    for scores, null, _ in samples:
        wrong = 1 - scores["accuracy"]
        assert wrong / 4 <= scores["brier"] <= wrong + scores["accuracy"] / 4
        assert scores["log_loss"] >= max(wrong * math.log(2), 2 * scores["brier"])
        if None not in (scores["sensitivity"], scores["specificity"]):
            low, high = sorted([scores["sensitivity"], scores["specificity"]])
            assert low - ROUNDING <= scores["accuracy"] <= high + ROUNDING
            assert scores["balanced_accuracy"] == pytest.approx((low + high) / 2, abs=ROUNDING)
            assert low * high - ROUNDING <= scores["auc"] <= 1 - (1 - low) * (1 - high) + ROUNDING
            assert null["balanced_accuracy"] == pytest.approx(0.5, abs=ROUNDING)
    # Read by themselves, these sums are off by 0.14 and 1.1.
    assert error(samples, "accuracy") < 0.13
    assert error(samples, "log_loss") < of_the_loss


@pytest.mark.parametrize("kind", ["number", pytest.param("count", marks=pytest.mark.extended)])
def test_errors_are_those_of_some_rows(kind):
    samples = list(drawn(Scenario("", 20, signal=0.6, kind=kind)))
    for scores, null, exact in samples:
        assert exact["rmse"] / 2.5 < scores["rmse"] < 2.5 * exact["rmse"]
        assert abs(scores["mean_error"] or 0) <= scores["mae"] < scores["rmse"]
        assert 0 < null["mae"] < null["rmse"]
        assert scores["r2"] is None or -2 < scores["r2"] < 1


def test_the_scores_of_a_follow_up_are_those_of_some_rows():
    samples = list(drawn(Scenario("", 20, signal=0.8, kind="survival")))
    for scores, null, _ in samples:
        assert 0.3 < scores["c_index"] < 0.95
        assert min(scores["log_loss"], null["log_loss"]) > 1
    assert error(samples, "c_index") < 0.15
    assert error(samples, "brier") < 0.1


def test_little_noise_gives_the_normal_posterior_and_none_moves_nothing():
    points = np.linspace(-6, 6, 401)[:, None]
    prior, strength, noise = np.exp(-(points[:, 0] ** 2) / 2), 4, 0.3
    trust = (1 / strength) / (1 / strength + noise**2)
    _, fitted = tilt(prior, {"mean": Measured(points, np.array([0.8]), noise, 0)}, strength)
    assert np.ravel(fitted["mean"]) == pytest.approx([0.8 * trust, noise * trust**0.5], abs=1e-4)
    _, fitted = tilt(prior, {"mean": Measured(points, np.array([0.8]), 0, 0.01)}, strength)
    assert np.ravel(fitted["mean"]).tolist() == [0.8, 0]
