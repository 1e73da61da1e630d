"""A random-effects meta-analysis of one figure from each site.

The sites' true values are taken to vary around a mean. Their variance is Paule and Mandel's estimate, under which the
interval of the mean is Hartung and Knapp's. The prediction interval is that of Higgins, Thompson and Spiegelhalter.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hedgerow.numerics.intervals import UPPER_TAIL, Interval
from hedgerow.storage.records import Floats

FEWEST_SITES = 3  # a prediction interval has two degrees of freedom fewer than there are sites
_HALVINGS = 60


class Pooled(NamedTuple):
    """The result of a meta-analysis.

    Attributes
    ----------
    mean, interval
        The mean of the sites' true values, and its 95% interval.
    prediction
        Where the true value of a new site lies, with a chance of 95%.
    tau_squared, i_squared
        The variance of the true values, and the share of the estimates' spread that their own errors do not explain.
    """

    mean: float
    interval: Interval
    prediction: Interval
    tau_squared: float
    i_squared: float


def pool(estimates: Floats, errors: Floats) -> Pooled:
    """Pool the estimates of `FEWEST_SITES` sites or more, given their standard errors.

    >>> found = pool(np.array([0.0, 2.0, 4.0]), np.ones(3))
    >>> round(found.mean, 6), round(found.tau_squared, 6), found.i_squared
    (2.0, 3.0, 0.75)
    """
    freedom = len(estimates) - 1

    def spread(tau_squared: float) -> float:
        weights = 1 / (errors**2 + tau_squared)
        return float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)

    # The spread falls as the variance rises, and is under its expectation at the estimates' own variance.
    tau_squared, step = 0.0, float(estimates.var(ddof=1))
    for _ in range(_HALVINGS):
        step /= 2
        if spread(tau_squared + step) > freedom:
            tau_squared += step
    weights = 1 / (errors**2 + tau_squared)
    mean, variance = float(np.average(estimates, weights=weights)), 1 / float(weights.sum())
    margin = float(stdtrit(freedom, UPPER_TAIL)) * math.sqrt(variance)
    reach = float(stdtrit(freedom - 1, UPPER_TAIL)) * math.sqrt(variance + tau_squared)
    i_squared = 1 - freedom / max(spread(0), freedom)
    return Pooled(mean, (mean - margin, mean + margin), (mean - reach, mean + reach), tau_squared, i_squared)
