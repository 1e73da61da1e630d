"""Whether sampling alone could have made a site differ from the rest. Counts are of independent rows."""

import numpy as np
from scipy.special import gammaln, rel_entr

from hedgerow.storage.records import AnyArray

LEAST_ROWS = 10  # values of a column, at a site and elsewhere, before the two are compared
BY_CHANCE = 1e-4  # a difference is reported only if sampling alone would cause it this seldom


def lacks(own: AnyArray, rest: AnyArray) -> bool:
    """Whether a site has none of what is common elsewhere, and too many rows for that to be chance.

    Of many rare values some are always absent. So each absence is weighed by its hypergeometric surprise, and their
    sum is held against Chernoff's bound for the sum over all the values that might have been absent.

    >>> lacks(np.array([50, 0]), np.array([50, 50])), lacks(np.arange(60) % 2, np.full(60, 2))
    (True, False)
    """
    rows, others, held = own.sum(), rest.sum(), own + rest
    possible = (held > 0) & (held <= others + 1e-9)
    held = held[possible]
    surprise = gammaln(rows + others + 1) - gammaln(rows + others - held + 1)
    surprise -= gammaln(others + 1) - gammaln(others - held + 1)
    tilts = np.linspace(0.05, 1, 20)
    moments = np.log(1 - np.exp(-surprise) + np.exp(np.outer(tilts - 1, surprise))).sum(axis=1)
    return bool((moments - tilts * surprise[own[possible] == 0].sum()).min() < np.log(BY_CHANCE))


def misfit(own: AnyArray, rest: AnyArray) -> float:
    """The log likelihood ratio for two sets of counts being in different proportions."""
    table = np.array([own, rest], dtype=np.float64)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1e-9)
    return float(rel_entr(table, expected).sum())


def shares_differ(own: AnyArray, rest: AnyArray) -> bool:
    """Whether two pairs of counts are in different proportions, beyond chance."""
    return bool(misfit(own, rest) > -np.log(BY_CHANCE))
