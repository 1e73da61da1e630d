"""Discrete Gaussian noise and its accounting in zero-concentrated differential privacy (zCDP), both by OpenDP."""

import math
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from hedgerow.errors import BadInput
from hedgerow.storage.records import Integers

STEPS = 2**22  # the integers in one sensitivity
SUMMING_SLACK = 1e-4  # of the sensitivity: above the floating-point error in two sums of MOST_ROWS clipped rows
MOST_ROWS = 2 * 10**7
LEAST_SCALE = 16.0  # from here, the cost of adding up discrete Gaussians is too small for a float to hold
_MOST_CONVERTED = 5e4  # OpenDP overflows soon after


def require_opendp() -> None:
    """Refuses a private run, with the command that mends it, if OpenDP is not installed."""
    if find_spec("opendp") is None:
        raise BadInput(
            "Differential privacy needs OpenDP, which is not installed. Add it with: pip install 'opendp>=0.16,<0.17'"
        )


def epsilon_of(rho: float, delta: float) -> float:
    """The epsilon at this delta that rho-zCDP implies.

    >>> round(epsilon_of(0.0305, 1e-5), 2)
    1.0
    """
    if rho > _MOST_CONVERTED:  # the simpler bound of Bun and Steinke
        return rho + 2 * math.sqrt(-rho * math.log(delta))
    gaussian = _gaussian(1.0)
    from opendp.combinators import make_zCDP_to_approxDP

    converted: Any = make_zCDP_to_approxDP(gaussian)
    return float(converted.map(math.sqrt(2 * rho)).epsilon(delta)) if rho > 0 else 0.0


@cache
def rho_of(epsilon: float, delta: float) -> float:
    """The largest rho of six digits that stays within this epsilon and delta. Every machine finds the same one."""
    low, high = 0.0, float(epsilon)
    while high - low > 1e-7 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_of(middle, delta) <= epsilon else (low, middle)
    places = 5 - math.floor(math.log10(low))
    return round(math.floor(low * 10.0**places) / 10.0**places, places)


def full_scale(rho: float, entries: int) -> float:
    """The noise, in integers, that makes a rounded sum with this many entries rho-zCDP.

    Rounding moves each entry of a sum by at most a half, and so two sums apart by at most the root of `entries`.
    """
    return (STEPS * (1 + SUMMING_SLACK) + math.sqrt(entries)) / math.sqrt(2 * rho)


def shared_scale(scale: float, honest_sites: int) -> float:
    """What each site adds, so that the noise of any `honest_sites` of them is as good as `scale` from one.

    A sum of discrete Gaussians is not quite one itself. `LEAST_SCALE` keeps the difference under 1e-1000.
    """
    return max(scale / math.sqrt(honest_sites), LEAST_SCALE)


def discrete_gaussian(scale: float, count: int) -> Integers:
    """Exact draws from the operating system's randomness. No seed can repeat them."""
    return np.array(_gaussian(scale)([0] * count), dtype=np.int64)


def _gaussian(scale: float) -> Any:
    require_opendp()
    from opendp import domains, measurements, metrics, mod  # opendp.prelude takes forty times as long

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale=scale)
