"""From held-out scores to probabilities, in one exchange.

Each site makes a `tally` of its scores. The tallies add up, and `calibrate` turns their total into a curve and its
log-loss, by which rival models can be compared. Scores estimate the one-hot label, as a ridge classifier's do.
"""

import numpy as np

from hedgerow.records import AnyArray, Floats, Integers, record

EDGES = np.linspace(-0.5, 1.5, 257)
SLOPES = 2.0 ** np.arange(-1, 7.5, 0.5)
CAUTIOUS_SLOPE = 4.0
BLEND_SOFTNESS = 0.2


@record
class Curve:
    """Class probabilities are `softmax(slope * scores + offsets)`. `loss` is their summed held-out log-loss."""

    slope: float
    offsets: Floats
    loss: float


def softmax(logits: AnyArray) -> Floats:
    """Probabilities along the last axis."""
    powers: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=-1, keepdims=True)


def tally(scores: AnyArray, labels: Integers, counts: AnyArray) -> Floats:
    """What a site adds to the sum, given its (rows, classes) scores and the network's count of each class.

    Two classes: a histogram of the second score for each. More: the log-loss of each slope on a grid.
    """
    if len(counts) == 2:
        cells = len(EDGES) - 1
        cell = np.searchsorted(EDGES[1:-1], scores[:, 1])
        return np.bincount(labels * cells + cell, minlength=2 * cells).reshape(2, cells).astype(np.float64)
    # One pseudo-label spread over the classes keeps the slope finite when no row is misclassified.
    doubt = 1 / (counts.sum() + 2)
    by_class = np.ascontiguousarray(np.clip(scores, EDGES[0], EDGES[-1]).T, dtype=np.float64)
    own = (1 - doubt) * by_class[labels, np.arange(len(labels))].sum() + doubt * by_class.mean(axis=0).sum()
    offsets = _offsets(counts)
    own_offsets = (1 - doubt) * offsets[labels].sum() + doubt * len(labels) * offsets.mean()
    totals = np.array([np.log(np.exp(offsets) @ np.exp(slope * by_class)).sum() for slope in SLOPES])
    return np.asarray(totals - SLOPES * own - own_offsets)


def calibrate(total: Floats, counts: AnyArray) -> Curve:
    """The curve of least log-loss. With no scored rows, a cautious one."""
    if len(counts) == 2:
        return _platt(total, counts)
    slope = SLOPES[total.argmin()] if total.any() else CAUTIOUS_SLOPE
    return Curve(float(slope), _offsets(counts), float(total.min()))


def blend_weights(curves: list[Curve]) -> Floats:
    """Shares for averaging rival models' logits: rivals whose losses differ by less than their noise share evenly."""
    losses = np.array([curve.loss for curve in curves])
    return softmax(-losses / (BLEND_SOFTNESS * np.sqrt(max(losses.min(), 0) + 1)))


def _offsets(counts: AnyArray) -> Floats:
    """A class without labels has no score to speak against it, so it is marked down to half a label's worth."""
    return np.where(counts > 0, 0, np.log(0.5 * len(counts) / (counts + 0.5).sum()))


def _platt(histograms: Floats, counts: AnyArray) -> Curve:
    """Logistic regression on the score, with Platt's (1999) softened labels, by damped Newton steps.

    A weak prior draws it towards the tangent at the classes' shares, which decides when few rows were scored.
    """
    negatives, positives = histograms
    rows = negatives + positives
    events = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)
    log_prior = np.log((counts + 0.5) / (counts + 0.5).sum())
    share = np.exp(log_prior[1])
    design = np.column_stack([(EDGES[1:] + EDGES[:-1]) / 2 - share, np.ones(len(rows))])
    start, stiffness = np.array([CAUTIOUS_SLOPE, log_prior[1] - log_prior[0]]), np.array([0.05, 0.5])

    def loss(line: Floats) -> float:
        logits = design @ line
        return float(rows @ np.logaddexp(0, logits) - events @ logits + stiffness @ (line - start) ** 2 / 2)

    line, least = start, loss(start)
    for _ in range(50):
        chance = (1 + np.tanh(design @ line / 2)) / 2
        gradient = design.T @ (rows * chance - events) + stiffness * (line - start)
        step = np.linalg.solve((design.T * rows * chance * (1 - chance)) @ design + np.diag(stiffness), gradient)
        if gradient @ step < 1e-7:
            break
        while loss(line - step) > least:
            step /= 2
        line = line - step
        least = loss(line)
    if line[0] < SLOPES[0]:
        line = np.array([SLOPES[0], start[1]])
    return Curve(float(line[0] / 2), np.array([0.0, line[1] + line[0] * (0.5 - share)]), loss(line))
