"""Find a spreadsheet's row of totals or means, which must not pass for a patient. `load_table` refuses such a file."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hedgerow.data.cells import Column
from hedgerow.storage.records import Floats

_SUM = re.compile(r"(grand |overall )?(totals?|sums?|summe|gesamt|totale)( ?\(.*\))?:?", re.IGNORECASE)
_MEAN = re.compile(r"(grand |overall )?(means?|averages?|avg|mittelwert|moyenne)( ?\(.*\))?:?", re.IGNORECASE)
_SUBTOTAL = r"(?i)(?:.* |sub-?|zwischen)?(?:totals?|summe):?"  # as a spreadsheet titles them: North Total
_LAST_ROWS = 8  # counts, deviations, extremes or a note may stand with the totals
_LEAST_TERMS = 8  # fewer numbers add up to another by chance
_SUM_TOLERANCE = 1e-3  # of a total, which may have been rounded
_NEAR_MEAN, _EXACT_MEAN = 0.05, 1e-4  # in standard deviations: as a rounded mean lies, and as only a formula's does


class _SummaryCell(NamedTuple):
    """One of a row's numbers, with the `terms` of its column that it may summarise, and their sum and count."""

    value: float
    terms: Floats
    total: float
    known: int


def totals_row(columns: Collection[Column]) -> int | None:
    """Return the position of a first or last row that sums or averages the others, or of a subtotal, or None."""
    numbers = [values for values in map(_numbers, columns) if values is not None]
    if not numbers or len(numbers[0]) < 3:
        return None
    texts = [column for column in columns if column.dtype.kind == "O"]
    complete = [column for column in columns if column.iloc[1:-_LAST_ROWS].count() == len(column) - 1 - _LAST_ROWS]
    with np.errstate(over="ignore", invalid="ignore"):
        for row, readings in _candidates(numbers):
            words = dict(_words(texts, row))
            titles = [word for word, recurs in words.items() if not recurs]  # "Average" may be a grade
            says_sum, says_mean = any(map(_SUM.fullmatch, titles)), any(map(_MEAN.fullmatch, titles))
            has_gap = any(pd.isna(column.iloc[row]) for column in complete)
            for filled in readings:
                if _sums(filled, says_sum) or (says_mean and _near_means(filled)):
                    return row
                if not any(words.values()) and _only_means(filled, has_gap):
                    return row
        return _first_subtotal(numbers, texts)


def _first_subtotal(numbers: list[Floats], texts: list[Column]) -> int | None:
    """The first row that is titled as a subtotal, if it sums all the rows above it."""
    for column in texts:
        titled = np.append(column.cat.categories.astype("str").str.fullmatch(_SUBTOTAL), False)[column.cat.codes]
        row = int(titled.argmax())
        if row > 2:
            filled = [values[: row + 1] for values in numbers if abs(values[row]) > 0]
            sums = [
                values
                for values in filled
                if np.isclose(np.nansum(values[:-1]), values[-1], rtol=_SUM_TOLERANCE, atol=0)
            ]
            if 2 * sum(np.sum(abs(values) > 0) > 3 for values in sums) > len(filled):
                return row
    return None


def _numbers(column: Column) -> Floats | None:
    """A column's numbers, also if they were kept as text, as a target's 0 and 1 are."""
    if column.dtype.kind != "O":
        return column.to_numpy() if column.dtype.kind == "f" else None
    levels = np.asarray(column.cat.categories)
    if np.sum(pd.notna(pd.to_numeric(levels[:5], errors="coerce"))) < 2:
        return None
    values = np.asarray(pd.to_numeric(levels, errors="coerce"), dtype=np.float64)
    return np.append(values, np.nan)[column.cat.codes]


def _words(texts: list[Column], row: int) -> Iterator[tuple[str, bool]]:
    """Each of a row's cells that is no number, and whether its column holds it again."""
    for column in texts:
        cell = column.iloc[row]
        if isinstance(cell, str) and not re.fullmatch(r"-?[\d.]+", cell):
            codes = column.cat.codes.to_numpy()
            yield cell, bool(np.count_nonzero(codes == codes[row]) > 1)


