"""The quick way through a large file: columns of plain numbers are parsed as they arrive, and their text let go."""

import array
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow.data.cells import MISSING_MARKERS, Column
from hedgerow.data.notation import EITHER_WAY, UNSTATED, Conventions
from hedgerow.data.read.formats import Batch
from hedgerow.storage.records import Floats

_TRIED_FIRST = 32  # cells, which show at little cost that a column holds text


def gather_columns(
    names: Sequence[str], batches: Iterator[Batch], spelled: set[str], stored: Collection[str], conventions: Conventions
) -> dict[str, Column] | None:
    """Join the batches into columns: of text for the `spelled` names, and otherwise of numbers if they are plain.

    Other columns join `spelled`. If one does so after its earlier text was let go, the result is None: read again.
    In the `stored` columns a point is decimal, whatever the `conventions` are.
    """
    figures = {name: array.array("d") for name in names if name not in spelled}
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    whole = True
    for batch in batches:
        for name, column in zip(names, batch, strict=True):
            values = _plain(column, UNSTATED if name in stored else conventions) if name in figures else None
            if values is not None:
                figures[name].frombytes(values.tobytes())
                continue
            if figures.pop(name, None):
                whole = False
            spelled.add(name)
            parts[name].append(column.dictionary_encode())
    if not whole:
        return None
    return {
        name: pa.chunked_array(parts.pop(name)).to_pandas()
        if name in spelled
        else pd.Series(np.frombuffer(figures[name]), copy=False)
        for name in names
    }


def _plain(column: pa.Array, conventions: Conventions) -> Floats | None:
    """The cells as doubles, or None if any needs more thought than Arrow's parser gives it."""
    if len(column) > _TRIED_FIRST and _parsed(pc.replace_substring(column[:_TRIED_FIRST], ",", ".")) is None:
        return None  # Arrow words an error for every cell that it cannot parse
    marks = (conventions.decimal_mark, conventions.shown_mark)
    if "comma" in marks or conventions.doubts_points:
        marked = column.filter(pc.match_substring_regex(column, r"[.,]\d"))
        if len(marked) and pc.all(pc.match_substring_regex(marked, rf"^\s*{EITHER_WAY}\s*$")).as_py():
            return None
    if (marks[0] or marks[1]) == "comma":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    return _parsed(column)


def _parsed(column: pa.Array) -> Floats | None:
    try:
        parsed = column.cast(pa.float64())
    except pa.ArrowInvalid:
        column = pc.utf8_trim_whitespace(column)
        missing = pc.is_in(pc.ascii_lower(column), pa.array(MISSING_MARKERS))
        try:
            parsed = pc.if_else(missing, None, column).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
    values: Floats = parsed.to_numpy(zero_copy_only=False)
    padded = np.asarray(pc.starts_with(column, "0")) & (values >= 1)  # 0117 may be a code
    return None if np.isinf(values).any() or padded.any() else values
