"""The rows on which a regression's terms rest.

A coefficient that rests on one or two people gives their outcomes. That is so of a rare level, of a rare cell of an
interaction, of the few rows in which two columns differ, and of a row that outweighs all the others by a wild value or
by its weight. No noise can hide what the result itself shows, so such a model is refused before its first exact step.

A site can subtract its own rows from the result. So each judges the counts twice: as they are, and less its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.data.weights import weights_of
from hedgerow.disclosure.floor import ROUNDING, Floor, count_units, group_sizes
from hedgerow.disclosure.tables import capped_counts
from hedgerow.disclosure.weights import count_by_weight, is_outweighed
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.models.glm.site_regression import GroupLimit, SiteRegression
from hedgerow.regression.design import Factor
from hedgerow.storage.records import Booleans, Integers

_ALIKE = 1e-3  # deviations, within which a value is its column's usual one
_WILD_SHARES = (1, 1 / 4, 1 / 16)  # of the rows. A value is wild among fewer rows if it is less far out.
_OCTAVES = np.arange(-60, 60)  # of sampling weights
_NEAR_THE_PEAK = 2  # octaves, within which a noisy count of weights needs no further proof
Cell = tuple[str, Booleans]  # its name, and which of the site's used rows are in it


def agree_group_limit(site: Site, table: Table) -> GroupLimit | None:
    """Limit each group, in the totals that bear noise, to the average one's rows. With groups it takes two sums."""
    groups = groups_of(table)
    if groups is None:
        return None
    sizes = np.unique(groups, return_counts=True)[1]
    rows, count = site.together(
        lambda: site.sum(Release("rows in groups", "counts", exact="the number of rows"), len(table)),
        lambda: site.sum(Release("groups", "counts", per_row=1), len(sizes)),
    )
    average = max(rows / max(count, 1), 1)
    release = Release("rows within their groups' limit", "moments", per_row=average)
    kept = max(site.sum(release, float(np.minimum(sizes, average).sum())), 0) + site.noise(release)
    return GroupLimit(average, min(kept / max(rows, 1), 1.0))


def agree_usual_weight(site: Site, table: Table) -> float:
    """Find about the mean sampling weight, in one sum. No estimate depends on it, but the noise and the steps do."""
    if table.settings.sampling_weight is None:
        return 1.0

    def own_counts() -> Integers:
        weights = weights_of(table)
        assert weights is not None
        octaves = np.rint(np.log2(weights)).clip(_OCTAVES[0], _OCTAVES[-1]).astype(np.int64)
        return count_units(octaves - _OCTAVES[0], len(_OCTAVES), groups_of(table))

    release = Release("sizes of the weights", "counts", per_row=1)
    counts = np.maximum(site.sum(release, own_counts), 0)
    peak = _OCTAVES[np.convolve(counts, [1, 2, 1], "same").argmax()]
    is_clear = Floor(1).is_large(counts, site.noise(release), among=1e6) | (np.abs(_OCTAVES - peak) <= _NEAR_THE_PEAK)
    return float(np.average(2.0**_OCTAVES, weights=counts * is_clear + 1e-9 * (peak == _OCTAVES)))


