"""`describe`: who was studied, overall, by subgroup and by site, in four exchanges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hedgerow.data.cells import value_key
from hedgerow.data.left_out import list_left_out
from hedgerow.disclosure.tables import shown_rows
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe import figures
from hedgerow.jobs.describe.by_site import OwnFigures, SiteColumn
from hedgerow.jobs.describe.cohort import EVERYONE, Cell, Cohort, Figures, Group
from hedgerow.jobs.describe.counting import Counter, Grid, Layout
from hedgerow.jobs.describe.curves import curve_warnings, draw_curves
from hedgerow.jobs.describe.figures import Spread
from hedgerow.jobs.describe.follow_up import GroupCounts, TimeGrid
from hedgerow.jobs.describe.variables import OTHERS, Variable
from hedgerow.jobs.subgroups import pooled_note
from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import Booleans, Integers, record


@record
class _Counts:
    """What the third exchange gives. `slots` is the sum of `Counter.own_slots`."""

    names: dict[str, list[tuple[int, str]]]
    slots: list[list[Integers]]
    grids: dict[str, Grid]
    follow_ups: list[TimeGrid]


def describe_cohort(counter: Counter) -> tuple[Cohort, Json]:
    """The cohort table, and the metrics that go with it."""
    site = counter.site
    layout = site.shared(counter.lay_out)
    if not layout.variables and not layout.times:
        raise BadInput(f"No column is left to describe.{list_left_out(layout.left_out)}")
    own = OwnFigures(counter, layout)
    counts, shows = site.together(partial(site.shared, _count, counter, layout), partial(site.once, own.agree))
    table = _Table(counter, layout, counts)
    return site.shared(lambda: table.finish(lambda: own.column(shows, table.levels, counts.grids), own.wanted))


def _count(counter: Counter, layout: Layout) -> _Counts:
    site, naming = counter.site, counter.naming(layout.secret.tobytes())
    names, slots, grids, *follow_ups = site.together(
        lambda: naming.names(
            [own if name not in layout.left_out else own.unnamed for name, own in layout.chosen.items()]
        ),
        lambda: site.sum(Release("counts by subgroup", "counts"), lambda: counter.own_slots(layout)),
        lambda: counter.refine(layout),
        *(partial(each.refine, times) for each, times in zip(counter.follow_ups, layout.times, strict=True)),
    )
    return _Counts(dict(zip(layout.chosen, names, strict=True)), slots, grids, follow_ups)


@dataclass(frozen=True)
class _Table:
    """The last exchange, and the cells that follow from the totals. They are the same at every site."""

    counter: Counter
    layout: Layout
    counts: _Counts

    @cached_property
    def levels(self) -> dict[str, dict[int, str]]:
        """Each variable's levels in their order, by their slots."""
        return {
            each.name: dict(self.counts.names.get(each.name, enumerate(each.level_names)))
            for each in self.layout.variables
        }

    @cached_property
    def slots(self) -> dict[str, list[Integers]]:
        return {each.name: own for each, own in zip(self.layout.variables, self.counts.slots, strict=True)}

    @cached_property
    def by(self) -> dict[str, dict[int, Group]]:
        """Each `--by` column's subgroups by their slots. Names that could be confused start with their column's."""
        found = {}
        for column, shown in self.layout.shown.items():
            levels, rows = self.levels[column], self.slots[column][0][0, 0]
            plain = len(self.layout.shown) == 1 and EVERYONE not in map(value_key, levels.values())
            hidden = self._margin(column)[:OTHERS] | ~shown
            found[column] = {
                slot: Group(name if plain else f"{column}={name}", name, None if hidden[slot] else int(rows[slot]))
                for slot, name in levels.items()
            }
        return found

    def finish(self, own_column: Callable[[], SiteColumn], by_site: bool) -> tuple[Cohort, Json]:
        site, layout = self.counter.site, self.layout
        follow_ups = zip(self.counter.follow_ups, self.counts.follow_ups, strict=True)
        spreads, shown, *followed = site.together(
            lambda: site.sum(Release("measurements by subgroup", "moments"), self._own_spreads),
            lambda: site.gather(Release("cohort table", "own figures"), own_column) if by_site else {},
            *(partial(each.count, grid, self.counter.subgroups(layout)) for each, grid in follow_ups),
        )
        cells, errors = [], dict.fromkeys(layout.named("codes"), 0.0)
        for variable in layout.variables:
            found = self._count_figures(variable)
            if variable.name in spreads:
                own_errors = [own.quantile_errors.get(variable.name, 0.0) for own in shown.values() if own]
                for group, more, error in self._spread_figures(variable.name, spreads[variable.name]):
                    found[group] |= more
                    own_errors.append(error)
                errors[variable.name] = max(own_errors)
            for group, own in found.items():
                cells += [Cell(group, variable.name, *each) for each in figures.in_table_order(own)]
        by = {column: list(groups.values()) for column, groups in self.by.items()}
        order = {group.name: place for place, group in enumerate((g for own in by.values() for g in own), start=1)}
        cohort = Cohort(
            Group(EVERYONE, "All", layout.rows),
            by,
            sorted(cells, key=lambda cell: order.get(cell.group, 0)),
            [Group(name, name, own and own.rows) for name, own in shown.items()],
            [cell for own in shown.values() if own for cell in own.cells],
            errors,
            {name: unit for name, unit in self.counter.plan.units.items() if unit != "%"},  # read as fractions
        )
        survival, notes = self._survival(followed)
        metrics = {"cohort": cohort.summary(), **layout.inclusion, "warnings": [*self._warnings(), *notes]}
        metrics["left_out"] = dict(sorted(layout.left_out.items()))
        return cohort, metrics | ({"survival": survival} if survival else {})

    def _survival(self, followed: list[list[GroupCounts]]) -> tuple[Json, list[str]]:
        """Each follow-up time's entry in the metrics, and the warnings about them."""
        settings, floor, entries = self.counter.table.settings, self.counter.floor, {}
        warnings: list[str] = []
        for counter, grid, counts in zip(self.counter.follow_ups, self.counts.follow_ups, followed, strict=True):
            curves = draw_curves(grid, counts, self.by, floor, asked=settings.horizon is not None)
            unit = self.counter.plan.units.get(counter.name, "")
            entries[counter.name] = {"event": counter.status, "unit": unit} | curves
            warnings += curve_warnings(counter.name, entries[counter.name], grid, self.by, floor)
        return entries, warnings

    def _margin(self, name: str) -> Booleans:
        """Ties go by the levels' names, since their slots follow a secret hash."""
        order, shown = [*self.levels[name], -2, -1], self.layout.shown.get(name)
        unit_counts, hidden = self.slots[name][0][1, 0], np.zeros(len(order), dtype=bool)
        hidden[order] = figures.hidden_margin(
            unit_counts[order], self.counter.floor, None if shown is None else ~shown[order[:-2]]
        )
        return hidden

    def _count_figures(self, variable: Variable) -> dict[str, Figures]:
        """Two `--by` columns are crossed only once, or one table could fill the gaps in the other."""
        name, floor, columns = variable.name, self.counter.floor, list(self.by)
        of, margin = partial(figures.count_figures, variable, self.levels[name]), self._margin(name)
        found, slots = {EVERYONE: of(self.slots[name][0][0, 0], margin, floor)}, [*self.levels[name], -2, -1]
        crossed = columns[: columns.index(name)] if name in columns else columns
        for column, (rows, unit_counts) in zip(crossed, self.slots[name][1:], strict=False):
            shown = [slot for slot, group in self.by[column].items() if group.rows is not None]
            table = np.vstack([unit_counts[shown], unit_counts.sum(axis=0) - unit_counts[shown].sum(axis=0)])
            hidden = np.ones(unit_counts.shape, dtype=bool)
            hidden[np.ix_(shown, slots)] = figures.hidden_by_group(table[:, slots], floor, margin[slots])[:-1]
            found |= {group.name: of(rows[slot], hidden[slot], floor) for slot, group in self.by[column].items()}
        return found

    def _summed(self, name: str) -> list[list[int]]:
        """For each `--by` column, the subgroups whose values of a measurement are summed, in their order."""
        found = []
        for groups, (_, unit_counts) in zip(self.by.values(), self.slots[name][1:], strict=True):
            shown, held = [slot for slot, group in groups.items() if group.rows is not None], unit_counts[:, OTHERS]
            safe = shown_rows(np.append(held[shown], held.sum() - held[shown].sum())[:, None], self.counter.floor)
            found.append([slot for slot, on in zip(shown, safe, strict=True) if on and held[slot]])
        return found

    def _own_spreads(self) -> dict[str, tuple[Spread, list[list[Spread]]]]:
        counter, found = self.counter, {}
        for name, grid in self.counts.grids.items():
            enough = self.slots[name][0][1, 0, OTHERS] >= counter.floor
            divisions = zip(counter.divisions(self.layout)[1:], self._summed(name), strict=True)
            found[name] = (
                counter.own_spread(name, grid, slice(None if enough else 0)),
                [[counter.own_spread(name, grid, own.places == slot) for slot in slots] for own, slots in divisions],
            )
        return found

    def _spread_figures(
        self, name: str, total: tuple[Spread, list[list[Spread]]]
    ) -> Iterator[tuple[str, Figures, float]]:
        (whole, divided), grid, floor = total, self.counts.grids[name], self.counter.floor
        shown = {} if figures.is_telling(whole.unit_counts, floor) else {EVERYONE: whole}
        for groups, slots, spreads in zip(self.by.values(), self._summed(name), divided, strict=True):
            safe = figures.shown_spreads(spreads, whole, floor)
            shown |= {groups[slot].name: own for slot, own, on in zip(slots, spreads, safe, strict=True) if on}
        for group in (EVERYONE, *(each.name for groups in self.by.values() for each in groups.values())):
            if group in shown:
                yield group, *figures.spread_figures(shown[group], grid.bounds, grid.exponent, floor)
            else:
                yield group, figures.NO_FIGURES, 0.0

    def _warnings(self) -> Iterator[str]:
        floor = self.counter.floor
        for column, groups in self.by.items():
            if hidden := [group.title for group in groups.values() if group.rows is None]:
                yield pooled_note(column, hidden, floor)
