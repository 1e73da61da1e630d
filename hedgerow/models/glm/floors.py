"""The floors that the schema cannot know: those of a regression's terms, and that of a site's own estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.disclosure.withholding import floor_status
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.protocol import FloorStatus
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.site_regression import SiteRegression, unit_count
from hedgerow.outcomes.task import Fold
from hedgerow.regression.design import Factor
from hedgerow.storage.records import Booleans, Integers, record

# A site that gives its own estimate needs this many rows for each term, as in DataSHIELD, and this many floors in all.
ROWS_PER_TERM = 3
FLOORS_OF_A_SITE = 4
NO_CELL = -1


@dataclass(frozen=True)
class CrossTable:
    """The cells of one column, or of two crossed, that a term or a difference of terms picks out.

    A category's are its levels. A number's are the rows away from its median and, if it has two values, those at it.
    """

    formula: Formula
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The name of each cell."""
        first, *others = map(self._names, self._factors)
        for names in others:
            first = [f"{before}:{name}" for before in first for name in names]
        return first

    def cells_of(self, rows: Rows) -> Integers:
        """Each row's cell, or NO_CELL."""
        cells = np.zeros(len(rows), np.int64)
        for factor in self._factors:
            own = self._cells(factor, rows)
            cells = np.where((cells < 0) | (own < 0), NO_CELL, cells * len(self._names(factor)) + own)
        return cells

    @property
    def _factors(self) -> list[Factor]:
        return [self.formula.factors[name][0] for name in self.columns]

    def _names(self, factor: Factor) -> list[str]:
        schema = self.formula.schema
        if factor.level is None:
            name = factor.column(schema)
            return [name, name] if len(schema.numeric[factor.place].knots) == 2 else [name]
        levels = range(len(schema.categorical[factor.place].levels))
        return [self.formula.name((Factor(factor.place, level),)) for level in levels]

    def _cells(self, factor: Factor, rows: Rows) -> Integers:
        if factor.level is not None:
            return rows.codes[:, factor.place].astype(np.int64)
        column = self.formula.schema.numeric[factor.place]
        nearest_knot = np.searchsorted((column.knots[1:] + column.knots[:-1]) / 2, rows.numbers[:, factor.place])
        if len(column.knots) == 2:
            return nearest_knot
        return np.where(nearest_knot == np.abs(column.ranks - 0.5).argmin(), NO_CELL, 0)