@dataclass(frozen=True)
class Support:
    """Counts the people behind one regression's terms, and judges those counts.

    There are four kinds of fault: wild values, rare terms, two columns that few rows tell apart, and a heavy weight.
    """

    regression: SiteRegression

    def count(self, site: Site) -> Integers:
        """Add the sites' counts up, in one sum. No site adds more than the floor to any."""
        return capped_counts(site, "rows of each term", self._floor, lambda: self._own)

    def require(self, counts: Integers) -> bool:
        """Refuse a model of which a term rests on too few of all the rows. Return whether it has wild values even so.

        Raises
        ------
        BadInput
            With the first kind of fault that the network's `counts` show.
        """
        faults = self._faults(counts, wildness=0)
        if faults.any():
            raise BadInput(" ".join(self.describe(faults, "")))
        return bool(counts[: len(self._names[0])].any())

    def faults_of_others(self, counts: Integers) -> Booleans:
        """Find the faults that are left once this site subtracts its own rows from the network's `counts`."""
        share = 1 - self.regression.used.sum() / self.regression.target.labelled
        wildness = sum(share <= each for each in _WILD_SHARES[1:])
        return self._faults(self._of_others(counts), wildness)

    def exposed_to_this_site(self, counts: Integers) -> Booleans:
        """Find the columns that have a rare pair of levels at the other sites, in a model that has only levels.

        The robust covariances of such a model, less this site's part, could be solved for that pair's residuals.
        """
        is_rare = self._floor.is_small(self._parts(self._of_others(counts))[2])
        has_only_levels = all(_has_levels(self.regression, name) for name in self.regression.formula.factors)
        return np.asarray(self._pairs.by_columns(is_rare).any(axis=1) & has_only_levels)

    def describe(self, faults: Booleans, where: str) -> tuple[str, str]:
        """Word the first kind of fault among some, as its cause and a way out. `where` says which rows were counted."""
        formula, family = self.regression.formula, self.regression.family
        by_kind = np.split(faults, np.cumsum([len(each) for each in self._names])[:-1])
        wild, rare, alike, outweighed = (
            list(dict.fromkeys(name for name, is_faulty in zip(names, own, strict=True) if is_faulty))
            for names, own in zip(self._names, by_kind, strict=True)
        )
        few = f"fewer rows than min-category-count={formula.schema.floor}{where}"
        if wild:
            return (
                f"The column {listing(wild)} has a value so far from its others that the estimates would rest on "
                f"{few}.",
                "Correct it, name it with --missing if it is a code, or leave its row out with --where.",
            )
        if rare:
            adding = ", at the sites that add to the estimates" if formula.stratified and not where else ""
            way_out = "Join levels with --recode, or leave out the column or the interaction."
            if formula.stratified and family.has_intercept:
                silent = f"{family.silent}, or with " if family.silent else ""
                way_out += f" A site with {silent}one level adds nothing to it, unless you --set site-effects=none."
            way_out += " A spline can have fewer knots." if formula.knots else ""
            return f"The term {listing(rare)} rests on {few}{adding}.", way_out
        if alike:
            return (
                f"The two columns of {listing(alike)} together pick out {few}, since they match in all other rows.",
                "Leave one of the two out with --ignore, join its levels with --recode, or correct those rows.",
            )
        weight = formula.settings.weight or ""
        capped = f"--derive {argument(f'capped=min({weight},LIMIT)')} --weight capped --ignore {argument(weight)}"
        return (
            f"Among {listing(outweighed)}, the --weight {weight!r} would make the estimates rest on {few}.",
            f"Join levels with --recode, or cap the weights with {capped}.",
        )

    @property
    def _floor(self) -> Floor:
        return Floor(self.regression.schema.floor)

    @cached_property
    def _terms(self) -> list[tuple[Cell, bool]]:
        """The cells that a term picks out, and whether a site at which all rows are in one adds nothing to it."""
        regression, formula = self.regression, self.regression.formula
        tables = [*((name,) for name in formula.factors), *formula.interactions]
        return [
            (cell, regression.has_own_level and all(_has_levels_here(regression, name) for name in columns))
            for columns in tables
            for cell in cells_of(regression, columns)
        ]

    @cached_property
    def _weighted(self) -> list[Cell]:
        if self.regression.formula.settings.sampling_weight is None:
            return []
        return [("all the rows", np.ones(self.regression.used.sum(), bool)), *(cell for cell, _ in self._terms)]

    @cached_property
    def _pairs(self) -> "_Pairs":
        return _Pairs(self.regression)

    @cached_property
    def _names(self) -> list[list[str]]:
        columns = list(self.regression.formula.factors)
        return [
            [name for name, _ in _wild_values(self.regression, 1)],
            [name for (name, _), _ in self._terms],
            [f"{columns[first]}:{columns[second]}" for first, second in self._pairs.of_columns],
            [name for name, _ in self._weighted],
        ]

    @cached_property
    def _own(self) -> Integers:
        regression = self.regression
        sample = regression.sample()
        wild = unit_counts(regression, [cell for share in _WILD_SHARES for cell in _wild_values(regression, share)])
        inside = unit_counts(regression, [cell for cell, _ in self._terms])
        # Under a site's own intercept, a level's rows count only beside as many others.
        outside = unit_counts(regression, [(name, rows != is_relative) for (name, rows), is_relative in self._terms])
        by_weight = [
            count_by_weight(sample.shares[rows], None if sample.groups is None else sample.groups[rows])
            for _, rows in self._weighted
        ]
        counts = np.concatenate([wild, np.minimum(inside, outside), self._pairs.own_counts(), *by_weight], axis=None)
        return np.asarray(counts * regression.family.informs(sample))

    def _of_others(self, counts: Integers) -> Integers:
        return counts - capped_counts(Site.alone(""), "", self._floor, lambda: self._own)

    def _parts(self, counts: Integers) -> list[Integers]:
        sizes = len(_WILD_SHARES) * len(self._names[0]), len(self._terms), len(self._pairs.places[0])
        return np.split(counts, np.cumsum(sizes))

    def _faults(self, counts: Integers, wildness: int) -> Booleans:
        floor, (wild, terms, pairs, by_weight) = self._floor, self._parts(counts)
        are_wild = floor.is_small(np.split(wild, len(_WILD_SHARES))[wildness])
        outweighed = np.zeros(0, bool)
        if self._weighted:
            outweighed = is_outweighed(by_weight.reshape(len(self._weighted), 2, -1), floor)
        return np.array([*are_wild, *floor.is_small(terms), *self._pairs.hang_on_few(pairs, floor), *outweighed], bool)


