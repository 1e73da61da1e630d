"""The exponential hinge (eq 12), averaged over a Gaussian score in closed form (Lemma 1, corrected)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from hedgerow.storage.records import Floats

LARGEST_EXPONENT = 20.0  # keeps the loss after a wild step finite, and small enough for a masked sum


class Loss(NamedTuple):
    """An expected loss, and its first two derivatives by the gap's mean.

    Its derivative by the gap's variance is half the `curvature`, as for any Gaussian average.
    """

    value: Floats
    slope: Floats
    curvature: Floats


def signed_margin(gap: Floats, variance: Floats | float, steepness: float) -> Loss:
    """E (exp(b max(0, d)) - 1) / b for d ~ N(gap, variance), where the gap is 1 - sign * score."""
    deviation = np.sqrt(variance)
    active = _active_part(gap, deviation, steepness)
    value = (active - ndtr(gap / deviation)) / steepness
    return Loss(value, active, steepness * active + _density_at_zero(gap, deviation))


def two_sided(gap: Floats, variance: Floats | float, steepness: float) -> Loss:
    """E exp(b |d|) for d ~ N(gap, variance), where the gap is confidence - score."""
    deviation = np.sqrt(variance)
    above, below = _active_part(gap, deviation, steepness), _active_part(-gap, deviation, steepness)
    curvature = steepness**2 * (above + below) + 2 * steepness * _density_at_zero(gap, deviation)
    return Loss(above + below, steepness * (above - below), curvature)


def _active_part(gap: Floats, deviation: Floats, steepness: float) -> Floats:
    """E exp(b d) over d > 0, which is exp(b gap + b^2 s^2 / 2) Phi(gap / s + b s)."""
    exponent = np.minimum(steepness * gap + (steepness * deviation) ** 2 / 2, LARGEST_EXPONENT)
    part: Floats = np.exp(exponent) * ndtr(gap / deviation + steepness * deviation)
    return part


def _density_at_zero(gap: Floats, deviation: Floats) -> Floats:
    density: Floats = np.exp(-((gap / deviation) ** 2) / 2) / (np.sqrt(2 * np.pi) * deviation)
    return density
