"""Turns the tallies of classes into the plain numbers of metrics.json. docs/metrics.md defines every key."""

import numpy as np

from hedgerow.data.schema import Schema, Target
from hedgerow.disclosure.floor import Floor
from hedgerow.numerics import intervals, newton
from hedgerow.numerics.intervals import (
    NORMAL_QUANTILE,
    Estimate,
    Interval,
    Json,
    Scored,
    divide,
    leave_out,
    plain,
    ratio,
)
from hedgerow.outcomes.base import FEW_EVENTS, ScoreTotals
from hedgerow.outcomes.classes import roc, tables
from hedgerow.outcomes.classes.tally import ClassDetail, ClassTally, bin_centres
from hedgerow.outcomes.families import Binomial, binned_loss
from hedgerow.storage.records import Floats, Integers

_DECISIONS = ("sensitivity", "specificity", "ppv", "npv")
ValueAndInterval = tuple[float, Interval | None]
UNDEFINED: ValueAndInterval = (np.nan, None)


def read_totals(schema: Schema, totals: ScoreTotals, whole_network: bool, floor: int) -> Json:
    """The scores of a site's totals or, with the curves and tables, of the network's."""
    by_target, matches = totals.details
    size = totals.group_size
    read: Json = {"scores": {}, "all_targets": match_scores(matches, size, floor)}
    if whole_network:
        read["details"] = {}
    for place, (target, tally, detail) in enumerate(zip(schema.targets, totals.tallies, by_target, strict=True)):
        scores = read["scores"][target.name] = target_scores(headline(tally, size), tally, detail, target, size)
        if whole_network:
            within, models = auc_within_sites(totals, place), {"model": totals.tallies, **totals.baselines}
            scores["auc_within_sites"] = plain(within.value)
            scores["intervals"]["auc_within_sites"] = intervals.plain_interval(intervals.share_interval(within))
            if len(target.classes) == 2 and tables.hidden_classes(detail, floor).any():
                scores |= dict.fromkeys(("events", *_DECISIONS))
                scores["intervals"] |= dict.fromkeys(_DECISIONS)
            step = floor * size if floor > 1 else 1  # the histograms count rows, so a group has its mean size here
            curves = {name: roc.roc(each[place], step) for name, each in models.items() if name != "majority"}
            read["details"][target.name] = tables.details(tally, detail, target, curves, floor)
    return read


def auc_within_sites(totals: ScoreTotals, place: int) -> Estimate:
    """The mean of the sites' own AUCs for the target at this place."""
    return roc.auc_within_sites(totals.within_site[place], totals.tallies[place].blocks, totals.group_size)


def headline(tally: ClassTally, group_size: float) -> dict[str, Estimate]:
    """The scores on which models are compared."""
    rows = tally.rows.sum(axis=1)
    recalls = divide(leave_out(tally.correct), leave_out(tally.rows))
    units = (roc.minority(tally) or int(rows.sum())) / group_size
    return {
        "accuracy": ratio(tally.correct.sum(axis=1), rows, group_size),
        "balanced_accuracy": intervals.macro_average(recalls, tally.blocks, units),
        "auc": roc.auc(tally, group_size),
        "brier": ratio(tally.brier, rows, group_size),
        "log_loss": ratio(tally.log_loss, rows, group_size),
    }


def bracket(estimates: dict[str, Estimate], tally: ClassTally, group_size: float) -> Scored:
    """Each headline score with the kind of interval that suits it."""
    chosen = {
        "accuracy": intervals.count_interval(estimates["accuracy"], group_size),
        "balanced_accuracy": _balanced_interval(estimates["balanced_accuracy"], tally, group_size),
        "auc": intervals.share_interval(estimates["auc"]),
        "brier": intervals.loss_interval(estimates["brier"]),
        "log_loss": intervals.loss_interval(estimates["log_loss"]),
    }
    return {name: (estimates[name].value, interval) for name, interval in chosen.items()}


def target_scores(
    estimates: dict[str, Estimate], tally: ClassTally, detail: ClassDetail, target: Target, group_size: float
) -> Json:
    """All of one target's scores with their intervals, given the `headline` estimates."""
    rows = tally.rows.sum(axis=0)
    binary, present = len(rows) == 2, rows[rows > 0]
    scored = {
        **bracket(estimates, tally, group_size),
        "hamming_loss": _share((tally.rows - tally.correct).sum(1), tally.rows.sum(1), group_size),
        **(_decisions(tally, target.positive, group_size) if binary else {}),
        "calibration_slope": calibration_slope(tally, target, group_size),
        "calibration_intercept": calibration_intercept(tally, target, group_size),
    }
    _, expected, observed = detail.reliability
    return {
        "rows": int(rows.sum()),
        "events": int(rows[target.positive]) if binary else None,
        "few_events": bool(len(present) < 2 or present.min() / group_size < FEW_EVENTS),
        "mean_probability": plain(float(divide(expected.sum(), rows.sum()))),
        "calibration_error": plain(float(divide(np.abs(expected - observed).sum(), rows.sum()))),
        **intervals.with_intervals(scored),
    }


