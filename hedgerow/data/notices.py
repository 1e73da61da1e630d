"""Readings of a column that may not be what its author meant.

A notice is a kind and a column's name. It holds nothing from any cell, so that it may leave a site.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, padding, value_key
from hedgerow.data.dates import has_short_years, this_year
from hedgerow.data.notation import Conventions, Texts, is_open, looks_like_lists

_SENTENCES = {
    "zeros": "holds codes that differ only in their zeros, as 007 and 7 or 1.1 and 1.10 do, and reads them as one. To "
    "keep them apart, give each a name of its own with --recode.",
    "case": "holds short codes that differ only in letter case, as Aa and AA do, and reads them as one. To keep them "
    "apart, give each a name of its own with --recode.",
    "century": "has two-digit years whose century is in doubt: some were read as in the future, or as over 90 years "
    "ago. Save the dates with four-digit years to be sure.",
    "serial dates": "may hold dates as a spreadsheet's serial numbers, and is read as plain numbers. If so, "
    "format them as dates and save the file again.",
    "decimal mark": "holds numbers such as 1,234 or 1.234, which were read as the setting decimal-mark says, although "
    "other columns of the file use the other mark. Check the column's range.",
    "lists": "is read as decimal numbers, but may list ticked boxes, as in 1,3. If so, use --categorical.",
    "no unit": "mostly lacks the unit that the model has for it, and its bare numbers are taken to be in that unit. "
    "Convert them if they are not. Beside percentages they are taken as fractions, so that 0.05 is 5%.",
    "new unit": "has a unit in some cells, but none in most of the training rows. Convert those cells if the bare "
    "numbers are in another unit.",
    "empty group": "has empty cells, and each such row counts as a group of its own. If they belong to the row above, "
    "as merged cells do, add --set empty-group=above.",
    "class NA": "has classes that are codes in capitals, and its cells NA are read as unlabelled. If NA is a class, "
    "give it another name with --recode COL:NA=NAME. If not, --missing COL=NA says so.",
    "no answer": "holds measurements, and codes whose value labels say that there is no value, such as Refused. They "
    "are read as missing. --missing COL=CODE says so too, and --real COL=CODE keeps a code as a value.",
    "no date": "holds dates that stand for none, such as 9999-12-31, and they are read as missing. --missing COL=DATE "
    "says so too, and --recode COL:DATE=NEW gives them a real date.",
    "digits": "holds numbers that agree in their first 13 digits, and digits after the 16th are lost. If those matter, "
    "subtract a constant in the file, or use --categorical for codes.",
}
KINDS = tuple(_SENTENCES)
_SURE_DATE_NAME = re.compile(r"(?<!up)(?<!i)date|datum|fecha|(^|[\W_])(dob|dod|dt|birthday)($|[\W_])", re.IGNORECASE)
_DATE_NAME = re.compile(
    rf"{_SURE_DATE_NAME.pattern}|(^|[\W_])(born|admitted|discharged|seen)($|[\W_])|_(at|on)$", re.IGNORECASE
)
_EVERYDAY_ANSWERS = ("no", "ok", "ja", "si")
_EPOCH = 1900


def sentence(kind: str, column: str, where: str = "") -> str:
    """A notice in words. `where` names the sites that it concerns, with a leading space."""
    return f"The column {column!r}{where} {_SENTENCES[kind]}"


def notices_of(written: Column, read: Column, conventions: Conventions) -> Iterator[str]:
    """The kinds of doubt about a column, given as the file has it after the rules, and as it was then read."""
    if read.dtype.kind == "f" and _looks_like_serial_dates(read):
        yield "serial dates"
    if read.dtype.kind == "f" and 2**53 < abs(high := read.max()) > 1e13 * (float(high) - float(read.min())):
        yield "digits"
    if written.dtype.kind != "O":
        return
    texts = pd.Series(written.cat.categories, dtype="str")
    texts = texts[~texts.str.lower().isin(cells.MISSING_MARKERS)]
    if read.dtype.kind == "M":
        now = this_year()
        if has_short_years(texts) and not read.dropna().dt.year.between(now - 90, now).all():
            yield "century"
        return
    yield from _merges(texts, coded=read.dtype.kind == "O")
    if read.dtype.kind == "f":
        stated, shown = conventions.decimal_mark, conventions.shown_mark
        if stated and shown and stated != shown and is_open(texts):
            yield "decimal mark"
        if (stated or shown) != "comma" and not conventions.doubts_points and looks_like_lists(texts):
            yield "lists"


def _merges(texts: Texts, coded: bool) -> Iterator[str]:
    padded = {
        value_key(text) for text in texts[texts.str.match(r"[-+]?0\d|.*[.,]\d+0$|\d+[eE]\d")] if padding(text, coded)
    }
    forms = defaultdict(set)
    for text in texts[texts.str.fullmatch(r"[-+.,\deE]+")] if padded else ():
        forms[value_key(text)].add(padding(text.rstrip("."), coded))
    # A program writes 250 or 250.0, but never both 250.0 and 250.00, which are two diagnoses.
    wholes = texts[texts.str.fullmatch(r"\d+\.0+")].str.rstrip("0")
    if any(len(forms[key]) > 1 for key in padded) or (coded and wholes.duplicated().any()):
        yield "zeros"
    pairs = texts[texts.str.fullmatch("[A-Za-z]{2}")].str.lower()
    if (pairs.duplicated() & ~pairs.isin(_EVERYDAY_ANSWERS)).any():
        yield "case"


def are_surely_serial_dates(column: Column) -> bool:
    """Whether the name of a column that may hold serial dates settles it. A salary can lie in the same range."""
    name = _name_in_words(column)
    return bool(_SURE_DATE_NAME.search(name) or (_DATE_NAME.search(name) and column.min() >= _serial(1990)))


def _name_in_words(column: Column) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", str(column.name))


def _looks_like_serial_dates(column: Column) -> bool:
    """Days since 1900. Without a telling name, they must be whole, varied and all within this century so far."""
    values = column.to_numpy()
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if not _serial(1925) <= high <= _serial(this_year() + 30):
        return False
    if _DATE_NAME.search(_name_in_words(column)):
        return bool(column.median() >= _serial(1925))
    recent = _serial(2000) <= low and high <= _serial(this_year() + 2)
    distinct = pd.unique(values[~np.isnan(values)])
    # Consecutive numbers are more likely to count the rows, and round ones to be sums of money.
    counted = len(distinct) == column.count() == high - low + 1
    return bool(recent and len(distinct) > 12 and (distinct % 1 == 0).all() and (distinct % 10).any() and not counted)


def _serial(year: int) -> float:
    return (year - _EPOCH) * 365.25
