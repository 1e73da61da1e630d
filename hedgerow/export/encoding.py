"""Rows under a schema, and the inputs that models make of them. It mirrors `data/encoding.py`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import MISSING
from hedgerow.data.schema import Numeric, Schema
from hedgerow.export.derived import Columns
from hedgerow.export.graph import Graph, Tensor, side_by_side, where
from hedgerow.models.model import Model


@dataclass(frozen=True)
class Rows:
    """The `numbers` of each of a `schema`'s numeric columns, and the `codes` of each of its categorical ones."""

    schema: Schema
    numbers: list[Tensor]
    codes: list[Tensor]

    @classmethod
    def of(cls, graph: Graph, model: Model) -> "Rows":
        """Declare the model's inputs in a graph, and read them."""
        schema, columns = model.schema, Columns(graph, model)
        numbers = [columns[each.column].numbers(each.part) for each in schema.numeric]
        return cls(schema, numbers, [columns[each.name].codes(each.levels) for each in schema.categorical])

    def zeros(self, width: int = 1) -> Tensor:
        """Give each row so many zeros."""
        return [*self.codes, *self.numbers][0].cast().is_nan().cast() * np.zeros(width)

    def scaled(self, scale: Callable[[Numeric, Tensor], Tensor]) -> list[Tensor]:
        """Scale each number, once it is within its agreed range and a missing one is at the centre."""
        pairs = zip(self.schema.numeric, self.numbers, strict=True)
        return [scale(c, where(values.is_nan(), c.centre, values.clip(c.low, c.high))) for c, values in pairs]

    def indicators(self) -> list[Tensor]:
        """Give a flag for each numeric column that has missing cells, and then each categorical one's levels."""
        pairs = zip(self.schema.numeric, self.numbers, strict=True)
        flags = [values.is_nan() for column, values in pairs if column.missing]
        for column, codes in zip(self.schema.categorical, self.codes, strict=True):
            flags.append(codes.equals([*range(len(column.levels)), *([MISSING] if column.missing else [])]))
        return [each.cast() for each in flags]

    def standardised(self) -> Tensor:
        """Give the matrix of `standardise`."""
        return side_by_side(
            [*self.scaled(lambda each, values: (values - each.centre) / each.scale), *self.indicators()]
        )
