"""Scores each subgroup of `--by`. Three exchanges settle which may be shown, and only those are tallied."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hedgerow.counting.categories import CategoryCounter, ChosenValues
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.tables import shown_rows
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.subgroups import by_columns, check_subgroups
from hedgerow.jobs.validation.scoring import PredictRows, ScoredRows, own_totals, read_totals
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import ScoreTotals
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Integers, record


@record
class Subgroups:
    """The subgroups that the sites agreed.

    Attributes
    ----------
    secret
        The key under which their values were hashed.
    chosen
        The values of each `--by` column.
    places
        For each column and by a value's name, its place among the chosen ones, or None if it gets no scores.
    """

    secret: AnyArray
    chosen: list[ChosenValues]
    places: list[dict[str, int | None]]


@dataclass(frozen=True)
class SubgroupScorer:
    """One site's part in agreeing the subgroups and scoring them."""

    site: Site
    task: Task
    limits: Limits

    def agree(self, scored: Booleans, withheld: bool) -> Subgroups:
        """Name the subgroups, and decide which get scores.

        A subgroup needs as many `scored` rows of each stratum as a site does, and so do the others together.
        `withheld` says that this site shows no scores of its own.
        """
        site, unkeyed = self.site, self._counter(b"")
        table, columns = unkeyed.table, unkeyed.columns
        secret, caps, (extent, varies) = site.together(
            site.secret,
            lambda: agree_caps(site, self.limits, table.settings),
            lambda: site.sum(
                Release("subgroup sizes", "counts"),
                lambda: (unkeyed.extent(), np.array([len(table.keys(name)[1]) > 1 for name in columns])),
            ),
        )
        counter, floor = self._counter(secret), table.settings.min_category_count
        chosen = counter.choose(extent, min(caps.max_levels, MOST_LEVELS))
        for name, own in zip(columns, chosen, strict=True):
            check_subgroups(name, own, floor)

        def own_counts() -> Iterator[Integers]:
            for place, own in enumerate(chosen):
                counts = self._strata(counter.codes(place, own), len(own.unit_counts), scored)
                # Subgroups made of whole sites, less the sites that show their scores, leave the withheld ones.
                at_withheld_sites = counts if withheld else np.zeros_like(counts)
                yield counts if varies[place] else np.hstack([counts, at_withheld_sites])

        names, counts = site.together(
            lambda: counter.names(chosen),
            lambda: site.sum(Release("labels by subgroup", "counts"), lambda: list(own_counts())),
        )
        least = floor * kind_of(self.task.schema).floor_multiple if floor > 1 else floor
        places = [_shown_places(own.by_place(), held, least) for own, held in zip(names, counts, strict=True)]
        return Subgroups(np.frombuffer(secret, np.uint8), chosen, places)

    def score(
        self, agreed: Subgroups, scored: ScoredRows, model: PredictRows
    ) -> dict[str, dict[str, dict[str, Json] | None]]:
        """Give each target's scores by column and subgroup, or None where they are not shown. It takes one exchange."""
        counter = self._counter(agreed.secret.tobytes())
        floor = counter.table.settings.min_category_count

        def own_tallies(column: int) -> list[ScoreTotals | None]:
            codes = counter.codes(column, agreed.chosen[column])[scored.rows]
            places = agreed.places[column].values()
            return [None if place is None else own_totals(scored[codes == place], model, {}) for place in places]

        def scores_of(total: ScoreTotals | None) -> dict[str, Json] | None:
            return None if total is None else read_totals(total, self.task.schema, False, floor).scores

        totals = self.site.sum(
            Release("subgroup scores", "moments"), lambda: [own_tallies(place) for place in range(len(counter.columns))]
        )
        return {
            column: dict(zip(names, map(scores_of, own), strict=True))
            for column, names, own in zip(counter.columns, agreed.places, totals, strict=True)
        }

    def _counter(self, secret: bytes) -> CategoryCounter:
        table = self.task.table
        assert table is not None
        return CategoryCounter(self.site, table, self.task.groups, by_columns(table), self.limits.own_floor, secret)

    def _strata(self, codes: Integers, count: int, scored: Booleans) -> Integers:
        """Count the rows, or groups, of each target's strata in each subgroup and last in the rest."""
        task, found = self.task, []
        places = np.where(codes < 0, count, codes)
        for target, strata in zip(task.schema.targets, task.strata.T, strict=True):
            size = len(kind_of(task.schema).levels(target))
            cells = np.where(scored & (strata >= 0), places * size + strata, -1)
            found.append(count_units(cells, (count + 1) * size, task.groups).reshape(-1, size))
        return np.hstack(found)


def _shown_places(names: dict[int, str], counts: Integers, least: int) -> dict[str, int | None]:
    """Give the place of each named subgroup that has scored rows, or None if its counts are too few to be shown."""
    places = list(names)
    shown = shown_rows(counts[[*places, -1]], least)  # the last line counts the rows of no named subgroup
    return {
        names[place]: place if is_shown else None
        for place, is_shown in zip(places, shown, strict=True)
        if counts[place].any()
    }
