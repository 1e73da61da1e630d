"""What is counted about each row's predicted probabilities: its decision, its losses, and its bin on each curve.

Two classes have one *curve*, the positive class's probability against its being the class. More have one for each class
against the rest, and a last one for the top class's probability against its being right.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from hedgerow.data.schema import Target
from hedgerow.outcomes.scorer import Predictions, asinh_edges
from hedgerow.storage.records import Booleans, Floats, Integers

THRESHOLDS = np.arange(1, 20) / 20
SMALLEST = float(np.finfo(np.float64).eps)  # where scikit-learn clips the log-loss too
_KNEE = 0.05  # of the bins of log-odds, about the class's own
_BINS, _REACHES = (16, 128, 4096), (4.9, 5.7, 7.6)  # more bins reach further out
_TARGET_BINS, _FEWEST_BINS = 2**13, 256  # binning errors average out over many classes, so each needs fewer


def decide(target: Target, probabilities: Floats, threshold: float | None) -> Integers:
    """Choose each row's class: of two, the positive one from the threshold up, and of more, the likeliest."""
    if len(target.classes) != 2:
        return np.asarray(probabilities.argmax(axis=1), dtype=np.int64)
    return np.where(probabilities[:, target.positive] >= (threshold or 0.5), target.positive, 1 - target.positive)


def decisions(target: Target, probabilities: Floats, threshold: float | None) -> tuple[Integers, Floats]:
    """Give each row's class and its *confidence*, which is that class's probability."""
    classes = decide(target, probabilities, threshold)
    return classes, probabilities[np.arange(len(classes)), classes]


def brier_scores(values: Floats, truth: Integers) -> Floats:
    """Give each row's squared error, summed over the classes and, as in scikit-learn, halved if there are two."""
    given = values[np.arange(len(truth)), truth]
    squares: Floats = np.einsum("ij,ij->i", values, values)
    return np.asarray(np.maximum(squares - 2 * given + 1, 0) / (2 if values.shape[1] == 2 else 1))


def frequencies(counts: Integers) -> Floats:
    """Give the null model. Half a row is added to each class, so that an absent one has a finite log-loss."""
    return np.asarray((counts + 0.5) / (counts + 0.5).sum())


def log_odds(probabilities: Floats) -> Floats:
    """Give the log-odds, which stay finite."""
    return np.asarray(logit(np.clip(probabilities, SMALLEST, 1 - SMALLEST)))


def ranked_classes(target: Target) -> list[int]:
    """Give the class of each curve that ranks one."""
    return [target.positive] if len(target.classes) == 2 else list(range(len(target.classes)))


def last_curve(predictions: Predictions) -> tuple[Floats, Booleans]:
    """Give each row's probability and outcome on the last curve, which is the one that calibration is judged by."""
    target, values, truth = predictions.target, predictions.values, predictions.truth
    if len(target.classes) == 2:
        return values[:, target.positive], truth == target.positive
    return values.max(axis=1), values.argmax(axis=1) == truth


def curves(predictions: Predictions, edges: Floats) -> Iterator[tuple[Integers, Booleans]]:
    """Give each row's bin and outcome, for each curve in turn."""
    if len(predictions.target.classes) != 2:
        for place, own in enumerate(edges[:-1]):
            yield np.searchsorted(own, predictions.values[:, place], side="right"), predictions.truth == place
    probabilities, events = last_curve(predictions)
    yield np.searchsorted(edges[-1], probabilities, side="right"), events


def priors(target: Target) -> Floats:
    """Give the log-odds about which each curve's bins are laid out."""
    counts = np.asarray(target.counts) + 0.5
    own = np.log(counts / np.maximum(counts.sum() - counts, 0.5))[ranked_classes(target)]
    return np.asarray(own if len(counts) == 2 else np.append(own, 0.0))


def edges_of(target: Target, threshold: float | None, bins: int) -> Floats:
    """Give the probabilities between the bins, as (curves, edges). Every threshold is among them."""
    centres = priors(target)
    bins = min(bins, max(_TARGET_BINS // len(centres), _FEWEST_BINS))
    reach = float(np.interp(np.log(bins), np.log(_BINS), _REACHES))
    thresholds = np.tile(np.union1d(THRESHOLDS, [threshold or 0.5]), (len(centres), 1))
    return np.sort(np.hstack([expit(centres[:, None] + asinh_edges(_KNEE, reach, bins)), thresholds]), axis=1)
