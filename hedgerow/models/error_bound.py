"""Which predicted labels can be accepted, if at most a given share of them may be wrong.

The held-out rows are ranked by confidence, and a *tier* is all of them down to some place. Each tier has an upper limit
on its error rate. The limits allow for there being several, so the widest tier that meets a rate may be taken.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from hedgerow.storage.records import Booleans, Floats, record

# The chance that any tier passes for meeting a rate that it does not meet is at most the sum of these.
_RISK_IN_TURN, _RISK_AT_ONCE = 0.04, 0.01
_FIRST_MARGIN = 2.5  # standard deviations, by which a tier without mistakes must pass for the turns to begin there
_LEAST_PROMISE = 1.0  # the same, with the mistakes that the model expects, for them to begin at an earlier tier
_RATES = np.arange(1, 1001) / 1000  # a limit is rounded up to one of these


@record(stored="ErrorBound")
class ErrorBound:
    """The tiers of one target, the narrowest first. There are none if too few rows were scored.

    Attributes
    ----------
    shares
        The share of the held-out rows in each tier.
    errors
        The upper limit on its error rate.
    confidences
        The confidence from which the saved model takes that share of those rows.
    doubts
        The mean of 1 less the saved model's confidence, among the rows that it then takes.
    """

    shares: Floats
    errors: Floats
    confidences: Floats
    doubts: Floats

    def share_at(self, max_error: float) -> float:
        """Give the share of rows like the held-out ones that can be accepted at this error rate."""
        return float(self.shares[self.errors <= max_error].max(initial=0))

    def accepts(self, confidences: Floats, max_error: float) -> Booleans:
        """Say which of some predictions to accept, from their confidences.

        A file of hard rows crowds the lower end of a tier, where its errors are. So the least confident rows are also
        given up, until the rest are as sure as the tier's were, as far as the rate leaves no room.

        >>> bound = ErrorBound(*np.array([[0.5], [0.05], [0.9], [0.04]]))
        >>> bound.accepts(np.array([0.99, 0.91, 0.99, 0.8]), 0.05).tolist()
        [True, True, True, False]
        >>> bound.accepts(np.array([0.99, 0.91, 0.92, 0.8]), 0.05).tolist()
        [True, False, False, False]
        """
        ranked, least = np.sort(confidences)[::-1], np.inf
        mean_doubts = np.cumsum(1 - ranked) / np.arange(1, len(ranked) + 1)
        ends_a_tie = np.diff(ranked, append=-np.inf) < 0
        for tier in np.flatnonzero(self.errors <= max_error):
            is_sure = mean_doubts <= self.doubts[tier] * max_error / self.errors[tier]
            least = ranked[is_sure & ends_a_tie & (ranked >= self.confidences[tier])].min(initial=least)
        return np.asarray(confidences >= least)


def upper_limits(rows: Floats, mistakes: Floats, expected: Floats, noise: float, together: float) -> Floats:
    """Give each tier's upper limit: the least error rate from which on its mistakes are too few to be chance.

    The test is Wilson's, with the noise's variance and Cornish and Fisher's correction for skew. A tier passes in
    either of two ways:

    - In turn, until one fails. Tests in a fixed order need no correction for their number. They begin at the first
      tier that is large enough to pass, or at the one that the model expects to pass best, if that is narrower.
    - At once, by a margin that no tier is likely to reach by chance. Each holds the one before it, so that chance is
      bounded by the length of the path that the tests trace (Efron, Biometrika 84, 1997).

    Parameters
    ----------
    rows, mistakes
        The counts of each tier, less those of the one before it.
    expected
        The mistakes that the model's confidences forecast for those rows. A poor forecast accepts fewer labels, but
        the limits still hold.
    noise
        The standard deviation of each count.
    together
        The most rows that may be right or wrong together, as those of one person may.

    Examples
    --------
    >>> upper_limits(np.array([500.0]), np.array([10.0]), np.array([8.0]), noise=0, together=1).tolist()
    [0.035]
    """
    rates, rows, mistakes = _RATES[:-1, None], np.cumsum(np.maximum(rows, 1)), np.maximum(np.cumsum(mistakes), 0)
    of_rows = together * rows * rates * (1 - rates)
    variances = of_rows + noise**2 * np.arange(1, len(rows) + 1) * (1 + rates**2)
    critical = -ndtri(_RISK_IN_TURN)
    skew = (critical**2 - 1) / 6 * together * (1 - 2 * rates) * of_rows / variances
    continuity = max(together / 2 - noise, 0)  # noise smooths the steps between whole counts
    margins = np.maximum(rates * rows - mistakes + skew - continuity, 0) / np.sqrt(variances)

    is_large = rates * rows >= _FIRST_MARGIN * np.sqrt(variances)
    promise = (rates * rows - np.cumsum(expected)) / np.sqrt(variances)
    is_best = promise >= promise.max(axis=1, keepdims=True, initial=_LEAST_PROMISE)
    has_begun = np.logical_or.accumulate(is_large | is_best, axis=1)
    has_begun[:, -1] = True
    in_turn = has_begun & np.logical_and.accumulate((margins >= critical) | ~has_begun, axis=1)
    length = np.arccos(np.sqrt(variances[:, :-1] / variances[:, 1:])).sum(axis=1, keepdims=True)
    at_once = ndtr(-margins) + length / (2 * np.pi) * np.exp(-(margins**2) / 2) <= _RISK_AT_ONCE
    passing = np.logical_and.accumulate((in_turn | at_once)[::-1]).sum(axis=0)
    return np.asarray(_RATES[-1 - passing])
