"""Rubin's rules, which pool the estimates from several imputations.

The variance *within* is the mean of the imputations' own, and that *between* is the variance of their estimates.
"""

import math

import numpy as np

from hedgerow.storage.records import Floats

_LEAST_RISE = 1e-9  # in place of none, whose degrees of freedom would be infinite


def total_variance(within: Floats, between: Floats, imputations: int) -> Floats:
    """Give the variance of the pooled estimate, or the covariances of several."""
    return within + (1 + 1 / imputations) * between


def relative_rise(within: Floats, between: Floats, imputations: int) -> float:
    """Give the share by which missing values raise a variance, on average over estimates with these covariances."""
    scales = np.outer(*[np.sqrt(np.diag(within))] * 2)
    ratios = np.linalg.pinv(within / scales, hermitian=True) * between / scales
    return max(float((1 + 1 / imputations) * ratios.sum() / len(within)), _LEAST_RISE)


def degrees_of_freedom(rise: float, imputations: int, complete: float | None = None, terms: int = 1) -> float:
    """Give those of Student's t for one term, or of the denominator of F for several.

    For one term they are Rubin's, and for several those of Li, Raghunathan and Rubin (1991). Barnard and Rubin's
    correction (1999) keeps either under the `complete` data's, if these have any.

    Examples
    --------
    >>> degrees_of_freedom(1.0, imputations=5), round(degrees_of_freedom(1.0, imputations=5, complete=10), 2)
    (16.0, 3.35)
    """
    between = terms * (imputations - 1)
    if terms > 1 and between > 4:
        freedom = 4 + (between - 4) * (1 + (1 - 2 / between) / rise) ** 2
    else:
        freedom = between * (1 + 1 / terms) * (1 + 1 / rise) ** 2 / 2
    observed = math.inf if complete is None else complete * (complete + 1) / (complete + 3) / (1 + rise)
    return 1 / (1 / freedom + 1 / max(observed, 1e-9))


def missing_information(rise: float, freedom: float) -> float:
    """Give the fraction of the information on a term that is missing, from its `relative_rise` and its freedom."""
    return (rise + 2 / (freedom + 3)) / (1 + rise)
