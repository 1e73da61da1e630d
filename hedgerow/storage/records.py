"""Arrays and plain values as JSON and raw bytes: the one form that is sent, journalled and saved. Never pickle."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
AnyArray = NDArray[Any]

T = TypeVar("T")

_RECORDS: dict[str, type] = {}
_NAMES: dict[type, str] = {}
_ALIGNMENT = 16  # bytes, so that an array of any type can be read in place


@overload
def record(cls: type[T], /) -> type[T]: ...
@overload
def record(*, stored: str) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: Any = None, /, *, stored: str = "") -> Any:
    """Make a class a frozen dataclass that can be sent and journalled.

    Its fields may hold numbers, text, None, numeric arrays, other records, and lists, tuples and dicts of these.

    Parameters
    ----------
    stored
        The name under which a saved model holds the record. That name and the field names are then part of the stored
        format, while the class may be renamed or moved. It may not hold a colon. A record without a stored name
        cannot be saved, and is free to change.

    Examples
    --------
    >>> @record(stored="example.Line")
    ... class Line:
    ...     slope: float
    >>> unpack(pack(Line(2.0)))
    Line(slope=2.0)
    """
    if cls is None:
        return partial(record, stored=stored)
    name = stored or f"{cls.__module__}:{cls.__qualname__}"
    known = _RECORDS.get(name, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{name} is already a record in {known.__module__}")
    _RECORDS[name], _NAMES[cls] = dataclass(frozen=True, eq=False)(cls), name
    return cls


def stored_name(value: object) -> str:
    """Give the name under which a record is stored. Any other value, even of a record's subclass, has none."""
    name = _NAMES.get(type(value), "")
    return "" if ":" in name else name


def split(value: Any, *, numbers_too: bool = False, to_store: bool = False) -> tuple[Any, list[AnyArray]]:
    """Separate a value into a JSON skeleton and its arrays.

    With `numbers_too`, scalars count as arrays. With `to_store`, a record that has no stored name is refused.
    """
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
        name = _NAMES.get(type(item))
        if name is not None:
            if to_store and ":" in name:
                raise TypeError(f'{name} cannot be saved. Declare it with @record(stored="NAME")')
            return {"record": name, "fields": {f.name: walk(getattr(item, f.name)) for f in fields(item)}}
        raise TypeError(f"a {type(item).__name__} cannot be recorded")

    return walk(value), arrays


def join(skeleton: Any, arrays: Sequence[AnyArray]) -> Any:
    """Put a skeleton and its arrays together again. This undoes `split`."""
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
    """Turn a value into one buffer: the length of a JSON header, the header, and then each array's aligned bytes.

    Raises
    ------
    TypeError
        If the value holds anything that `record` does not list.
    """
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
