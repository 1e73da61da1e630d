"""dSMUDC's two losses, each averaged over a Gaussian score: the paper's eq 12, by its Lemma 1, corrected.

They are margins and not likelihoods, so they are no `Family`. The derivatives are by the Gaussian's mean, and the one
by its variance is half the curvature.
"""

import numpy as np
from scipy.special import ndtr

from hedgerow.numerics.newton import Loss
from hedgerow.storage.records import Floats

LARGEST_EXPONENT = 20.0  # keeps the loss after a wild step finite, and small enough for a masked sum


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
    return np.asarray(np.exp(exponent) * ndtr(gap / deviation + steepness * deviation))


def _density_at_zero(gap: Floats, deviation: Floats) -> Floats:
    return np.asarray(np.exp(-((gap / deviation) ** 2) / 2) / (np.sqrt(2 * np.pi) * deviation))
