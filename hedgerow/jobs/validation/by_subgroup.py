"""The scores of each subgroup of `--by`. Three exchanges settle which may be shown, and only those are tallied."""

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
    """For each `--by` column: its values, and by name the place among them of each that is scored, or else None."""

    secret: AnyArray
    chosen: list[ChosenValues]
    places: list[dict[str, int | None]]


@dataclass(frozen=True)
class SubgroupScorer:
    """One site's part."""

    site: Site
    task: Task
    limits: Limits

    def agree(self, scored: Booleans, withheld: bool) -> Subgroups:
        """A subgroup needs as many scored rows of each stratum as a site does, and so do the others together."""
        site, unkeyed = self.site, self._naming(b"")
        table, columns = unkeyed.table, unkeyed.columns
        secret, (most, _), (extent, varies) = site.together(
            site.secret,
            lambda: agree_caps(site, self.limits, table.settings),
            lambda: site.sum(
                Release("subgroup sizes", "counts"),
                lambda: (unkeyed.extent(), np.array([len(table.keys(name)[1]) > 1 for name in columns])),
            ),
        )
        naming, floor = self._naming(secret), table.settings.min_category_count
        chosen = naming.choose(extent, min(most, MOST_LEVELS))
        for name, own in zip(columns, chosen, strict=True):
            check_subgroups(name, own, floor)

        def own_counts() -> Iterator[Integers]:
            for place, own in enumerate(chosen):
                counts = self._strata(naming.codes(place, own), len(own.unit_counts), scored)
                # Subgroups made of whole sites, less the sites that show their scores, leave the withheld ones.
                yield counts if varies[place] else np.hstack([counts, counts * withheld])

        names, counts = site.together(
            lambda: naming.names(chosen),
            lambda: site.sum(Release("labels by subgroup", "counts"), lambda: list(own_counts())),
        )
        least, places = floor * (kind_of(self.task.schema).floor_multiple if floor > 1 else 1), []
        for own_names, held in zip((each.by_place() for each in names), counts, strict=True):
            order = list(own_names)
            shown = zip(order, shown_rows(held[[*order, -1]], least), strict=True)
            places.append({own_names[at]: at if on else None for at, on in shown if held[at].any()})
        return Subgroups(np.frombuffer(secret, np.uint8), chosen, places)

    def score(
        self, agreed: Subgroups, scored: ScoredRows, model: PredictRows
    ) -> dict[str, dict[str, dict[str, Json] | None]]:
        """Give each target's scores by column and subgroup, or None where they are not shown. It takes one exchange."""
        naming = self._naming(agreed.secret.tobytes())
        floor = naming.table.settings.min_category_count

        def own_tallies(column: int) -> list[ScoreTotals | None]:
            codes = naming.codes(column, agreed.chosen[column])[scored.rows]
            places = agreed.places[column].values()
            return [None if place is None else own_totals(scored[codes == place], model, {}) for place in places]

        def scores_of(total: ScoreTotals | None) -> dict[str, Json] | None:
            return None if total is None else read_totals(total, self.task.schema, False, floor).scores

        totals = self.site.sum(
            Release("subgroup scores", "moments"), lambda: [own_tallies(place) for place in range(len(naming.columns))]
        )
        return {
            column: dict(zip(names, map(scores_of, own), strict=True))
            for column, names, own in zip(naming.columns, agreed.places, totals, strict=True)
        }

    def _naming(self, secret: bytes) -> CategoryCounter:
        table = self.task.table
        assert table is not None
        return CategoryCounter(self.site, table, self.task.groups, by_columns(table), self.limits.own_floor, secret)

    def _strata(self, codes: Integers, count: int, scored: Booleans) -> Integers:
        """The holders of each target's strata, in each subgroup and last in the rest."""
        task, places, found = self.task, np.where(codes < 0, count, codes), []
        for target, strata in zip(task.schema.targets, task.strata.T, strict=True):
            size = len(kind_of(task.schema).levels(target))
            cells = np.where(scored & (strata >= 0), places * size + strata, -1)
            found.append(count_units(cells, (count + 1) * size, task.groups).reshape(-1, size))
        return np.hstack(found)
