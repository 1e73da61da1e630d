"""The rows on which a regression's terms rest.

A coefficient that rests on one or two people gives their outcomes. That is so of a rare level, of a rare cell of an
interaction, and of a wild value, whose row outweighs all the others. No noise can hide what the result itself shows, so
such a model is refused before its first exact step. So is one in which a combination of terms picks out a row. A row
that outweighs the others only at the estimate, as a huge count can, is refused before anything is published.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from hedgerow.disclosure.floor import ROUNDING, Floor, count_units, group_sizes
from hedgerow.disclosure.tables import capped_counts
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.site_regression import GroupLimit, SiteRegression
from hedgerow.numerics.sums import narrowed, symmetric, triangle_of, widened
from hedgerow.outcomes.task import Task
from hedgerow.regression.design import Factor
from hedgerow.regression.exact import ExactSearch, aliased, inverse
from hedgerow.storage.records import Booleans, Floats, Integers

_ALIKE = 1e-3  # deviations, within which a value is its column's usual one
_HIGH_LEVERAGE, _FULL_LEVERAGE = 0.6, 0.99
_DOUBTFUL_LEVERAGE = 0.5  # which the noise leaves to a row that is fitted exactly
_NOISY_DESIGN = Release("products of the terms", "moments", per_row=1)
_EXACT_DESIGN = Release("products of the terms, in doubt", "moments", exact="the pairs of the matrix behind the errors")
Cell = tuple[str, Booleans]  # its name, and which of the site's used rows are in it


def agree_group_limit(site: Site, task: Task) -> GroupLimit:
    """Limit each group, in the totals that bear noise, to the average one's rows. It takes two sums."""
    rows = task.schema.rows
    clipping = Clipping.agree(site, task.people, rows, grouped=True, published=False)
    release = Release("rows within their groups' limit", "moments", per_row=clipping.person_rows)
    kept = max(site.sum(release, float(clipping.shares.sum())), 0) + site.noise(release)
    return GroupLimit(clipping.person_rows, min(kept / rows, 1.0))


def require_support(site: Site, regression: SiteRegression) -> bool:
    """Refuse a model of which a term rests on too few rows, in one sum. Return whether it has wild values even so.

    Raises
    ------
    BadInput
        If a level, a cell of an interaction or a column's wild values are held by fewer units than the floor.
    """
    formula, family, floor = regression.formula, regression.family, regression.schema.floor
    tables = [*((name,) for name in formula.factors), *formula.interactions]
    cells, wild = [cell for columns in tables for cell in cells_of(regression, columns)], list(_wild_values(regression))

    def own_counts() -> Integers:
        return unit_counts(regression, [*cells, *wild]) * family.informs(regression.sample())

    counts = capped_counts(site, "rows of each term", Floor(floor), own_counts)
    are_rare, are_wild = np.split(Floor(floor).is_small(counts), [len(cells)])
    if are_wild.any():
        raise BadInput(
            f"The column {_names(wild, are_wild)} has a value so far from its others that the estimates would rest on "
            f"fewer rows than min-category-count={floor}. Correct it, name it with --missing if it is a code, or leave "
            "its row out with --where."
        )
    if are_rare.any():
        where = ", at the sites that add to the estimates" if formula.stratified else ""
        can_pool = formula.stratified and family.silent and family.has_intercept
        way_out = f" A site with {family.silent} adds nothing, unless you --set site-effects=none." if can_pool else ""
        way_out += " A spline can have fewer knots." if formula.knots else ""
        raise BadInput(
            f"The term {_names(cells, are_rare)} rests on fewer rows than min-category-count={floor}{where}. Join "
            f"levels with --recode, or leave out the column or the interaction.{way_out}"
        )
    return bool(counts[len(cells) :].any())


