"""The sums of a cohort table by outcome: its counts by level, its counts up to some values, and its means."""

import numpy as np

from benchmarks.disclosure.reading import OUTCOMES, Reading, Sums
from benchmarks.disclosure.runs import TARGET, Run
from hedgerow.jobs.describe import counts
from hedgerow.jobs.describe.moments import MomentCounter
from hedgerow.jobs.describe.quartiles import QuartileCounter
from hedgerow.numerics.sums import narrowed

LINES = {0: 1, 1: 2}  # each outcome's line of the table, after that of everyone


def _counts_by_level(run: Run) -> list[Sums]:
    """The noisy counts, and the exact ones. In those, a cell that is not safe is counted with its line's largest."""
    if run.case.job != "describe":
        return []
    (noisy,), (exact,) = (run.recording.tagged(tag) for tag in ("counts by subgroup", "large counts by subgroup"))
    lines, variables = noisy.arguments("count_with_noise")[run.reader]
    plans = [call.result for call in run.recording.calls if call.name == "_plan"][-len(variables) :]
    table, noise, found = run.study.table(run.known, lines.table.settings), run.noise_left * noisy.release.noise**2, []
    for place, (variable, plan) in enumerate(zip(variables, plans, strict=True)):
        slots, flags = variable.slots_of(table), np.eye(variable.slots)
        roughly, (exactly, _) = (own.total[place] - own.terms[run.reader][place] for own in (noisy, exact))
        for outcome, line in LINES.items() if variable.name != TARGET else ():
            found.append(Sums(flags[slots], outcome == OUTCOMES, roughly[line], noise))
            if plan.summed[line]:
                counted_in = np.where(plan.merged[line, slots], plan.largest[line], slots)
                found.append(Sums(flags[counted_in], outcome == OUTCOMES, exactly[line], 0.0))
    return found


def _counts_up_to_values(run: Run) -> list[Sums]:
    found = []
    for exchange in (each for each in run.recording.exchanges if each.arguments("_count")):
        counter, release, cuts = exchange.arguments("_count")[run.reader]
        values, noise = counter._in_steps(run.known[counter.name].to_numpy(float)), run.noise_left * release.noise**2
        for outcome, line in LINES.items():
            below = 1.0 * (values[:, None] <= cuts[line])
            totals = exchange.total[line] - exchange.terms[run.reader][line]
            if not noise:  # so that a stretch that holds nobody is an entry of its own
                below, totals = np.diff(below, prepend=0), np.diff(totals, prepend=0)
            found.append(Sums(below, outcome == OUTCOMES, totals, noise))
    return found


def _means(run: Run) -> list[Sums]:
    found = []
    for exchange in run.recording.tagged("measurements"):
        counter = exchange.arguments("summarise")[run.reader][0]
        total, own = (np.array(narrowed(each)) for each in (exchange.total, exchange.terms[run.reader]))
        scale = counter.distribution.centre_and_scale(counter.lines.floor)[1] or counter.spread
        for outcome, line in LINES.items():
            scaled = np.nan_to_num((run.known[counter.name].to_numpy(float) - counter.medians[line]) / scale)
            if total[line].any():
                found.append(Sums(np.c_[scaled, scaled**2 / 2], outcome == OUTCOMES, (total - own)[line], 1e-12))
    return found


_SPIES = [(counts, "count_with_noise"), (counts, "_plan"), (MomentCounter, "summarise")]
READINGS = [
    Reading("counts by level, and means", lambda run: _counts_by_level(run) + _means(run), _SPIES),
    Reading("counts up to some values", _counts_up_to_values, [(QuartileCounter, "_count")]),
]
