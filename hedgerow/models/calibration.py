"""From held-out scores to probabilities, in one exchange.

Each site makes a `tally` of its scores. The tallies add up, and `calibrate` turns their total into a curve and its
log-loss, by which candidate models can be compared. Scores estimate the one-hot label, as a ridge classifier's do.
"""

import numpy as np
from scipy.special import softmax

from hedgerow.storage.records import Floats, Integers, record

EDGES = np.linspace(-0.5, 1.5, 257)
SLOPES = 2.0 ** np.arange(-1, 7.5, 0.5)
BENDS = np.array([0.0, 0.5, 1.0])
CAUTIOUS_SLOPE = 4.0
BLEND_SOFTNESS = 0.2
KNEE = 0.05


@record(stored="Curve")
class Curve:
    """Probabilities are `softmax(slope * scores + bend * log(scores) + offsets)`, with the log softened near zero.

    The slope suits classes that separate, and the bend scores that are nearly probabilities already.
    """

    slope: float
    bend: float
    offsets: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(softmax(self.slope * scores + self.bend * _soft_log(scores) + self.offsets, axis=-1))


def tally(scores: Floats, labels: Integers, counts: Floats) -> Floats:
    """What a site adds to the sum, given its (rows, classes) scores and the network's count of each class.

    Two classes: a histogram of the second score for each. Otherwise: the log-loss of each bend and slope.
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


def calibrate(total: Floats, counts: Floats) -> tuple[Curve, float]:
    """The curve of least log-loss, and that loss. With no scored rows, a cautious curve."""
    if len(counts) == 2:
        return min((_platt(total, counts, float(bend)) for bend in BENDS), key=lambda fitted: round(fitted[1], 6))
    if not total.any():
        return Curve(CAUTIOUS_SLOPE, 0.0, _offsets(counts)), 0.0
    bend, slope = np.unravel_index(total.round(6).argmin(), total.shape)
    return Curve(float(SLOPES[slope]), float(BENDS[bend]), _offsets(counts)), float(total.min())


def blend(totals: Floats, counts: Floats) -> tuple[Floats, Curve]:
    """Shares for averaging candidates' scores, and a curve for the average. Losses within their noise share evenly."""
    curves, losses = zip(*(calibrate(total, counts) for total in totals), strict=True)
    shares = softmax(-np.array(losses) / (BLEND_SOFTNESS * np.sqrt(max(min(losses), 0) + 1)))
    slope, bend = shares @ np.array([(curve.slope, curve.bend) for curve in curves])
    return shares, Curve(float(slope), float(bend), shares @ np.array([curve.offsets for curve in curves]))


def _soft_log(scores: Floats) -> Floats:
    """The logarithm of a softplus: it keeps falling, linearly, where a score goes below zero."""
    return np.asarray(np.log(np.log1p(np.exp(np.clip(scores / KNEE, -30, 30)))))


def _offsets(counts: Floats) -> Floats:
    """A class without labels has no score to speak against it, so it is marked down to half a label's worth."""
    return np.where(counts > 0, 0, np.log(0.5 * len(counts) / (counts + 0.5).sum()))


def _platt(histograms: Floats, counts: Floats, bend: float) -> tuple[Curve, float]:
    """Logistic regression on the score, with Platt's (1999) softened labels, by damped Newton steps.

    A weak prior draws it towards a curve through the classes' shares, which decides when few rows were scored.
    """
    negatives, positives = histograms
    rows = negatives + positives
    events = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)
    share, scores = (counts[1] + 0.5) / (counts.sum() + 1), (EDGES[1:] + EDGES[:-1]) / 2
    design = np.column_stack([scores - share, np.ones(len(rows))])
    bent = bend * (_soft_log(scores) - _soft_log(1 - scores))
    slope = max(CAUTIOUS_SLOPE * (1 - bend), SLOPES[0])
    start = np.array([slope, np.log(share / (1 - share)) - np.interp(share, scores, bent)])
    stiffness = np.array([0.05, 0.5])

    def loss(line: Floats) -> float:
        logits = design @ line + bent
        return float(rows @ np.logaddexp(0, logits) - events @ logits + stiffness @ (line - start) ** 2 / 2)

    line, least = start, loss(start)
    for _ in range(50):
        chance = (1 + np.tanh((design @ line + bent) / 2)) / 2
        gradient = design.T @ (rows * chance - events) + stiffness * (line - start)
        step = np.linalg.solve((design.T * rows * chance * (1 - chance)) @ design + np.diag(stiffness), gradient)
        if gradient @ step < 1e-7:
            break
        while (lower := loss(line - step)) > least:
            step /= 2
        line, least = line - step, lower
    if line[0] < SLOPES[0]:
        line = np.array([SLOPES[0], start[1]])
    return Curve(float(line[0] / 2), bend, np.array([0.0, line[1] + line[0] * (0.5 - share)])), loss(line)