def rare_pairs(site: Site, regression: SiteRegression) -> Booleans:
    """Say, for each two columns, whether a few units hold some pair of their levels. A number of two values has levels.

    It takes one sum, or none. The matrix behind the errors shows the sites such a pair anyway.
    """
    formula, floor = regression.formula, Floor(regression.schema.floor)
    found = np.zeros((len(formula.factors),) * 2, bool)
    cells = [
        (place, rows)
        for place, (name, (first, *_)) in enumerate(formula.factors.items())
        if first.level is not None or len(formula.schema.numeric[first.place].knots) <= 2
        for _, rows in _cells_of_column(regression, name)
    ]
    columns = np.array([place for place, _ in cells])
    first, second = np.nonzero(columns[:, None] < columns)
    if not len(first):
        return found

    def own_counts() -> Integers:
        members, groups = np.array([rows for _, rows in cells], np.float64), regression.task.groups
        weighted = members if groups is None else members / group_sizes(groups[regression.used])
        counts = np.ceil((weighted @ members.T)[first, second] - ROUNDING).astype(np.int64)
        return np.asarray(counts * regression.family.informs(regression.sample()))

    is_rare = floor.is_small(capped_counts(site, "rows of each pair of levels", floor, own_counts))
    found[columns[first[is_rare]], columns[second[is_rare]]] = True
    return found | found.T


def picks_out_one_row(site: Site, regression: SiteRegression) -> bool:
    """Say whether the terms together pick out one row, whose label an exact gradient would give. No sum holds a label.

    It takes three rounds, and two more if the noise leaves a doubt.
    """
    if not Floor(regression.schema.floor).is_small(1):
        return False

    def own_products(clipped: bool = False) -> Floats:
        inputs = regression.design(clipped)  # which can only raise a leverage, and so the doubt
        return triangle_of(inputs.T @ inputs)

    def sharpened(guess: ExactSearch) -> ExactSearch:
        total = site.sum(_NOISY_DESIGN, lambda: guess.whitened(own_products(clipped=True)))
        return guess.with_curvature(total, site.noise(_NOISY_DESIGN))

    def has_row(products: Floats, free: Booleans, least: float) -> bool:
        def own() -> Booleans:
            return np.array([regression.picks_out_a_row(inverse(products, free), least)])

        return bool(site.anywhere("a row that the terms pick out", own)[0])

    terms = len(regression.formula.terms)
    rough = sharpened(sharpened(regression.start_search(np.zeros(terms))))
    if not has_row(rough.curvature, np.ones(terms, bool), _DOUBTFUL_LEVERAGE):
        return False
    products = symmetric(narrowed(site.sum(_EXACT_DESIGN, lambda: widened(own_products()))))
    return has_row(products, ~aliased(products), _FULL_LEVERAGE)


def may_fit_one_row(site: Site, regression: SiteRegression, search: ExactSearch) -> bool:
    """Say, from a search's noisy Hessian, whether `fits_one_row` need be asked. It takes one round."""
    if search.has_groups and not regression.family.is_least_squares:  # its Hessian is too rough to tell
        return True
    covariance = inverse(search.curvature, np.ones(len(search.weights), bool))
    return _has_leverage(site, regression, search.estimate, covariance, _HIGH_LEVERAGE)


def fits_one_row(site: Site, effects: Effects) -> bool:
    """Say whether the estimates reproduce one row's label, as they do if two columns differ only in that row."""
    if effects.separated.any() or not effects.converged:  # the last rows before a separation all have such a leverage
        return False
    return _has_leverage(site, effects.regression, effects.weights, effects.covariance, _FULL_LEVERAGE)


def _has_leverage(site: Site, regression: SiteRegression, weights: Floats, covariance: Floats, least: float) -> bool:
    def own() -> Booleans:
        return np.array([Floor(regression.schema.floor).is_small(regression.has_lone_row(weights, covariance, least))])

    return bool(site.anywhere("a row of high leverage", own)[0])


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


def _wild_values(regression: SiteRegression) -> Iterator[Cell]:
    """The rows that would dominate a sum by a number, by their label or by their exposure."""
    family, numbers = regression.family, regression.task.rows.numbers[regression.used]
    for place, column in enumerate(regression.schema.numeric):
        if column.name in regression.formula.factors or place == regression.formula.exposure:
            yield column.name, np.abs(numbers[:, place] - column.centre) > regression.wild * column.scale
    if family.has_identity_link:
        yield regression.target.name, np.abs(regression.labels) > regression.wild
    elif family.has_log_link and family.has_intercept:
        yield regression.target.name, regression.labels > regression.wild**2 * np.exp(regression.null_score)


def _names(cells: Sequence[Cell], chosen: Booleans) -> str:
    return listing(dict.fromkeys(name for (name, _), is_chosen in zip(cells, chosen, strict=True) if is_chosen))
