"""Restricted cubic splines, which are cubic between their knots and straight beyond the outer two.

The terms and the usual knots are those of Harrell's *Regression Modeling Strategies*. A column's quantiles come from
the schema, and so from noisy counts.
"""

import math
from collections.abc import Sequence

import numpy as np

from hedgerow.data.schema import Numeric
from hedgerow.regression.design import Factor
from hedgerow.storage.records import Floats, Integers, record

_OUTER_SHARES = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}  # of the rows beyond each end, by the number of knots
_POINTS = 200  # quantiles that stand for a column's rows
_STEPS = 40  # along a curve


@record(stored="Bend")
class Bend(Factor):
    """One of a spline's terms after the first, which is the number itself.

    Those terms are nearly collinear, and a noisy step could not tell them apart. So what is fitted is the part of each
    that the earlier ones leave, with a variance of about 1.

    Attributes
    ----------
    knots
        The spline's knots, in the file's unit.
    mix
        What is fitted, as multiples of 1, of the standardised number, and of each bend up to this one.
    """

    knots: tuple[float, ...] = ()
    mix: tuple[float, ...] = ()

    @property
    def order(self) -> int:
        return len(self.mix) - 2

    def in_file_units(self, cells: Floats) -> Floats:
        return bend(cells, self.knots, self.order)

    def standardised(self, column: Numeric, numbers: Floats) -> Floats:
        return np.asarray(_basis(column, numbers, self.knots, self.order) @ self.mix)

    def summands(self, column: Numeric) -> list[tuple[Factor | None, float]]:
        constant, slope, *multiples = self.mix
        line = [(factor, slope * multiple) for factor, multiple in Factor(self.place).summands(column)]
        bends = [Bend(self.place, mix=self.mix[: order + 2]) for order in range(1, self.order + 1)]
        return [(None, constant), *line, *zip(bends, multiples, strict=True)]


def bend(numbers: Floats, knots: Sequence[float], order: int) -> Floats:
    """Give the term that begins to rise at the knot of this `order`, from 1. It has the unit of the numbers.

    >>> bend(np.array([0.0, 1, 2, 3, 4]), (0, 1, 2), 1).tolist()
    [0.0, 0.25, 1.5, 3.0, 4.5]
    """
    first, before_last, last = knots[order - 1], knots[-2], knots[-1]
    within = np.minimum(numbers, last)  # further out, the cubes would cancel
    cubes = np.maximum(within - first, 0) ** 3
    cubes -= np.maximum(within - before_last, 0) ** 3 * (last - first) / (last - before_last)
    line = 3 * (last - first) * (before_last - first) * (numbers - within)
    return np.asarray((cubes + line) / (last - knots[0]) ** 2)


def bends(column: Numeric, place: int, knots: tuple[float, ...]) -> list[Bend]:
    """Make the terms that a spline with these knots adds to the numeric column at this `place`."""
    shares = (np.arange(_POINTS) + 0.5) / _POINTS
    numbers = np.concatenate([np.interp(shares, column.ranks, column.knots), np.clip(knots, column.low, column.high)])
    triangle = np.linalg.qr(_basis(column, numbers, knots, len(knots) - 2) / math.sqrt(len(numbers)), mode="r")
    mixes = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
    return [Bend(place, None, knots, tuple(mixes[: last + 1, last].tolist())) for last in range(2, len(knots))]


def usual_knots(column: Numeric, count: int) -> tuple[float, ...]:
    """Place so many knots at evenly spaced quantiles or, where ties make those coincide, at evenly spaced values."""
    outer = _OUTER_SHARES[count]
    places = _quantile_places(column, np.linspace(outer, 1 - outer, count).tolist())
    if len(set(places)) < count:
        first, last = (places[0], places[-1]) if places[-1] - places[0] >= 2 else (0, len(column.knots) - 1)
        places = np.linspace(first, last, count).round().astype(np.int64)
    return tuple(_rounded(column, column.knots[places]))


def usual_values(column: Numeric, shares: Sequence[float]) -> list[float]:
    """Give about these quantiles of a column as round numbers, each once."""
    return _rounded(column, column.knots[_quantile_places(column, shares)])


def _quantile_places(column: Numeric, shares: Sequence[float]) -> Integers:
    """Find quantiles among the column's known values. Between two tied values, no row would hold a curve in place."""
    gaps = np.diff([0, *column.ranks, 1])
    reaches = np.minimum(gaps[:-1], gaps[1:]) + 1e-12  # a value that many rows hold is far from both its neighbours
    return np.asarray((np.abs(np.subtract.outer(shares, column.ranks)) / reaches).argmin(axis=1))


def grid_of(column: Numeric, marked: Sequence[float]) -> list[float]:
    """Choose where a curve is given: over the middle 95% of a column's rows, and at the `marked` values."""
    ends = [*usual_values(column, (0.025, 0.975)), *marked]
    return sorted({*_rounded(column, np.linspace(min(ends), max(ends), _STEPS + 1)), *marked})


def _rounded(column: Numeric, values: Floats) -> list[float]:
    """Keep two digits of the distance between the quartiles, which a long tail does not stretch."""
    spread = float(np.ptp(np.interp((0.25, 0.75), column.ranks, column.knots))) or column.scale
    return sorted({round(value, 1 - math.floor(math.log10(spread))) + 0.0 for value in values.tolist()})


def _basis(column: Numeric, numbers: Floats, knots: Sequence[float], bends: int) -> Floats:
    line = np.ones(len(numbers)), (numbers - column.centre) / column.scale
    return np.column_stack([*line, *(bend(numbers, knots, order) for order in range(1, bends + 1))])