@dataclass(frozen=True)
class TermFloors:
    """Holds to the floor the terms that the schema has not, before any sum of them.

    The schema has held each column to the floor among the complete rows. That leaves the interactions, and the fits
    that use fewer rows: those of one of several targets, and those to which some sites add nothing.

    Attributes
    ----------
    regressions
        Each target's exact regression.
    fold
        Any one of the folds, which tells the part of every row. It is None if the run has no folds.
    """

    regressions: Sequence[SiteRegression]
    fold: Fold | None

    @property
    def formula(self) -> Formula:
        """The model's terms."""
        return self.regressions[0].formula

    @property
    def tables(self) -> list[CrossTable]:
        """The tables whose cells must be counted. If there are none, no exchange is needed."""
        formula = self.formula
        if formula.schema.floor == 1:
            return []
        uses_fewer_rows = len(self.regressions) > 1 or (formula.stratified and self.regressions[0].family.silent)
        alone = [(name,) for name in formula.factors] if uses_fewer_rows else []
        return [CrossTable(formula, columns) for columns in (*alone, *formula.interactions)]

    def own_counts(self) -> list[list[Integers]]:
        """Count this site's units for each target and table, as (parts, cells). Only interactions go by part.

        The counts are capped at the floor, so that their difference from the schema's does not describe a site that
        adds nothing.
        """
        found = []
        for regression in self.regressions:
            used = regression.used & regression.family.informs(regression.sample())
            found.append([self._count(table, regression, used) for table in self.tables])
        return found

    def kept_in_folds(self, totals: list[list[Integers]]) -> Booleans:
        """Say which terms the folds' fits may have, given the network's total of `own_counts`.

        Raises
        ------
        BadInput
            If a term is under the floor in all the rows together.
        """
        formula, floor = self.formula, Floor(self.formula.schema.floor)
        counted = [pair for by_table in totals for pair in zip(self.tables, by_table, strict=True)]
        rare = [
            table.names[cell] for table, counts in counted for cell in np.flatnonzero(floor.is_small(counts.sum(0)))
        ]
        if rare:
            raise self._refusal(rare)
        lost = {":".join(table.columns) for table, counts in counted if floor.is_small(counts).any()}
        return np.array([formula.column(term) not in lost for term in formula.terms])

    def _count(self, table: CrossTable, regression: SiteRegression, used: Booleans) -> Integers:
        task, size = regression.task, len(table.names)
        parts, part_count = (self.fold.parts, self.fold.count) if self.fold and len(table.columns) > 1 else (0, 1)
        cells = table.cells_of(task.rows)
        codes = np.where(used & (cells >= 0), parts * size + cells, NO_CELL)
        counts = count_units(codes, part_count * size, task.groups)
        return np.minimum(counts, task.schema.floor).reshape(part_count, size)

    def _refusal(self, rare: list[str]) -> BadInput:
        formula, family = self.formula, self.regressions[0].family
        where = way_out = ""
        if formula.stratified:
            where = ", at the sites that add to the estimates"
        if formula.stratified and family.silent and family.has_intercept:
            way_out = f" A site with {family.silent} adds nothing, unless you --set site-effects=none."
        return BadInput(
            f"The term {listing(dict.fromkeys(rare))} rests on fewer rows than min-category-count="
            f"{formula.schema.floor}{where}. Join levels with --recode, or leave out the column or the "
            f"interaction.{way_out}"
        )


@record
class OwnEstimate:
    """How a site's table of the named term stands to the floor and, if it could be shown, its estimate and error."""

    status: FloorStatus
    estimate: float = 0.0
    error: float = 0.0


def own_estimate(regression: SiteRegression, floor: int) -> OwnEstimate:
    """Fit the model to one site's rows alone, and give its estimate of the named term.

    An estimate and its error can be solved for the table of that term by outcome. So there is none if that table has a
    cell under the site's `floor`.
    """
    formula, family, sample = regression.formula, regression.family, regression.sample()
    place = formula.named_term
    assert place is not None
    if not len(sample.labels):
        return OwnEstimate("nothing")
    absent = OwnEstimate("few" if floor > 1 else "nothing")  # without a floor, it needs no other site's cover

    table = CrossTable(formula, tuple(factor.column(formula.schema) for factor in formula.terms[place]))
    cells = table.cells_of(regression.task.rows[regression.used])
    codes = np.where(cells < 0, NO_CELL, 2 * cells + family.events(sample))
    counts = count_units(codes, 2 * len(table.names), sample.groups)
    enough = max(FLOORS_OF_A_SITE * floor if floor > 1 else 0, ROWS_PER_TERM * len(formula.terms))
    if unit_count(sample) < enough or floor_status(counts.tolist(), floor) == "few" or not family.informs(sample):
        return absent

    search = regression.solve_alone()
    effects = Effects.of(regression, search, regression.final_sums(search.estimate))
    # A site that lacks a reference level would be estimating another contrast.
    stands_for_another = any(determining[place] for determining in effects.aliases.values())
    if not effects.has_estimate[place] or not effects.standard_errors[place] > 0 or stands_for_another:
        return absent
    without_event, with_event = counts[::2], counts[1::2]
    fills_every_cell = with_event.all() and (without_event.all() or not without_event.any())
    status: FloorStatus = "every" if fills_every_cell else "some"
    return OwnEstimate(status, float(effects.coefficients[place]), effects.effective_error(place))
