"""CSV files that are safe to open in a spreadsheet, and that appear whole or not at all."""

import os
from os import PathLike
from pathlib import Path

import pandas as pd

from hedgerow.data.cells import Column
from hedgerow.errors import BadInput

_FORMULA = "[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20]"
# A signed number, or signs alone such as the classes + and -, cannot call anything.
_HARMLESS = r" *(?:[-+][$€£]?[\d.,' ]*(?:[eE][-+]?\d+)?%?|[-+]+) *"


def write_csv(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write UTF-8 CSV. A cell that a spreadsheet would run gets an apostrophe in front."""
    path = Path(path)
    safe = pd.DataFrame({place: _as_text(frame.iloc[:, place]) for place in range(frame.shape[1])})
    header = _as_text(pd.Series(frame.columns, dtype="str")).tolist()
    # The draft ends as the path does, because pandas chooses the compression by that.
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            safe.to_csv(draft, index=False, header=header, lineterminator="\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror or error}.") from error


def _as_text(column: Column) -> Column:
    if column.dtype.kind != "O":
        return column
    texts = (
        column.astype(object).astype("str") if column.dtype == "category" else column.astype("str")
    )
    risky = texts.str.match(_FORMULA) & ~texts.str.fullmatch(_HARMLESS)
    return texts.mask(risky, "'" + texts)
