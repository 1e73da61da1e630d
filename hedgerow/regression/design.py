"""The terms of a regression, and the matrix that they make of a site's rows.

A term is a product of factors, and a factor is a numeric column or one level of a categorical column. So `age` has one
factor, `age:sex=male` has two, and the intercept has none. Numbers are centred and scaled in the matrix, which keeps
timestamps exact. `to_file_units` turns the fitted weights back into coefficients of the numbers as the file has them.
`splines.py` has the further factors of a number whose effect may bend.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from hedgerow.data.encoding import MISSING, Rows
from hedgerow.data.schema import Numeric, Schema
from hedgerow.storage.records import Floats, record

LEAST_EXPOSURE = 1e-100  # of the mean one. Training refuses an exposure of zero, but a row to predict may have it.


@record(stored="Factor")
class Factor:
    """One column's part in a term.

    Attributes
    ----------
    place
        The column's place among the schema's numeric columns or, if there is a `level`, among its categorical ones.
    level
        The place of the level that the factor indicates.
    """

    place: int
    level: int | None = None

    @property
    def order(self) -> int:
        """Its place among the terms of a spline, of which the number itself is at 0."""
        return 0

    def column(self, schema: Schema) -> str:
        """The name of its column."""
        columns = schema.numeric if self.level is None else schema.categorical
        return columns[self.place].name

    def values(self, schema: Schema, rows: Rows, unknown_as_average: bool, wild: float) -> Floats:
        """Its value in each row. `design_matrix` explains the arguments."""
        if self.level is not None:
            codes, counts = rows.codes[:, self.place], schema.categorical[self.place].counts
            unknown = counts[self.level] / counts.sum() if unknown_as_average else 0.0
            return np.asarray(np.where(codes < 0, unknown, codes == self.level))
        column, numbers = schema.numeric[self.place], rows.numbers[:, self.place]
        is_wild = np.abs(numbers - column.centre) > wild * column.scale
        numbers = np.where(is_wild, numbers.clip(column.low, column.high), numbers)
        return np.asarray(np.nan_to_num(self.standardised(column, numbers)))

    def in_file_units(self, cells: Floats) -> Floats:
        """What its coefficient multiplies, given its column's numbers or the places of its column's levels."""
        return cells if self.level is None else 1.0 * (cells == self.level)

    def standardised(self, column: Numeric, numbers: Floats) -> Floats:
        """What is fitted of a number."""
        return (numbers - column.centre) / column.scale

    def summands(self, column: Numeric) -> list[tuple["Factor | None", float]]:
        """The same as a sum of multiples: of factors in the file's unit, and of the constant, which is None."""
        return [(self, 1 / column.scale), (None, -column.centre / column.scale)]


@record(stored="Absence")
class Absence(Factor):
    """1 where its column's cell is missing, and else 0. Its `level` only tells a category, with 0, from a number."""

    @property
    def order(self) -> int:
        return -1

    def values(self, schema: Schema, rows: Rows, unknown_as_average: bool, wild: float) -> Floats:
        if self.level is None:
            return 1.0 * np.isnan(rows.numbers[:, self.place])
        return np.asarray(1.0 * (rows.codes[:, self.place] == MISSING))

    def summands(self, column: Numeric) -> list[tuple[Factor | None, float]]:
        return [(self, 1.0)]


Term = tuple[Factor, ...]


def design_matrix(
    schema: Schema, rows: Rows, terms: Sequence[Term], unknown_as_average: bool = False, wild: float = np.inf
) -> Floats:
    """Work out each term's value in each row. A missing number stands at its column's centre.

    Parameters
    ----------
    schema, rows, terms
        The agreed columns, the rows under them, and the model's terms.
    unknown_as_average
        Whether a missing or unknown category counts as each level's share of the training rows, and not as none.
    wild
        A number further than this many deviations from its centre is drawn in to its column's range.

    Returns
    -------
    ndarray of shape (rows, terms)
    """
    matrix = np.ones((len(rows), len(terms)), order="F")
    for place, term in enumerate(terms):
        for factor in term:
            matrix[:, place] *= factor.values(schema, rows, unknown_as_average, wild)
    return matrix


def exposure_offsets(schema: Schema, rows: Rows, exposure: int | None) -> Floats:
    """Take the logarithm of each row's exposure over the mean one, which also stands for a missing cell.

    `exposure` is a place among the numeric columns. Without one, every offset is zero.
    """
    if exposure is None:
        return np.zeros(len(rows))
    ratios = np.nan_to_num(rows.numbers[:, exposure] / schema.numeric[exposure].centre, nan=1.0)
    return np.asarray(np.log(np.maximum(ratios, LEAST_EXPOSURE)))


def to_file_units(schema: Schema, terms: Sequence[Term]) -> Floats:
    """Make the matrix that takes the fitted weights to the coefficients of the numbers as the file has them.

    A fitted number is `x / scale - centre / scale`, so each term multiplies out into itself and terms of fewer factors.
    """
    places = {_identity(term): place for place, term in enumerate(terms)}
    matrix = np.zeros((len(terms), len(terms)))
    for place, term in enumerate(terms):
        for parts in product(*(_summands(schema, factor) for factor in term)):
            lower = _identity(factor for factor, _ in parts if factor is not None)
            if lower in places:  # without an intercept, the sites' own take up the constant
                matrix[places[lower], place] += math.prod(multiple for _, multiple in parts)
    return matrix


def _summands(schema: Schema, factor: Factor) -> list[tuple[Factor | None, float]]:
    return factor.summands(schema.numeric[factor.place]) if factor.level is None else [(factor, 1.0)]


def _identity(factors: Iterable[Factor]) -> frozenset[object]:
    """What two terms have in common if they are the same product, in whatever order."""
    return frozenset(Counter((factor.place, factor.level, factor.order) for factor in factors).items())
