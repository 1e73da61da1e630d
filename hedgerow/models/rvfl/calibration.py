"""Turns the held-out scores of the paper's ridge classifier into probabilities, in one exchange.

Scores estimate the one-hot label, as a ridge classifier's do. The sites sum their `losses` under a few curves, and
`blend` weighs the totals against what is usual.
"""

import math

import numpy as np
from scipy.special import log_softmax, softmax

from hedgerow.storage.records import Floats, Integers, record

LOG_SLOPES = np.log(2) * np.arange(-1, 7)  # from a nearly flat curve to one for classes that separate
FINE_LOG_SLOPES = np.linspace(LOG_SLOPES[0], LOG_SLOPES[-1], 57)
BEND = 0.5
SLOPE_PER_CLASS, SLOPE_DOUBT = 1.25, 0.8  # the usual slope, and the standard deviation of its logarithm
KNEE = 0.05  # the score under which its logarithm is softened


@record(stored="Curve")
class CalibrationCurve:
    """Probabilities are `softmax(slope * scores + bend * log(scores) + offsets)`, with the log softened near zero.

    The slope suits classes that separate, and the bend scores that are nearly probabilities already.
    """

    slope: float
    bend: float
    offsets: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(softmax(self.slope * scores + self.bend * _soft_log(scores) + self.offsets, axis=-1))


def losses(scores: Floats, labels: Integers, shares: Floats) -> Floats:
    """Gives each row's log-loss as (candidates, slopes, rows), from scores of shape (candidates, rows, classes)."""
    slopes, bent = np.exp(LOG_SLOPES), BEND * _soft_log(scores)[:, None]
    offsets = np.array([_through(shares, slope).offsets for slope in slopes])[:, None]
    logs = log_softmax(slopes[:, None, None] * scores[:, None] + bent + offsets, axis=-1)
    return np.asarray(-logs[..., np.arange(len(labels)), labels])


def blend(totals: Floats, noise: float, shares: Floats) -> tuple[Floats, CalibrationCurve]:
    """Finds shares for averaging the candidates' scores, and a curve for the average.

    Parameters
    ----------
    totals, noise
        The summed `losses`, and the standard deviation of their noise.
    shares
        Each class's share of the labels.
    """
    from scipy.interpolate import CubicSpline  # slow to import, and prediction does without it

    totals = CubicSpline(LOG_SLOPES, totals, axis=1)(FINE_LOG_SLOPES)
    surprise = ((FINE_LOG_SLOPES - np.log(SLOPE_PER_CLASS * len(shares))) / SLOPE_DOUBT) ** 2 / 2
    weights = softmax(-totals / math.hypot(noise, 1) - surprise)
    return weights.sum(axis=1), _through(shares, float(np.exp(weights.sum(axis=0) @ FINE_LOG_SLOPES)))


def _through(shares: Floats, slope: float) -> CalibrationCurve:
    """The curve of this slope under which scores that equal the classes' shares stay as they are."""
    return CalibrationCurve(slope, BEND, np.log(shares) - slope * shares - BEND * _soft_log(shares))


def _soft_log(scores: Floats) -> Floats:
    """The logarithm of a softplus: it keeps falling, linearly, where a score goes below zero."""
    return np.asarray(np.log(np.log1p(np.exp(np.clip(scores / KNEE, -30, 30)))))
