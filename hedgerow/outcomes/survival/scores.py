"""From tallies to the plain numbers of metrics.json. docs/metrics.md defines every key."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import even_cuts, safe_cuts
from hedgerow.numerics import intervals
from hedgerow.numerics.intervals import Estimate, Json, Scored, divide, leave_out, plain, ratio
from hedgerow.outcomes.base import FEW_EVENTS, ScoreTotals
from hedgerow.outcomes.regression import targets_of
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.outcomes.survival.tally import SurvivalDetail, SurvivalTally, before_horizon, stretch_ends
from hedgerow.storage.records import AnyArray, Floats

CURVES, CALIBRATION_GROUPS = 3, 8
AT_RISK_TIMES = 4  # after the start: as many as fit under a plot


def concordance(histogram: AnyArray, discrete: bool = False) -> tuple[Floats, Floats]:
    """Harrell's concordant and comparable pairs, from counts of shape (..., stretches, 2, bins).

    The order within a stretch is not known. So two events in one are as often concordant as not, and an event and a
    censored row are comparable half the time. Two rows in one bin of risk count a half. Of `discrete` times, an event
    is comparable only with the rows of later stretches.
    """
    counts = histogram.astype(np.float64)
    events, rows = counts[..., 1, :], counts.sum(axis=-2)
    outliving = 0.0 if discrete else 0.5  # the share of an event's own stretch
    others = np.cumsum(rows[..., ::-1, :], axis=-2)[..., ::-1, :] - rows * (1 - outliving)
    lower, itself = np.cumsum(others, axis=-1) - others / 2, events.sum(axis=(-1, -2)) * outliving
    comparable = (events.sum(axis=-1) * others.sum(axis=-1)).sum(axis=-1) - itself
    return (events * lower).sum(axis=(-1, -2)) - itself / 2, comparable


def c_index(tally: SurvivalTally, group_size: float) -> Estimate:
    """Harrell's C-index, from the fine histogram, with its error from the coarse ones by block."""
    units = int(tally.fine[:, 1].sum()) / group_size
    discrete = bool(tally.discrete)
    left_out = divide(*concordance(leave_out(tally.coarse), discrete))
    rough = intervals.macro_average(left_out[:, None], _blocks(tally), units)
    return replace(rough, value=float(divide(*concordance(tally.fine, discrete))))


def at_horizon(tally: SurvivalTally, group_size: float) -> dict[str, Estimate]:
    """Each row whose fate by the horizon is known is weighted by one over its chance of being followed that long."""
    rows, (censored, events) = leave_out(tally.rows), np.moveaxis(leave_out(tally.ends), -1, 0)
    at_risk = rows[:, None] - np.cumsum(censored + events, axis=1) + censored + events
    first = _censored_first(bool(tally.discrete))
    lost = np.nan_to_num(divide(censored, at_risk - events * (1 - first)))
    followed = np.cumprod(np.column_stack([np.ones(len(rows)), 1 - lost]), axis=1)
    chances = np.column_stack([followed[:, :-1] * (1 - lost * first), followed[:, -1]])
    weights = np.nan_to_num(divide(np.ones(1), chances))
    observed, expected = (events * weights[:, :-1]).sum(axis=1), leave_out(tally.risks)
    if censored.any() and rows[0] - (censored + events)[0].sum() < intervals.FEWEST_UNITS * group_size:
        rows = 0 * rows  # the few that are followed to the horizon would stand for all the others
    found = {
        "brier": divide((leave_out(tally.squares) * weights).sum(axis=1), rows),
        "observed_risk": divide(observed, rows),
        "calibration_ratio": divide(observed, expected * (rows > 0)),
    }
    units = int(tally.rows.sum()) / group_size
    return {name: intervals.macro_average(each[:, None], _blocks(tally), units) for name, each in found.items()}


def headline(tally: SurvivalTally, group_size: float) -> dict[str, Estimate]:
    """The scores on which models are compared."""
    return {
        "c_index": c_index(tally, group_size),
        "brier": at_horizon(tally, group_size)["brier"],
        "log_loss": ratio(tally.log_loss, tally.rows, group_size),
    }


def read_totals(schema: Schema, totals: ScoreTotals, whole_network: bool, floor: int) -> Json:
    """The scores of a site's totals or, with the curves, of the network's."""
    read: Json = {"scores": {}} | ({"details": {}} if whole_network else {})
    for target, tally, detail in zip(targets_of(schema), totals.tallies, totals.details, strict=True):
        read["scores"][target.name] = _scores(target, tally, totals.group_size, floor)
        if whole_network:
            read["details"][target.name] = _details(target, tally, detail, floor)
    return read


def _blocks(tally: SurvivalTally) -> int:
    return int(np.count_nonzero(tally.rows))


