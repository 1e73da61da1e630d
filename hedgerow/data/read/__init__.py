"""Read files and DataFrames. `tables.py` chooses the format's reader, and brings what it gives into one form."""

from hedgerow.data.read.tables import (
    RawTable,
    Wanted,
    may_have_labels,
    naming,
    read_cells,
    read_frame,
    read_table,
    sheet_row,
)

__all__ = ["RawTable", "Wanted", "may_have_labels", "naming", "read_cells", "read_frame", "read_table", "sheet_row"]
