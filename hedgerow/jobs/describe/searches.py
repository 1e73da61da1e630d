"""Find whole numbers that no site may see the totals behind, by narrowing a range with secret comparisons."""

import math
from collections.abc import Callable

import numpy as np

from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.lines import MOST_COMPARISONS
from hedgerow.storage.records import Booleans, Floats, Integers, record

_MOST_SEARCHES = 16  # each leaves at most a quarter of a range
_AT_ONCE = 2048  # plain comparisons, up to which a range is tried whole
_PARTS = 2**20  # of a row, in which a ratio's terms are whole numbers


@record
class _Ranges:
    low: Integers
    high: Integers

    @property
    def done(self) -> bool:
        return bool((self.low == self.high).all())


def search(
    site: Site,
    tag: str,
    low: Integers,
    high: Integers,
    reached: Callable[[Booleans, Integers], Integers],
    cost: int = 1,
) -> Integers:
    """Find some numbers between their `low` and `high`, mostly in one or two calls of `reached`.

    That function is told which numbers are still open, and is given increasing guesses at each of those. It says how
    many of its guesses each number reaches. A guess takes as much room in a message as `cost` plain comparisons.
    """

    def narrow(ranges: _Ranges) -> _Ranges:
        is_open = ranges.low < ranges.high
        least, most = ranges.low[is_open, None], ranges.high[is_open, None]
        widest = int((most - least).max())
        wanted = widest if widest * cost <= _AT_ONCE else math.ceil(2 * math.sqrt(widest))
        count = min(wanted, max(MOST_COMPARISONS // cost // len(least), 4))
        guesses = least - (least - most) * np.arange(1, count + 1) // count
        places, ends = reached(is_open, guesses), np.hstack([least, guesses, most + 1])
        narrowed = _Ranges(ranges.low.copy(), ranges.high.copy())
        narrowed.low[is_open] = ends[np.arange(len(ends)), places]
        narrowed.high[is_open] = ends[np.arange(len(ends)), places + 1] - 1
        return narrowed

    return site.loop(tag, narrow, _Ranges(low, high), _MOST_SEARCHES, shared=True).low


def place_ratios(
    site: Site, tag: str, own: Callable[[], Floats], edges: Integers, edge_at: Callable[[Booleans, Integers], Floats]
) -> Integers:
    """Count the edges that each ratio of two totals reaches.

    Parameters
    ----------
    site, tag
        This site, and a few words for the ledger.
    own
        Gives this site's terms of the numerators and of the denominators, as (2, ratios). A row adds about 1 to them.
    edges, edge_at
        How many increasing edges each ratio has, and what gives those of some ratios by their places, from 1.
    """

    def reached(is_open: Booleans, guesses: Integers) -> Integers:
        def terms() -> Integers:
            (above, below), at = own()[:, is_open, None], edge_at(is_open, guesses)
            return np.asarray(np.rint((above - at * below) / (1 + at) * _PARTS), np.int64).ravel()

        limits, sizes = np.zeros((guesses.size, 1), np.int64), np.full(len(guesses), guesses.shape[1])
        return count_reached(site, tag, terms, limits, sizes)

    return search(site, tag, np.zeros_like(edges), edges, reached)
