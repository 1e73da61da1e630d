"""How one site differs from the rest. A site subtracts its own counts from the total, and judges at home."""

import numpy as np

from hedgerow.data.cells import spell
from hedgerow.data.encoding import MISSING
from hedgerow.data.schema import Numeric, Schema
from hedgerow.errors import listing
from hedgerow.jobs.own_figures import count_units, units_among
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

KINDS = ("lacks classes", "own classes", "higher", "lower", "constant", "own categories", "missing")

_LEAST_ROWS = 10
_BY_CHANCE = 1e-4  # an absence is reported only if sampling alone would cause it this seldom
_APART = 0.95  # the share of pairs, one value from here and one from elsewhere, that must be ordered alike


@record
class SiteSummary:
    """A site's counts. `oddities` gives, for each of the KINDS found, a detail by column.

    Nothing here rests on fewer rows, or groups, than the site's floor: `missing_cells` is then None.
    """

    name: str
    rows: int
    labels: tuple[int, ...]
    missing_cells: int | None
    oddities: dict[str, dict[str, str]]


def compared_columns(schema: Schema) -> list[str]:
    """The columns in the order of `count_values` and `flags`. A date counts once."""
    numeric = [column.name for _, column in _whole_numeric(schema)]
    return [*numeric, *(column.name for column in schema.categorical), *(target.name for target in schema.targets)]


def count_values(task: Task) -> list[Integers]:
    """A site's rows between each numeric column's knots, in each category and in each class."""
    schema = task.schema
    codes = [_bins(column, task.rows.numbers[:, place]) for place, column in _whole_numeric(schema)]
    sizes = [len(column.knots) for _, column in _whole_numeric(schema)]
    codes += [*task.rows.codes.T, *task.strata.T]
    sizes += [len(column.levels) for column in schema.categorical]
    sizes += [len(kind_of(schema).levels(target)) for target in schema.targets]
    return [np.bincount(own[own >= 0], minlength=size) for own, size in zip(codes, sizes, strict=True)]


def summarise(name: str, task: Task, totals: list[Integers] | None, floor: int) -> SiteSummary:
    """Count a site's rows, labels and missing cells and, given the network's `totals`, find its oddities."""
    numbers = (np.isnan(task.rows.numbers[:, place]) for place, _ in _whole_numeric(task.schema))
    missing = [*numbers, *(task.rows.codes == MISSING).T]

    def few(rows: Booleans) -> bool:
        return 0 < units_among(rows, task.groups) < floor

    oddities: dict[str, dict[str, str]] = {}
    if totals is not None and not few(np.ones(len(task.rows), dtype=bool)):
        for kind, column, detail in _compare(task, totals, floor):
            oddities.setdefault(kind, {})[column] = detail
        for column, gaps in zip(compared_columns(task.schema), missing, strict=False):
            if 2 * gaps.sum() > len(gaps):
                oddities.setdefault("missing", {})[column] = (
                    "over half" if few(gaps) or few(~gaps) else f"{gaps.mean():.0%}"
                )
    cells = None if few(np.any(missing, axis=0)) else int(np.sum(missing))
    return SiteSummary(name, len(task.rows), tuple((task.strata >= 0).sum(axis=0).tolist()), cells, oddities)


def flags(schema: Schema, summary: SiteSummary) -> Integers:
    """The oddities as 0 or 1 by kind and column. Their sum tells how many sites have each, and not which."""
    columns = compared_columns(schema)
    return np.array([[name in summary.oddities.get(kind, ()) for name in columns] for kind in KINDS], dtype=np.int64)


def _whole_numeric(schema: Schema) -> list[tuple[int, Numeric]]:
    return [(place, column) for place, column in enumerate(schema.numeric) if column.name == column.column]


def _bins(column: Numeric, values: Floats) -> AnyArray:
    return np.where(np.isnan(values), MISSING, np.searchsorted(column.knots[1:], values, side="right"))


