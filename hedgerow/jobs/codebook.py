"""Draft a codebook from a public or pilot table. Nothing about the draft is private."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import tomli_w

from hedgerow.data import cells
from hedgerow.data.cells import name_key, natural, value_key
from hedgerow.data.codebook import EPOCH
from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.identifiers import find_identifiers
from hedgerow.errors import BadInput
from hedgerow.formatting import argument
from hedgerow.jobs.schema.columns import introduce
from hedgerow.storage.records import Floats

NOT_PRIVATE = "This draft is not private: its ranges and categories were read from the table's rows."
MOST_CODES = 5  # a column of no more distinct whole numbers is drafted as a category
FEW_LEVELS = 20  # so many are never too many for categories, even if most rows have one of their own
_TAIL = 0.005  # of the rows at either end, which may lie outside a drafted range
_OPENING = f"""# {NOT_PRIVATE}
# Share it only if that table is public, or once a person has replaced them by what is known without the rows.
#
# A number outside its range is clipped to it. A cell that is no number, or none of the categories, counts as missing.
# Keep each range tight: the wider it is, the more the noise costs. Delete the columns that the model does not need.
"""


def draft(table: Table) -> tuple[str, dict[str, str]]:
    """Draft a codebook from a table's own ranges and categories.

    Returns
    -------
    text, left_out
        The codebook as TOML, and the reason for each column that it leaves out.

    Raises
    ------
    BadInput
        If a target has fewer than two values.
    """
    settings, found = table.settings, introduce(table, find_identifiers(table))
    columns, left_out = {}, {}
    for key, kind in found.kinds.items():
        name = found.names[key]
        reason = _unfit(table, key, kind)
        if reason:
            left_out[name] = reason
        elif kind == "text" or (kind == "codes" and key not in found.units and _are_codes(numbers_of(table, key))):
            columns[name] = {"type": "category", "categories": _categories(table, key)}
        else:
            columns[name] = _measurement(table, key, kind == "dates", found.units.get(key))
    targets = {}
    for name in settings.target:
        if len(table.keys(name)[1]) < 2:
            raise BadInput(f"The target {name!r} has fewer than two values here. Draft from a table that has them all.")
        if settings.outcome == "classes":
            targets[table.spelling(name)] = {"type": "category", "classes": _categories(table, name)}
        else:
            targets[table.spelling(name)] = _measurement(table, name, False, found.units.get(name_key(name)))
    sections = [
        _section(part, *each) for part, own in (("targets", targets), ("columns", columns)) for each in own.items()
    ]
    return "\n".join([_OPENING + "".join(_comments(table, left_out)), *sections]), left_out


def _unfit(table: Table, key: str, kind: str) -> str:
    """Say why a column cannot go in a codebook, if it cannot."""
    if kind in ("identifier", "empty"):
        return "it is an identifier" if kind == "identifier" else "it is empty"
    if kind not in ("text", "codes"):
        return ""
    codes, keys = table.keys(key)
    if len(keys) < 2:
        return "it has one value"
    many = len(keys) > max(0.5 * (codes >= 0).sum(), FEW_LEVELS)
    return "it has too many different values for categories" if many or len(keys) > MOST_LEVELS else ""


def _are_codes(values: Floats) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= MOST_CODES and not (distinct % 1).any()


def _categories(table: Table, name: str) -> list[str]:
    """List the categories as most rows spell them, in the order of their values."""
    counts = cells.words(table[name]).value_counts()
    spellings = {value_key(text): str(text) for text in reversed(counts[counts > 0].index)}
    try:
        return [spellings[key] for key in sorted(spellings, key=float)]
    except ValueError:
        return [spellings[key] for key in sorted(spellings, key=natural)]


def _measurement(table: Table, name: str, is_date: bool, unit: str | None) -> dict[str, Any]:
    """Draft a number's or a date's entry. Its range leaves out far outliers, and is rounded outwards."""
    values = numbers_of(table, name, "date" if is_date else "")
    least, first, last, most = np.nanquantile(values, [0, _TAIL, 1 - _TAIL, 1]).tolist()
    reach = (last - first) / 2 or math.inf
    low, high = max(least, first - reach), min(most, last + reach)
    if is_date:
        days = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
        return {"type": "date", "range": [EPOCH + timedelta(day) for day in days]}
    places = -math.floor(math.log10((high - low) / 5 or 1))
    ends = math.floor(round(low * 10.0**places, 6)), math.ceil(round(high * 10.0**places, 6))
    rounded = [round(end / 10.0**places, places) for end in (ends[0], max(ends[1], ends[0] + 1))]
    entry = {"type": "number", "range": [end if end % 1 else int(end) for end in rounded]}
    return entry | {"unit": unit} if unit else entry


def _section(part: str, name: str, entry: dict[str, Any]) -> str:
    """Write one column's section of TOML. A short list stays on one line."""
    header = tomli_w.dumps({part: {name: {}}})
    lines = [tomli_w.dumps({key: value}) for key, value in entry.items()]
    joined = [line.replace("[\n    ", "[").replace(",\n    ", ", ").replace(",\n]", "]") for line in lines]
    return header + "".join(short if len(short) <= 120 else line for line, short in zip(lines, joined, strict=True))


def _comments(table: Table, left_out: dict[str, str]) -> Iterator[str]:
    settings = table.settings
    rules = [f"--{key} {argument(rule)}" for key in ("missing", "recode") for rule in getattr(settings, key)]
    if rules:
        yield f"# The table was read with {' '.join(rules)}. Give the same rules to the run.\n"
    for name, reason in left_out.items():
        yield f"# Left out {name!r}: {reason}.\n"
