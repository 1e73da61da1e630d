"""Turns the held-out scores of the paper's ridge classifier into probabilities, in one exchange.

Each site makes a `tally` of its scores. The tallies add up, and `calibrate` turns their total into a curve and its
log-loss, by which candidate models can be compared. Scores estimate the one-hot label, as a ridge classifier's do.

Noise would drown so fine a tally. So a run with noise sums `coarse_losses`, of a few curves, and `blend_coarsely`
weighs them against what is usual.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from hedgerow.numerics import newton
from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import binned_loss
from hedgerow.storage.records import Floats, Integers, record

EDGES = np.linspace(-0.5, 1.5, 257)  # a ridge classifier's scores overshoot 0 and 1, but seldom by half
SLOPES = 2.0 ** np.arange(-1, 7.5, 0.5)  # from a nearly flat curve to one for classes that separate
BENDS = np.array([0.0, 0.5, 1.0])
CAUTIOUS_SLOPE = 4.0  # at which the logistic curve rises like the score itself
PRIOR_STIFFNESS = np.array([0.05, 0.5])  # of the slope and the intercept: about what two rows would say
BLEND_SOFTNESS = 0.2  # times the root of the least loss: a difference in loss that is within the noise
COARSE_SLOPES = 2.0 ** np.arange(-1, 7)
COARSE_BEND = 0.5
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


def tally(scores: Floats, labels: Integers, counts: Floats) -> Floats:
    """Gives what a site adds to the sum.

    Parameters
    ----------
    scores
        The held-out scores, as (rows, classes).
    labels
        Each row's class.
    counts
        The network's count of each class.

    Returns
    -------
    Of two classes, a histogram of the second score for each. Of more, the log-loss of each bend and slope.
    """
    if len(counts) == 2:
        cells = len(EDGES) - 1
        cell = np.searchsorted(EDGES[1:-1], scores[:, 1])
        return np.bincount(labels * cells + cell, minlength=2 * cells).reshape(2, cells).astype(np.float64)
    # One pseudo-label spread over the classes keeps the slope finite when no row is misclassified.
    doubt = 1 / (counts.sum() + 2)
    wanted = (1 - doubt) * (np.arange(len(counts))[:, None] == labels) + doubt / len(counts)
    by_class = np.ascontiguousarray(np.clip(scores, EDGES[0], EDGES[-1]).T)
    bent = BENDS[:, None, None] * _soft_log(by_class) + _offsets(counts)[:, None]
    powers = np.exp(bent)
    totals = [np.log(np.einsum("bcr,cr->br", powers, np.exp(slope * by_class))).sum(axis=1) for slope in SLOPES]
    return np.asarray(np.transpose(totals) - SLOPES * (wanted * by_class).sum() - np.tensordot(bent, wanted)[:, None])


def calibrate(total: Floats, counts: Floats) -> tuple[CalibrationCurve, float]:
    """Finds the curve of least log-loss, and that loss, from summed tallies. With no rows the curve is cautious."""
    if len(counts) == 2:
        return min((_platt(total, counts, float(bend)) for bend in BENDS), key=lambda fitted: round(fitted[1], 6))
    if not total.any():
        return CalibrationCurve(CAUTIOUS_SLOPE, 0.0, _offsets(counts)), 0.0
    bend, slope = np.unravel_index(total.round(6).argmin(), total.shape)
    return CalibrationCurve(float(SLOPES[slope]), float(BENDS[bend]), _offsets(counts)), float(total.min())


def blend(totals: Floats, counts: Floats) -> tuple[Floats, CalibrationCurve]:
    """Finds shares for averaging candidates' scores, and a curve for the average. Like losses get like shares."""
    curves, losses = zip(*(calibrate(total, counts) for total in totals), strict=True)
    shares = softmax(-np.array(losses) / (BLEND_SOFTNESS * np.sqrt(max(min(losses), 0) + 1)))
    slope, bend = shares @ np.array([(curve.slope, curve.bend) for curve in curves])
    return shares, CalibrationCurve(float(slope), float(bend), shares @ np.array([curve.offsets for curve in curves]))


def coarse_losses(scores: Floats, labels: Integers, shares: Floats) -> Floats:
    """Gives each row's log-loss as (candidates, slopes, rows), from scores of shape (candidates, rows, classes)."""
    bent = COARSE_BEND * _soft_log(scores)[:, None]
    offsets = np.array([_through(shares, slope).offsets for slope in COARSE_SLOPES])[:, None]
    logs = log_softmax(COARSE_SLOPES[:, None, None] * scores[:, None] + bent + offsets, axis=-1)
    return np.asarray(-logs[..., np.arange(len(labels)), labels])


def blend_coarsely(losses: Floats, noise: float, shares: Floats) -> tuple[Floats, CalibrationCurve]:
    """Does as `blend` does, from summed `coarse_losses` with this much noise, and each class's share of the labels."""
    logs = np.log(COARSE_SLOPES)
    weights = softmax(-losses / noise - ((logs - np.log(SLOPE_PER_CLASS * len(shares))) / SLOPE_DOUBT) ** 2 / 2)
    return weights.sum(axis=1), _through(shares, float(np.exp(weights.sum(axis=0) @ logs)))


def _through(shares: Floats, slope: float) -> CalibrationCurve:
    """The curve of this slope under which scores that equal the classes' shares stay as they are."""
    return CalibrationCurve(slope, COARSE_BEND, np.log(shares) - slope * shares - COARSE_BEND * _soft_log(shares))


def _soft_log(scores: Floats) -> Floats:
    """The logarithm of a softplus: it keeps falling, linearly, where a score goes below zero."""
    return np.asarray(np.log(np.log1p(np.exp(np.clip(scores / KNEE, -30, 30)))))


def _offsets(counts: Floats) -> Floats:
    """A class without labels has no score to speak against it, so it is marked down to half a label's worth."""
    return np.where(counts > 0, 0, np.log(0.5 * len(counts) / (counts + 0.5).sum()))


def _platt(histograms: Floats, counts: Floats, bend: float) -> tuple[CalibrationCurve, float]:
    """Fits a logistic regression on the binned score, with Platt's (1999) softened labels.

    A weak prior draws it towards a curve through the classes' shares, which decides when few rows were scored.
    """
    negatives, positives = histograms
    events = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)
    others = negatives + positives - events
    share = (counts[1] + 0.5) / (counts.sum() + 1)
    scores = (EDGES[1:] + EDGES[:-1]) / 2
    design = np.column_stack([scores - share, np.ones(len(scores))])
    bent = bend * (_soft_log(scores) - _soft_log(1 - scores))
    prior_slope = max(CAUTIOUS_SLOPE * (1 - bend), SLOPES[0])
    prior = np.array([prior_slope, np.log(share / (1 - share)) - np.interp(share, scores, bent)])

    def loss_at(log_odds: Floats) -> Loss:
        return binned_loss(log_odds + bent, others, events)

    fitted = newton.minimise(design, loss_at, prior, PRIOR_STIFFNESS)
    line, loss = fitted.weights, fitted.objective
    if line[0] < SLOPES[0]:  # a curve may be flat, but it may not turn the scores round
        line = np.array([SLOPES[0], prior[1]])
        loss = float(loss_at(design @ line).value.sum() + PRIOR_STIFFNESS @ (line - prior) ** 2 / 2)
    slope, intercept = line
    return CalibrationCurve(float(slope / 2), bend, np.array([0.0, intercept + slope * (0.5 - share)])), loss
