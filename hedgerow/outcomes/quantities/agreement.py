"""Agree the centre, scale and range of a number or a count, in three exchanges that hold no row's value.

The first counts the magnitudes by powers of four, which bounds the moments that the second sums. The third counts the
labels in cells half a standard deviation wide or wider, and sums the moments again about their mean.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, furthest, last_reached
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.regression import label_floor, read_numbers, refuse_rows, require_labels
from hedgerow.storage.records import Floats, Integers, record

MAGNITUDES = 4.0 ** np.arange(-32, 33)
_OUTWARD = np.unique([1, *(step * 2.0**power for power in range(13) for step in (2, 3))])
STEPS = np.concatenate([-_OUTWARD[::-1], [0], _OUTWARD])
LARGEST_COUNT = 10**9
WILD = 1e5  # standard deviations; a label is read as no further out, so that its square fits in a masked sum


@record(stored="Quantity")
class Quantity:
    """A target that is a column of numbers or of counts.

    Attributes
    ----------
    name
        The column's.
    kind
        `number` or `count`.
    counts
        The network's labels, their sum, their sum of squares, and how many are not 0.
    centre, scale
        The mean and the standard deviation, to three digits.
    low, high
        The outer edges of the outermost cells that reach the floor.
    signed
        Whether some label is negative.
    family
        The name of the installed family that models use, or nothing for the usual one.
    """

    name: str
    kind: str
    counts: Floats
    centre: float
    scale: float
    low: float
    high: float
    signed: bool
    family: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the file that the label is read from."""
        return (self.name,)

    @property
    def labelled(self) -> int:
        """How many rows have this label."""
        return round(float(self.counts[0]))

    @property
    def unit(self) -> float:
        """The value that a label of 1 adds. Methods see a number standardised, and a count as it is."""
        return self.scale if self.kind == "number" else 1.0

    @property
    def origin(self) -> float:
        """The value that a label of 0 stands for."""
        return self.centre if self.kind == "number" else 0.0

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest label that a method learns from or predicts: the range, and half of it again."""
        margin = (self.high - self.low) / 2
        ends = [self.low - margin if self.signed else max(self.low - margin, 0), self.high + margin]
        low, high = self.to_labels(np.array(ends)).tolist()
        return low, high

    def to_labels(self, values: Floats) -> Floats:
        """Turns the file's values into labels, as methods see them."""
        reach = WILD * self.scale
        return np.asarray((values.clip(self.centre - reach, self.centre + reach) - self.origin) / self.unit)

    def to_values(self, labels: Floats) -> Floats:
        """Turns labels back into the file's own unit."""
        return labels * self.unit + self.origin


@record
class _Magnitudes:
    """The rows or groups by their largest magnitude, zero first, and whether any label is negative or a fraction."""

    unit_counts: Integers
    rows: int
    nonzero: int
    signed: bool
    fractional: bool


def read_counts(table: Table, name: str) -> Floats:
    """Reads a target's counts. It refuses any that is negative, fractional or too large."""
    values, column = read_numbers(table, name), table.spelling(name)
    refuse = partial(refuse_rows, table, name)
    refuse(values < 0, f"The count {column!r} is negative in some rows. Correct them, or name a code with --missing.")
    refuse(values % 1 > 0, f"The count {column!r} is not a whole number in some rows. Use --outcome number.")
    refuse(values > LARGEST_COUNT, f"The count {column!r} passes {LARGEST_COUNT:,}. Use --outcome number.")
    return values


def agree_quantities(site: Site, table: Table, names: Sequence[str], kind: str) -> tuple[Quantity, ...]:
    """Agrees the record of each of these targets, side by side.

    Raises
    ------
    BadInput
        If a target has too few labels, or if they are all but constant.
    """
    return tuple(site.together(*(partial(site.shared, _agree, site, table, name, kind) for name in names)))


