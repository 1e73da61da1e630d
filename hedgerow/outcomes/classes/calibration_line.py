"""Calibration slope and intercept: logistic regressions of the outcome on predicted log-odds.

The slope comes from `logit P(event) = a + slope * x`, and the intercept from
`logit P(event) = intercept + x`. Perfect calibration has slope 1 and intercept 0.
"""

import numpy as np

from hedgerow.data.schema import Target
from hedgerow.numerics import newton
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Estimate, Interval
from hedgerow.outcomes.classes.tally import Tally, bin_centres
from hedgerow.outcomes.families import Binomial, binned_loss
from hedgerow.storage.records import Floats

Coefficient = tuple[float, Interval | None]
UNDEFINED: Coefficient = (np.nan, None)


def slope(tally: Tally, target: Target, group_size: float) -> Coefficient:
    """The calibration slope of a target of two classes, with its 95% interval."""
    others, events = (np.flatnonzero(counts) for counts in tally.fine[-1])
    if not (len(others) and len(events) and others[0] < events[-1] and events[0] < others[-1]):
        return UNDEFINED  # the outcomes do not overlap, so the likelihood has no maximum
    log_odds = bin_centres(target, tally.fine.shape[-1])
    rows = tally.fine[-1].sum(axis=0)
    design = np.column_stack([np.ones_like(log_odds), log_odds - log_odds @ rows / rows.sum()])
    return _last_coefficient(tally, design, np.zeros_like(log_odds), group_size)


def intercept(tally: Tally, target: Target, group_size: float) -> Coefficient:
    """The calibration intercept of a target of two classes, with its 95% interval."""
    if not tally.fine[-1].any(axis=1).all():
        return UNDEFINED
    log_odds = bin_centres(target, tally.fine.shape[-1])
    return _last_coefficient(tally, np.ones((len(log_odds), 1)), log_odds, group_size)


def _last_coefficient(tally: Tally, design: Floats, offset: Floats, group_size: float) -> Coefficient:
    """Fits the tally's bins, and gives the last weight with Wald's interval. Groups widen that to the sandwich's."""
    used = np.flatnonzero(tally.fine[-1].any(axis=0))
    others, events = tally.fine[-1][:, used]
    fitted = newton.minimise(
        design[used], lambda scores: binned_loss(scores + offset[used], others, events), np.zeros(design.shape[1])
    )
    if not fitted.converged:
        return UNDEFINED
    weights, covariance = fitted.weights, fitted.covariance
    value, margin = float(weights[-1]), NORMAL_QUANTILE * float(np.sqrt(covariance[-1, -1]))
    if group_size > 1:
        gradients = _block_gradients(tally, design, Binomial().mean(design @ weights + offset))
        blocks = tally.blocks
        if blocks < 2:
            return value, None
        shifts = gradients @ covariance[-1] * blocks / (blocks - 1)
        margin = max(margin, Estimate(value, shifts, blocks, blocks).margin)
    return value, (value - margin, value + margin)


def _block_gradients(tally: Tally, design: Floats, fitted: Floats) -> Floats:
    """Each block's gradient of the log-likelihood, its rows set at their coarse bin's mean."""
    coarse = tally.coarse[:, -1]
    rows = tally.fine[-1].sum(axis=0).reshape(coarse.shape[-1], -1)
    share = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1)
    mean_fitted = (share * fitted.reshape(rows.shape)).sum(axis=1)
    mean_design = np.einsum("cf,cfk->ck", share, design.reshape(*rows.shape, -1))
    return np.asarray((coarse[:, 1] - coarse.sum(axis=1) * mean_fitted) @ mean_design)
