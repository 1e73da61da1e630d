"""Readings of a column that may not be what its author meant.

A notice is a `Doubt` and a column's name. It holds nothing from any cell, so that it may leave a site.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, padding, value_key
from hedgerow.data.dates import has_short_years, this_year
from hedgerow.data.notation import Conventions, Texts, is_open, looks_like_lists
from hedgerow.storage.records import Floats


class Doubt(StrEnum):
    """The kinds of notice."""

    ZEROS = "zeros"
    CASE = "case"
    CENTURY = "century"
    SERIAL_DATES = "serial dates"
    DECIMAL_MARK = "decimal mark"
    LISTS = "lists"
    NO_UNIT = "no unit"
    NEW_UNIT = "new unit"
    EMPTY_GROUP = "empty group"
    CLASS_NA = "class NA"
    NO_ANSWER = "no answer"
    NO_DATE = "no date"
    DIGITS = "digits"
    BUSINESS_DAYS = "business days"


# If one of these readings is not what was meant, the column's figures are wrong, and nothing in the file says which.
FALSIFYING = (Doubt.ZEROS, Doubt.CASE, Doubt.SERIAL_DATES, Doubt.LISTS, Doubt.CLASS_NA, Doubt.BUSINESS_DAYS)

_SENTENCES = {
    Doubt.ZEROS: (
        "holds codes that differ only in their zeros, as 007 and 7 or 1.1 and 1.10 do, and reads them as one. To keep"
        " them apart, give each a name of its own with --recode."
    ),
    Doubt.CASE: (
        "holds short codes that differ only in letter case, as the genotypes Aa and AA do, and reads them as one. To "
        "keep them apart, give each a name of its own with --recode."
    ),
    Doubt.CENTURY: (
        "has two-digit years whose century is in doubt: some were read as in the future, or as over 90 years ago. "
        "Save the dates with four-digit years to be sure."
    ),
    Doubt.SERIAL_DATES: (
        "may hold dates as a spreadsheet's serial numbers, and is read as plain numbers. If so, format them as dates "
        "and save the file again."
    ),
    Doubt.DECIMAL_MARK: (
        "holds numbers such as 1,234 or 1.234, which were read as the setting decimal-mark says, although other "
        "columns of the file use the other mark. Check the column's range."
    ),
    Doubt.LISTS: ("is read as decimal numbers, but may list ticked boxes, as in 1,3. If so, use --categorical."),
    Doubt.NO_UNIT: (
        "mostly lacks the unit that the model has for it, and its bare numbers are taken to be in that unit. Convert "
        "them if they are not. Beside percentages they are taken as fractions, so that 0.05 is 5%."
    ),
    Doubt.NEW_UNIT: (
        "has a unit in some cells, but none in most of the training rows. Convert those cells if the bare numbers are"
        " in another unit."
    ),
    Doubt.EMPTY_GROUP: (
        "has empty cells, and each such row counts as a group of its own. If they belong to the row above, as merged "
        "cells do, add --set empty-group=above."
    ),
    Doubt.CLASS_NA: (
        "has classes that are codes in capitals, and its cells NA are read as unlabelled. If NA is a class, give it "
        "another name with --recode COL:NA=NAME. If not, --missing COL=NA says so."
    ),
    Doubt.NO_ANSWER: (
        "holds measurements, and codes whose value labels say that there is no value, such as Refused. They are read "
        "as missing. --missing COL=CODE says so too, and --real COL=CODE keeps a code as a value."
    ),
    Doubt.NO_DATE: (
        "holds dates that stand for none, such as 9999-12-31, and they are read as missing. --missing COL=DATE says "
        "so too, and --recode COL:DATE=NEW gives them a real date."
    ),
    Doubt.DIGITS: (
        "holds numbers that agree in their first 13 digits, and digits after the 16th are lost. If those matter, "
        "subtract a constant in the file, or use --categorical for codes."
    ),
    Doubt.BUSINESS_DAYS: (
        "holds Stata's business days (%tb), whose calendar is not in the file, and is read as plain numbers. Convert "
        "it to dates with Stata's dofb() and save the file again."
    ),
}
_SURE_DATE_NAME = re.compile(
    r"(?<!up)(?<!i)(?<!to[_ ])date|datum|fecha|(^|[\W_])(dob|dod|dt|birthday|born)($|[\W_])", re.IGNORECASE
)
_LIKELY_DATE_NAME = re.compile(r"(^|[\W_])(admitted|discharged|seen)($|[\W_])|_(at|on)$", re.IGNORECASE)
_AMOUNT_NAME = re.compile(
    r"salar|wage|compensation|annual|sales|income|earning|price|cost|charge|amount|revenue|balance|population|(^|[\W_])(count|pay|total)s?($|[\W_])",
    re.IGNORECASE,
)
_POSTCODE_NAME = re.compile(r"zip|post(al)?[_ ]?code|plz|fips", re.IGNORECASE)
_SPREADSHEET_EPOCH = 1900
_EARLIEST_BIRTH, _EARLIEST_RECORD = 1925, 1990  # years: of a column that is named as dates, and of any other
_YEARS_AHEAD_IF_NAMED, _YEARS_AHEAD = 30, 2
_LEAST_DATES = 13  # different ones. Fewer amounts may all lie in the range of dates by chance.
_ALLELES = re.compile(r"(?i:(?:([a-z])\1)+)")  # each letter twice, as in Aa or AaBb
_LOWER_THEN_UPPER = re.compile("[a-z][A-Z]")  # as in aB, which nobody types for Ab
_LAST_EXACT_WHOLE, _DIGITS_IN_COMMON = 2**53, 13


def sentence(doubt: Doubt, column: str, where: str = "") -> str:
    """A notice in words. `where` names the sites that it concerns, with a leading space."""
    return f"The column {column!r}{where} {_SENTENCES[doubt]}"


def notices_of(written: Column, read: Column, conventions: Conventions) -> Iterator[Doubt]:
    """Find the doubts about one column.

    Parameters
    ----------
    written
        The column as the file has it, after the rules.
    read
        The same column as numbers, dates or categories.
    conventions
        How the file writes its numbers.
    """
    is_numbers = read.dtype.kind == "f"
    if is_numbers and _looks_like_serial_dates(read):
        yield Doubt.SERIAL_DATES
    if is_numbers and _differs_in_lost_digits(read):
        yield Doubt.DIGITS
    if written.dtype.kind != "O":
        return
    texts = pd.Series(written.cat.categories, dtype="str")
    texts = texts[~texts.str.lower().isin(cells.MISSING_MARKERS)]
    if read.dtype.kind == "M":
        now = this_year()
        if has_short_years(texts) and not read.dropna().dt.year.between(now - 90, now).all():
            yield Doubt.CENTURY
        return
    if _differ_in_zeros(texts, coded=not is_numbers):
        yield Doubt.ZEROS
    if _case_has_a_meaning(texts):
        yield Doubt.CASE
    if is_numbers:
        stated, shown = conventions.decimal_mark, conventions.shown_mark
        if stated and shown and stated != shown and is_open(texts):
            yield Doubt.DECIMAL_MARK
        if (stated or shown) != "comma" and not conventions.doubts_points and looks_like_lists(texts):
            yield Doubt.LISTS


def _differs_in_lost_digits(numbers: Column) -> bool:
    low, high = float(numbers.min()), float(numbers.max())
    return abs(high) > _LAST_EXACT_WHOLE and abs(high) > 10**_DIGITS_IN_COMMON * (high - low)


def _differ_in_zeros(texts: Texts, coded: bool) -> bool:
    """Whether two of the texts have one value key, and differ in zeros that may tell two codes apart."""
    if not texts.str.contains(r"\d").any():
        return False
    with_zeros = texts[texts.str.match(r"[-+]?0\d|.*[.,]\d+0$|\d+[eE]\d")]
    padded = {value_key(text) for text in with_zeros if padding(text, coded)}
    forms = defaultdict(set)
    if padded:
        for text in texts[texts.str.fullmatch(r"[-+.,\deE]+")]:
            forms[value_key(text)].add(padding(text.rstrip("."), coded))
    # A program writes 250 or 250.0, but never both 250.0 and 250.00, which are two diagnoses.
    wholes = texts[texts.str.fullmatch(r"\d+\.0+")].str.rstrip("0")
    return any(len(forms[key]) > 1 for key in padded) or bool(coded and wholes.duplicated().any())


def _case_has_a_meaning(texts: Texts) -> bool:
    """Whether two of the texts differ only in case, as genotypes do. NY and ny are merely two spellings."""
    if texts.str.lower().is_unique:
        return False
    short = texts[texts.str.fullmatch("(?:[A-Za-z]{2}){1,3}")]
    twins = short[short.str.lower().duplicated(keep=False)]
    mixed = [text for text in twins if not text.isupper() and not text.islower()]
    return any(_ALLELES.fullmatch(text) or _LOWER_THEN_UPPER.fullmatch(text) for text in mixed)


def names_an_amount(name: str) -> bool:
    """Whether a column's name says that it holds sums of money, or large counts."""
    return _AMOUNT_NAME.search(name) is not None


