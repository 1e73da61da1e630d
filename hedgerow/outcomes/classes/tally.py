"""What a site counts about one model's predictions of one target. Tallies add across sites."""

import numpy as np
from scipy.special import logit

from hedgerow.data.schema import Schema, Target
from hedgerow.numerics.intervals import BLOCKS
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.base import Predictions
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

THRESHOLDS = np.arange(1, 20) / 20
RELIABILITY_BINS = 10
SMALLEST = float(np.finfo(np.float64).eps)  # where scikit-learn clips the log-loss too

# Log-odds are binned evenly in asinh((log-odds - the class's prior) / KNEE): finely around the
# prior, where a weak model crowds its scores, yet out to probabilities of SMALLEST.
KNEE = 0.25
REACH = 6.0
TARGET_BINS, ALL_BINS = 2**13, 2**18  # for the curves of one target, and of all
FEWEST_BINS, MOST_BINS = 512, 4096  # for one curve


@record
class ClassTally:
    """Counts by block, and histograms of each curve's scores among non-events and events.

    Two classes have one curve, the positive class's. More have one for each class against the
    rest, and a last one for the top class's probability against its being right.
    """

    rows: Integers  # (blocks, true class)
    correct: Integers  # (blocks, true class)
    brier: Floats  # (blocks,)
    log_loss: Floats  # (blocks,)
    fine: Integers  # (curves, 2, bins), for the scores themselves
    coarse: Integers  # (blocks, curves, 2, fewer bins), for their variances

    @property
    def blocks(self) -> int:
        """How many blocks hold rows."""
        return int(np.count_nonzero(self.rows.sum(axis=1)))


@record
class ClassDetail:
    """What the plots and the decision table need beyond a ClassTally. `in_groups` has it again, in shares of groups."""

    confusion: AnyArray  # (true class, predicted class)
    reliability: Floats  # (rows, summed probability, events) by bin of the last curve
    cleared: AnyArray  # (non-events and events, how many THRESHOLDS the last curve reaches)
    in_groups: "ClassDetail | None"

    @property
    def units(self) -> "ClassDetail":
        """The counts that are held against the floor."""
        return self.in_groups or self


def curves_of(predictions: Predictions, predicted: Integers) -> tuple[Floats, Booleans]:
    """Each curve's probabilities and outcomes, as (rows, curves)."""
    target, probabilities, truth = predictions.target, predictions.values, predictions.truth
    events = truth[:, None] == np.arange(len(target.classes))
    if len(target.classes) == 2:
        return probabilities[:, [target.positive]], events[:, [target.positive]]
    return np.column_stack([probabilities, probabilities.max(axis=1)]), np.column_stack([events, predicted == truth])


def count_curves(schema: Schema) -> int:
    """How many curves the tallies of all the targets have."""
    return sum(map(_count_curves, schema.targets))


def _count_curves(target: Target) -> int:
    return 1 if len(target.classes) == 2 else len(target.classes) + 1


def choose_bins(schema: Schema, divisor: int = 1) -> int:
    """Chooses a power of two that keeps the message small. Binning errors average out over many classes."""
    bins = min(TARGET_BINS / max(map(_count_curves, schema.targets)), ALL_BINS / count_curves(schema))
    return int(np.clip(2 ** int(np.log2(max(bins / divisor, 1))), FEWEST_BINS, MOST_BINS))