def _scores(target: FollowUp, tally: SurvivalTally, group_size: float, floor: int) -> Json:
    found = headline(tally, group_size) | at_horizon(tally, group_size)
    forms = {"calibration_ratio": intervals.loss_interval, "log_loss": intervals.symmetric_interval}
    scored: Scored = {
        name: (each.value, forms.get(name, intervals.share_interval)(each)) for name, each in found.items()
    }
    (censored, events), early = tally.fine.sum(axis=(0, 2)).tolist(), int(tally.ends[..., 1].sum())
    if any(Floor(floor).is_small(each / group_size) for each in (early, events - early, censored + events - early)):
        scored |= dict.fromkeys(("observed_risk", "calibration_ratio"), (np.nan, None))
    return {
        "rows": censored + events,
        "events": None if Floor(floor).is_small(min(censored or events, events or censored) / group_size) else events,
        "few_events": events / group_size < FEW_EVENTS,
        "horizon": target.horizon,
        **({"unit": target.unit} if target.unit else {}),
        "mean_risk": plain(float(divide(tally.risks.sum(), tally.rows.sum()))),
        **intervals.with_intervals(scored),
    }


@dataclass(frozen=True)
class _RiskGroup:
    """The rows with like predicted risks. A cut, here, is the boundary before the stretch with that number.

    `rows` and `units` count the censored rows and the events by stretch, the second as the floor counts them.
    """

    rows: AnyArray
    units: AnyArray
    summed_risk: float
    floor: int

    @cached_property
    def steps(self) -> list[int]:
        """The cuts at which its curve steps. The last stretch has no known end."""
        cuts = safe_cuts(self.units[None, :, 1], self.floor, range(1, len(self.units)))
        at_risk = np.cumsum(self.units.sum(axis=1)[::-1])[::-1]
        return [cut for cut in cuts[1:-1] if at_risk[cut] >= self.floor]

    def curve(self, ends: Floats, counted_at: list[int], discrete: bool) -> Json:
        """Give its survival curve, and its numbers at risk at the start and at these cuts.

        A number is shown only at a step, and only if neither the events nor the censored rows between it and the next
        number shown are few.
        """
        rows, survival = int(self.rows.sum()), _survival(self.rows, discrete)[0]
        shown = safe_cuts(self.units.T, self.floor, [cut for cut in counted_at if cut in self.steps])
        return {
            "rows": rows,
            "risk": plain(self.summed_risk / rows),
            "survival": [[0.0, 1.0], *([float(ends[cut - 1]), plain(survival[cut - 1])] for cut in self.steps)],
            "at_risk": [rows, *(int(self.rows[cut:].sum()) if cut in shown else None for cut in counted_at)],
        }


def _cuts_for_numbers_at_risk(groups: list[_RiskGroup], ends: Floats) -> list[int]:
    """Choose cuts that are spread over the curves' time. Near each even mark, it is the one where most curves step."""
    curves_stepping = Counter(cut for group in groups for cut in group.steps)
    if not curves_stepping:
        return []
    spacing = ends[max(curves_stepping) - 1] / AT_RISK_TIMES
    chosen = []
    for mark in spacing * np.arange(1, AT_RISK_TIMES + 1):
        distances = {cut: abs(ends[cut - 1] - mark) for cut in curves_stepping}
        near = [cut for cut, distance in distances.items() if distance <= spacing / 3]  # so that no two crowd together
        if near:
            chosen.append(min(near, key=lambda cut: (-curves_stepping[cut], distances[cut])))
    return chosen


def _details(target: FollowUp, tally: SurvivalTally, detail: SurvivalDetail, floor: int) -> Json:
    """No group of rows, and no step of a curve, rests on fewer events than the floor."""
    units, before = tally.fine if detail.units is None else detail.units, before_horizon(target)
    rows, ends = units.sum(axis=(0, 1)), stretch_ends(target)
    groups = [
        _RiskGroup(
            tally.fine[..., start:end].sum(axis=2),
            units[..., start:end].sum(axis=2),
            detail.risks[start:end].sum(),
            floor,
        )
        for start, end in pairwise(even_cuts(rows, floor, CURVES, units[:, 1].sum(axis=0)))
    ]
    counted_at = _cuts_for_numbers_at_risk(groups, ends)
    curves = [group.curve(ends, counted_at, target.discrete) for group in groups]
    calibration = []
    early = units[:before, 1].sum(axis=0)
    for start, end in pairwise(even_cuts(rows, floor, CALIBRATION_GROUPS, early, rows - early)):
        own = tally.fine[..., start:end].sum(axis=2)
        survival, error = (each[before - 1] for each in _survival(own, target.discrete))
        predicted = plain(detail.risks[start:end].sum() / own.sum())
        calibration.append(
            {"rows": int(own.sum()), "predicted": predicted, "observed": plain(1 - survival), "error": plain(error)}
        )
    times = [0.0, *(float(ends[cut - 1]) for cut in counted_at)]
    return {"curves": curves, "at_risk_times": times, "calibration": calibration}


def _censored_first(discrete: bool) -> float:
    """The chance that a censored row left before an event of its stretch."""
    return 1.0 if discrete else 0.5


def _survival(counts: AnyArray, discrete: bool) -> tuple[Floats, Floats]:
    """The life-table estimate at each stretch's end, and Greenwood's standard error, from (stretches, 2) counts."""
    censored, events = counts.T
    at_risk = np.cumsum((censored + events)[::-1])[::-1] - censored * _censored_first(discrete)
    survival: AnyArray = np.cumprod(1 - np.nan_to_num(divide(events, at_risk)))
    return survival, survival * np.sqrt(np.cumsum(np.nan_to_num(divide(events, at_risk * (at_risk - events)))))
