"""A spreadsheet's row of totals, which must not pass for a patient."""

import re
from collections.abc import Collection

import numpy as np

from hedgerow.data.cells import Column
from hedgerow.storage.records import Floats

_SUM = re.compile(r"(grand |overall )?(totals?|sum|summe|gesamt|totale):?", re.IGNORECASE)
_MEAN = re.compile(r"(mean|average|avg|mittelwert|moyenne):?", re.IGNORECASE)
_LAST_ROWS = 4  # a mean, a count or a note may follow the totals
_LEAST_TERMS = 8  # fewer numbers add up to another by chance

Filled = list[tuple[float, Floats]]  # each of a row's numbers, with the rest of its column


def totals_row(columns: Collection[Column]) -> int | None:
    """The position of a first or last row that sums or averages the other rows, if there is one."""
    numbers = [column.to_numpy() for column in columns if column.dtype.kind == "f"]
    texts = [column for column in columns if column.dtype.kind == "O"]
    count = len(numbers[0]) if numbers else 0
    if count < 3:
        return None
    for row in (*range(max(2, count - _LAST_ROWS), count), 0):
        others = slice(row) if row else slice(1, None)
        words = [cell for column in texts if isinstance(cell := column.iloc[row], str)]
        filled = [(values[row], values[others]) for values in numbers if abs(values[row]) > 0]
        with np.errstate(over="ignore", invalid="ignore"):
            if _sums(filled, words) or _averages(filled, words):
                return row
    return None


def _sums(filled: Filled, words: list[str]) -> bool:
    sums = [(cell, terms) for cell, terms in filled if abs(np.nansum(terms) - cell) <= 1e-3 * abs(cell)]
    sizes = [(cell, abs(terms[abs(terms) > 0])) for cell, terms in sums]
    if any(map(_SUM.fullmatch, words)):
        return any(len(terms) > 1 for _, terms in sizes)
    # Terms of both signs can add up to an ordinary value by chance, but hardly to an outsized one, or to two fractions.
    plain = any(abs(cell) > 2 * terms.max() for cell, terms in sizes) or sum(cell % 1 > 0 for cell, _ in sizes) > 1
    return plain and 2 * len(sizes) > len(filled) and sum(len(terms) for _, terms in sizes) >= _LEAST_TERMS


def _averages(filled: Filled, words: list[str]) -> bool:
    """Without the word, the row must hold nothing but exact means: a row whose gaps were filled with them has more."""

    def is_mean(cell: float, terms: Floats, tolerance: float) -> bool:
        known = terms[~np.isnan(terms)]
        return len(known) > 2 and bool(abs(known.mean() - cell) < tolerance * known.std())

    if any(map(_MEAN.fullmatch, words)):
        return 2 * sum(is_mean(cell, terms, 0.05) for cell, terms in filled) > len(filled)
    exact = (cell % 1 and is_mean(cell, terms, 1e-4) and cell not in terms for cell, terms in filled)
    return not words and len(filled) > 1 and all(exact)
