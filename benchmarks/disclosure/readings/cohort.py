"""What the sites learn of a cohort table by outcome: its counts by level, its means and its quartiles.

Three sites compare their totals in secret, so the reader has only the brackets that the searches end with. Two sites,
and sites without noise, compare them in the open, and the reader has the totals themselves.
"""

import numpy as np

from benchmarks.disclosure.reading import OUTCOMES, Reading, Sums
from benchmarks.disclosure.runs import TARGET, Run
from benchmarks.disclosure.wire import Call
from hedgerow.jobs.describe import counts
from hedgerow.jobs.describe.moments import NOISE_PER_ROW, MomentCounter
from hedgerow.jobs.describe.quartiles import SHARES, QuartileCounter

LINES = {0: 1, 1: 2}  # each outcome's line of the table, after that of everyone


def _calls(run: Run, name: str) -> list[Call]:
    return [call for call in run.recording.calls if call.name == name and call.result is not None]


def _counts_by_level(run: Run) -> list[Sums]:
    """Counts that were compared in secret are known only as they are published, and the folder's reading has them."""
    found = []
    for tag in ("cells that reach the floor", "counts by subgroup", "rounded counts"):
        for exchange in run.recording.tagged(tag)[:1]:
            (lines, variables, *_), *_ = (call.arguments for call in exchange.calls if call.site == run.reader)
            table = run.study.table(run.known, lines.table.settings)
            flags = [np.eye(each.slots)[each.slots_of(table)] for each in variables]
            is_read = np.repeat([each.name != TARGET for each in variables], [1 + each.slots for each in variables])
            features = np.hstack([np.c_[1 - own[:, -1], own] for own in flags])
            is_sent = np.ones((len(lines), len(is_read)), bool)
            if "count_rows" in (call.name for call in exchange.calls):
                cells = exchange.arguments("count_rows")[run.reader][2]
                is_sent = np.hstack([each.large for each in cells]) & lines.are_named[:, None]
            totals = np.zeros(is_sent.shape)
            totals[is_sent] = exchange.total - exchange.terms[run.reader]
            noise = 0.0 if tag == "counts by subgroup" else run.noise_left * lines.noise**2
            for outcome, line in LINES.items():
                used = is_read & is_sent[line]
                found.append(Sums(features[:, used], outcome == OUTCOMES, totals[line, used], noise))
    return found


def _means(run: Run) -> list[Sums]:
    if run.recording.tagged("means and deviations"):
        return _open_means(run)
    found = []
    for name, brackets in {call.arguments[0].name: call.result for call in _calls(run, "_narrow")}.items():
        for outcome, line in LINES.items():
            digit = 10.0 ** -brackets.decimals[line]
            mean = brackets.centres[line] + digit * brackets.means[line].mean()
            deviation = digit * brackets.deviations[line].mean()
            if deviation and not np.ptp(brackets.means[line]):
                own, scaled = ((rows[name].to_numpy(float) - mean) / deviation for rows in (run.labelled, run.known))
                own, rows = own[run.labelled[TARGET] == outcome], _size(run, outcome)
                widths = rows * digit * np.array([1, 2]) / deviation
                totals = np.array([0, -1]) - np.nansum([own, own**2 - 1], axis=1)
                features = np.nan_to_num(np.c_[scaled, scaled**2 - 1])
                found.append(Sums(features, outcome == OUTCOMES, totals, widths**2 / 12))
    return found


def _size(run: Run, outcome: int) -> int:
    return run.result.cohort.by[TARGET][outcome].rows or 1


def _open_means(run: Run) -> list[Sums]:
    """A reader can solve the open comparisons for the sums from which they were made."""
    terms: dict[str, dict[int, Call]] = {}
    for call in _calls(run, "_sums"):
        terms.setdefault(call.arguments[0].name, {})[call.site] = call
    searched = {call.arguments[0].name: call.arguments[1].open for call in reversed(_calls(run, "_narrow"))}
    found = []
    for name, calls in terms.items():
        counter, origins, scales, *_ = calls[run.reader].arguments
        total = sum(call.result for site, call in calls.items() if site != run.reader)
        noise = run.noise_left * (counter.lines.noise * NOISE_PER_ROW) ** 2 + 1e-12
        for outcome, line in LINES.items():
            scaled = np.nan_to_num((run.known[name].to_numpy(float) - origins[line]) / scales[line])
            if searched[name][line]:
                totals = total[line, 1:] / [scales[line], 2 * scales[line] ** 2]
                found.append(Sums(np.c_[scaled, scaled**2 / 2], outcome == OUTCOMES, totals, noise))
    return found


def _quartiles(run: Run) -> list[Sums]:
    if run.recording.tagged("quartiles"):
        return _open_counts_up_to_values(run)
    found = []
    for name, quartiles in {call.arguments[0].name: call.result for call in _calls(run, "find")}.items():
        for outcome, line in LINES.items():
            values, own = quartiles.values[line], run.labelled[run.labelled[TARGET] == outcome]
            if not np.isnan(values).any():
                known, own = (rows[[name]].to_numpy(float) for rows in (run.known, own))
                known_below, own_below = (
                    (x < values) + (x == values) / 2 - SHARES * ~np.isnan(x) for x in (known, own)
                )
                noise = 0.25 + (_size(run, outcome) * (known == values).mean(axis=0)) ** 2 / 12
                found.append(Sums(known_below, outcome == OUTCOMES, -own_below.sum(axis=0), noise))
    return found


def _open_counts_up_to_values(run: Run) -> list[Sums]:
    found = []
    for exchange in run.recording.tagged("quartiles"):
        counter, places, cuts, _ = exchange.arguments("_count_passed")[run.reader]
        values = counter._in_steps(run.known[counter.name].to_numpy(float))[:, None]
        totals = np.split(exchange.total - exchange.terms[run.reader], np.cumsum([len(own) for own in cuts])[:-1])
        noise, seen = run.noise_left * counter.lines.noise**2, set()
        for (line, quartile), own_cuts, total in zip(places, cuts, totals, strict=True):
            if line in LINES.values() and len(own_cuts) > 1 and (line, own_cuts.tobytes()) not in seen:
                seen.add((line, own_cuts.tobytes()))
                features, total = (values <= own_cuts) - SHARES[quartile] * ~np.isnan(values), -total / 4
                if not noise:  # so that a stretch that holds nobody is an entry of its own
                    features, total = np.diff(features), np.diff(total)
                found.append(Sums(features, line - 1 == OUTCOMES, total, noise))
    return found


_OF_COUNTS = [(counts, "find_large_cells"), (counts, "count_rows")]
_OF_MEANS = [(MomentCounter, "_narrow"), (MomentCounter, "_sums")]
READINGS = [
    Reading("counts by level, and means", lambda run: _counts_by_level(run) + _means(run), _OF_COUNTS + _OF_MEANS),
    Reading("counts up to some values", _quartiles, [(QuartileCounter, "_count_passed"), (QuartileCounter, "find")]),
]
