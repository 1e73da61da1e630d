"""Agree the centre, scale and range of a number or a count, from the noisy histograms that any column gets."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hedgerow.counting.distributions import Distribution, NumberColumn, cell_budget, count_numbers
from hedgerow.data.rows import groups_of, refuse_rows
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.outcomes.regression import count_labels, read_numbers
from hedgerow.storage.records import Floats, record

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
        The network's labels, and estimates of their sum, their sum of squares and how many are not 0.
    centre, scale
        Estimates of the mean and the standard deviation, to three digits.
    low, high
        The range of the labels, but for the last few and any wild ones.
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

    def count_own(name: str) -> int:
        return count_labels(site, table, name, lambda: ~np.isnan(read_numbers(table, name)))

    groups, columns = site.cached("groups", partial(groups_of, table)), list(map(NumberColumn, names))
    found, *labelled = site.together(
        partial(site.shared, count_numbers, site, table, groups, columns, cell_budget(len(names))),
        *(partial(count_own, name) for name in names),
    )
    return tuple(_quantity(table, kind, *own) for own in zip(names, found, labelled, strict=True))


def _quantity(table: Table, kind: str, name: str, found: Distribution, labelled: int) -> Quantity:
    floor = Floor(table.settings.min_category_count)
    (centre, scale), (low, high), (knots, _) = found.centre_and_scale(floor), found.range(floor), found.knots(floor)
    if len(knots) == 1:
        if not table.settings.keep_rare_classes:
            value = "is 0" if knots[0] == 0 else "has the same value"
            raise BadInput(
                f"The target {name!r} {value} in every row, or in all but too few to clearly reach min-category-count="
                f"{floor.least}. There is nothing to learn from it."
            )
        scale = abs(centre) or 1.0
    centre, scale = _rounded(centre, scale)
    low, high = min(low, centre - scale / 2), max(high, centre + scale / 2)
    if kind == "number":
        level, spread = 0.0, 1.0
    else:
        centre = max(centre, 1 / labelled)
        level, spread = centre, scale**2 + centre**2
    # The labels other than 0 are given only up to a half, since the zeros may be fewer than the floor.
    nonzero = np.average(found.values != 0, weights=found.counts)
    counts = np.array([labelled, labelled * level, labelled * spread, max(round(labelled * min(nonzero, 0.5)), 1)])
    low, family = low if found.signed else max(low, 0), table.settings.family or ""
    return Quantity(name, kind, counts, centre, scale, float(low), float(high), found.signed, family)


def _rounded(centre: float, scale: float) -> tuple[float, float]:
    """To three digits of the scale."""
    places = 2 - math.floor(math.log10(scale))
    return round(centre, places), round(scale, places)
