"""Makes noisy totals agree with each other, so that the scores that are read from them are those of some set of rows.

Among few rows, the noise on a sum can be as large as the sum. Read one by one, the totals would give a perfect
sensitivity beside a poor accuracy, or a loss that no such model could have. So a scorer lists the rows that are
*possible*, and these are reweighted until they come near all the totals at once (`numerics/tilting.py`). A total with
little noise stays as it is. Only totals are read, so this discloses nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hedgerow.counting.noisy_counts import nearest_counts
from hedgerow.disclosure.scores import octave_of
from hedgerow.jobs.validation.means import Sum, scaled, squared
from hedgerow.numerics.intervals import Estimate
from hedgerow.numerics.tilting import Fitted, Measured, tilt
from hedgerow.outcomes.scorer import PossibleRows, Predictions, Scorer, Span
from hedgerow.storage.records import Floats

_PRIOR_ROWS = 3.0  # what the possible rows' own weights are worth
# How closely the possible rows can match a term or a count, its squares or sizes, and a rank statistic itself.
_CLOSE, _ROUGH, _OF_RANKS = 3e-4, 0.02, 0.03
_MOST_OCTAVES = 12
_LEAST_PRIOR = 0.05  # a rival is expected to be like the joint model, but for this share


class Counts(NamedTuple):
    """The total of `Scorer.counts`, and the standard deviation of the noise in each."""

    values: Floats
    noise: float


@dataclass(frozen=True)
class Reconciler:
    """Reconciles the totals of one target, first the joint model's and then each rival's.

    Attributes
    ----------
    scorer, possible
        The joint model's scorer, and its possible rows.
    weights
        What the joint model's totals have made of those rows' weights, once `joint` has read them.
    """

    scorer: Scorer
    possible: PossibleRows
    weights: Floats

    @classmethod
    def joint(
        cls,
        scorer: Scorer,
        possible: PossibleRows,
        sums: Mapping[str, Sum],
        counts: Counts,
    ) -> tuple["Reconciler", dict[str, Sum], Counts]:
        """Reconcile the sum of each of the joint model's terms, its counts, and the survey's labels and sizes."""
        self, survey, spans = cls(scorer, possible, possible.weights), scorer.survey, scorer.spans()
        rows, terms = survey.rows, scorer.terms(self._predictions)
        measured = self._counted(self._predictions, counts, survey.labels, survey.label_noise)
        for name, own in sums.items():
            features = scaled(terms[name], spans[name])[:, None]
            measured["total", name] = Measured(features, np.array([own.total / rows]), own.noise / rows, _CLOSE)
            if len(own.squares) == 1:  # those of groups are no mean over rows
                features = squared(terms[name], spans[name])[:, None]
                measured["squares", name] = Measured(features, own.squares / rows, own.of_squares / rows, _ROUGH)
        for name, reach in scorer.reaches(scorer.target).items():
            octaves = octave_of(terms[name], reach.smallest)
            counted = np.unique(octaves)[1:][-_MOST_OCTAVES:]  # the smallest sizes are what the others leave
            cells, shares = 1.0 * (octaves[:, None] == counted), survey.sizes[name][counted] / rows
            measured["sizes", name] = Measured(cells, shares, survey.noise / rows, _ROUGH)
        weights, fitted = tilt(possible.weights, measured, _PRIOR_ROWS)

        found = {}
        for name, own in sums.items():
            (total,), (noise,) = (rows * each for each in fitted["total", name])
            if name == scorer.rank:
                half = (spans[name].high - spans[name].low) / 2
                total += rows * self._rank_error(terms[name], weights, half * own.noise / rows) / half
            found[name] = own._replace(total=float(total), noise=float(noise))
            if ("squares", name) in fitted:
                squares, (of_squares,) = (rows * each for each in fitted["squares", name])
                found[name] = found[name]._replace(squares=squares, of_squares=float(of_squares))
        labels = rows * fitted["labels", ""].means
        knowing = (
            scorer.with_labels(nearest_counts(labels, rows).reshape(survey.labels.shape)) if len(labels) else scorer
        )
        return cls(knowing, possible, weights), found, self._read_counts(fitted)

    def rival(
        self, levels: Mapping[str, Estimate], spans: Mapping[str, Span], counts: Counts, constant: Floats | None
    ) -> tuple[dict[str, Estimate], Counts]:
        """Reconcile a rival's means, which lie within these `spans`. A null model gives its `constant` prediction."""
        predictions = self._predictions
        if constant is not None:
            predictions = replace(predictions, values=np.repeat([constant], len(self.weights), axis=0))
        terms = self.scorer.terms(predictions)
        measured = self._counted(predictions, counts, self.weights @ self._labels * self.scorer.survey.rows, 0)
        for name, level in levels.items():
            low, high, _ = spans[name]
            features = terms[name].clip(low, high)[:, None]
            measured["mean", name] = Measured(features, np.array([level.value]), level.noise, _CLOSE * (high - low))
        prior = self.weights + _LEAST_PRIOR * self.possible.weights / self.possible.weights.sum()
        weights, fitted = tilt(prior, measured, _PRIOR_ROWS)
        found = {}
        for name, level in levels.items():
            (value,), (noise,) = fitted["mean", name]
            value += self._rank_error(terms[name], weights, level.noise) if name == self.scorer.rank else 0
            found[name] = replace(level, value=float(value), noise=float(noise))
        return found, self._read_counts(fitted)

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self.scorer.target, self.possible.values, self.possible.truth, self.scorer.threshold)

    @cached_property
    def _labels(self) -> Floats:
        """What each possible row adds to the counts of the labels."""
        cells = self.possible.label_cells
        return np.zeros((len(self.weights), 0)) if cells is None else np.eye(self.scorer.survey.labels.size)[cells]

    def _counted(
        self, predictions: Predictions, counts: Counts, labels: Floats, label_noise: float
    ) -> dict[tuple[str, str], Measured]:
        rows, mistakes = self.scorer.survey.rows, self.scorer.mistakes(predictions)
        right = self._labels[:, :0] if mistakes is None else self._labels * ~mistakes[:, None]
        return {
            ("labels", ""): Measured(self._labels, labels.ravel() / rows, label_noise / rows, _CLOSE),
            ("counts", ""): Measured(right, counts.values / rows, counts.noise / rows, _CLOSE),
        }

    def _read_counts(self, fitted: Mapping[tuple[str, str], Fitted]) -> Counts:
        counts, noises = (self.scorer.survey.rows * each for each in fitted["counts", ""])
        return Counts(counts, float(noises.max(initial=0)))

    def _rank_error(self, placements: Floats, weights: Floats, noise: float) -> float:
        """A mean placement is the rank statistic only near the survey's reference, and noise can take it far away."""
        error = self.scorer.rank_of(self._predictions, weights) - weights @ placements
        return float(np.nan_to_num(error) * noise**2 / (noise**2 + _OF_RANKS**2))