def _compare(task: Task, totals: list[Integers], floor: int) -> list[tuple[str, str, str]]:
    """A value is quoted only if at least `floor` of the site's rows, or groups, stand behind it."""
    counts = ((own, total - own) for own, total in zip(count_values(task), totals, strict=True))
    found: list[tuple[str, str, str]] = []
    for (place, numeric), (own, rest) in zip(_whole_numeric(task.schema), counts, strict=False):
        if not numeric.part and min(own.sum(), rest.sum()) >= _LEAST_ROWS:
            values = task.rows.numbers[:, place]
            for kind, detail in _of_numbers(numeric, values, own, rest).items():
                behind = ~np.isnan(values) & ((values != 0) | (kind == "constant"))
                found += [(kind, numeric.name, detail)] * (units_among(behind, task.groups) >= floor)
    for categorical, codes, (own, rest) in zip(task.schema.categorical, task.rows.codes.T, counts, strict=False):
        if min(own.sum(), rest.sum()) >= _LEAST_ROWS:
            common = count_units(codes, task.groups, len(own)) >= floor
            oddities = _of_categories(np.array(categorical.levels), own, rest, common)
            found += [(kind, categorical.name, detail) for kind, detail in oddities.items()]
    for target, strata, (own, rest) in zip(task.schema.targets, task.strata.T, counts, strict=True):
        if rest.any() and (common := count_units(strata, task.groups, len(own)) >= floor).any():
            oddities = _of_classes(np.array(kind_of(task.schema).levels(target)), own, rest, common)
            found += [(kind, target.name, detail) for kind, detail in oddities.items()]
    return found


def _lacks(own: Integers, rest: Integers) -> bool:
    """Whether a site has none of what is common elsewhere, and too many rows for that to be chance."""
    absent = rest[own == 0].sum()
    # Two estimates of the hypergeometric chance: that these rows miss those values, and the reverse.
    by_rows, by_values = (1 - absent / rest.sum()) ** own.sum(), (rest.sum() / (own.sum() + rest.sum())) ** absent
    return bool(max(by_rows, by_values) < _BY_CHANCE)


def _of_numbers(column: Numeric, values: Floats, own: Integers, rest: Integers) -> dict[str, str]:
    if (only := np.nanmin(values)) == np.nanmax(values):
        usual = rest[own > 0].sum() > 0.8 * rest.sum()
        return {"constant": f"always {spell(only)}"} if _lacks(own, rest) and not usual else {}
    # Zero is zero in any unit, and many columns hold little else.
    own, rest = (np.where(column.knots == 0, 0, counts) for counts in (own, rest))
    if min(own.sum(), rest.sum()) < _LEAST_ROWS:
        return {}
    above = own @ (np.cumsum(rest) - rest / 2) / (own.sum() * rest.sum())  # the Mann-Whitney statistic
    if 1 - _APART < above < _APART:
        return {}
    here = np.nanmedian(values[values != 0])
    elsewhere = column.knots[np.searchsorted(np.cumsum(rest), rest.sum() / 2)]
    return {"higher" if above > 0.5 else "lower": f"about {_rough(here)} against {_rough(elsewhere)}"}


def _rough(value: float) -> str:
    return spell(float(f"{value:.2g}"))


def _of_categories(levels: AnyArray, own: Integers, rest: Integers, common: Booleans) -> dict[str, str]:
    if 4 * own[rest == 0].sum() >= own.sum() and _lacks(rest, own):
        return {"own categories": f"{listing(levels[common & (rest == 0)], most=4) or 'rare values'} nowhere else"}
    if np.count_nonzero(own) == 1 and common.any() and _lacks(own, rest) and rest[own > 0].sum() <= 0.8 * rest.sum():
        return {"constant": f"always {listing(levels[own > 0])}"}
    return {}


def _of_classes(classes: AnyArray, own: Integers, rest: Integers, common: Booleans) -> dict[str, str]:
    oddities = {}
    if _lacks(own, rest):
        absent = classes[(own == 0) & (rest > 0)]
        only = f"only {listing(classes[common])}; " if common[own > 0].all() else ""
        oddities["lacks classes"] = f"{only}never {listing(absent)}"
    if _lacks(rest, own):
        oddities["own classes"] = f"{listing(classes[common & (rest == 0)]) or 'rare values'} nowhere else"
    return oddities
