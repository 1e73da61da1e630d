"""Write CSV files that are safe to open in a spreadsheet, and that appear whole or not at all."""

import os
from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow.data.cells import Column
from hedgerow.errors import BadInput
from hedgerow.storage.files import make_folder, publish

_FORMULA = "^(?:[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
# A signed number, or signs alone such as the classes + and -, cannot call anything.
_HARMLESS = r"^ *(?:[-+][$€£]?[\d.,' ]*(?:[eE][-+]?\d+)?%?|[-+]+) *$"
_CALLS_NOTHING = r"^ *[-+][^(|!]*$"  # as +ve and -5 mg, which a spreadsheet would show as errors
_NEEDS_QUOTES = r'[",;\t\r\n]'  # some spreadsheets start a new cell at a bare semicolon or tab
_PART_CELLS = 1_000_000  # written at a time, which bounds the memory


def write_csv(
    frames: pd.DataFrame | Iterable[pd.DataFrame],
    path: str | PathLike[str],
    keeps_signs: bool = False,
    separator: str = ",",
) -> None:
    """Write a table, whole or in parts, as UTF-8 CSV. A cell that a spreadsheet would run gets an apostrophe first.

    A table that is to be trained on `keeps_signs`: a cell such as +ve, which can call nothing, then stays as it is.
    """
    path, lines = (
        Path(path),
        partial(_lines, separator=separator, harmless=_CALLS_NOTHING if keeps_signs else _HARMLESS),
    )
    draft = path.parent / f".{os.getpid()}.{path.name.lower()}"  # its ending tells the compression, in lower case only
    try:
        make_folder(path.parent)
        try:
            with pa.output_stream(str(draft)) as file:
                for index, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
                    if index == 0:
                        file.write(lines([pa.array([str(name)]) for name in frame.columns]))
                    step = max(_PART_CELLS // frame.shape[1], 1)
                    for start in range(0, len(frame), step):
                        file.write(lines([_cells(column) for _, column in frame.iloc[start : start + step].items()]))
            publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror or error}.") from error


def _cells(column: Column) -> pa.Array:
    return pa.array(column if column.dtype.kind in "iuf" else column.astype("str"))


def _lines(columns: list[pa.Array], separator: str, harmless: str) -> bytes:
    """Join columns into lines. pandas is far slower and leaves a carriage return bare, and Arrow quotes every text."""
    fields = [_field(column, harmless).fill_null("") for column in columns]
    return "".join(f"{line}\n" for line in pc.binary_join_element_wise(*fields, separator).to_pylist()).encode()


def _field(column: pa.Array, harmless: str) -> pa.Array:
    texts = column.cast(pa.string())
    if pa.types.is_primitive(column.type):
        return texts
    risky = pc.match_substring_regex(texts, _FORMULA)
    if pc.any(risky).as_py():
        risky = pc.and_not(risky, pc.match_substring_regex(texts, harmless))
        texts = pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
    special = pc.match_substring_regex(texts, _NEEDS_QUOTES)
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        texts = pc.if_else(special, quoted, texts)
    return texts
