"""What keeps a few people from standing out of a score: how far a row may reach, and how the figures are shown."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.storage.records import AnyArray, Floats, join, split

T = TypeVar("T")

OCTAVES = 2.0 ** np.arange(-30, 36)  # the upper edges of the cells in which sizes are counted
WITHIN_OCTAVE = 0.7  # a typical size, as a share of its octave's upper edge
_WINDOW = 3  # octaves. The rows that set a reach lie within so many.
_CAUTION = 10_000  # noise that passes for rows in a far octave would drown the score, so that must be very rare
# A heavy tail is followed up a ladder of limits, so coarse that it tells little of the furthest row.
_RUNG, _MOST_SHARE = 4.0, 1 / 3  # the second is of the term's sum under its usual limit

_CROWD, _FARTHEST = 10, 4.0  # no prediction lies further from a site's median than so many times its tenth furthest
_DIGITS = 3


def octave_of(sizes: AnyArray, least: float) -> AnyArray:
    """Give each size's place among the `OCTAVES`. Sizes under `least` share one, so nothing is told of them."""
    return np.searchsorted(OCTAVES[:-1], np.maximum(np.abs(sizes), least))


def reach_of(counts: Floats, noise: float, floor: Floor) -> float | None:
    """Give the largest size that many units come near, from their noisy counts by octave, or None if they are few.

    >>> counts = np.bincount(octave_of(np.array([0.7, 1.5, 1.6, 3.0, 900.0]), 0.5), minlength=len(OCTAVES))
    >>> reach_of(counts, 0, Floor(3)), reach_of(counts, 0, Floor(1)), reach_of(counts, 2, Floor(3))
    (2.0, 1024.0, None)
    """
    windows = np.convolve(counts, np.ones(_WINDOW))[_WINDOW - 1 :]
    if floor.least <= 1 and not noise:  # even a part of one group is then enough
        windows = np.ceil(windows - 1e-9)
    reached = np.flatnonzero(floor.is_large(windows, noise * math.sqrt(_WINDOW), _CAUTION))
    return float(OCTAVES[reached[-1]]) if len(reached) else None


def typical_size(counts: Floats) -> float:
    """Give the size about which most units lie, from their noisy counts by octave.

    >>> round(typical_size(np.bincount(octave_of(np.array([0.7, 1.5, 1.6, 3.0, 900.0]), 0.5))), 2)
    1.4
    """
    first = int(np.convolve(counts, np.ones(_WINDOW), "valid").argmax())
    near = slice(first, first + _WINDOW)
    return WITHIN_OCTAVE * 2 ** float(np.average(np.log2(OCTAVES[near]), weights=np.maximum(counts[near], 1e-9)))


def ladder_of(usual_limit: float, total: float) -> Floats:
    """Give the limits to which a term may be summed in full, from its usual limit and its sum under that.

    >>> ladder_of(8, 1000).tolist(), ladder_of(8, 20).tolist()
    ([16.0, 64.0, 256.0], [16.0, 32.0])
    """
    first = 2 * usual_limit
    steps = int(math.log(max(_MOST_SHARE * total / first, 1), _RUNG))
    # Among few rows, ordinary errors often pass the first limit.
    return np.asarray(first * _RUNG ** (np.arange(steps + 1) if steps else np.array([0, 0.5])), np.float64)


def pull_of_crowd(scores: Floats, floor: Floor) -> Floats:
    """Give the shifts that draw far-out predictions in towards a site's others. `scores` are as (outputs, rows).

    A model could be made to say nothing of anyone but one person, whose outcome would then decide its scores.

    >>> pull_of_crowd(np.array([[0.0] * 20 + [9.0]]), Floor(3))[0, -2:].tolist()
    [0.0, -9.0]
    """
    if floor.least <= 1 or not scores.size:
        return np.zeros_like(scores)
    deviations = scores - np.median(scores, axis=1, keepdims=True)
    distances = np.abs(deviations).max(axis=0)
    crowd = min(max(_CROWD, int(floor.least)), (len(distances) + 1) // 2)
    excess = np.maximum(distances - _FARTHEST * np.sort(distances)[-crowd], 0)
    return np.asarray(0.0 - deviations * excess / np.maximum(distances, 1e-300))


def limits_of_crowd(low: Floats, high: Floats, counts: Floats, floor: Floor, noise: float) -> tuple[float, float]:
    """Give the limits to which `pull_of_crowd` would draw the whole network's values, from a histogram of them.

    `low` and `high` are the ends of its cells, and `noise` is that of each count.

    >>> cells = np.array([0.0, 1.0, 90.0])
    >>> limits_of_crowd(cells, cells, np.array([30.0, 20.0, 1.0]), Floor(3), 0)
    (-4.0, 4.0)
    """
    if floor.least <= 1 and not noise:
        return -math.inf, math.inf
    middle = int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))
    median = float(low[middle] + high[middle]) / 2
    distances = np.maximum(high - median, median - low)
    furthest_first = np.argsort(-distances, kind="stable")
    crowd = min(max(_CROWD, floor.threshold(noise)), counts.sum() / 2)
    reach = _FARTHEST * float(distances[furthest_first][np.searchsorted(np.cumsum(counts[furthest_first]), crowd)])
    return median - reach, median + reach


@dataclass(frozen=True)
class Shown:
    """How the counts behind one set of scores are shown. Make it with `of`.

    Attributes
    ----------
    publication
        The check that they pass.
    noise
        Their standard deviation. A noisy count is no one's, so it is rounded and never hidden.
    """

    publication: Publication
    noise: float

    @classmethod
    def of(cls, floor: Floor, group_size: float, noise: float, *counts: Any) -> "Shown":
        """Check these counts of rows. With `--group`, a group is taken to have the mean number of rows."""
        in_rows = Floor(math.ceil(floor.least * group_size - 1e-9) if floor.least > 1 else 1)
        return cls(Publication.of(in_rows, *counts, noisy=noise > 0), noise)

    def count(self, count: float) -> int | None:
        """Give a count as it is shown, or None."""
        return self.publication.count(count, noisy=self.noise > 0)

    def share(self, part: float, whole: float) -> float:
        """Give a share of two counts, or NaN. Exact counts are rounded first, so that it gives neither away."""
        if self.noise:
            return float(np.clip(part / whole, 0, 1)) if whole > self.noise else math.nan
        share = self.publication.share(part, whole)
        return math.nan if share is None else share

    def is_large(self, count: float) -> bool:
        """Say whether a count shows that it reaches the floor."""
        return Floor(self.publication.least).is_large(count, self.noise)


def printed(figures: T, floor: Floor, noise: float) -> T:
    """Round every float among some records, lists and dicts to three decimals, or three digits if that is more.

    Only a run with a floor of 1 and no noise keeps them whole.

    >>> printed({"auc": 0.876543, "p_value": 0.000123456, "rows": 920}, Floor(3), 0)
    {'auc': 0.877, 'p_value': 0.000123, 'rows': 920}
    """
    if floor.least <= 1 and not noise:
        return figures

    def rounded(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: part if key == "horizon" else rounded(part) for key, part in item.items()}
        if isinstance(item, list):
            return [rounded(part) for part in item]
        if isinstance(item, float):
            return round(item, _DIGITS) if abs(item) >= 0.1 else float(f"{item:.{_DIGITS}g}")
        return item

    skeleton, arrays = split(figures)
    return cast(T, join(rounded(skeleton), arrays))