def coarse_bins(bins: int) -> int:
    """How many bins each block's histogram has, where the whole one has this many."""
    return min(bins, max(32, bins // 32))


def brier_scores(values: Floats, truth: Integers) -> Floats:
    """Each row's squared error, summed over the classes and, as in scikit-learn, halved if there are two."""
    given = values[np.arange(len(truth)), truth]
    squares: Floats = np.einsum("ij,ij->i", values, values)
    return np.asarray(np.maximum(squares - 2 * given + 1, 0) / (2 if values.shape[1] == 2 else 1))


def bin_centres(target: Target, bins: int) -> Floats:
    """The log-odds at the middle of each bin of the last curve."""
    position = (np.arange(bins) + 0.5) / bins * 2 - 1
    return np.asarray(_priors(target)[-1] + KNEE * np.sinh(REACH * position))


def count(predictions: Predictions, bins: int) -> ClassTally:
    """Tallies one model's predictions of one target, with this many bins for each curve."""
    classes = len(predictions.target.classes)
    predicted = decide(predictions.target, predictions.values, predictions.threshold)
    truth, blocks = predictions.truth, predictions.blocks
    given = predictions.values[np.arange(len(truth)), truth]
    right = predicted == truth
    scores, events = curves_of(predictions, predicted)
    fine = _bin(scores, predictions.target, bins)
    coarse = coarse_bins(bins)
    curve, curves = np.arange(scores.shape[1]), scores.shape[1]
    return ClassTally(
        rows=_histogram((blocks, truth), (BLOCKS, classes)),
        correct=_histogram((blocks[right], truth[right]), (BLOCKS, classes)),
        brier=sum_by(blocks, brier_scores(predictions.values, truth), BLOCKS),
        log_loss=sum_by(blocks, -np.log(np.clip(given, SMALLEST, 1)), BLOCKS),
        fine=_histogram((curve, events, fine), (curves, 2, bins)),
        coarse=_histogram((blocks[:, None], curve, events, fine // (bins // coarse)), (BLOCKS, curves, 2, coarse)),
    )


def _count_detail(predictions: Predictions) -> ClassDetail:
    classes = len(predictions.target.classes)
    predicted = decide(predictions.target, predictions.values, predictions.threshold)
    scores, events = curves_of(predictions, predicted)
    scores, events = scores[:, -1], events[:, -1]
    tenth = np.searchsorted(np.arange(1, RELIABILITY_BINS) / RELIABILITY_BINS, scores)
    cleared = np.searchsorted(THRESHOLDS, scores, side="right")

    def counted(shares: Floats | None, in_groups: ClassDetail | None) -> ClassDetail:
        ones = np.ones(len(tenth)) if shares is None else shares
        return ClassDetail(
            confusion=_histogram((predictions.truth, predicted), (classes, classes), shares),
            reliability=np.array([sum_by(tenth, ones * each, RELIABILITY_BINS) for each in (1, scores, events)]),
            cleared=_histogram((events, cleared), (2, len(THRESHOLDS) + 1), shares),
            in_groups=in_groups,
        )

    return counted(None, None if predictions.shares is None else counted(predictions.shares, None))


def count_details(
    predictions: list[Predictions], known: Booleans, blocks: Integers
) -> tuple[list[ClassDetail], Integers]:
    """Each target's detail, and five counts by block over all the targets.

    They are: labels, wrong labels, rows with every label, and those of them with no mistake and with at most one.
    """
    labelled, wrong, complete = known.sum(axis=1), np.zeros(len(known), np.int64), known.all(axis=1)
    for rows, each in zip(known.T, predictions, strict=True):
        wrong[rows] += decide(each.target, each.values, each.threshold) != each.truth
    parts = labelled, wrong, complete, complete & (wrong == 0), complete & (wrong <= 1)
    return list(map(_count_detail, predictions)), np.array([sum_by(blocks, part, BLOCKS) for part in parts], np.int64)


def _priors(target: Target) -> Floats:
    counts = np.asarray(target.counts) + 0.5
    log_odds: Floats = np.log(counts / np.maximum(counts.sum() - counts, 0.5))
    return log_odds[[target.positive]] if len(counts) == 2 else np.append(log_odds, 0.0)


def _bin(scores: Floats, target: Target, bins: int) -> Integers:
    log_odds = logit(np.clip(scores, SMALLEST, 1 - SMALLEST)) - _priors(target)
    position = (np.arcsinh(log_odds / KNEE) / REACH + 1) / 2
    return np.asarray(np.clip(position * bins, 0, bins - 1), dtype=np.int64)


def _histogram(
    cells: tuple[Integers | Booleans, ...], shape: tuple[int, ...], shares: Floats | None = None
) -> AnyArray:
    flat, size = np.ravel(np.ravel_multi_index(cells, shape)), int(np.prod(shape))
    return (np.bincount(flat, minlength=size) if shares is None else sum_by(flat, shares, size)).reshape(shape)


def decide(target: Target, probabilities: Floats, threshold: float | None) -> Integers:
    """Chooses each row's class: of two, the positive one from the threshold up, and of more, the likeliest."""
    if len(target.classes) != 2:
        return np.asarray(probabilities.argmax(axis=1), dtype=np.int64)
    return np.where(probabilities[:, target.positive] >= (threshold or 0.5), target.positive, 1 - target.positive)
