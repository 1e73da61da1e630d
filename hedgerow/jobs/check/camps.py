"""Find two camps of sites, such as those in Celsius and those in Fahrenheit.

A site with allies does not stand out from the rest. So the network's counts give each column a dividing line, every
site says on which side it lies, and the sides are summed. There are camps if next to no site lies on both.
"""

from typing import NamedTuple

import numpy as np

from hedgerow.data.cells import MOST_CODES
from hedgerow.errors import listing
from hedgerow.jobs.check.chance import LEAST_ROWS, lacks, shares_differ
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.scales import best_cut, like_another_unit, rough, without_zero
from hedgerow.jobs.check.site_differences import SiteLevels, common, is_skewed, run_unbroken
from hedgerow.jobs.check.subject import CheckedColumn
from hedgerow.jobs.check.tallies import CELL_STARTS
from hedgerow.storage.records import Floats

# Each test's kinds of oddity, for the low camp and for the high one.
TESTS = {"codes": (Kind.LOW_CODES, Kind.HIGH_CODES), "values": (Kind.LOW_VALUES, Kind.HIGH_VALUES)}
SIDES = ("low", "high", "both")

_ONE_SIDED = 0.9  # of a site's values lie on one side of the cut, if the site is in a camp
_SHARE_LACKED = 0.05  # of the other sites' rows. Sites lack rarer levels than that by nature.
_COMMON_CODE = 0.2  # of the rows, so that a site without the code is unlikely to lack it by nature
_SIDED_FOR_EACH_BETWEEN = 5  # sites in the camps, for each one that lies on both sides
_MOST_SHIFTED = 6  # codes in the network; more are likely to be counts, whose ends differ between sites by nature


class Side(NamedTuple):
    """A site's side in one of the `TESTS`.

    It has an `oddity` if chance cannot have put it there. `is_fault` says that the other side looks like this one in
    another unit or coding.
    """

    test: str
    name: str
    oddity: Oddity | None = None
    is_fault: bool = False


def _side(test: str, is_low: bool, sure: bool, column: str, detail: str, is_fault: bool) -> Side:
    place = 0 if is_low else 1
    return Side(test, SIDES[place], Oddity(TESTS[test][place], column, detail) if sure else None, is_fault)


def side_of_values(column: CheckedColumn, values: Floats, own: Floats, rest: Floats, event_ratio: float) -> Side | None:
    """Place a site against the cut between two clusters of the network's values. The counts are by cell."""
    own, rest = without_zero(own), without_zero(rest)
    held, values = np.flatnonzero(own + rest), values[~np.isnan(values) & (values != 0)]
    is_binary = len(held) == 2 and len(np.unique(values)) <= 2
    if len(held) < 2 or is_binary or min(own.sum(), rest.sum()) < LEAST_ROWS:
        return None
    cut = held[best_cut(CELL_STARTS[held], (own + rest)[held])]
    here, elsewhere = (np.add.reduceat(counts, [0, cut]) for counts in (own, rest))
    if here.max() < _ONE_SIDED * here.sum():
        return Side("values", "both")
    side = int(here.argmax())
    sure = here[side] / here.sum() > elsewhere[side] / elsewhere.sum() and shares_differ(here, elsewhere)
    opposite = np.where((np.arange(len(rest)) >= cut) == (side == 0), rest, 0)
    is_fault = opposite.sum() >= LEAST_ROWS and like_another_unit(column, values, own, opposite, event_ratio)
    return _side("values", side == 0, sure, column.name, f"about {rough(np.median(values))}", bool(is_fault))


def are_codes(values: Floats, total: Floats) -> bool:
    """Whether a site's values, and the network's as far as their cells show, are a few small whole numbers."""
    held = CELL_STARTS[total > 0]
    return bool(len(held) > 2 and np.abs(held).max() <= MOST_CODES and not (held % 1).any() and not (values % 1).any())


def is_shifted(own: Floats, rest: Floats) -> bool:
    """Whether a site holds all the network's few codes but the one at an end, and often the one at the other end."""
    own = own[own + rest > 0]
    lacked, usual = own == 0, common(own)
    lacks_an_end = (lacked[0] and usual[-1]) or (lacked[-1] and usual[0])
    return bool(len(own) <= _MOST_SHIFTED and lacked.sum() == 1 and lacks_an_end)


def side_of_codes(column: str, detail: str, own: Floats, rest: Floats) -> Side | None:
    """Place a site by whether it holds the lowest code or the highest. If some start at 1, no site holds both."""
    own, rest = own[own + rest > 0], rest[own + rest > 0]
    if np.count_nonzero(own) < 2:
        return None
    (low, high), (others_low, others_high) = own[[0, -1]] / own.sum(), rest[[0, -1]] / rest.sum()
    if not (low and high):
        if not (low or high) and (others_low < _COMMON_CODE) == (others_high < _COMMON_CODE):
            return None
        is_low = bool(low or (not high and others_high > others_low))
        return _side("codes", is_low, lacks(own, rest), column, detail, is_shifted(own, rest))
    if rest[own == 0].sum() >= _COMMON_CODE * rest.sum() and lacks(own, rest):  # -1 and 1 here, and 0 and 1 there
        return _side("codes", low * others_high > high * others_low, True, column, detail, is_fault=False)
    # A rare last code may be under the floor at the sites that have shifted it, and so is no sign of either side.
    if min(low, high) < _SHARE_LACKED and max(low, high) >= _COMMON_CODE:
        return Side("codes", "low" if low > high else "high")
    return Side("codes", "both")


def side_of_categories(column: str, levels: SiteLevels, own: Floats, rest: Floats) -> Side:
    """Place a site on one side if it lacks categories that are common elsewhere. The counts are by bucket."""
    if rest[own == 0].sum() < _SHARE_LACKED * rest.sum() or not lacks(own, rest):
        return Side("codes", "both")
    total = own + rest
    usual = np.flatnonzero(total >= min(_SHARE_LACKED * total.sum(), total.max()))
    # The rarest of the common categories is in the smaller camp, even if the camps share their commonest.
    is_low = bool(own[usual[total[usual].argmin()]])
    held, lacked = np.count_nonzero(common(own)), np.count_nonzero(common(rest) & (own == 0))
    is_respelled = lacked == held and not is_skewed(own, rest)
    is_fault = 2 <= held <= MOST_CODES and (is_respelled or (lacked == 1 and run_unbroken(levels.names)))
    detail = listing(levels.among(own > 0), most=4) or "rare values"
    return _side("codes", is_low, True, column, detail, bool(is_fault))


def sides_to_name(sides: list[int], sure_low: int, sure_high: int) -> list[str]:
    """Choose the camps to name from the sites on each side: the smaller, both if they are as large, or none."""
    low, high, both = sides
    if not (low and high) or _SIDED_FOR_EACH_BETWEEN * both > low + high:
        return []
    sure = {"low": sure_low, "high": sure_high}
    smaller = [name for name, size in (("low", low), ("high", high)) if size == min(low, high) and sure[name]]
    return smaller or [name for name in sure if sure[name]]
