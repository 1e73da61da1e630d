"""The interface by which a kind of outcome scores one model's predictions of one target, in two rounds.

In the first round the sites make a *survey*: noisy counts of the labels and, separately, of the predictions. In the
second they sum *terms*, which have one value for each row, so that a score is the mean of a term or follows from a few
such means. The survey says how far a term may reach, and gives the reference against which a row is ranked.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import Shown
from hedgerow.numerics.intervals import Estimate, Json
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

FEW_EVENTS = 10  # the usual rule of thumb, under which a ranking or a calibration is unreliable
CLEAR = 2.0  # standard deviations of the noise, above which a count is taken not to be zero
ROWS_PER_NOISE = 50  # a group of like predictions, whose outcomes are counted, has so many rows for each unit of noise
UNLIKELY = 0.01  # the share of the possible rows' weight that goes to those which neither survey nor model expects
_NEIGHBOURS = 5  # bins, whose mean count tells a stretch of rows from a stretch of noise
_EMPTY, _FILLED = 0.25, 1.0  # such means, in standard deviations of the noise


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for the rows that have a target's label.

    Attributes
    ----------
    target
        The target's record.
    values
        The predictions, in the form that the kind of outcome reads.
    truth
        The labels.
    threshold
        The probability from which the positive class is predicted.
    """

    target: Any
    values: Floats
    truth: AnyArray
    threshold: float | None = None


class Span(NamedTuple):
    """The values to which a term is clipped. With `has_error`, its squares are summed too, for an interval."""

    low: float
    high: float
    has_error: bool = True


class Reach(NamedTuple):
    """The size at which a term without bounds is clipped.

    Attributes
    ----------
    smallest, usual
        Its smallest value, and its value if the rows are too few to show one.
    least_gap
        The smallest size at which two models' difference in that term is clipped, if it is not `smallest`.
    """

    smallest: float
    usual: float
    least_gap: float = 0.0


class Tail(NamedTuple):
    """The size up to which a heavy-tailed term is summed. With `is_cut`, a few rows lie beyond and would dominate."""

    limit: float
    is_cut: bool


class PossibleRows(NamedTuple):
    """Made-up rows of every sort that could have been scored.

    Attributes
    ----------
    values, truth
        Their predictions and labels.
    weights
        How common each is expected to be, by the survey and if the model is about right. None of them is 0.
    label_cells
        The cell of `Scorer.count_labels` that each falls in, if that has any.
    """

    values: Floats
    truth: AnyArray
    weights: Floats
    label_cells: Integers | None = None