def match_scores(matches: Integers, group_size: float, floor: int) -> Json:
    """Scores over all the targets at once, from `count_details`."""
    labels, wrong, complete, exact, semi_exact = matches
    hamming = ratio(wrong, labels, group_size)  # a row's labels are not independent trials
    scored = {
        "hamming_loss": (hamming.value, intervals.share_interval(hamming)),
        "exact_match": _share(exact, complete, group_size),
        "semi_exact_match": _share(semi_exact, complete, group_size),
    }
    few = Floor(floor).is_small(complete.sum() / group_size)
    if few:
        scored |= dict.fromkeys(("exact_match", "semi_exact_match"), (np.nan, None))
    return {
        "labels": int(labels.sum()),
        "complete_rows": None if few else int(complete.sum()),
        **intervals.with_intervals(scored),
    }


def _share(above: Integers, below: Integers, group_size: float) -> ValueAndInterval:
    estimate = ratio(above, below, group_size)
    return estimate.value, intervals.count_interval(estimate, group_size)


def _balanced_interval(estimate: Estimate, tally: ClassTally, group_size: float) -> Interval | None:
    """Gives the interval of the balanced accuracy.

    Combined Wilson intervals suit a few classes, but fall short for many small ones, which the jackknife suits.
    """
    recalls = [_share(*each, group_size) for each in zip(tally.correct.T, tally.rows.T, strict=True) if each[1].any()]
    combined, jackknife = intervals.mean_interval(recalls), intervals.share_interval(estimate)
    if combined is None or jackknife is None or len(recalls) <= 2:
        return combined
    return min(combined[0], jackknife[0]), max(combined[1], jackknife[1])


def _decisions(tally: ClassTally, positive: int, group_size: float) -> Scored:
    events, found = tally.rows[:, positive], tally.correct[:, positive]
    others, cleared = tally.rows[:, 1 - positive], tally.correct[:, 1 - positive]
    return {
        "sensitivity": _share(found, events, group_size),
        "specificity": _share(cleared, others, group_size),
        "ppv": _share(found, found + others - cleared, group_size),
        "npv": _share(cleared, cleared + events - found, group_size),
    }


def calibration_slope(tally: ClassTally, target: Target, group_size: float) -> ValueAndInterval:
    """Fits `logit P(event) = a + slope * x` on the predicted log-odds x, and gives the slope with its 95% interval.

    It is 1 under perfect calibration. Of more than two classes, the event is that the top class is right.
    """
    others, events = (np.flatnonzero(counts) for counts in tally.fine[-1])
    if not (len(others) and len(events) and others[0] < events[-1] and events[0] < others[-1]):
        return UNDEFINED  # the outcomes do not overlap, so the likelihood has no maximum
    log_odds = bin_centres(target, tally.fine.shape[-1])
    rows = tally.fine[-1].sum(axis=0)
    design = np.column_stack([np.ones_like(log_odds), log_odds - log_odds @ rows / rows.sum()])
    return _last_coefficient(tally, design, np.zeros_like(log_odds), group_size)


def calibration_intercept(tally: ClassTally, target: Target, group_size: float) -> ValueAndInterval:
    """Fits `logit P(event) = intercept + x` likewise. The intercept is 0 under perfect calibration."""
    if not tally.fine[-1].any(axis=1).all():
        return UNDEFINED
    log_odds = bin_centres(target, tally.fine.shape[-1])
    return _last_coefficient(tally, np.ones((len(log_odds), 1)), log_odds, group_size)


def _last_coefficient(tally: ClassTally, design: Floats, offset: Floats, group_size: float) -> ValueAndInterval:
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


def _block_gradients(tally: ClassTally, design: Floats, fitted: Floats) -> Floats:
    """Each block's gradient of the log-likelihood, its rows set at their coarse bin's mean."""
    coarse = tally.coarse[:, -1]
    rows = tally.fine[-1].sum(axis=0).reshape(coarse.shape[-1], -1)
    share = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1)
    mean_fitted = (share * fitted.reshape(rows.shape)).sum(axis=1)
    mean_design = np.einsum("cf,cfk->ck", share, design.reshape(*rows.shape, -1))
    return np.asarray((coarse[:, 1] - coarse.sum(axis=1) * mean_fitted) @ mean_design)