class _Pairs:
    """The pairs of levels of each two columns. A number of two values has levels too."""

    def __init__(self, regression: SiteRegression) -> None:
        cells = [
            (place, rows)
            for place, name in enumerate(regression.formula.factors)
            if _has_levels(regression, name)
            for _, rows in _cells_of_column(regression, name)
        ]
        self._regression, self._members = regression, [rows for _, rows in cells]
        self._columns = np.array([place for place, _ in cells], np.int64)
        self.places = np.nonzero(self._columns[:, None] < self._columns)
        self.of_columns = np.argwhere(self.by_columns(np.ones(len(self.places[0]), bool), both_ways=False))

    def own_counts(self) -> Integers:
        """Count this site's rows that hold each pair. A group's rows share one count."""
        if not self._members:
            return np.zeros(0, np.int64)
        members, groups = np.array(self._members, np.float64), self._regression.task.groups
        weighted = members if groups is None else members / group_sizes(groups[self._regression.used])
        return np.asarray(np.ceil((weighted @ members.T)[self.places] - ROUNDING), np.int64)

    def by_columns(self, chosen: Booleans, both_ways: bool = True) -> Booleans:
        """Say, for each two columns, whether any of their pairs is chosen."""
        found = np.zeros((len(self._regression.formula.factors),) * 2, bool)
        found[tuple(self._columns[each[chosen]] for each in self.places)] = True
        return found | found.T if both_ways else found

    def hang_on_few(self, counts: Integers, floor: Floor) -> Booleans:
        """Say, for each two columns, whether the sum of their terms can pick out a few rows even with no interaction.

        Take the levels as points, and the pairs that many rows hold as links. A few rows are picked out if they alone
        join some linked points to the rest.
        """
        matrix = np.zeros((len(self._columns),) * 2)
        matrix[self.places] = matrix[self.places[::-1]] = counts
        has_rare = self.by_columns(floor.is_small(counts))

        def hangs(columns: Integers) -> bool:
            levels = np.flatnonzero(np.isin(self._columns, columns))
            links = matrix[np.ix_(levels, levels)]
            linked = 1.0 * floor.is_large(links) + np.eye(len(links))
            for _ in range(len(links).bit_length()):
                linked = np.minimum(linked @ linked, 1)
            return bool(floor.is_small((linked @ links * (1 - linked)).sum(axis=1)).any())

        return np.array([has_rare[tuple(columns)] and hangs(columns) for columns in self.of_columns], bool)


