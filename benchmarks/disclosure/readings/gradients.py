"""The gradients of the ridge regressions: the default's network, the head of `tabfedsl`, and the linear baseline."""

from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.disclosure.reading import Fits, Reading, Sums, of_fits
from benchmarks.disclosure.runs import Run
from benchmarks.disclosure.wire import Exchange
from hedgerow.exchange.clipping import within
from hedgerow.regression.gradients import Regression

BASELINE = "linear model"
SPIES = [(Regression, "totals")]


def _gradients(of_baseline: bool, run: Run) -> list[Sums | Fits]:
    by_design = defaultdict(list)
    for exchange in run.recording.exchanges:
        for regression, _ in list(exchange.arguments("totals").values())[:1]:
            by_design[regression.design.name].append(exchange)
    chosen = [own for name, own in by_design.items() if (name == BASELINE) == of_baseline]
    return [found for exchanges in chosen for found in _of_design(run, exchanges)]


def _of_design(run: Run, exchanges: list[Exchange]) -> list[Sums | Fits]:
    regression, _ = exchanges[0].arguments("totals")[run.reader]
    features = np.column_stack([regression.design.features(run.rows), np.ones(len(run.rows))]) - regression.layout.means
    steps, squares = [], features**2
    for exchange in exchanges:
        calls = exchange.arguments("totals")
        regression, state = calls[run.reader]
        scales, scores = regression.scales(state), state.trial @ features.T
        slopes = np.array([state.guard.loss(scores, np.full(len(features), y)).gradient[0] for y in (0, 1)])
        slopes *= within(np.abs(slopes), state.limits()[0]) * within(np.sqrt(squares @ scales.features**2), 1)
        total = (exchange.total[0][0] - exchange.terms[run.reader][0][0]) / scales.gradient
        noise = run.noise_left * (exchange.release.noise / scales.gradient) ** 2
        read = {site: own.training[own.task.known[:, 0]] for site, (own, _) in calls.items()}
        steps.append((Sums(features, slopes, total, noise), read))
    return of_fits(run, steps)


READINGS = [
    Reading("the model's gradients", partial(_gradients, False), SPIES),
    Reading("the baseline's gradients", partial(_gradients, True), SPIES),
]
