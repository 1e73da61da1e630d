"""Makes the tables and curves under `details` in metrics.json, from histograms of non-events and events by bin."""

import numpy as np

from hedgerow.disclosure.scores import Shown
from hedgerow.numerics.intervals import Json, divide, plain
from hedgerow.outcomes.classes.tally import THRESHOLDS
from hedgerow.outcomes.scorer import even_groups
from hedgerow.storage.records import Floats, Integers

_MOST_GROUPS = 200
_POINTS, _STEPS_IN_A_POINT = (
    10,
    10,
)  # of the calibration curve. A point has at least so many times the counts' rounding.


def groups_of(counts: Floats, edges: Floats, fewest_rows: float) -> Integers:
    """Join a curve's bins into the groups whose outcomes are counted, and give each bin's group.

    As many go to each point of the calibration curve. A group is cut again at a threshold if both its parts are then
    large enough.
    """
    in_a_point = max(int(counts.sum() // max(_POINTS * fewest_rows, 1)), 1)
    cuts = np.diff(even_groups(counts, min(_POINTS * in_a_point, _MOST_GROUPS), fewest_rows)) > 0
    below = np.cumsum(counts)
    for place in np.flatnonzero(np.isin(edges, THRESHOLDS)):
        ends = np.concatenate([[0], below[:-1][cuts], below[-1:]])
        cuts[place] |= np.abs(ends - below[place]).min() >= fewest_rows
    return np.append(0, np.cumsum(cuts))


def spread(expected: Floats, groups: Integers, observed: Floats, noise: float) -> Floats:
    """Spread each group's counts of non-events and events over its bins, as the calibration curve expects them.

    Where the noise is large beside a count, the count is drawn towards what is expected.
    """
    expected = expected + 1e-9 * expected.sum(axis=0) + 1e-30
    in_groups = np.array([np.bincount(groups, each) for each in expected])
    trust = (in_groups + 1) / (in_groups + 1 + noise**2)
    counts = np.maximum(in_groups + trust * (observed - in_groups), 0)
    return np.asarray(expected * (counts / in_groups)[:, groups])


def by_group(histogram: Floats, probabilities: Floats, groups: Integers) -> Floats:
    """Give the rows, summed probabilities and events of each group."""
    rows = histogram.sum(axis=0)
    return np.array([np.bincount(groups, each) for each in (rows, rows * probabilities, histogram[1])])


def calibration_gap(sums: Floats) -> float:
    """Sum the gaps between predicted and observed events over the tenths of probability, from `by_group`."""
    rows, predicted, events = sums
    tenths = np.minimum(np.nan_to_num(divide(predicted, rows)) * 10, 9).astype(np.int64)
    return float(np.abs(np.bincount(tenths, predicted - events)).sum())


def reliability(sums: Floats, sizes: Floats, shown: Shown, fewest_rows: float) -> list[Json]:
    """Give the calibration curve from `by_group`, in points that hold equal shares of the groups' `sizes`.

    A small count is rounded as the others are. To hide it would drop the points with the fewest events.
    """
    publication = shown.publication
    points = even_groups(sizes, _POINTS, max(fewest_rows, _STEPS_IN_A_POINT * publication.step))
    found = []
    for rows, summed, events in np.array([np.bincount(points, each) for each in sums]).T:
        observed = shown.share(events, rows) if shown.noise else publication.share(events, rows, noisy=True)
        if shown.count(rows) and observed is not None and np.isfinite(observed):
            found.append({"rows": shown.count(rows), "predicted": plain(summed / rows), "observed": plain(observed)})
    return found


def confusions(histogram: Floats, edges: Floats) -> Floats:
    """Give the rows that are cleared, missed, false alarms and found at each threshold, as (thresholds, 4)."""
    below = np.cumsum(histogram, axis=1)
    under = below[:, np.searchsorted(edges, THRESHOLDS)]
    return np.vstack([under, below[:, -1:] - under]).T.round(6)


def rates(cleared: float, missed: float, false_alarms: float, found: float) -> dict[str, tuple[float, float]]:
    """Give the part and the whole of each rate of a decision."""
    return {
        "sensitivity": (found, found + missed),
        "specificity": (cleared, cleared + false_alarms),
        "ppv": (found, found + false_alarms),
        "npv": (cleared, cleared + missed),
    }


def by_threshold(cells: Floats, shown: Shown) -> list[Json]:
    """Give the rates at each threshold, from its `confusions`."""
    return [
        {"threshold": plain(threshold)} | {key: plain(shown.share(*each)) for key, each in rates(*own).items()}
        for threshold, own in zip(THRESHOLDS, cells, strict=True)
    ]


def decision_curve(cells: Floats, shown: Shown) -> list[Json]:
    """Give the net benefit (Vickers and Elkin, 2006) at 0 and at each threshold."""
    cleared, missed, false_alarms, found = cells[0]
    rows, everyone = cells[0].sum(), (cleared + false_alarms, missed + found)

    def benefit(threshold: float, others: float, events: float) -> float | None:
        return plain(shown.share(events, rows) - shown.share(others, rows) * threshold / (1 - threshold))

    lines = [
        {"threshold": plain(at), "model": benefit(at, *acted_on), "treat_all": benefit(at, *everyone)}
        for at, acted_on in zip([0.0, *THRESHOLDS], [everyone, *cells[:, 2:]], strict=True)
    ]
    return [line for line in lines if None not in line.values()]