@dataclass(frozen=True)
class Survey:
    """What the first round shows of one model and one target.

    Attributes
    ----------
    rows, group_size
        The exact number of scored rows, and how many of them count as one observation.
    labels, predictions
        The totals of `Scorer.count_labels` and `Scorer.count_predictions`.
    bins
        What the second was counted with.
    sizes, reach
        For each term without bounds, its rows by octave, and the size that many of them come near.
    noise
        The standard deviation of each count.
    tails
        For each of `Scorer.heavy`, how far its few largest values are followed.
    exact_counts
        The total of `Scorer.exact_counts`, if it took a round of its own. The `labels` are then its first part.
    """

    rows: int
    group_size: float
    labels: Floats
    predictions: Floats
    bins: int
    sizes: Mapping[str, Floats]
    reach: Mapping[str, float]
    noise: float
    tails: Mapping[str, Tail] = field(default_factory=dict)
    exact_counts: Sequence[Floats] = ()

    @property
    def label_noise(self) -> float:
        """The standard deviation of each count of the labels."""
        return 0.0 if self.exact_counts else self.noise

    def denoised(self, counts: Floats) -> Floats:
        """Turn histograms of all the rows, along the last axis, into positive counts that add up to the rows."""
        padded = np.pad(counts, [(0, 0)] * (counts.ndim - 1) + [(_NEIGHBOURS // 2,) * 2])
        around = sliding_window_view(padded, _NEIGHBOURS, axis=-1).mean(axis=-1)
        unit = min(self.noise, self.rows / counts.shape[-1] / 3)  # among few rows, a real stretch is thin too
        is_real = np.interp(around, [_EMPTY * unit, _FILLED * unit], [0, 1]) if unit else 1
        kept = np.maximum(counts, 0) * is_real + 1e-12
        return np.asarray(kept * (max(self.rows, 1e-9) / kept.sum(axis=-1, keepdims=True)))


@dataclass(frozen=True)
class Totals:
    """What the second round shows of one model and one target.

    Attributes
    ----------
    means
        The mean of each term.
    counts, tables
        The totals of `Scorer.counts` and, for the joint model over the whole network, of `Scorer.tables`.
    count_noise, noise
        The standard deviations of their entries.
    floor
        Under which an exact count is hidden.
    """

    means: Mapping[str, Estimate]
    counts: Floats
    count_noise: float
    noise: float
    floor: Floor
    tables: Mapping[str, Any] = field(default_factory=dict)


class Scorer(ABC):
    """Scores one model's predictions of one target. Its static methods make the survey that it is then built on.

    Wherever a method returns counts, a row adds at most 1 to an entry.

    Attributes
    ----------
    paired
        The terms on which two models are compared, row by row.
    rank
        The one of them that is a rank statistic, if any. That of a constant prediction is a half.
    heavy
        The terms whose few largest values may be much of their sum. They take one more round, which finds their `Tail`.
    target, threshold, survey
        The target's record, the probability from which the positive class is predicted, and the first round's totals.
    """

    paired: ClassVar[tuple[str, ...]]
    rank: ClassVar[str] = ""
    heavy: ClassVar[tuple[str, ...]] = ()

    def __init__(self, target: Any, threshold: float | None, survey: Survey) -> None:
        self.target, self.threshold, self.survey = target, threshold, survey

    @staticmethod
    def count_labels(target: Any, truth: AnyArray) -> Floats:
        """Count the labels, without regard to any prediction."""
        return np.zeros(0)

    @staticmethod
    def count_outcomes(target: Any, truth: AnyArray) -> Floats:
        """Count the rows of each outcome. A sum is exact only if every site's partners hold two of them, or the one."""
        return np.zeros(0)

    @staticmethod
    def count_predictions(predictions: Predictions, bins: int) -> Floats:
        """Count the predictions in about so many bins, without regard to the labels."""
        return np.zeros(0)

    @staticmethod
    def mistakes(predictions: Predictions) -> Booleans | None:
        """Say which rows are predicted wrongly, if a prediction of this kind is either right or wrong."""
        return None

    @staticmethod
    @abstractmethod
    def unbounded(predictions: Predictions) -> dict[str, Floats]:
        """Give the terms that have no bounds of their own. The score that decides on joining is among them."""

    @staticmethod
    @abstractmethod
    def reaches(target: Any) -> dict[str, Reach]:
        """Say how each of those is clipped."""

    @classmethod
    def tail_sizes(cls, predictions: Predictions, reach: Mapping[str, float], is_sent: bool) -> dict[str, Floats]:
        """Give the values by which each heavy term's tail is found. Where a model `is_sent`, it must not move them."""
        return cls.unbounded(predictions)

    def terms(self, predictions: Predictions) -> dict[str, Floats]:
        """Give every term."""
        return self.unbounded(predictions)

    @abstractmethod
    def spans(self) -> dict[str, Span]:
        """Give the span of every term."""

    def gap_reaches(self, reach: Mapping[str, float]) -> dict[str, float]:
        """Say how far two models may differ in each paired term, given how far they do in those without bounds."""
        return {name: span.high - span.low for name, span in self.spans().items() if name in self.paired} | dict(reach)

    def exact(self) -> Iterable[str]:
        """Name the terms whose sums, if the rows are many, rest on too many of them to need noise."""
        return self.paired

    def exact_counts(self, predictions: Predictions) -> list[Floats]:
        """Count the labels, and then what else an exact rank statistic needs. The survey must show each to be large."""
        return []

    @property
    def counts_first(self) -> bool:
        """Whether those counts take a round of their own, since the survey is too rough a reference for the ranks."""
        return False

    def refined_rank(self, totals: Totals, exact_counts: Sequence[Floats]) -> float:
        """Give an exact rank statistic without what noise in the survey left, if the counts did not come first."""
        return totals.means[self.rank].value

    def counts(self, predictions: Predictions) -> Floats:
        """Count the labels that are predicted rightly, if a prediction of this kind is either right or wrong."""
        mistakes = self.mistakes(predictions)
        return np.zeros(0) if mistakes is None else self.count_labels(self.target, predictions.truth[~mistakes])

    def possible_rows(self) -> PossibleRows | None:
        """List the rows by which noisy totals are made to agree. Without them, each total is read by itself."""
        return None

    def rank_of(self, predictions: Predictions, weights: Floats) -> float:
        """Give the rank statistic of the possible rows under these weights."""
        return math.nan

    def with_labels(self, labels: Floats) -> Self:
        """Give the scorer that reads the totals, once they have shown the counts of the labels better."""
        return self

    def tables(self, predictions: Predictions) -> dict[str, Any]:
        """Count what only the joint model's plots need."""
        return {}

    def of_null(self, means: Mapping[str, float]) -> dict[str, float]:
        """Give those of the null model's means that follow from the labels alone, and so need no noisy gap."""
        return {}

    def compared(self, means: Mapping[str, float], counts: Floats) -> dict[str, float]:
        """Give the scores on which models are compared, from a model's means and counts."""
        return {name: means[name] for name in self.paired}

    def qualified(self, scores: Json) -> Json:
        """Mark those of a model's published scores that a cut tail leaves as bounds, and drop those it leaves open."""
        return scores

    def differences(
        self, gaps: Mapping[str, Estimate], model: Mapping[str, float], rival: Mapping[str, float]
    ) -> dict[str, Estimate]:
        """Give the differences that are reported, from those of the paired terms and the two models' scores."""
        return dict(gaps)

    @abstractmethod
    def scores(self, totals: Totals) -> Json:
        """Give the keys of `scores.<target>` in metrics.json, with the `rows` and the compared scores among them."""

    def details(self, totals: Totals) -> Json:
        """Give the keys of `details.<target>`."""
        return {}

    def shown(self, totals: Totals, *counts: Any) -> Shown:
        """Check the counts that some figures show or imply."""
        return Shown.of(totals.floor, self.survey.group_size, totals.noise, *counts)


def asinh_edges(knee: float, reach: float, bins: int) -> Floats:
    """Give the inner edges of bins that are even in asinh(x / knee): fine near 0, where a weak model crowds them."""
    return np.asarray(knee * np.sinh(np.linspace(-reach, reach, bins + 1)[1:-1]))


def centres_of(edges: Floats) -> Floats:
    """Give the middle of each bin. The outer two are taken to be as wide as their neighbours."""
    whole = np.concatenate([[2 * edges[0] - edges[1]], edges, [2 * edges[-1] - edges[-2]]])
    return np.asarray((whole[1:] + whole[:-1]) / 2)


def even_groups(counts: Floats, most: int, fewest_rows: float) -> Integers:
    """Join the bins of a histogram into at most so many groups of about equal counts, and give each bin's group.

    >>> even_groups(np.array([4.0, 0, 4, 1, 3]), 3, 2).tolist(), even_groups(np.array([4.0, 0, 4, 1, 3]), 3, 9).tolist()
    ([0, 1, 1, 2, 2], [0, 0, 0, 0, 0])
    """
    total = max(float(counts.sum()), 1e-9)
    groups = int(np.clip(total // max(fewest_rows, 1), 1, most))
    middles = (np.cumsum(counts) - counts / 2) / total
    places = np.minimum(np.round(middles * groups, 6).astype(np.int64), groups - 1)
    # A few rows between two crowded bins would be a group of their own, and so join the group before them.
    is_kept = np.bincount(places, counts, groups) >= min(fewest_rows, total / groups) / 2
    return np.asarray(np.maximum(np.cumsum(is_kept) - 1, 0)[places])
