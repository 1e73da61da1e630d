"""Arrays and plain values as JSON and raw bytes: the one form that is sent, journalled and saved. Never pickle."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
AnyArray = NDArray[Any]

T = TypeVar("T")

_RECORDS: dict[str, type] = {}
_ALIGNMENT = 16


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can be packed. Its name and field names become part of the stored format."""
    known = _RECORDS.get(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{cls.__name__} is already a record in {known.__module__}")
    _RECORDS[cls.__name__] = dataclass(frozen=True, eq=False)(cls)
    return cls


def split(value: Any, *, numbers_too: bool = False) -> tuple[Any, list[AnyArray]]:
    """Separate a value into a JSON skeleton and its arrays. With `numbers_too`, scalars count as arrays."""
    arrays: list[AnyArray] = []

    def walk(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            if item.dtype.kind not in "biuf":
                raise TypeError(f"arrays of {item.dtype} cannot be recorded")
            arrays.append(item)
            return {"array": len(arrays) - 1}
        if isinstance(item, np.generic):
            item = item.item()
        if numbers_too and isinstance(item, int | float):
            arrays.append(np.asarray(item))
            return {"number": len(arrays) - 1}
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, list):
            return [walk(part) for part in item]
        if isinstance(item, tuple):
            return {"tuple": [walk(part) for part in item]}
        if isinstance(item, dict) and all(isinstance(key, str) for key in item):
            return {"dict": {key: walk(part) for key, part in item.items()}}
        if (name := type(item).__name__) in _RECORDS:
            return {"record": name, "fields": {f.name: walk(getattr(item, f.name)) for f in fields(item)}}
        raise TypeError(f"a {type(item).__name__} cannot be recorded")

    return walk(value), arrays


def join(skeleton: Any, arrays: Sequence[AnyArray]) -> Any:
    """Undo `split`."""
    if isinstance(skeleton, list):
        return [join(part, arrays) for part in skeleton]
    if not isinstance(skeleton, dict):
        return skeleton
    if "array" in skeleton:
        return arrays[skeleton["array"]]
    if "number" in skeleton:
        return arrays[skeleton["number"]].item()
    if "tuple" in skeleton:
        return tuple(join(part, arrays) for part in skeleton["tuple"])
    if "dict" in skeleton:
        return {key: join(part, arrays) for key, part in skeleton["dict"].items()}
    return _RECORDS[skeleton["record"]](**{key: join(part, arrays) for key, part in skeleton["fields"].items()})


def pack(value: Any) -> bytes:
    """One buffer: the length of a JSON header, the header, then each array's aligned bytes."""
    skeleton, arrays = split(value)
    header = json.dumps([skeleton, [(array.dtype.str, array.shape) for array in arrays]]).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    parts: list[bytes | memoryview] = [len(header).to_bytes(8, "little"), header]
    for array in arrays:
        parts += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)]
    return b"".join(parts)


def unpack(packed: bytes) -> Any:
    """Undo `pack`. The arrays are read-only views, so that many embedded sites can share one buffer."""
    offset = 8 + int.from_bytes(packed[:8], "little")
    skeleton, layouts = json.loads(packed[8:offset])
    arrays = []
    for dtype, shape in layouts:
        array = np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape)
        arrays.append(array)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    return join(skeleton, arrays)