def rare_pairs(site: Site, regression: SiteRegression) -> Booleans:
    """Say, for each two columns, whether a few units hold some pair of their levels.

    It takes one sum, or none. The matrix behind the errors shows the sites such a pair anyway.
    """
    pairs, floor = _Pairs(regression), Floor(regression.schema.floor)
    if not len(pairs.of_columns):
        return pairs.by_columns(np.zeros(0, bool))

    def own_counts() -> Integers:
        return np.asarray(pairs.own_counts() * regression.family.informs(regression.sample()))

    return pairs.by_columns(floor.is_small(capped_counts(site, "rows of each pair of levels", floor, own_counts)))


def cells_of(regression: SiteRegression, columns: Sequence[str]) -> Iterator[Cell]:
    """Give the cells of one column, or of two crossed, that a term or a difference of terms picks out."""
    for crossed in product(*(_cells_of_column(regression, name) for name in columns)):
        names, masks = zip(*crossed, strict=True)
        yield ":".join(names), np.all(masks, axis=0)


def unit_counts(regression: SiteRegression, cells: Sequence[Cell]) -> Integers:
    """Count this site's rows, or groups, in each cell."""
    groups = None if regression.task.groups is None else regression.task.groups[regression.used]
    return np.array([count_units(rows - 1, 1, groups)[0] for _, rows in cells], np.int64)


def _cells_of_column(regression: SiteRegression, name: str) -> list[Cell]:
    """A category's are its levels. A number's are the rows away from its median and, of two values, those at it.

    A spline's are the stretches between its inner knots.
    """
    formula, rows, used = regression.formula, regression.task.rows, regression.used
    place, level = formula.factors[name][0].place, formula.factors[name][0].level
    if level is not None:
        levels = range(len(formula.schema.categorical[place].levels))
        return [(formula.name((Factor(place, each),)), rows.codes[used, place] == each) for each in levels]
    if name in formula.knots:
        inner = formula.knots[name][1:-1]
        names = [*(f"{name} up to its knot at {knot:g}" for knot in inner), f"{name} over {inner[-1]:g}"]
        return [(each, np.searchsorted(inner, rows.numbers[used, place]) == at) for at, each in enumerate(names)]
    column = formula.schema.numeric[place]
    median = column.knots[np.abs(column.ranks - 0.5).argmin()]
    values, near = rows.numbers[used, place], _ALIKE * column.scale
    is_away = np.abs(values - median) > near
    if len(column.knots) > 2:
        return [(name, is_away)]
    # In a small table a measurement may have only two knots too. Its rows then lie at neither.
    is_elsewhere = (np.abs(values[:, None] - column.knots) > near).all(axis=1) & (len(np.unique(values)) > 2)
    return [(name, is_away), (name, ~is_away | is_elsewhere)]


def _has_levels(regression: SiteRegression, name: str) -> bool:
    first = regression.formula.factors[name][0]
    return first.level is not None or len(regression.schema.numeric[first.place].knots) <= 2


def _has_levels_here(regression: SiteRegression, name: str) -> bool:
    """A small table's measurement may have only two knots, which this site's own values then belie."""
    first, numbers = regression.formula.factors[name][0], regression.task.rows.numbers[regression.used]
    return _has_levels(regression, name) and (first.level is not None or len(np.unique(numbers[:, first.place])) <= 2)


def _wild_values(regression: SiteRegression, share: float) -> Iterator[Cell]:
    """The rows that would dominate a sum over this share of the rows: by a number, their label or their exposure."""
    family, numbers = regression.family, regression.task.rows.numbers[regression.used]
    wild = regression.wild * math.sqrt(share)
    for place, column in enumerate(regression.schema.numeric):
        if column.name in regression.formula.factors or place == regression.formula.exposure:
            yield column.name, np.abs(numbers[:, place] - column.centre) > wild * column.scale
    if family.has_identity_link:
        yield regression.target.name, np.abs(regression.labels) > wild
    elif family.has_log_link and family.has_intercept:
        yield regression.target.name, regression.labels > wild**2 * np.exp(regression.null_score)
