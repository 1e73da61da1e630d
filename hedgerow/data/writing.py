"""CSV files that are safe to open in a spreadsheet, and that appear whole or not at all."""

import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from hedgerow.data.cells import Column
from hedgerow.errors import BadInput

_FORMULA = "[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]"
# A signed number, or signs alone such as the classes + and -, cannot call anything.
_HARMLESS = r" *(?:[-+][$€£]?[\d.,' ]*(?:[eE][-+]?\d+)?%?|[-+]+) *"


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | PathLike[str]) -> None:
    """Write a table, whole or in parts, as UTF-8 CSV. A cell that a spreadsheet would run gets an apostrophe first."""
    path = Path(path)
    # The draft ends as the path does, because pandas chooses the compression by that.
    draft = path.parent / f".{os.getpid()}.{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            for index, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
                _write_part(frame, draft, first=index == 0)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror or error}.") from error


def _write_part(frame: pd.DataFrame, path: Path, first: bool) -> None:
    safe = pd.DataFrame({place: _as_text(frame.iloc[:, place]) for place in range(frame.shape[1])})
    header = _as_text(pd.Series(frame.columns, dtype="str")).tolist()
    safe.to_csv(path, mode="w" if first else "a", index=False, header=first and header, lineterminator="\n")


def _as_text(column: Column) -> Column:
    if column.dtype.kind != "O":
        return column
    # Python's writer does not quote a lone carriage return, which would then start a new row.
    texts = column.astype("str").str.replace(r"\r+([^\r\n]|$)", "\r\n\\1", regex=True)
    risky = texts.str.match(_FORMULA) & ~texts.str.fullmatch(_HARMLESS)
    return texts.mask(risky, "'" + texts)
