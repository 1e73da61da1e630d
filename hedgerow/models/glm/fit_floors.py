"""The floors of a regression's terms that the schema cannot know, and of a site's own estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.withholding import FloorStatus, floor_status, withhold
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.families import Linear
from hedgerow.models.glm.problem import Problem
from hedgerow.models.glm.terms import Factor, Formula
from hedgerow.outcomes.task import Fold
from hedgerow.storage.records import Booleans, Integers, record

ROWS_PER_TERM = 3  # of a site that gives its own estimate, as in DataSHIELD
FLOORS_OF_A_SITE = 4


@dataclass(frozen=True)
class _Cells:
    """The cells of one column, or of two crossed, that a term or a difference of terms picks out.

    A category's are its levels. A number's are the rows away from its median and, if it has two values, those at it.
    """

    formula: Formula
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        names = [""]
        for factor in self._factors:
            names = [f"{before}:{own}" for before in names for own in self._names(factor)]
        return [name[1:] for name in names]

    def of(self, rows: Rows) -> Integers:
        """Each row's cell, or -1."""
        cells = np.zeros(len(rows), np.int64)
        for factor in self._factors:
            own = self._marks(factor, rows)
            cells = np.where((cells < 0) | (own < 0), -1, cells * len(self._names(factor)) + own)
        return cells

    @property
    def _factors(self) -> list[Factor]:
        return [self.formula.factors[name][0] for name in self.columns]

    def _names(self, factor: Factor) -> list[str]:
        schema = self.formula.schema
        if factor.level is None:
            return [factor.column(schema)] * (1 + (len(schema.numeric[factor.place].knots) == 2))
        levels = range(len(schema.categorical[factor.place].levels))
        return [self.formula.name((Factor(factor.place, level),)) for level in levels]

    def _marks(self, factor: Factor, rows: Rows) -> Integers:
        if factor.level is not None:
            return rows.codes[:, factor.place].astype(np.int64)
        column = self.formula.schema.numeric[factor.place]
        nearest = np.searchsorted((column.knots[1:] + column.knots[:-1]) / 2, rows.numbers[:, factor.place])
        return nearest if len(column.knots) == 2 else np.where(nearest == np.abs(column.ranks - 0.5).argmin(), -1, 0)


def check_terms(site: Site, problems: Sequence[Problem], fold: Fold | None) -> Booleans:
    """Refuse a term that few rows bear on, before any sum of it. Returns the terms that the folds' fits may have.

    The schema has held each column to the floor among the complete rows. That leaves the interactions, and the fits
    that use fewer rows: those of one of several targets, and those to which some sites add nothing. Each site caps its
    counts at the floor, so their difference from the schema's does not describe such a site.
    """
    formula, floor = problems[0].formula, problems[0].schema.floor
    fewer_rows = len(problems) > 1 or (formula.stratified and bool(problems[0].family.silent))
    crossed = [*([(name,) for name in formula.factors] if fewer_rows else []), *formula.interactions]
    if floor == 1 or not crossed:
        return np.ones(len(formula.terms), dtype=bool)
    tables = [_Cells(formula, columns) for columns in crossed]

    def own_counts(problem: Problem) -> Iterator[Integers]:
        task, used = problem.task, problem.used & problem.family.informs(problem.sample())
        for table in tables:
            parts, count = (fold.parts, fold.count) if fold and len(table.columns) > 1 else (0, 1)
            cells, size = table.of(task.rows), len(table.names)
            unit_counts = count_units(
                np.where(used & (cells >= 0), parts * size + cells, -1), count * size, task.groups
            )
            yield np.minimum(unit_counts, floor).reshape(count, size)

    totals = site.sum(Release("rows of each term", "counts"), lambda: [list(own_counts(each)) for each in problems])
    by_table = [(table, counts) for own in totals for table, counts in zip(tables, own, strict=True)]
    if thin := [
        table.names[at]
        for table, counts in by_table
        for at in np.flatnonzero(Floor(floor).is_small(counts.sum(axis=0)))
    ]:
        where = way_out = ""
        if formula.stratified:
            where = ", at the sites that add to the estimates"
        if formula.stratified and formula.settings.outcome in ("classes", "count"):
            way_out = f" A site with {problems[0].family.silent} adds nothing, unless you --set site-effects=none."
        raise BadInput(
            f"The term {listing(dict.fromkeys(thin))} rests on fewer rows than min-category-count={floor}{where}. Join "
            f"levels with --recode, or leave out the column or the interaction.{way_out}"
        )
    lost = {":".join(table.columns) for table, counts in by_table if Floor(floor).is_small(counts).any()}
    return np.array([formula.column(term) not in lost for term in formula.terms])


@record
class OwnEstimate:
    """A site's estimate of the named term, fitted to its rows alone, if it has one that it could show."""

    standing: FloorStatus
    estimate: float = 0.0
    error: float = 0.0


def own_estimate(site: Site, problem: Problem) -> OwnEstimate:
    """An estimate and its error can be solved for the table behind them, so that table may have no small cell."""
    formula, place, sample = problem.formula, problem.formula.named_term, problem.sample()
    assert place is not None
    if site.withheld or not len(sample.labels):
        return OwnEstimate("few" if site.withheld else "nothing")
    absent = OwnEstimate("few" if site.floor > 1 else "nothing")  # without a floor, it needs no other site's cover
    table = _Cells(formula, tuple(factor.column(formula.schema) for factor in formula.terms[place]))
    cells, outcomes = table.of(problem.task.rows[problem.used]), problem.family.outcomes(sample)
    counts = count_units(np.where(cells < 0, -1, 2 * cells + outcomes), 2 * len(table.names), sample.groups)
    units = int(count_units(np.zeros(len(cells), np.int64), 1, sample.groups)[0])
    enough = max(FLOORS_OF_A_SITE * site.floor * (site.floor > 1), ROWS_PER_TERM * len(formula.terms))
    if units < enough or floor_status(counts.tolist(), site.floor) == "few" or not problem.family.informs(sample):
        return absent
    effects = Effects(problem, *problem.solve_alone())
    # A site that lacks a reference level would be estimating another contrast.
    if (
        not effects.known[place]
        or not effects.errors[place] > 0
        or any(own[place] for own in effects.aliases().values())
    ):
        return absent
    full = counts[1::2].all() and (counts.all() or isinstance(problem.family, Linear) or not counts[::2].any())
    return OwnEstimate("every" if full else "some", float(effects.estimates[place]), float(effects.errors[place]))


def agree_who_shows(site: Site, own: OwnEstimate) -> bool:
    """Whether this site gives its estimate. One exchange, so that a site that cannot is joined by one that could."""
    said = site.gather(Release("who shows estimates", "status"), own.standing)
    return own.standing != "nothing" and site.index not in withhold([each or "few" for each in said.values()])
