"""Makes the tables and curves under `details` in metrics.json, with no cell under the floor."""

from itertools import pairwise

import numpy as np

from hedgerow.data.schema import Target
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import hidden_cells, safe_cuts
from hedgerow.numerics.intervals import Json, divide, plain
from hedgerow.outcomes.classes import roc
from hedgerow.outcomes.classes.tally import THRESHOLDS, ClassDetail, ClassTally
from hedgerow.storage.records import AnyArray, Booleans, Floats

# The table by threshold tries the calibration curve's cuts first and in the same order, so that the two agree.
_TENTHS = (5, 1, 2, 3, 4, 6, 7, 8, 9)
_TWENTIETHS = (*(2 * tenth for tenth in _TENTHS), *range(1, 20, 2))


def details(
    tally: ClassTally, detail: ClassDetail, target: Target, curves: dict[str, Floats | None], floor: int
) -> Json:
    """Give one target's confusion matrix, ROC and calibration curves, and table by threshold or by class.

    Parameters
    ----------
    tally, detail, target
        The network's sums about the joint model's predictions of this target.
    curves
        Each model's sensitivities along its ROC curve, or None where it has none.
    floor
        The smallest count above zero that may be shown.
    """
    binary, units = len(target.classes) == 2, detail.units.confusion
    hidden = np.array([hidden_cells(row, floor) for row in units]) | hidden_classes(detail, floor)[:, None]
    return {
        "classes": list(target.classes),
        "positive": target.classes[target.positive] if binary else None,
        "confusion": _without(hidden, detail.confusion),
        "roc": {
            "false_positive_rates": roc.FALSE_POSITIVE_RATES.round(4).tolist(),
            "sensitivities": {name: curve.round(4).tolist() for name, curve in curves.items() if curve is not None},
        },
        "reliability": _reliability(detail, floor),
        "by_threshold": _by_threshold(detail, floor) if binary else [],
        "decision_curve": _decision_curve(detail, floor) if binary else [],
        "by_class": [] if binary else _by_class(tally, detail, target, hidden, floor),
    }


def hidden_classes(detail: ClassDetail, floor: int) -> Booleans:
    """Find the classes whose number of scored rows is not given."""
    return hidden_cells(detail.units.confusion.sum(axis=1), floor)


def _without(hidden: Booleans, values: AnyArray) -> list[Json]:
    return list(np.where(hidden, np.array(None), values).tolist())


def _reliability(detail: ClassDetail, floor: int) -> list[Json]:
    units, _, with_event = detail.units.reliability
    cuts = safe_cuts(np.array([units - with_event, with_event]), floor, _TENTHS)
    merged = (detail.reliability[:, start:end].sum(axis=1).tolist() for start, end in pairwise(cuts))
    return [
        {"rows": round(rows), "predicted": plain(summed / rows), "observed": plain(events / rows)}
        for rows, summed, events in merged
        if round(rows)
    ]


def _by_threshold(detail: ClassDetail, floor: int) -> list[Json]:
    """Score each threshold. Two lines differ by the rows between their thresholds, so those must reach the floor."""
    below = np.cumsum(detail.cleared, axis=1)
    cleared, missed = below[:, :-1]
    false_alarms, found = below[:, -1:] - below[:, :-1]
    columns = {
        "sensitivity": divide(found, found + missed),
        "specificity": divide(cleared, cleared + false_alarms),
        "ppv": divide(found, found + false_alarms),
        "npv": divide(cleared, cleared + missed),
    }
    cuts = safe_cuts(detail.units.cleared, floor, _TWENTIETHS)
    lines = []
    for place, threshold in enumerate(THRESHOLDS):
        is_shown = place + 1 in cuts
        figures = {key: plain(values[place]) if is_shown else None for key, values in columns.items()}
        lines.append({"threshold": plain(threshold), **figures})
    return lines


def _decision_curve(detail: ClassDetail, floor: int) -> list[Json]:
    """Give the net benefit (Vickers and Elkin, 2006) at 0, and at the thresholds that the table by threshold shows."""
    others, events = np.cumsum(detail.cleared[:, ::-1], axis=1)[:, ::-1]  # at or above each threshold
    rows = detail.cleared.sum()
    thresholds = np.append(0, THRESHOLDS)
    odds = thresholds / (1 - thresholds)
    benefits = {"model": divide(events - others * odds, rows), "treat_all": divide(events[0] - others[0] * odds, rows)}
    return [
        {"threshold": plain(thresholds[cut])} | {name: plain(values[cut]) for name, values in benefits.items()}
        for cut in safe_cuts(detail.units.cleared, floor, _TWENTIETHS)[:-1]
        if rows
    ]


def _by_class(tally: ClassTally, detail: ClassDetail, target: Target, hidden: Booleans, floor: int) -> list[Json]:
    right, rows = np.diag(detail.confusion), detail.confusion.sum(axis=1)
    unsized = hidden_classes(detail, floor)
    columns = {
        "sensitivity": (divide(right, rows), np.diag(hidden)),
        "ppv": (divide(right, detail.confusion.sum(axis=0)), _hidden_column_totals(detail, hidden, floor)),
        "auc": (roc.areas(tally.fine), unsized),
    }
    return [
        {"class": name, "rows": None if unsized[i] else int(rows[i])}
        | {key: None if gaps[i] else plain(values[i]) for key, (values, gaps) in columns.items()}
        for i, name in enumerate(target.classes)
    ]


def _hidden_column_totals(detail: ClassDetail, hidden: Booleans, floor: int) -> Booleans:
    """Find the classes whose PPV is hidden. A PPV gives its column's total, which must not settle a hidden cell.

    It cannot if the column hides two cells or more, and each of their rows hides another in a column without a total.
    """
    unknown, spare = np.ones(len(hidden), dtype=bool), hidden.sum(axis=1)
    for place, (gaps, units) in enumerate(zip(hidden.T, detail.units.confusion.T, strict=True)):
        would_tell = gaps[place] or gaps.sum() == 1 or Floor(floor).is_small(units[gaps].sum())
        if not would_tell and (spare[gaps] > 1).all():
            unknown[place], spare = False, spare - gaps
    return unknown
