"""Sum counts with noise, and tell the cells that hold rows from those that hold only noise.

Most cells of a histogram are empty, so a sum over its cells would be mostly noise. A cell is therefore believed only
if it stands out, alone or with its neighbours. Without noise, every function here returns the counts as they are.

Counts are of *units*: rows or, under `--group`, groups, whose rows each count as an equal share of one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from hedgerow.disclosure.floor import Groups, group_sizes
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Floats, Integers

_PARTS_OF_A_GROUP = 2**20  # shares of a group are whole numbers of these, so their sum does not depend on the split

_CHANCE_OF_A_FALSE_CELL = 0.002  # at the likeliest magnitude. It falls with the square of the distance from there.
# How many of a cell's pieces, if all are empty, may seem to hold rows by chance, and how many may seem sure to.
_FALSE_PIECES, _FALSE_SURE_PIECES = 0.4, 0.005
_CLEAR_RUN = 3.0  # deviations of their noise, by which neighbouring pieces must stand out together
# A cell's rows lie thinly if the pieces that stand out leave so many deviations of the noise, and this share of it.
_CLEAR_REST, _THIN_SHARE = 2.0, 0.25
_FAR = 10  # cells from the likeliest magnitudes, at which a best guess needs one more deviation of the noise


def row_weights(groups: Groups, rows: int) -> Integers:
    """Give what each of so many rows adds to a term of `sum_units`."""
    if groups is None:
        return np.ones(rows, np.int64)
    return np.asarray(_PARTS_OF_A_GROUP // group_sizes(groups))


def count_noise(site: Site) -> float:
    """Give the standard deviation of the noise on a count of units."""
    return site.noise(Release("counts", "counts", per_row=1))


def sum_units(site: Site, tag: str, groups: Groups, own: Callable[[], Sequence[AnyArray]]) -> list[Floats]:
    """Add some arrays of counts up over the sites, with noise.

    Parameters
    ----------
    site, tag
        This site, and the name of the sum in its ledger.
    groups
        Each row's group, if the run has groups.
    own
        Returns this site's arrays, in which each row has added its `row_weights` to a few entries.

    Returns
    -------
    list of ndarray
        The totals in units. Their noise is `count_noise`, so they may be negative.
    """
    unit = 1 if groups is None else _PARTS_OF_A_GROUP
    totals: list[Any] = site.sum(
        Release(tag, "counts", per_row=unit), lambda: [np.asarray(part, np.int64) for part in own()]
    )
    return [total / unit for total in totals]


def believed(counts: Floats, noise: float, total: float, distances: AnyArray) -> Floats:
    """Keep the counts of a coarse histogram that stand out, and those nearest to them until the total is made up.

    Parameters
    ----------
    counts, noise
        The noisy counts, of shape (signs, cells) in order of magnitude, and the deviation of their noise.
    total
        About how many units the cells hold together.
    distances
        How many cells each lies from the likeliest magnitudes. A far one needs more rows to stand out.

    Returns
    -------
    ndarray
        The counts, with 0 for the cells that are not believed.

    Examples
    --------
    >>> believed(np.array([[-1.0, 3, 40, 1, -2, 4, 1]]), noise=2, total=43, distances=np.arange(7)).tolist()
    [[0.0, 3.0, 40.0, 0.0, 0.0, 0.0, 0.0]]
    """
    least = -noise * ndtri(_CHANCE_OF_A_FALSE_CELL / (1 + distances) ** 2)
    held, cells = counts > least, np.arange(counts.shape[1])
    if not held.any() and total > 2 * noise:  # the rows are few, so start where three cells together stand out most
        together = np.convolve(counts.sum(axis=0), np.ones(3), "same") / np.sqrt(3 * len(counts))
        is_near = np.abs(cells - np.argmax(together - least - distances * noise / _FAR)) <= 1
        held.flat[np.where(is_near, counts, -np.inf).argmax()] = True
    while held.any() and counts[held].sum() < total - noise / 2:
        gaps = np.abs(cells[:, None] - cells[held.any(axis=0)]).min(axis=1)
        surplus = np.where(held, 0, counts - noise * np.maximum(gaps - 1, 0))
        if surplus.max() <= 0:
            break
        held.flat[surplus.argmax()] = True
    return np.where(held, np.maximum(counts, 0), 0.0)


def share_out(counts: Floats, noise: float, parents: Integers, totals: Floats) -> Floats:
    """Estimate the units in the pieces of some cells, whose own units have been estimated before.

    Parameters
    ----------
    counts, noise
        The noisy counts of the pieces in their order, and the deviation of their noise.
    parents
        The cell that each piece was cut from.
    totals
        The earlier estimate of each cell.

    Returns
    -------
    ndarray
        Each cell's units, shared among the pieces that stand out or, where too few do, among all that may hold rows.

    Examples
    --------
    >>> share_out(np.array([1.0, 30, -2, 10, 1, 0]), 2, np.zeros(6, int), np.array([40.0])).tolist()
    [0.0, 30.0, 0.0, 10.0, 0.0, 0.0]
    """
    if not noise or not len(counts):
        return counts

    def by_parent(values: AnyArray) -> Floats:
        return np.asarray(np.bincount(parents, values, len(totals))[parents], np.float64)

    pieces = by_parent(np.ones(len(counts)))
    is_clear, is_sure = (counts > -noise * ndtri(chance / pieces) for chance in (_FALSE_PIECES, _FALSE_SURE_PIECES))
    starts_a_run = is_clear | np.append(True, is_clear[:-1] | (np.diff(parents) != 0))
    runs = np.cumsum(starts_a_run) - 1
    in_run, length = np.bincount(runs, counts)[runs], np.bincount(runs)[runs]
    likely = np.where(is_clear | (in_run > _CLEAR_RUN * noise * np.sqrt(length)), in_run / length, 0.0) * ~is_sure
    # The likely pieces get no more than the sure ones leave of the cell.
    left = np.maximum(totals[parents] - by_parent(counts * is_sure), 0)
    shares = np.where(is_sure, counts, likely * np.minimum(left / np.maximum(by_parent(likely), noise), 1))
    # Where even those clearly leave some, the rows lie thinly, and the other pieces share them.
    thin, left = np.maximum(counts, 0) * (shares == 0), totals[parents] - by_parent(shares)
    is_thin = left > np.maximum(_CLEAR_REST * noise * np.sqrt(1 + by_parent(shares > 0)), totals[parents] * _THIN_SHARE)
    shares += is_thin * thin * np.minimum(left / np.maximum(by_parent(thin), noise), 1)
    shares[by_parent(shares) == 0] = 1
    # A cell may have been believed for its noise alone, so the new count has an equal say.
    units = np.maximum(totals[parents] + by_parent(counts), 0) / 2
    return np.asarray(units * shares / by_parent(shares))


def nearest_counts(counts: Floats, total: float) -> Floats:
    """Find the nearest counts that are not negative and add up to the total.

    >>> nearest_counts(np.array([7.0, -2.0, 5.0]), 10).tolist()
    [6.0, 0.0, 4.0]
    """
    falling = np.sort(counts)[::-1]
    excess = float(((np.cumsum(falling) - total) / np.arange(1, len(counts) + 1)).max())
    return np.maximum(counts - excess, 0)


def not_negative(counts: AnyArray) -> Floats:
    """Make up for each negative count by its neighbours along the first axis, so that the running total moves little.

    To raise each to 0 would put rows in every empty cell.

    >>> not_negative(np.array([3, -2, 4, 1, -1])).tolist()
    [2.0, 0.0, 3.0, 0.0, 0.0]
    """
    running = np.cumsum(counts, axis=0, dtype=np.float64)
    rising = (np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]) / 2
    return np.asarray(np.diff(rising.clip(0, np.maximum(running[-1], 0)), axis=0, prepend=0))


def as_rows(units: Floats, rows: int, least: AnyArray | int = 0) -> Integers:
    """Turn noisy counts into whole numbers in the same proportions, which add up to `rows` if their `least` allow it.

    Examples
    --------
    >>> as_rows(np.array([41.0, 20, -1]), 60, least=1).tolist()
    [40, 19, 1]
    """
    units = np.maximum(units, 0)
    wanted = units * rows / units.sum() if units.any() else np.full(len(units), rows / max(len(units), 1))
    spare, room = np.maximum(wanted - least, 0), max(rows - np.broadcast_to(least, len(units)).sum(), 0)
    up_to = np.rint(np.cumsum(spare) * room / (spare.sum() or 1))
    return np.asarray(least + np.diff(up_to, prepend=0), np.int64)
