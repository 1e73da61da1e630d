"""The gradients of the ridge regressions: the default's network, the head of `tabfedsl`, and the linear baseline."""

from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.disclosure.reading import Fits, Reading, Sums, of_fits
from benchmarks.disclosure.runs import Run
from benchmarks.disclosure.wire import Exchange
from hedgerow.exchange.clipping import within
from hedgerow.models.rvfl.fit import tuning
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.regression.descent import Descent
from hedgerow.regression.following import Follower
from hedgerow.regression.gradients import Regression

BASELINE = "linear model"
SPIES = [(Regression, "totals"), (tuning, "find_pairs")]


def _gradients(of_baseline: bool, run: Run) -> list[Sums | Fits]:
    by_design = defaultdict(list)
    for exchange in run.recording.exchanges:
        if exchange.arguments("totals"):  # the tag names the design, and tells the fit without unlabelled rows apart
            by_design[exchange.tag].append(exchange)
    chosen = [own for tag, own in by_design.items() if tag.startswith(BASELINE) == of_baseline]
    return [found for exchanges in chosen for found in _of_design(run, exchanges)]


def _of_design(run: Run, exchanges: list[Exchange]) -> list[Sums | Fits]:
    regression, _ = exchanges[0].arguments("totals")[run.reader]
    features = _features(run, regression)
    steps, squares = [], features**2
    for exchange in exchanges:
        calls = exchange.arguments("totals")
        regression, state = calls[run.reader]
        is_following = isinstance(regression, Follower)
        if is_following and regression.share == 1:  # a baseline's difference from its fold, in which the labels cancel
            continue
        of_model = regression.model.state if is_following else state
        scales, slopes = regression.scales(state), _slopes(of_model, of_model.trial @ features.T)
        slopes *= within(np.abs(slopes), of_model.limits()[0]) * within(np.sqrt(squares @ scales.features**2), 1)
        total = (exchange.total[0][0] - exchange.terms[run.reader][0][0]) / scales.gradient
        noise = run.noise_left * (exchange.release.noise / scales.gradient) ** 2
        read = {site: _read(own) for site, (own, _) in calls.items()}
        if is_following:
            total -= sum(_by_other_weights(*call) for site, call in calls.items() if site != run.reader)
            read = {site: own - regression.share for site, own in read.items()}
        steps.append((Sums(features, slopes, total, noise), read))
    return of_fits(run, steps) if steps else []


def _by_other_weights(fold: Follower, state: Descent) -> np.ndarray:
    """The part of a fold's difference that comes from its weights not being the model's. The reader is told it."""
    slopes = fold.slopes(fold, state) - fold.read().among_kept * fold.slopes(*fold.model)
    return fold.gradient(slopes)[0]


def _pairs(run: Run) -> list[Sums | Fits]:
    """The residuals times the product of each pair of numbers, by which a large table's network is tuned."""
    steps = []
    for exchange in run.recording.tagged("network, pairs"):
        calls = exchange.arguments("find_pairs")
        (regression, _, state), network, _ = calls[run.reader]
        inputs = inputs_of(run.result.model.schema, network.scaling)
        numbers = inputs.encode(run.rows)[: inputs.numbers].astype(float)
        numbers *= within(np.sqrt((numbers**2).mean(axis=0)), tuning.LONGEST_INPUTS)
        first, second = np.triu_indices(len(numbers), 1)
        slopes = (_slopes(state, state.weights @ _features(run, regression).T) / state.limits()[0]).clip(-1, 1)
        total, noise = exchange.total[0][0] - exchange.terms[run.reader][0][0], exchange.release.noise**2
        read = {site: _read(fit.regression) for site, (fit, *_) in calls.items()}
        steps.append((Sums((numbers[first] * numbers[second]).T, slopes, total, run.noise_left * noise), read))
    return of_fits(run, steps)


def _features(run: Run, regression: Regression) -> np.ndarray:
    return np.column_stack([regression.design.features(run.rows), np.ones(len(run.rows))]) - regression.layout.means


def _slopes(state: Descent, scores: np.ndarray) -> np.ndarray:
    return np.array([state.guard.loss(scores, np.full(scores.shape[1], outcome)).gradient[0] for outcome in (0, 1)])


def _read(regression: Regression) -> np.ndarray:
    return regression.training[regression.task.known[:, 0]]


READINGS = [
    Reading("the model's gradients", lambda run: _gradients(False, run) + _pairs(run), SPIES),
    Reading("the baseline's gradients", partial(_gradients, True), SPIES),
]
