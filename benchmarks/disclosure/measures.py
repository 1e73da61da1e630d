"""What a total, or the difference of two, covers and isolates."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from benchmarks.disclosure.totals import Total
from hedgerow.storage.records import Floats, Integers, Singles

ISOLATED = 0.99
NEGLIGIBLE = 1e-12  # of the largest eigenvalue: features are rounded to single precision
CHUNK_ROWS = 4096
FEW_ROWS = 64


@dataclass(frozen=True)
class Finding:
    """`covered` is the fewest rows that a line covers, which is that of the feature `key`."""

    name: str
    is_difference: bool
    isolated: Integers
    covered: float
    key: Hashable


def findings(totals: list[Total], leverage: bool = True) -> Iterator[Finding]:
    """One for each total, and one for each pair of totals that have rows in common and differ by others."""
    for total in totals:
        isolated = total.rows[leverages(total.values) > ISOLATED] if leverage else total.rows[:0]
        yield Finding(total.tag, False, isolated, *_thinnest(covered(total.values), total.keys))
    for first, second in combinations(totals, 2):
        if (found := _difference(first, second, leverage)) is not None:
            yield found


def _difference(first: Total, second: Total, leverage: bool) -> Finding | None:
    """Two totals share a feature if they define it alike.

    Where a fit merged a mark, the feature differs on rows that both totals hold. Those rows do not cancel, so they
    count among the rows that its line covers, and it does not help to isolate the others.
    """
    places = {key: place for place, key in enumerate(second.keys)}
    keys = [key for key in dict.fromkeys(first.keys) if key in places]
    in_both = np.isin(first.rows, second.rows), np.isin(second.rows, first.rows)
    if not keys or not in_both[0].any():
        return None
    own = {key: place for place, key in enumerate(first.keys)}
    left, right = first.values[[own[key] for key in keys]], second.values[[places[key] for key in keys]]
    changed = (np.abs(left[:, in_both[0]] - right[:, in_both[1]]) > 1e-5).sum(axis=1)
    rows = np.concatenate([first.rows[~in_both[0]], second.rows[~in_both[1]]])
    values = np.hstack([left[:, ~in_both[0]], right[:, ~in_both[1]]])
    isolated = rows[leverages(values[changed == 0]) > ISOLATED] if leverage else rows[:0]
    counts = np.append(covered(values) + changed, len(rows))
    return Finding(f"{first.tag} less {second.tag}", True, isolated, *_thinnest(counts, [*keys, "intercept"]))


def covered(values: Singles) -> Integers:
    """The rows in each feature's line, once the intercept's line has taken away the feature's commonest value."""
    if not values.shape[1]:
        return np.zeros(len(values), np.int64)
    if values.shape[1] <= FEW_ROWS:
        return np.asarray((values[:, :, None] != values[:, None]).sum(axis=2).min(axis=1))
    # A value that most rows hold is the median. If there is none, the line covers half the rows or more either way.
    return np.asarray((values != np.sort(values, axis=1)[:, [values.shape[1] // 2]]).sum(axis=1))


def leverages(values: Singles) -> Floats:
    """Each row's, in these features and an intercept. At 1, some combination of the lines is that row alone."""
    if not (count := values.shape[1]):
        return np.zeros(0)
    mean = values.mean(axis=1, dtype=float, keepdims=True)

    def chunks() -> Iterator[Floats]:
        return (values[:, start : start + CHUNK_ROWS] - mean for start in range(0, count, CHUNK_ROWS))

    if count < len(values):  # the same projection, from the smaller matrix
        centred = values - mean
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-4)
        spectrum, axes = np.linalg.eigh(centred.T @ centred)
        return np.asarray((axes[:, spectrum > NEGLIGIBLE * spectrum.max(initial=1)] ** 2).sum(axis=1) + 1 / count)
    gram = sum(chunk @ chunk.T for chunk in chunks())
    scale = np.where(np.diag(gram) > 1e-9, 1 / np.sqrt(np.diag(gram) + 1e-30), 0)
    spectrum, axes = np.linalg.eigh(gram * np.outer(scale, scale))
    spanned = spectrum > NEGLIGIBLE * spectrum.max(initial=1)
    whitener = (axes[:, spanned] / np.sqrt(spectrum[spanned])).T * scale
    return np.concatenate([((whitener @ chunk) ** 2).sum(axis=0) for chunk in chunks()]) + 1 / count


def _thinnest(counts: Integers, keys: list[Hashable]) -> tuple[float, Hashable]:
    some = np.where(counts > 0, counts, np.inf)
    return float(some.min()), keys[int(some.argmin())]