def _agree(site: Site, table: Table, name: str, kind: str) -> Quantity:
    def labels() -> tuple[Floats, Groups]:
        values, groups = read_numbers(table, name), groups_of(table)
        known = ~np.isnan(values)
        return values[known], None if groups is None else groups[known]

    own, floor = partial(site.cached, ("labels", name), labels), table.settings.min_category_count
    sizes = site.sum(Release("magnitudes of the labels", "counts"), lambda: _magnitudes(*own()))
    require_labels(name, int(sizes.unit_counts.sum()), label_floor(table))
    if sizes.unit_counts[1:].sum() < label_floor(table):
        raise BadInput(
            f"The target {name!r} is 0 in every row, or in all but fewer than min-category-count={floor}. "
            "There is nothing to learn from it."
        )
    bound = MAGNITUDES[max(last_reached(sizes.unit_counts, min(floor, int(sizes.unit_counts[1:].sum()))), 1) - 1]

    def moments(centre: float, scale: float) -> Floats:
        values = (own()[0].clip(-bound, bound) - centre) / scale
        return np.array([values.sum(), values @ values])

    mean, square = site.sum(Release("moments of the labels", "moments"), lambda: moments(0, bound)) / sizes.rows
    centre, scale = _rounded(bound * mean, bound * math.sqrt(max(square - mean**2, 1e-12)), 2)
    # Two units wide at least, so that no cell of whole numbers holds just one of them.
    edges = centre + STEPS * max(scale / 2, 0 if sizes.fractional else 2)

    def cells() -> tuple[Integers, Integers]:
        values, groups = own()
        places = np.searchsorted(edges[1:-1], values.clip(-bound, bound), side="right")
        return furthest(places, len(edges) - 1, groups), furthest(len(edges) - 2 - places, len(edges) - 1, groups)

    (upward, downward), about = site.together(
        lambda: site.sum(Release("range of the labels", "counts"), cells),
        lambda: site.sum(Release("moments of the labels", "moments"), lambda: moments(centre, scale)),
    )
    mean, square = about / sizes.rows
    constant = square - mean**2 <= 1e-13 * (1 + square)
    if constant and not table.settings.keep_rare_classes:
        raise BadInput(f"The target {name!r} has the same value in every row, or nearly. There is nothing to learn.")
    centre, scale = _rounded(centre + scale * mean, scale * (1 if constant else math.sqrt(square - mean**2)), 3)
    least = min(floor, int(upward.sum()))
    low, high = edges[-2 - last_reached(downward, least)], edges[1 + last_reached(upward, least)]
    low, high = min(low, centre - scale / 2), max(high, centre + scale / 2)
    if kind == "number":
        level, spread = 0.0, 1.0
    else:
        centre = max(centre, 1 / sizes.rows)
        level, spread = centre, scale**2 + centre**2
    # The labels other than 0 are given only up to a half, since the zeros may be fewer than the floor.
    counts = np.array([sizes.rows, sizes.rows * level, sizes.rows * spread, min(sizes.nonzero, sizes.rows // 2)], float)
    low, family = low if sizes.signed else max(low, 0), table.settings.family or ""
    return Quantity(name, kind, counts, centre, scale, float(low), float(high), bool(sizes.signed), family)


def _magnitudes(values: Floats, groups: Groups) -> _Magnitudes:
    cells = np.where(values == 0, 0, 1 + np.searchsorted(MAGNITUDES[:-1], np.abs(values), side="right"))
    flags = bool((values < 0).any()), bool((values % 1).any())
    return _Magnitudes(furthest(cells, len(MAGNITUDES) + 1, groups), len(values), int(np.count_nonzero(values)), *flags)


def _rounded(centre: float, scale: float, digits: int) -> tuple[float, float]:
    """To so many digits of the scale, which also hides the rounding that the order of a sum leaves."""
    places = digits - 1 - math.floor(math.log10(scale) + 1e-7)
    nudge = 10.0**-places * 1e-5  # whole numbers often have a mean that lies exactly half way
    return round(float(centre + nudge), places), round(float(scale + nudge), places)
