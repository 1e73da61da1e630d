"""The area under the ROC curve, and the curve itself, from histograms whose first axis is non-events, then events.

The AUC of the rows is the AUC of any reference that is near them, plus the mean error of the events' placements against
it, plus that of the others'. What is left is the product of two small errors. So a reference that comes from noisy
counts is enough, and one sum then gives the AUC. DeLong, DeLong and Clarke-Pearson, Biometrics 44, 1988.
"""

import numpy as np
from scipy.special import expit

from hedgerow.numerics.intervals import divide
from hedgerow.storage.records import Booleans, Floats

FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2  # densest where ROC curves bend
_WIDEST_SHIFT, _HALVINGS = 64.0, 40


def shift_for(counts: Floats, log_odds: Floats, events: float) -> float:
    """Find what must be added to the bins' log-odds, for their rows to expect so many events in all."""
    shift, step = 0.0, _WIDEST_SHIFT
    for _ in range(_HALVINGS):
        shift += step if counts @ expit(log_odds + shift) < events else -step
        step /= 2
    return shift


def expected(counts: Floats, log_odds: Floats, events: float) -> Floats:
    """Split each bin's rows as its log-odds expect, once those are shifted to give so many events in all."""
    return np.asarray(counts * expit(np.outer([-1, 1], log_odds + shift_for(counts, log_odds, events))))


def placements(histogram: Floats) -> Floats:
    """Give the share of the other class that a row of each class and bin is ranked rightly against. Ties count half."""
    shares = histogram / np.maximum(histogram.sum(axis=1, keepdims=True), 1e-300)
    others_below, events_below = np.cumsum(shares, axis=1) - shares / 2
    return np.array([1 - events_below, others_below])


def area(histogram: Floats) -> float:
    """Give the AUC of a histogram, or NaN if it lacks a class."""
    has_both = histogram.sum(axis=1).min() > 1e-6
    return float(divide(histogram[1] @ placements(histogram)[1], histogram[1].sum() * has_both))


def own_area(scores: Floats, events: Booleans) -> float:
    """Give the AUC of rows at hand, which have both outcomes.

    >>> own_area(np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True]))
    0.875
    """
    ordered = np.sort(scores)  # importing scipy.stats for its ranks would slow the start of every run
    ranks = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    return float(0.5 + (ranks[events].mean() - ranks[~events].mean()) / len(ranks))


def variance(auc: float, events: float, others: float) -> float:
    """Give an AUC's sampling variance from its value alone. Hanley and McNeil's formula, as Newcombe evened it out."""
    per_row = (1 - auc) / (2 - auc) + auc / (1 + auc)
    return auc * (1 - auc) * (1 + ((events + others) / 2 - 1) * per_row) / (events * others)


def variance_ratio(histogram: Floats, terms: Floats) -> float:
    """Give DeLong's variance for a histogram's rows, over that of the mean of some `terms` of each class and bin."""
    shares = histogram / histogram.sum()
    own = (placements(histogram) - area(histogram)) / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    spread = float((shares * (terms - (shares * terms).sum()) ** 2).sum())
    ratio = float((shares * own**2).sum()) / max(spread, 1e-300)
    return ratio if ratio < 1 else 1.0


def sensitivities(histogram: Floats) -> Floats:
    """Give the sensitivity at each of the FALSE_POSITIVE_RATES."""
    reached = np.pad(np.cumsum(histogram[:, ::-1], axis=1), ((0, 0), (1, 0))).round(4)
    others, events = reached / np.maximum(reached[:, -1:], 1e-300)
    return np.asarray(np.interp(FALSE_POSITIVE_RATES, others, events))
