"""Find two camps of sites, such as those in Celsius and those in Fahrenheit.

A site with allies does not stand out from the rest. So the network's counts give each column a dividing line, every
site says on which side it lies, and the sides are summed. There are camps if next to no site lies on both.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hedgerow.data.cells import spell
from hedgerow.data.floors import count_holders
from hedgerow.errors import listing
from hedgerow.jobs.check.chance import LEAST_ROWS, lacks, shares_differ
from hedgerow.jobs.check.odd_values import best_cut
from hedgerow.jobs.check.site_differences import Oddity, against_the_rest, compared_columns, rough, whole_numeric
from hedgerow.jobs.own_figures import units_among
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Floats, Integers

TESTS = ("values", "codes")
SIDES = ("low", "high", "both")

_ONE_SIDED = 0.9
_MOST_CODES = 24
_SHARE_LACKED = 0.05
_COMMON_CODE = 0.2


class Side(NamedTuple):
    """`name` is `low`, `high` or `both`. A site is `sure` if chance cannot have put it there."""

    name: str
    sure: bool = False


def take_sides(task: Task, totals: list[Integers], floor: int) -> tuple[Integers, list[Oddity]]:
    """This site's sides as 0 or 1 by test, side and column, and an oddity for each that it is sure of."""
    columns, counts = compared_columns(task.schema), against_the_rest(task, totals)
    sides, oddities = np.zeros((len(TESTS), len(SIDES), len(columns)), np.int64), []

    def take(test: str, column: str, side: Side | None, detail: Callable[[], str]) -> None:
        if side is not None:
            sides[TESTS.index(test), SIDES.index(side.name), columns.index(column)] = 1
            if side.sure:
                oddities.append((f"{side.name} {test}", column, detail()))

    for (place, numeric), (own, rest) in zip(whole_numeric(task.schema), counts, strict=False):
        if not numeric.part and min(own.sum(), rest.sum()) >= LEAST_ROWS:
            values = task.rows.numbers[:, place]
            take("values", numeric.name, side_of_values(numeric.knots, own, rest), partial(_usual, task, values, floor))
            take("codes", numeric.name, side_of_codes(numeric.knots, own, rest), partial(_codes, task, values, floor))
    for column, codes, (own, rest) in zip(task.schema.categorical, task.rows.codes.T, counts, strict=False):
        if min(own.sum(), rest.sum()) >= LEAST_ROWS:
            take(
                "codes", column.name, side_of_categories(own, rest), partial(_levels, task, codes, column.levels, floor)
            )
    return sides, oddities


def _usual(task: Task, values: Floats, floor: int) -> str:
    behind = ~np.isnan(values) & (values != 0)
    return f"about {rough(np.median(values[behind]))}" if units_among(behind, task.groups) >= floor else "rare values"


def _codes(task: Task, values: Floats, floor: int) -> str:
    codes, distinct = pd.factorize(values, sort=True)
    common = distinct[count_holders(codes, len(distinct), task.groups) >= floor]
    return f"codes {spell(common[0])} to {spell(common[-1])}" if len(common) else "rare values"


def _levels(task: Task, codes: Integers, levels: tuple[str, ...], floor: int) -> str:
    return listing(np.array(levels)[count_holders(codes, len(levels), task.groups) >= floor], most=4) or "rare values"


def side_of_values(knots: Floats, own: AnyArray, rest: AnyArray) -> Side | None:
    """Against the cut between two clusters of the network's values. Zero is zero in any unit, and is passed over."""
    held = (knots != 0) & (own + rest > 0)
    knots, own, rest = knots[held], own[held], rest[held]
    if len(knots) <= 2 or min(own.sum(), rest.sum()) < LEAST_ROWS:
        return None
    cut = best_cut(knots, own + rest)
    here, elsewhere = (np.add.reduceat(counts, [0, cut]) for counts in (own, rest))
    if here.max() < _ONE_SIDED * here.sum():
        return Side("both")
    side = int(here.argmax())
    leans = bool(here[side] / here.sum() > elsewhere[side] / elsewhere.sum())
    return Side(SIDES[side], leans and shares_differ(here, elsewhere))


def side_of_codes(knots: Floats, own: AnyArray, rest: AnyArray) -> Side | None:
    """Codes that start at 0 here and at 1 there leave no site with both the lowest and the highest."""
    if not 2 < len(knots) <= _MOST_CODES or np.abs(knots - np.rint(knots)).max() > 0.01 or np.count_nonzero(own) < 2:
        return None
    (low, high), (others_low, others_high) = own[[0, -1]] / own.sum(), rest[[0, -1]] / rest.sum()
    if not (low and high):
        if not (low or high) and (others_low < _COMMON_CODE) == (others_high < _COMMON_CODE):
            return None
        return Side("low" if low or (not high and others_high > others_low) else "high", lacks(own, rest))
    if rest[own == 0].sum() >= _COMMON_CODE * rest.sum() and lacks(own, rest):  # -1 and 1 here, and 0 and 1 there
        return Side("low" if low * others_high > high * others_low else "high", sure=True)
    # A rare last code may be under the floor at the sites that have shifted it, and so is no sign of either side.
    if min(low, high) < _SHARE_LACKED and max(low, high) >= _COMMON_CODE:
        return Side("low" if low > high else "high")
    return Side("both")


def side_of_categories(own: AnyArray, rest: AnyArray) -> Side:
    """A site lies on one side if it lacks categories that are common elsewhere."""
    if rest[own == 0].sum() < _SHARE_LACKED * rest.sum() or not lacks(own, rest):
        return Side("both")
    # The rarest of the common categories is in the smaller camp, even if the camps share their commonest.
    total = own + rest
    common = np.flatnonzero(total >= min(_SHARE_LACKED * total.sum(), total.max()))
    return Side("low" if own[common[total[common].argmin()]] else "high", sure=True)


def sides_to_name(sides: list[int], sure_low: int, sure_high: int) -> list[str]:
    """From the numbers of sites: the smaller camp, both if they are as large, and none if there are no camps."""
    low, high, both = sides
    if not (low and high) or 5 * both > low + high:
        return []
    sure = {"low": sure_low, "high": sure_high}
    smaller = [name for name, size in (("low", low), ("high", high)) if size == min(low, high) and sure[name]]
    return smaller or [name for name in sure if sure[name]]
