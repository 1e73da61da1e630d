"""The gradients of `glm`: those of its rough fits and folds, and the exact one at its estimate."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.disclosure.reading import OUTCOMES, Fits, Reading, Sums, of_fits
from benchmarks.disclosure.runs import TARGET, Run
from hedgerow.data.encoding import Rows
from hedgerow.numerics.sums import narrowed
from hedgerow.regression.design import design_matrix
from hedgerow.regression.rough import RoughRegression

EXACT = 1e-12  # a variance, since a sum of residuals is no count


def _inputs(run: Run, rows: Rows) -> np.ndarray:
    model = run.result.model
    return design_matrix(model.schema, rows, model.predictor.terms, unknown_as_average=True)


def _gradient(run: Run, weights: np.ndarray, total: np.ndarray, noise: float) -> Sums:
    """Describe a gradient. Each site has an intercept of its own, which takes up the mean of its rows' inputs."""
    inputs, equation = _inputs(run, run.rows), run.result.model.predictor.equations[0]
    is_complete = _is_complete(run, run.known)
    risks = expit(inputs @ weights + equation.level)
    for home in np.unique(run.homes):
        curvatures = (risks * (1 - risks) * is_complete * (run.homes == home))[: run.people]
        inputs[run.homes == home] -= curvatures @ inputs[: run.people] / max(curvatures.sum(), 1e-9)
    return Sums(inputs * is_complete[:, None], risks - OUTCOMES, total, noise)


def _is_complete(run: Run, frame: np.ndarray) -> np.ndarray:
    schema = run.result.model.schema
    return frame[[column.name for column in (*schema.numeric, *schema.categorical)]].notna().all(axis=1).to_numpy()


def of_estimates(run: Run) -> Sums:
    """At the published estimate the gradient vanishes, so the other sites' term is minus the reader's own."""
    own, weights = run.labelled[_is_complete(run, run.labelled)], run.result.model.predictor.equations[0].weights
    inputs, outcomes = _inputs(run, run.encoded(own)), own[TARGET].to_numpy()
    residuals = np.zeros(len(own))
    if 0 < outcomes.sum() < len(own):
        level = brentq(lambda level: (outcomes - expit(inputs @ weights + level)).sum(), -1e4, 1e4)
        residuals = outcomes - expit(inputs @ weights + level)
    return _gradient(run, weights, residuals @ inputs, EXACT)


def _rough_steps(run: Run) -> list[Sums | Fits]:
    steps = []
    for exchange in run.recording.tagged("noisy regression step"):
        calls = exchange.arguments("_own_sums")
        regression, fit = calls[run.reader]
        total = (exchange.total[0] - exchange.terms[run.reader][0]) * fit.residual
        noise = run.noise_left * (exchange.release.noise * fit.residual) ** 2 + EXACT
        plain = _gradient(run, fit.weights, total, noise)
        at_sites = {site: own.sample.func.__self__ for site, (own, _) in calls.items()}
        read = {site: own.used[own.task.known[:, 0]] for site, own in at_sites.items()}
        steps.append((Sums(plain.features @ regression.basis, plain.factors, total, noise), read))
    return of_fits(run, steps)


def _last_sums(run: Run) -> list[Sums]:
    found = []
    for exchange in run.recording.tagged("regression errors")[-1:]:
        total, own = (narrowed(each).likelihood.gradient for each in (exchange.total, exchange.terms[run.reader]))
        found.append(_gradient(run, run.result.model.predictor.equations[0].weights, total - own, EXACT))
    return found


READINGS = [
    Reading("rough fits and their folds", _rough_steps, [(RoughRegression, "_own_sums")]),
    Reading("the exact gradient", _last_sums),
]