def _looks_like_serial_dates(column: Column) -> bool:
    """Whether numbers look like days since 1900. The less the column's name tells, the more its values must."""
    values = column.to_numpy()
    high = np.fmax.reduce(values, initial=-np.inf)
    if not _serial(_EARLIEST_BIRTH) <= high <= _serial(this_year() + _YEARS_AHEAD_IF_NAMED):
        return False
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(column.name))
    if _SURE_DATE_NAME.search(name):
        return bool(column.median() >= _serial(_EARLIEST_BIRTH))
    if column.min() < _serial(_EARLIEST_RECORD):
        return False
    if _LIKELY_DATE_NAME.search(name):
        return True
    distinct = pd.unique(values[~np.isnan(values)])
    if (
        names_an_amount(name)
        or _POSTCODE_NAME.search(name)
        or high > _serial(this_year() + _YEARS_AHEAD)
        or len(distinct) < _LEAST_DATES
    ):
        return False
    if (distinct % 1).any():  # A time of day is seldom a number of hundredths, as cents are.
        return not _are_multiples(distinct, 0.01)
    counts_the_rows = len(distinct) == column.count() == np.ptp(distinct) + 1
    return not counts_the_rows and not _are_multiples(distinct, 10)


def _are_multiples(values: Floats, step: float) -> bool:
    return np.allclose(values, step * np.round(values / step), rtol=1e-12)


def _serial(year: int) -> float:
    return (year - _SPREADSHEET_EPOCH) * 365.25
