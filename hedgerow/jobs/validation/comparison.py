"""Paired differences between models, and the verdict on whether joining was worth it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hedgerow.numerics.intervals import Estimate, symmetric_interval
from hedgerow.outcomes.classes.scores import Json, plain, plain_interval

FALSE_DISCOVERY_RATE = 0.05
FEWEST_UNITS = 5
# The scores that decide a verdict, each with the smallest difference, joint minus own, that counts as a gain.
DECIDING = {"auc": 0.005, "brier": -0.001}
# Cross-validated AUCs vary more than their intervals say when the labels are noise, so this test is strict.
SIGNAL_LEVEL = 0.002
FEWEST_WITHIN_SITES = 20


def compare(joint: dict[str, Estimate], baseline: dict[str, Estimate]) -> Json:
    """A baseline's scores, and the joint model's minus them on the same rows."""
    differences = {name: joint[name] - baseline[name] for name in ("accuracy", "auc", "brier")}
    # Models that seldom disagree would get too narrow an interval, so the variance is at least one disagreement's.
    accuracy = differences["accuracy"]
    differences["accuracy"] = replace(
        accuracy, unseen_variance=max(max(accuracy.units, 1) ** -2 - accuracy.variance, 0)
    )
    return {
        **{name: plain(estimate.value) for name, estimate in baseline.items()},
        "differences": {name: describe_difference(difference) for name, difference in differences.items()},
    }


def describe_difference(difference: Estimate) -> Json:
    tested = difference.testable and difference.units >= FEWEST_UNITS
    return {
        "value": plain(difference.value),
        "interval": plain_interval(symmetric_interval(difference)) if tested and difference.variance > 1e-24 else None,
        "p_value": plain(difference.p_value()) if tested else None,
    }


def beats_chance(auc: Estimate, auc_within_sites: Estimate, targets: int) -> bool:
    """Whether the joint model has learned anything.

    Without this check, a model that says nothing would gain over one that had overfitted. The AUC within sites decides,
    since the overall AUC rewards merely recognising the site, unless nearly every site holds a single class.
    """
    deciding = auc_within_sites if auc_within_sites.units >= FEWEST_WITHIN_SITES else auc
    return deciding.value > 0.5 and deciding.p_value(null=0.5) < SIGNAL_LEVEL / targets


def discovery_cutoff(p_values: Sequence[float]) -> float:
    """The largest p-value that Benjamini and Hochberg's rule accepts, or -1."""
    ordered = np.sort(p_values)
    accepted = ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return float(ordered[accepted].max(initial=-1.0))


def tests_of(comparison: Json) -> list[tuple[float, float]]:
    """Each test behind a verdict: its p-value, and its difference in units of the smallest gain."""
    differences = comparison.get("differences", {})
    tests = [(differences.get(name), smallest) for name, smallest in DECIDING.items()]
    tests.append((comparison.get("above_ceiling"), 0.005))
    return [(test["p_value"], test["value"] / unit) for test, unit in tests if test and test["p_value"] is not None]


def verdict(comparison: Json, cutoff: float, informative: bool) -> str:
    """One of `gain`, `loss`, `mixed`, `no detectable gain` and `not measured`."""
    if not (tests := tests_of(comparison)):
        return "not measured"
    sizes = [size for p_value, size in tests if p_value <= cutoff]
    gain, loss = informative and any(size >= 1 for size in sizes), any(size <= -1 for size in sizes)
    if gain:
        return "mixed" if loss else "gain"
    return "loss" if loss else "no detectable gain"
