"""Whether a site's linear model leaves enough unexplained for a richer one to be worth fitting."""

import numpy as np
from scipy.special import ndtri

from hedgerow.storage.records import Floats, Integers

LEVEL = 0.05  # the chance of fitting a richer model for nothing
NEARLY_CERTAIN = 0.35  # of the class frequencies' Brier score
MOST_PRODUCTS = 10**9  # beyond which the tests would cost about as much as the richer model


def worth_more(values: Floats, inputs: Floats, truth: Integers) -> bool:
    """Says whether the labels are nearly free of noise, or the errors follow a bend in one input or a product of two.

    The latter are score tests, under Bonferroni's rule. A table too large for them is given the benefit of the doubt.

    Parameters
    ----------
    values
        The linear model's probabilities, as (rows, classes).
    inputs
        The standardised inputs, as (rows, inputs).
    truth
        Each row's class.
    """
    events = truth[:, None] == np.arange(values.shape[1])
    errors, variances = (each[:, events.any(axis=0)] for each in (events - values, values * (1 - values)))
    if errors.shape[1] < 2:
        return False
    if (errors**2).sum() < NEARLY_CERTAIN * events.var(axis=0).sum() * len(truth):
        return True
    inputs = inputs[:, (inputs != inputs[0]).any(axis=0)]
    centred = (inputs - inputs.mean(axis=0)).astype(np.float32)
    free = slice(1, None) if errors.shape[1] == 2 else slice(None)  # of two classes, one says it all
    if not centred.size or errors[:, free].size * centred.shape[1] ** 2 > MOST_PRODUCTS:
        return bool(centred.size)
    # With rare events, either the squared errors or the model's variances alone would make many false alarms.
    halves = errors - errors.mean(axis=0), (errors**2 + variances) / 2
    terms = list(zip(*(each.T[free].astype(np.float32) for each in halves), strict=True))
    bands, pairs = _bands(centred), np.tri(centred.shape[1], dtype=bool)
    tests = [_tests(own, spread, bands, np.ones((len(truth), 1), np.float32)).ravel() for own, spread in terms]
    tests += [_tests(own, spread, centred, centred)[pairs] for own, spread in terms]
    statistics = np.concatenate(tests)
    return bool(statistics.max() > -ndtri(LEVEL / 2 / len(statistics)))


def _bands(centred: Floats) -> Floats:
    """Whether each input is within each of its fifths, less the straight line through that."""
    edges = np.quantile(centred, [0.2, 0.4, 0.6, 0.8], axis=0)
    within = (centred > edges[:, None]).sum(axis=0) == np.arange(5)[:, None, None]
    slopes = (within * centred).sum(axis=1, keepdims=True) / (centred**2).sum(axis=0)
    return np.hstack(list(within - within.mean(axis=1, keepdims=True) - slopes * centred))


def _tests(errors: Floats, variances: Floats, left: Floats, right: Floats) -> Floats:
    """For each product of a left and a right column, its sum with the errors, in standard errors."""
    return np.asarray(np.abs((left.T * errors) @ right) / np.sqrt((left.T**2 * variances) @ right**2 + 1e-6))
