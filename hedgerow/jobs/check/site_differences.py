"""How one site differs from the rest. A site subtracts its own counts from the total, and judges at home."""

from collections.abc import Iterator

import numpy as np

from hedgerow.data.cells import spell
from hedgerow.data.encoding import MISSING
from hedgerow.data.floors import count_holders
from hedgerow.data.schema import Numeric, Schema
from hedgerow.errors import listing
from hedgerow.jobs.check.chance import LEAST_ROWS, lacks
from hedgerow.jobs.own_figures import units_among
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

Oddity = tuple[str, str, str]  # its kind, its column and a detail to quote

_APART = 0.95  # the share of pairs, one value from here and one from elsewhere, that must be ordered alike


def compared_columns(schema: Schema) -> list[str]:
    """The columns in the order of `count_values`. A date counts once."""
    numeric = [column.name for _, column in whole_numeric(schema)]
    return [*numeric, *(column.name for column in schema.categorical), *(target.name for target in schema.targets)]


def count_values(task: Task) -> list[Integers]:
    """A site's rows between each numeric column's knots, in each category and in each class."""
    schema = task.schema
    codes = [_bins(column, task.rows.numbers[:, place]) for place, column in whole_numeric(schema)]
    sizes = [len(column.knots) for _, column in whole_numeric(schema)]
    codes += [*task.rows.codes.T, *task.strata.T]
    sizes += [len(column.levels) for column in schema.categorical]
    sizes += [len(kind_of(schema).levels(target)) for target in schema.targets]
    return [np.bincount(own[own >= 0], minlength=size) for own, size in zip(codes, sizes, strict=True)]


def against_the_rest(task: Task, totals: list[Integers]) -> Iterator[tuple[Floats, Floats]]:
    """Each column's counts here and elsewhere, scaled down where rows come in groups or copies as they do here."""
    repeats = 0 if task.copies is None else int(task.copies.surplus.sum())
    units = len(task.rows) - repeats if task.groups is None else len(np.unique(task.groups))
    weight = units / max(len(task.rows), 1)
    for own, total in zip(count_values(task), totals, strict=True):
        yield weight * own.astype(np.float64), weight * (total - own).astype(np.float64)


def whole_numeric(schema: Schema) -> list[tuple[int, Numeric]]:
    return [(place, column) for place, column in enumerate(schema.numeric) if column.name == column.column]


def _bins(column: Numeric, values: Floats) -> AnyArray:
    return np.where(np.isnan(values), MISSING, np.searchsorted(column.knots[1:], values, side="right"))


def compare(task: Task, totals: list[Integers], floor: int) -> list[Oddity]:
    """A value is quoted only if at least `floor` of the site's rows, or groups, stand behind it."""
    counts = against_the_rest(task, totals)
    found: list[Oddity] = []
    for (place, numeric), (own, rest) in zip(whole_numeric(task.schema), counts, strict=False):
        if not numeric.part and min(own.sum(), rest.sum()) >= LEAST_ROWS:
            values = task.rows.numbers[:, place]
            for kind, detail in _of_numbers(numeric, values, own, rest).items():
                behind = ~np.isnan(values) & ((values != 0) | (kind == "constant"))
                found += [(kind, numeric.name, detail)] * (units_among(behind, task.groups) >= floor)
    for categorical, codes, (own, rest) in zip(task.schema.categorical, task.rows.codes.T, counts, strict=False):
        if min(own.sum(), rest.sum()) >= LEAST_ROWS:
            common = count_holders(codes, len(own), task.groups) >= floor
            oddities = _of_categories(np.array(categorical.levels), own, rest, common)
            found += [(kind, categorical.name, detail) for kind, detail in oddities.items()]
    for target, strata, (own, rest) in zip(task.schema.targets, task.strata.T, counts, strict=True):
        if rest.any() and (common := count_holders(strata, len(own), task.groups) >= floor).any():
            oddities = _of_classes(np.array(kind_of(task.schema).levels(target)), own, rest, common)
            found += [(kind, target.name, detail) for kind, detail in oddities.items()]
    return found


def count_ladders(task: Task) -> list[list[Integers]]:
    """For each target whose values have an order, a site's labels in wide cells."""
    targets = zip(task.schema.targets, task.labels.swapaxes(0, 1), task.known.T, strict=True)
    return [kind_of(task.schema).ladders(target, labels[known]) for target, labels, known in targets]


def labels_apart(task: Task, totals: list[list[Integers]], floor: int) -> Iterator[Oddity]:
    """The targets whose labels here lie nearly all above the others', or all below, as they would in another unit."""
    for target, known, own, total in zip(task.schema.targets, task.known.T, count_ladders(task), totals, strict=True):
        if not own or min(units_among(known, task.groups), (total[0] - own[0]).sum()) < max(LEAST_ROWS, floor):
            continue
        above = max(
            (_share_above(here, every - here) for here, every in zip(own, total, strict=True)),
            key=lambda share: abs(share - 0.5),
        )
        if not 1 - _APART < above < _APART:
            yield "higher" if above > 0.5 else "lower", target.name, "nearly every label"


def _share_above(own: AnyArray, rest: AnyArray) -> float:
    """The Mann-Whitney statistic of two histograms."""
    return float(own @ (np.cumsum(rest) - rest / 2) / (own.sum() * rest.sum()))


def _of_numbers(column: Numeric, values: Floats, own: Floats, rest: Floats) -> dict[str, str]:
    if (only := np.nanmin(values)) == np.nanmax(values):
        usual = rest[own > 0].sum() > 0.8 * rest.sum()
        return {"constant": f"always {spell(only)}"} if lacks(own, rest) and not usual else {}
    # Zero is zero in any unit, and many columns hold little else.
    own, rest = (np.where(column.knots == 0, 0, counts) for counts in (own, rest))
    if min(own.sum(), rest.sum()) < LEAST_ROWS:
        return {}
    above = _share_above(own, rest)
    if 1 - _APART < above < _APART:
        return {}
    here = np.nanmedian(values[values != 0])
    elsewhere = column.knots[np.searchsorted(np.cumsum(rest), rest.sum() / 2)]
    return {"higher" if above > 0.5 else "lower": f"about {rough(here)} against {rough(elsewhere)}"}


def rough(value: float) -> str:
    return spell(float(f"{value:.2g}"))


def _of_categories(levels: AnyArray, own: Floats, rest: Floats, common: Booleans) -> dict[str, str]:
    if 4 * own[rest == 0].sum() >= own.sum() and lacks(rest, own):
        return {"own categories": f"{listing(levels[common & (rest == 0)], most=4) or 'rare values'} nowhere else"}
    if np.count_nonzero(own) == 1 and common.any() and lacks(own, rest) and rest[own > 0].sum() <= 0.8 * rest.sum():
        return {"constant": f"always {listing(levels[own > 0])}"}
    return {}


def _of_classes(classes: AnyArray, own: Floats, rest: Floats, common: Booleans) -> dict[str, str]:
    oddities = {}
    if lacks(own, rest):
        absent = classes[(own == 0) & (rest > 0)]
        only = f"only {listing(classes[common])}; " if common[own > 0].all() else ""
        oddities["lacks classes"] = f"{only}never {listing(absent)}"
    if lacks(rest, own):
        oddities["own classes"] = f"{listing(classes[common & (rest == 0)]) or 'rare values'} nowhere else"
    return oddities