def _candidates(numbers: list[Floats]) -> Iterator[tuple[int, list[list[_SummaryCell]]]]:
    """Each row that may be a summary, with its cells for each place at which the data may end."""
    count = len(numbers[0])
    start = max(2, count - _LAST_ROWS)
    totals = [np.nancumsum([np.nansum(values[:start]), *values[start:]]) for values in numbers]
    known = [np.cumsum([np.sum(~np.isnan(values[:start])), *~np.isnan(values[start:])]) for values in numbers]
    columns = list(zip(numbers, totals, known, strict=True))
    for row in range(start, count):
        held = [(values, sums, counts) for values, sums, counts in columns if abs(values[row]) > 0]
        readings = [
            [_SummaryCell(values[row], values[:end], sums[place], counts[place]) for values, sums, counts in held]
            for place, end in enumerate(range(start, row + 1))
        ]
        yield row, readings
    held = [column for column in columns if abs(column[0][0]) > 0]
    yield (
        0,
        [[_SummaryCell(values[0], values[1:], sums[-1] - values[0], counts[-1] - 1) for values, sums, counts in held]],
    )


def _sums(filled: list[_SummaryCell], named: bool) -> bool:
    """Whether a row's numbers are sums. One that is `named` as a total needs less proof."""
    sums = [cell for cell in filled if abs(cell.total - cell.value) <= _SUM_TOLERANCE * abs(cell.value)]
    sizes = [(cell.value, abs(cell.terms[abs(cell.terms) > 0])) for cell in sums]
    if named:  # Subtotals, or codes that a rule has blanked, spoil the sum but leave it outsized.
        outsized = [cell.known >= _LEAST_TERMS and cell.value > 1.25 * np.nanmax(abs(cell.terms)) for cell in filled]
        return any(len(terms) > 1 for _, terms in sizes) or bool(2 * sum(outsized) > len(filled))
    # Terms of both signs can add up to an ordinary value by chance, but hardly to an outsized one, or to two fractions.
    plain = any(abs(cell) > 2 * terms.max() for cell, terms in sizes) or sum(cell % 1 > 0 for cell, _ in sizes) > 1
    if not plain or sum(len(terms) for _, terms in sizes) < _LEAST_TERMS:
        return False
    spoiled = [cell.known >= _LEAST_TERMS and abs(cell.value) > 3 * np.nanmax(abs(cell.terms)) for cell in filled]
    return bool(2 * max(len(sizes), sum(spoiled)) > len(filled))


def _is_mean(cell: _SummaryCell, deviations: float) -> bool:
    return cell.known > 2 and bool(abs(cell.total / cell.known - cell.value) < deviations * np.nanstd(cell.terms))


def _near_means(filled: list[_SummaryCell]) -> bool:
    return 2 * sum(_is_mean(cell, _NEAR_MEAN) for cell in filled) > len(filled)


def _only_means(filled: list[_SummaryCell], has_gap: bool) -> bool:
    """Whether a row holds nothing but means, rounded or not, and shows two signs that it is no ordinary row.

    One is a gap in a column that has no other. Another is a value that is more precise than the rest of its column.
    """
    signs = int(has_gap)
    for cell in filled:
        places = len(np.format_float_positional(cell.value).partition(".")[2])
        rounding = max(0.5 * 10.0**-places, 1e-6 * abs(cell.value))
        if cell.known < 3 or abs(cell.total / cell.known - cell.value) > rounding or not _is_mean(cell, _NEAR_MEAN):
            return False
        if places and cell.value not in cell.terms:
            finer = cell.known >= _LEAST_TERMS and np.nanmax(abs(cell.terms.round(places - 1) - cell.terms)) == 0
            signs += finer or (places > 3 and _is_mean(cell, _EXACT_MEAN))
    return signs > 1
