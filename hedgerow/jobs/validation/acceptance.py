"""Bounds the error rate of the most confident labels, in two rounds beside the scores.

First the sites count the held-out confidences, without any outcome, and cut them into a few *bands* of many rows. Then
they count each band's rows and mistakes. Every count has noise. `models/error_bound.py` turns them into limits.

A *doubt* is 1 less a confidence. Bins and bands run from the surest rows to the least sure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from hedgerow.counting.noisy_counts import not_negative
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.scored_rows import Census, ScoredRows
from hedgerow.jobs.validation.scoring import JOINT
from hedgerow.models.base import FinalFit, Predictor
from hedgerow.models.error_bound import ErrorBound, upper_limits
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.classes.tally import decisions
from hedgerow.outcomes.scorer import even_groups
from hedgerow.storage.records import Booleans, Floats, Integers

FEWEST_UNITS = 50  # fewer could not bound any useful rate, and so send nothing
BAND_UNITS, MOST_BANDS = 100, 20
_LEAST_NOISE_FROM = 240  # units. Among fewer, the others' outcomes hide a person's less, and the noise must.
_UNITS_IN_A_BIN, _BINS = 16, (16, 256)
_LOG_DOUBTS = 16.0, 0.2  # the bins reach from a doubt of exp(-16) to one of exp(-0.2)
_FIRST_MISTAKES = 2.0  # that the model expects in the first band, unless that would take over a third of the bands


class Decisions(NamedTuple):
    """One target's held-out predictions at one site.

    Attributes
    ----------
    confidences, mistakes
        Each row's confidence under the model of its fold, and whether that model's label is wrong.
    saved_confidences
        Its confidence under the model that is saved.
    weights
        How much it counts. No person's rows weigh more than the census's `most_rows`.
    """

    confidences: Floats
    mistakes: Booleans
    saved_confidences: Floats
    weights: Floats


@dataclass(frozen=True)
class Tally:
    """The two rounds of one target, which about so many scored `units` have a label of."""

    site: Site
    census: Census
    units: float

    @cached_property
    def edges(self) -> Floats:
        """The doubts between the bins."""
        return np.exp(-np.geomspace(*_LOG_DOUBTS, int(np.clip(self.units / _UNITS_IN_A_BIN, *_BINS)) - 1))

    def agree_bands(self, confidences: Callable[[], Floats]) -> tuple[Integers, Floats]:
        """Give each bin's band, and the mistakes that the model expects in each band.

        Each band brings its own noise, so the surest, which expect hardly a mistake, are joined.
        """
        if self.units < FEWEST_UNITS:
            return np.zeros(0, np.int64), np.zeros(0)
        counts = not_negative(self.site.sum(self._label_free, lambda: self._by_bin(confidences(), 1)))
        units = counts / self.census.most_rows
        bands = even_groups(units, MOST_BANDS, BAND_UNITS)
        expected = np.cumsum(np.bincount(bands, units * self._doubts))
        joined = min(int(np.searchsorted(expected, _FIRST_MISTAKES)), (bands[-1] + 1) // 3)
        bands = np.maximum(bands - joined, 0)
        return bands, sum_by(bands, counts * self._doubts, bands[-1] + 1)

    def bound(self, bands: Integers, expected: Floats, own: Callable[[], Decisions]) -> ErrorBound:
        """Count the rows and mistakes of each band, and find where the saved model takes as many rows."""
        if not len(bands):
            return ErrorBound(*np.zeros((4, 0)))
        site, most = self.site, self.census.most_rows
        release = Release("mistakes by confidence", "counts", per_row=most, repeats=_LEAST_NOISE_FROM / self.units)

        def by_band() -> list[Floats]:
            values = own().weights, own().weights * own().mistakes
            return [sum_by(bands, self._by_bin(own().confidences, each), bands[-1] + 1) for each in values]

        (rows, mistakes), of_saved = site.together(
            lambda: site.sum(release, by_band),
            lambda: site.sum(self._label_free, lambda: self._by_bin(own().saved_confidences, own().weights)),
        )
        errors = upper_limits(rows, mistakes, expected, site.noise(release), most * self.census.copies)

        # The saved model has a calibration of its own, so a tier is carried over by its share of the rows. A bin is
        # taken whole or not at all, since its rows may all have one confidence.
        in_tiers, of_saved = np.cumsum(np.maximum(rows, 1)), not_negative(of_saved)
        above, noise = np.cumsum(of_saved), site.noise(self._label_free) * np.sqrt(1 + np.arange(len(bands)))
        taken = np.searchsorted(np.maximum.accumulate(above - noise), in_tiers + 1e-6, side="right")
        taken[-1] = len(bands)
        least_confidences = 1 - np.concatenate([[-1], self.edges, [1]])[taken]
        mean_doubts = np.append(0, np.cumsum(of_saved * self._doubts) / np.maximum(above, 1))[taken]
        return ErrorBound(np.round(in_tiers / in_tiers[-1], 2), errors, least_confidences, mean_doubts)

    @property
    def _label_free(self) -> Release:
        return Release("confidences", "counts", per_row=self.census.most_rows)

    @property
    def _doubts(self) -> Floats:
        return np.append(self.edges[0], (self.edges + np.append(self.edges[1:], 1)) / 2)

    def _by_bin(self, confidences: Floats, weights: Floats | float) -> Floats:
        bins = np.searchsorted(self.edges, 1 - confidences)
        return sum_by(bins, np.broadcast_to(np.float64(weights), len(bins)), len(self.edges) + 1)


def finish_with_bounds(
    site: Site, scored: ScoredRows, finish: Callable[[], FinalFit], share: float
) -> tuple[FinalFit, dict[str, ErrorBound]]:
    """Finish the fit that is to be saved and, if its targets are classes, bound its errors.

    Parameters
    ----------
    site, scored
        This site, and its scored rows with the answers of the folds' models.
    finish
        Gives the fit. Any exchange that it takes shares the first round.
    share
        How much of the labels the run scores.
    """
    schema, census = scored.task.schema, scored.census
    targets = schema.targets if kind_of(schema).has_levels else ()
    tallies = [Tally(site, census, census.units * target.labelled / max(schema.labels, 1)) for target in targets]

    def confidences(place: int) -> Floats:
        return decisions(targets[place], scored.predictions(scored.answers[JOINT], place).values, scored.threshold)[1]

    final, *bands = site.together(
        finish, *(partial(site.shared, each.agree_bands, partial(confidences, at)) for at, each in enumerate(tallies))
    )
    own = [cache(partial(_decisions, site, scored, final.predictor, place, share)) for place in range(len(targets))]
    bounds = site.together(
        *(partial(site.shared, Tally.bound, each, *bands[at], own[at]) for at, each in enumerate(tallies))
    )
    return final, {target.name: bound for target, bound in zip(targets, bounds, strict=True)}


def _decisions(site: Site, scored: ScoredRows, saved: Predictor, place: int, share: float) -> Decisions:
    task, target = scored.task, scored.task.schema.targets[place]

    def predict(rows: Integers) -> list[Floats]:
        return saved.predict(task.schema, task.rows[rows])

    held_out = scored.predictions(scored.answers[JOINT], place)
    of_saved = scored.predictions(site.cached("saved model's answers", lambda: scored.predict(predict)), place).values
    # A label of a class that is too rare to be named is not scored, but no prediction of it can be right.
    unnamed = np.zeros(0, np.int64)
    if task.table is not None:
        unnamed = np.flatnonzero(task.table.filled(target.name) & ~task.known[:, place] & task.may_hold_out)
    if len(unnamed):
        of_saved = np.vstack([of_saved, predict(unnamed)[place]])
    labels, confidences = decisions(target, held_out.values, scored.threshold)
    _, saved_confidences = decisions(target, of_saved, scored.threshold)

    weights = np.append(np.ones(len(labels)), np.full(len(unnamed), share))
    if task.groups is not None:
        rows = np.append(scored.rows[task.known[scored.rows, place]], unnamed)
        people = np.unique(task.groups[rows], return_inverse=True)[1]
        weights /= np.maximum(np.bincount(people, weights) / scored.census.most_rows, 1)[people]
    mistakes = np.append(labels != held_out.truth, np.ones(len(unnamed), bool))
    return Decisions(np.append(confidences, saved_confidences[len(labels) :]), mistakes, saved_confidences, weights)
