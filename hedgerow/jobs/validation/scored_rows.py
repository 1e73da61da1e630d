"""The rows that a site scores, and the one exchange in which the sites agree how much a person may add to a score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import OCTAVES, octave_of, reach_of
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.means import Units
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import Predictions
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, Integers, record

PredictRows = Callable[[Integers], list[Floats]]  # from row numbers to each target's predictions

CHUNK_CELLS = 2**20  # numbers predicted at once
# A site can subtract its own term of an exact sum, so the other sites must together hold about 60 units.
_COUNTED_AT_A_SITE, _FEWEST_COUNTED = 100, 160


@record
class Census:
    """What the sites agreed about all the scored rows.

    Attributes
    ----------
    rows, units
        How many there are, and in how many groups.
    most_rows
        The most rows of one group that are scored. A few groups that are larger than all others lose the rest.
    copies
        How many rows there are for each that is not a copy.
    is_spread
        Whether many of them are unknown to every site but their own.
    """

    rows: int
    units: int
    most_rows: int = 1
    copies: float = 1.0
    is_spread: bool = True


def take_census(site: Site, task: Task, settings: Settings, rows: Integers) -> Census:
    """Count the rows that are to be scored, in one round."""
    floor, noisy = Floor(settings.min_category_count), Release("sizes of the scored rows", "counts", per_row=1)
    sizes = np.ones(len(rows)) if task.groups is None else np.unique(task.groups[rows], return_counts=True)[1]
    has_copies = task.copies is not None and task.groups is None

    def own_counts() -> tuple[int, int, Integers]:
        surplus = int(task.copies[rows].surplus.sum()) if task.copies and has_copies else 0
        by_size = np.bincount(octave_of(sizes, 1), minlength=len(OCTAVES))
        return min(len(sizes), _COUNTED_AT_A_SITE), surplus, by_size

    (total, units), (counted, surplus, by_size) = site.together(
        lambda: site.sum(Release("scored rows", "counts", exact="published"), (len(rows), len(sizes))),
        lambda: site.sum(noisy, own_counts),
    )
    most_rows = 1
    if total > units:
        reach = reach_of(by_size.astype(np.float64), site.noise(noisy), floor) or 2 * total / units
        most_rows = int(np.ceil(max(reach, total / units)))
    surplus = min(surplus, total - 1) if floor.is_large(surplus, site.noise(noisy), among=100) else 0
    return Census(
        total, units, most_rows, total / max(total - surplus, 1), site.count == 1 or counted >= _FEWEST_COUNTED
    )


@dataclass(frozen=True)
class ScoredRows:
    """The rows that a site scores, with what each model predicts for them. Indexing gives some of them.

    Attributes
    ----------
    task, rows
        All the site's rows, and the places of the scored ones among them.
    threshold
        The probability from which the event is predicted.
    floor
        The run's.
    census
        What the sites agreed about them.
    answers
        By each model's name, its predictions of each target.
    is_sent
        Whether the model came from outside the run, and so may have been made to single someone out.
    is_picked
        Whether such a model also decided which labelled rows these are, so that even their number needs noise.
    only_ranks
        Whether the answers only put the rows in order, so that no score but a ranking means anything.
    """

    task: Task
    rows: Integers
    threshold: float | None
    floor: Floor
    census: Census
    answers: dict[str, list[Floats]]
    is_sent: bool = False
    is_picked: bool = False
    only_ranks: bool = False

    @classmethod
    def of(cls, task: Task, settings: Settings, rows: Integers, census: Census) -> "ScoredRows":
        """Take these rows of a task, up to the census's `most_rows` of each group. They have no answers yet."""
        if task.groups is not None:
            by_hash = rows[np.argsort(task.row_hashes[rows], kind="stable")]
            earlier = pd.Series(by_hash).groupby(task.groups[by_hash]).cumcount().to_numpy()
            rows = np.sort(by_hash[earlier < census.most_rows])
        return cls(task, rows, settings.threshold, Floor(settings.min_category_count), census, {})

    def __getitem__(self, index: Any) -> "ScoredRows":
        answers = {name: [values[index] for values in own] for name, own in self.answers.items()}
        return replace(self, rows=self.rows[index], answers=answers)

    def predict(self, model: PredictRows) -> list[Floats]:
        """Give a model's predictions of each target for all the rows, some rows at a time."""
        schema = self.task.schema
        blanks = [kind_of(schema).blank(target, len(self.rows)) for target in schema.targets]
        size = max(CHUNK_CELLS // (len(schema.columns) + sum(each[:1].size for each in blanks) + 1), 1)
        for start in range(0, len(self.rows), size):
            for blank, values in zip(blanks, model(self.rows[start : start + size]), strict=True):
                blank[start : start + size] = values
        return blanks

    def predictions(self, answers: list[Floats], place: int) -> Predictions:
        """Give one model's answers for the target at this place, on the rows that have its label."""
        known, target = self.task.known[self.rows, place], self.task.schema.targets[place]
        values = answers[place] if known.all() else answers[place][known]
        return Predictions(target, values, self.task.labels[self.rows[known], place], self.threshold)

    def units(self, place: int | None = None) -> Units:
        """Give the people behind the rows, or behind those that have the label of the target at this place."""
        rows = self.rows if place is None else self.rows[self.task.known[self.rows, place]]
        return Units(None if self.task.groups is None else self.task.groups[rows], self.census.most_rows)

    def count(self, site: Site) -> Integers:
        """Add `sizes` up over the sites. The totals are exact, unless a sent model picked the rows."""
        if not self.is_picked:
            return site.sum(Release("labels scored", "counts", exact="published"), self.sizes)
        release, most = Release("labels scored", "counts", per_row=self.census.most_rows), self.census.most_rows
        if self.task.groups is None:
            rows = units = site.sum(release, lambda: self.sizes()[:, 0])
        else:
            rows, units = site.sum(release, lambda: self.sizes() * [1, most]).T // [[1], [most]]
        is_large = self.floor.is_large(units, site.noise(release) / most)
        return np.asarray(np.column_stack([np.maximum(rows, units), units]) * is_large[:, None])

    def sizes(self) -> Integers:
        """Count the rows and the units that have each target's label, and last those that have any."""
        chosen = [*(self.rows[known] for known in self.task.known[self.rows].T), self.rows]
        groups = self.task.groups
        return np.array([[len(rows), len(rows if groups is None else np.unique(groups[rows]))] for rows in chosen])
