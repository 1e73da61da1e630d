"""Makes up the rows that a model of classes could have been scored on, from the survey's counts."""

import numpy as np
from scipy.special import expit, softmax

from hedgerow.data.schema import Target
from hedgerow.outcomes.classes import roc
from hedgerow.outcomes.scorer import UNLIKELY, PossibleRows
from hedgerow.storage.records import Floats

_FURTHER = np.array([1.5, 2.5])
_DRAWS, _FEWEST_OF_A_CLASS = 1200, 6
_WEAKEST, _STRONGEST = 0.1, 8.0  # signals, in deviations of a class's reading
# How much of the signal a row's own class gets. With all of it, the model is right.
_TRUTHS = np.array([1.0, 0.0, -1.0])
_STRETCHES = 12  # of the top probability, in which the draws are matched to the survey


def of_two_classes(target: Target, log_odds: Floats, counts: Floats, labels: Floats) -> PossibleRows:
    """Give a row of each class for each bin, whose rows have these `log_odds` and `counts`."""
    ends = np.array([0, -1])
    log_odds = np.append(log_odds, np.outer(_FURTHER, log_odds[ends]))  # the outer bins have no end
    counts = np.append(counts, np.outer(_FURTHER**-2 / 2, counts[ends]))
    share = (labels[target.positive] + 0.5) / (labels.sum() + 1)
    expected = roc.expected(counts, log_odds, share * counts.sum())
    weights = expected + UNLIKELY * np.outer([1 - share, share], counts)
    values = expit(np.outer(log_odds, np.where(np.arange(2) == target.positive, 1, -1)))
    truth = np.repeat([1 - target.positive, target.positive], len(counts))
    return PossibleRows(np.tile(values, (2, 1)), truth, weights.ravel(), truth)


def of_many_classes(edges: Floats, counts: Floats, labels: Floats) -> PossibleRows:
    """Draw rows from normal readings of the classes, so that their top probabilities have these `counts`."""
    generator, classes = np.random.default_rng(0), len(labels)
    truth = np.arange(classes).repeat(max(_DRAWS // classes, _FEWEST_OF_A_CLASS))
    sorts = np.arange(len(truth)) % len(_TRUTHS)
    signals = _WEAKEST * (_STRONGEST / _WEAKEST) ** generator.random((len(truth), 1))
    readings = generator.normal(size=(len(truth), classes)) + signals * _TRUTHS[sorts, None] * np.eye(classes)[truth]
    values = softmax(np.log(labels + 0.5) + signals * readings, axis=1)
    given = values[np.arange(len(truth)), truth]
    weights = (labels[truth] + 0.5) * np.where(sorts, UNLIKELY * given**0.5, 1)
    stretch_of = np.arange(len(counts)) * _STRETCHES // len(counts)
    stretches = stretch_of[np.searchsorted(edges, values.max(axis=1), side="right")]
    weights *= np.bincount(stretch_of, counts)[stretches] / np.bincount(stretches, weights)[stretches]
    return PossibleRows(values, truth, weights, truth)
