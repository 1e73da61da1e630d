"""From tallies to the plain numbers of metrics.json. docs/metrics.md defines every key."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.disclosure.tables import even_cuts
from hedgerow.numerics import intervals
from hedgerow.numerics.intervals import Estimate, Interval, Json, Scored, divide, leave_out, plain, ratio
from hedgerow.outcomes.base import ScoreTotals
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.quantities.tally import RESIDUAL_EDGES, QuantityDetail, QuantityTally
from hedgerow.outcomes.regression import targets_of
from hedgerow.storage.records import Floats

PREDICTED_GROUPS, RESIDUAL_BARS = 12, 16


def estimates(tally: QuantityTally, group_size: float) -> dict[str, Estimate]:
    """Every score that a jackknife over the blocks gives."""
    scale, rows, squares = float(tally.scale), leave_out(tally.rows), leave_out(tally.squares)
    relative = ratio(tally.squares, tally.rows, group_size)
    spread = leave_out(tally.label_squares) - divide(leave_out(tally.labels) ** 2, rows)

    def of(left_out: Floats) -> Estimate:
        return intervals.macro_average(left_out[:, None], relative.blocks, relative.units)

    return {
        "rmse": of(scale * np.sqrt(np.maximum(divide(squares, rows), 0))),
        "mae": ratio(scale * tally.absolutes, tally.rows, group_size),
        "r2": of(1 - divide(squares, np.where(spread > 1e-9, spread, 0))),
        "relative_error": relative,
        "deviance": ratio(tally.deviance, tally.rows, group_size),
    }


def read_totals(schema: Schema, totals: ScoreTotals, whole_network: bool, floor: int) -> Json:
    """The scores of a site's totals or, with what the plots show, of the network's."""
    targets = targets_of(schema)
    read = {
        "scores": {t.name: _scores(t, own, totals.group_size) for t, own in zip(targets, totals.tallies, strict=True)}
    }
    if whole_network:
        read["details"] = {t.name: _details(t, own, floor) for t, own in zip(targets, totals.details, strict=True)}
    return read


def _scores(target: Quantity, tally: QuantityTally, group_size: float) -> Json:
    found = estimates(tally, group_size)
    losses = ["rmse", "mae", "relative_error"]
    if target.kind == "count":
        losses.append("deviance")
    scored: Scored = {name: (found[name].value, intervals.loss_interval(found[name])) for name in losses}
    bias, coverage = (ratio(each, tally.rows, group_size) for each in (target.scale * tally.errors, tally.covered))
    scored |= {
        "r2": (found["r2"].value, _r2_interval(found["r2"])),
        "mean_error": (bias.value, intervals.symmetric_interval(bias)),
        "coverage": (coverage.value, intervals.count_interval(coverage, group_size)),
    }
    width = plain(target.scale * float(divide(tally.widths.sum(), tally.rows.sum())))
    return {"rows": int(tally.rows.sum()), "interval_width": width, **intervals.with_intervals(scored)}


def _r2_interval(r2: Estimate) -> Interval | None:
    """Gives R squared's interval from that of the unexplained share, which is a loss and skewed like one."""
    left = intervals.loss_interval(replace(r2, value=1 - r2.value))
    return left and (1 - left[1], 1 - left[0])


def _details(target: Quantity, detail: QuantityDetail, floor: int) -> Json:
    """No group, and no bar, rests on fewer rows than the floor. Neither tail's bar shows how far its rows reach."""
    groups = []
    for start, end in pairwise(even_cuts(detail.by_prediction[0], floor, PREDICTED_GROUPS)):
        _, rows, means, labels, squares = detail.by_prediction[:, start:end].sum(axis=1)
        predicted, observed = (plain(target.centre + target.scale * each / rows) for each in (means, labels))
        rmse = plain(target.scale * np.sqrt(squares / rows))
        groups.append({"rows": round(rows), "predicted": predicted, "observed": observed, "rmse": rmse})
    units, rows = detail.residuals
    cuts, bars = even_cuts(units, floor, RESIDUAL_BARS), []
    for start, end in pairwise(cuts):
        within = np.cumsum(units[start:end]) / units[start:end].sum()
        # A tail's bar stops at the median of its rows.
        middle = start + int(np.searchsorted(within, 0.5))
        low, high = RESIDUAL_EDGES[[start or middle, end if end < len(units) else middle + 1]] * target.scale
        bars.append({"from": plain(low), "to": plain(high), "rows": round(rows[start:end].sum())})
    return {"by_prediction": groups, "residuals": bars}
