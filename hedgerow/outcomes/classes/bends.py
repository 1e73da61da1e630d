"""Whether a site's linear model leaves enough unexplained for a richer one to be worth fitting."""

import numpy as np
from scipy.special import ndtri

from hedgerow.storage.records import Floats, Integers

LEVEL = 0.05
NEARLY_CERTAIN = 0.35  # of the class frequencies' Brier score
MOST_PRODUCTS = 10**9


def worth_more(values: Floats, inputs: Floats, truth: Integers) -> bool:
    """Whether the labels are nearly free of noise, or the errors follow a bend in one input or a product of two.

    The latter are score tests, under Bonferroni's rule. A table too large for them is given the benefit of the doubt.
    """
    events = truth[:, None] == np.arange(values.shape[1])
    errors = (events - values)[:, events.any(axis=0)]
    if errors.shape[1] < 2:
        return False
    if (errors**2).sum() < NEARLY_CERTAIN * events.var(axis=0).sum() * len(truth):
        return True
    inputs = inputs[:, (inputs != inputs[0]).any(axis=0)]
    centred = (inputs - inputs.mean(axis=0)).astype(np.float32)
    errors = (errors - errors.mean(axis=0))[:, int(errors.shape[1] == 2) :].astype(np.float32)
    if not centred.size or errors.size * centred.shape[1] ** 2 > MOST_PRODUCTS:
        return bool(centred.size)
    bands = _bands(centred)
    tests = [_tests(each[None], bands, np.ones((len(each), 1), np.float32)).ravel() for each in errors.T]
    tests += [_tests(each[None], centred, centred)[np.tri(centred.shape[1], dtype=bool)] for each in errors.T]
    return bool((scores := np.concatenate(tests)).max() > -ndtri(LEVEL / 2 / len(scores)))


def _bands(centred: Floats) -> Floats:
    """Whether each input is within each of its fifths, less the straight line through that."""
    edges = np.quantile(centred, [0.2, 0.4, 0.6, 0.8], axis=0)
    within = (centred > edges[:, None]).sum(axis=0) == np.arange(5)[:, None, None]
    slopes = (within * centred).sum(axis=1, keepdims=True) / (centred**2).sum(axis=0)
    return np.hstack(list(within - within.mean(axis=1, keepdims=True) - slopes * centred))


def _tests(errors: Floats, left: Floats, right: Floats) -> Floats:
    """For each product of a left and a right column, its sum with the errors, in standard errors."""
    weighted = left.T * errors
    return np.asarray(np.abs(weighted @ right) / np.sqrt(weighted**2 @ right**2 + 1e-6))
