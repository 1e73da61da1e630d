"""Makes the tables and curves under `details` in metrics.json, from histograms of non-events and events by bin."""

import numpy as np

from hedgerow.disclosure.scores import Shown
from hedgerow.numerics.intervals import Json, divide, plain
from hedgerow.outcomes.classes.tally import THRESHOLDS
from hedgerow.outcomes.scorer import even_groups
from hedgerow.storage.records import Floats, Integers

_MOST_GROUPS = 200


def groups_of(counts: Floats, edges: Floats, fewest_rows: float) -> Integers:
    """Join a curve's bins into the groups whose outcomes are counted, and give each bin's group.

    A group is cut again at a threshold if both its parts are then large enough.
    """
    cuts = np.diff(even_groups(counts, _MOST_GROUPS, fewest_rows)) > 0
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


def by_tenth(histogram: Floats, probabilities: Floats, groups: Integers) -> Floats:
    """Give the rows, summed probabilities and events of each tenth of probability. A group is never split."""
    rows = histogram.sum(axis=0)
    sums = np.array([np.bincount(groups, each) for each in (rows, rows * probabilities, histogram[1])])
    tenths = np.minimum(np.nan_to_num(divide(sums[1], sums[0])) * 10, 9).astype(np.int64)
    return np.array([np.bincount(tenths, each, 10) for each in sums])


def reliability(tenths: Floats, shown: Shown) -> list[Json]:
    """Give the calibration curve."""
    return [
        {"rows": shown.count(rows), "predicted": plain(summed / rows), "observed": plain(shown.share(events, rows))}
        for rows, summed, events in tenths.T
        if shown.count(rows) and np.isfinite(shown.share(events, rows))
    ]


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
