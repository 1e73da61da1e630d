"""A model's named arrays as one vector of float64, and back as Flower's FedAvg would return them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from flwr.app import Array, ArrayRecord

from hedgerow.errors import RunFailed, listing
from hedgerow.storage.records import AnyArray, Floats

Arrays = dict[str, AnyArray]


def named_arrays(record: ArrayRecord) -> Arrays:
    """Give a record's arrays as NumPy's, by name."""
    return {key: array.numpy() for key, array in record.items()}


@dataclass(frozen=True)
class ArrayLayout:
    """The arrays' shapes and types, in their order.

    `infinities` has the arrays with entries that are infinite at every node, such as an attention mask, with zeros
    elsewhere. Those entries take no part in an exchange.
    """

    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, np.dtype[np.generic]]
    infinities: Arrays

    @classmethod
    def of(cls, first: Arrays, *others: Arrays) -> "ArrayLayout":
        """Take the layout of the first node's arrays. The others only decide which infinities all nodes have."""
        infinities = {
            key: _infinities(array)
            for key, array in first.items()
            if np.isinf(array).any()
            and all(key in other and np.array_equal(_infinities(other[key]), _infinities(array)) for other in others)
        }
        return cls({key: a.shape for key, a in first.items()}, {key: a.dtype for key, a in first.items()}, infinities)

    def flatten(self, site: str, arrays: Mapping[str, AnyArray]) -> Floats:
        """Join a site's arrays, matched by name, into one vector. Any that is misshapen or not finite stops the run."""
        odd = set(arrays).symmetric_difference(self.shapes)
        if odd:
            raise RunFailed(f"Site {site!r} did not send the same arrays as expected: {listing(sorted(odd))} differ.")
        parts = []
        for key, shape in self.shapes.items():
            array = arrays[key]
            if array.shape != shape:
                raise RunFailed(f"Site {site!r} sent {key!r} with the shape {array.shape} where {shape} was expected.")
            if key in self.infinities:
                array = np.where(np.isinf(self.infinities[key]), 0, array)
            if not np.isfinite(array).all():
                raise RunFailed(f"Site {site!r} sent NaN or infinite values in {key!r}.")
            parts.append(array.astype(self._wide(key), casting="same_kind").ravel().view(np.float64))
        return np.concatenate(parts)

    def record(self, values: Floats) -> ArrayRecord:
        """Cut the last axis back into named arrays."""
        record = ArrayRecord()
        for key, part in zip(self.shapes, np.split(values, np.cumsum(self.lengths)[:-1], axis=-1), strict=True):
            array = np.ascontiguousarray(part).view(self._wide(key)).reshape(values.shape[:-1] + self.shapes[key])
            if key in self.infinities:
                array = array + self.infinities[key]
            if self.dtypes[key].kind in "fc":
                array = array.astype(self.dtypes[key])
            else:  # PyTorch truncates this when it loads a counter, so a mean of sevens must not be 6.999...
                array = np.where(np.isclose(array, np.rint(array), rtol=1e-12, atol=0), np.rint(array), array)
            record[key] = Array(np.asarray(array))
        return record

    @property
    def lengths(self) -> list[int]:
        """How much of the vector each array takes."""
        return [math.prod(shape) * (2 if self.dtypes[key].kind == "c" else 1) for key, shape in self.shapes.items()]

    def _wide(self, key: str) -> type[np.inexact]:
        return np.complex128 if self.dtypes[key].kind == "c" else np.float64


def _infinities(array: AnyArray) -> AnyArray:
    return np.where(np.isinf(array), array, 0)
