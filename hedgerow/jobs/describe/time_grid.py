"""Choose the fine cells in which a follow-up is counted, the ticks of its axis and its horizon.

They follow from a few `Landmarks`, which the sites know to two digits. So the cells say nothing of anybody's time.
"""

import math
from itertools import count

import numpy as np

from hedgerow.storage.records import Floats, record

ROUGH_TIMES = np.array([0, *(float(f"{digits}e{power}") for power in range(-5, 15) for digits in range(10, 100))])
_ROUND_TIMES = np.array([float(f"{factor}e{power}") for power in range(-12, 17) for factor in (1, 2, 5)])
_FINEST = 15  # places down that list from a time to the width of its cells, which leaves six digits
_HALF_YEAR = 365.25 / 2
_MOST_TICKS = 9  # after 0; more would crowd the numbers at risk
_CHECKS_BETWEEN_TICKS = 10  # a curve is drawn up to the last of these that the floor's number of its rows reach


@record
class Landmarks:
    """Some of the `ROUGH_TIMES`.

    Attributes
    ----------
    median, followed
        The last that half the rows reach, and the last that the floor's number do.
    enough_events, few_events_left, no_event_left
        The first by which the floor's number of events have happened, after which fewer are left, and none is.
    """

    median: float
    followed: float
    enough_events: float
    few_events_left: float
    no_event_left: float


@record
class CurveGrid:
    """The cells of a follow-up, and the times at which its curves are read.

    Attributes
    ----------
    edges
        The upper edge of each cell. A cell holds the times above the edge before it.
    earliest
        The earliest time that each cell can hold.
    horizon
        The time at which survival is reported. It is one of the edges.
    ticks
        Round times for the axis and the numbers at risk.
    """

    edges: Floats
    earliest: Floats
    horizon: float
    ticks: Floats

    @property
    def is_exact(self) -> bool:
        """Whether each cell has room for only one time."""
        return bool((self.edges == self.earliest).all())

    @property
    def ends(self) -> Floats:
        """The times at which a curve may end after its last step."""
        return np.linspace(0, self.ticks[-1], _CHECKS_BETWEEN_TICKS * (len(self.ticks) - 1) + 1).round(9)


def curve_grid(marks: Landmarks, resolution: float, horizon: float | None, most_cells: int) -> CurveGrid:
    """Lay out a follow-up whose times are multiples of the `resolution`, unless that is 0.

    The cells end with the last event or the horizon. They widen with the time, and more slowly so before the median.

    >>> grid = curve_grid(Landmarks(250, 960, 12, 730, 890), 1, None, 10_000)
    >>> len(grid.edges), grid.is_exact, grid.horizon, grid.ticks.tolist()
    (891, True, 200.0, [0.0, 200.0, 400.0, 600.0, 800.0, 1000.0])
    """
    ticks = _ticks(max(marks.followed, marks.no_event_left, horizon or 0) or 1.0, resolution)
    horizon = _usual_horizon(marks, ticks) if horizon is None else horizon
    end = max(marks.no_event_left, horizon)
    early = max(min(marks.enough_events, marks.median, end), resolution, ROUGH_TIMES[1])
    first, middle, last = np.searchsorted(_ROUND_TIMES, [early, max(min(marks.median, end), early), max(end, early)])
    places = np.arange(first, last + 1)
    bounds = np.append(0, _ROUND_TIMES[places]).clip(max=end)
    for coarser in count():
        widths = _ROUND_TIMES[places + (middle - places).clip(0) // 3 - _FINEST + coarser].clip(min=resolution)
        if (np.diff(bounds) / widths).sum() <= most_cells:
            break
    stretches = [
        (width * np.arange(math.ceil(low / width), math.ceil(high / width))).round(-math.floor(math.log10(width)))
        for low, high, width in zip(bounds[:-1], bounds[1:], widths, strict=True)
    ]
    edges = np.union1d(np.concatenate(stretches), [0, horizon, end])
    are_exact = np.diff(edges, prepend=0) <= resolution * 1.5  # with a margin for rounding
    return CurveGrid(edges, np.where(are_exact, edges, np.append(0, edges[:-1])), horizon, ticks)


def is_round(time: float) -> bool:
    """Say whether a time has two digits, or is so many half years in days or in weeks.

    >>> [is_round(time) for time in (14, 0.5, 360, 182, 365, 1826, 104, 361, 12.3)]
    [True, True, True, True, True, True, True, False, False]
    """
    halves = round(time / _HALF_YEAR)
    is_in_days = halves > 0 and halves * 182.5 - 1 < time < halves * _HALF_YEAR + 1
    return bool(np.isclose(time, ROUGH_TIMES, atol=0).any()) or is_in_days or time % 26 == 0


def _ticks(end: float, resolution: float) -> Floats:
    """Round times from 0 that reach `end`.

    >>> _ticks(1022, 1).tolist(), _ticks(3, 1).tolist()
    ([0.0, 200.0, 400.0, 600.0, 800.0, 1000.0, 1200.0], [0.0, 1.0, 2.0, 3.0])
    """
    step = next(step for step in _ROUND_TIMES.tolist() if step >= resolution and step * _MOST_TICKS >= end)
    return np.asarray((step * np.arange(math.ceil(round(end / step, 9)) + 1, dtype=np.float64)).round(9))


def _usual_horizon(marks: Landmarks, ticks: Floats) -> float:
    """The tick nearest to the median time, among those with no small count of events before it or after."""
    candidates = ticks[(ticks > 0) & (ticks <= marks.followed)]
    if not len(candidates):
        return marks.followed
    leaves_few = (candidates >= marks.few_events_left) & (candidates < marks.no_event_left)
    splits_off_few = (candidates < marks.enough_events) | leaves_few
    return float(candidates[np.lexsort([np.abs(candidates - marks.median), splits_off_few])[0]])
