"""One last noisy sum, of the held-out rows. It calibrates the model, and scores it with the noise in the intervals."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy  # which imports `optimize` only when it is used
from scipy.special import expit, logit

from hedgerow.data.coded import HELD_OUT_SHARE
from hedgerow.data.schema import Target
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import Noisy, RowTerms, noisy_sum
from hedgerow.exchange.site import Site
from hedgerow.models.private.basis import INTERCEPT
from hedgerow.models.private.predictor import PrivatePredictor
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.regression import targets_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Integers

# The scores are counted in as many bins as leave this many deviations of the noise in each, within these limits.
ROWS_PER_BIN, FEW_BINS, MOST_BINS = 10, 6, 16
LEAST_SPREAD = 0.05  # so that a model that has learned nothing still has bins of some width
DRAWS = 2000  # for an interval
# The calibration's prior: the deviations of its shift and of its log slope, and the shift that a class's lead needs.
SHIFT_SD, LOG_SLOPE_SD, USUAL_LEAD_SHIFT = 0.5, 0.4, -0.4
ERROR_SD = 0.05  # the prior deviation of a number's mean error, in standard deviations of its labels
FINE_ROWS = 50  # with this many deviations of the noise in labels, errors are counted in twice as many sizes
SMALLEST_ERROR = 1 / 8  # standard deviations: the end of the first bin of sizes
CLEAR = 2.5  # deviations of the noise, past which a count of errors is taken as real
COVERAGE = 0.9  # of a number's prediction interval
FARTHEST = 3.0  # standard deviations, to which an error is drawn in for their mean
Counter = Callable[[RowTerms, str], Noisy]  # adds up the held-out rows' terms, under a tag
Scored = tuple[PrivatePredictor, Json]


def calibrate_and_score(
    site: Site,
    task: Task,
    predictor: PrivatePredictor,
    spread: float,
    noise: float,
    share: float,
    threshold: float | None,
) -> Scored:
    """Count the held-out rows by their predictions, with noise, and calibrate and score the model from those counts.

    Parameters
    ----------
    site, task
        The network, and this site's rows and labels.
    predictor, spread
        The fitted model, and about the standard deviation of its scores.
    noise
        The deviation that a count would have if the whole budget were spent on it.
    share
        The share of the budget that the fit has spent on the other rows, and that these therefore have left.
    threshold
        The probability from which the positive class is predicted, if that is not a half.

    Returns
    -------
    predictor, scores
        The calibrated model, and its scores with their 95% intervals.
    """
    target, sd = targets_of(task.schema)[0], noise / share**0.5

    def counted(terms: RowTerms, tag: str) -> Noisy:
        return noisy_sum(site, Release(tag, "counts", sensitivity=1, budget_share=share, part="held out"), terms)

    if target.kind == "number":
        return _number(counted, task, predictor, target, sd)
    bins = int(np.clip(_held_out(target) / (ROWS_PER_BIN * sd), FEW_BINS, MOST_BINS))
    spread = max(spread, LEAST_SPREAD)
    if len(target.classes) == 2:
        return _two_classes(counted, task, predictor, target, spread, bins, threshold or 0.5)
    return _more_classes(counted, task, predictor, target, spread, bins)


def _two_classes(
    counted: Counter,
    task: Task,
    predictor: PrivatePredictor,
    target: Target,
    spread: float,
    bins: int,
    threshold: float,
) -> Scored:
    """Count the rows of each class, in equal bins of the log-odds of the second."""
    cut = float(logit(threshold if target.positive else 1 - threshold))
    width = (2 + bins / 5) * spread / (bins - 2)  # more bins reach further, and the outer two are open
    edges = predictor.weights[-1, 0] * INTERCEPT + width * (np.arange(bins - 1) - (bins - 2) / 2)
    edges += (cut - edges[0] + width / 2) % width - width / 2  # so that no bin straddles the threshold
    middles = np.append(edges - width / 2, edges[-1] + width / 2)

    def cells(rows: slice) -> tuple[Integers, Floats]:
        places = np.searchsorted(edges, predictor.scores(task.rows[rows]), side="right")
        return places + bins * (task.labels[rows] == 1), task.known[rows].astype(np.float64)

    noisy = counted(RowTerms.of_cells(cells, 2 * bins), "scores by class")
    misses, hits = noisy.values.reshape(2, bins)
    shift, slope = _calibration(middles, misses, hits, noisy.sd, 0.0)
    above = np.clip((middles - (cut - shift) / slope) / width + 0.5, 0, 1)
    tie = 0.5 + min(slope * width / 12, 0.2)  # within a bin too, the second class tends to score higher

    def scores(totals: Floats) -> dict[str, Floats]:
        first, second = totals[:, :bins], totals[:, bins:]
        sizes = np.maximum([first.sum(axis=1), second.sum(axis=1)], 1)
        right = np.array([first @ (1 - above), second @ above])
        recalls = (right / sizes).clip(0, 1)
        return {
            "accuracy": right.sum(axis=0) / sizes.sum(axis=0),
            "balanced_accuracy": recalls.mean(axis=0),
            "auc": (second * (first.cumsum(axis=1) - (1 - tie) * first)).sum(axis=1) / sizes.prod(axis=0),
            "sensitivity": recalls[target.positive],
            "specificity": recalls[1 - target.positive],
        }

    return _rescaled(predictor, shift, slope), _estimates(scores, noisy.values[:, 0], noisy.sd, target, (0, 1))


def _more_classes(
    counted: Counter, task: Task, predictor: PrivatePredictor, target: Target, spread: float, bins: int
) -> Scored:
    """Count the rows predicted wrongly and rightly, by the likeliest class's lead, and by their true class."""
    classes, width, half = len(target.classes), 3 * spread / bins, 0.5**0.5  # a row adds `half` in two places

    def cells(rows: slice) -> tuple[Integers, Floats]:
        found, labels = predictor.scores(task.rows[rows]), task.labels[rows, 0]
        leads = np.diff(np.sort(found, axis=1)[:, -2:])[:, 0]
        places = np.column_stack([np.minimum(leads // width, bins - 1), bins + np.maximum(labels, 0)]).astype(np.int64)
        return 2 * places + (found.argmax(axis=1) == labels)[:, None], half * task.known[rows]

    noisy = counted(RowTerms.of_cells(cells, 2 * (bins + classes)), "scores by class")
    noisy = replace(noisy, values=noisy.values / half, sd=noisy.sd / half)
    wrong, right = noisy.values.reshape(-1, 2)[:bins].T
    _, slope = _calibration(width * (np.arange(bins) + 0.5), wrong, right, noisy.sd, USUAL_LEAD_SHIFT)

    def scores(totals: Floats) -> dict[str, Floats]:
        by_lead, by_class = np.split(totals.reshape(len(totals), -1, 2), [bins], axis=1)
        fewer = (by_class if classes <= bins else by_lead).sum(axis=1)
        return {
            "accuracy": fewer[:, 1] / np.maximum(fewer.sum(axis=1), 1),
            "balanced_accuracy": (by_class[..., 1] / np.maximum(by_class.sum(axis=2), 1)).clip(0, 1).mean(axis=1),
        }

    return _rescaled(predictor, 0, slope), _estimates(scores, noisy.values[:, 0], noisy.sd, target, (0, 1))


def _number(counted: Counter, task: Task, predictor: PrivatePredictor, target: Quantity, sd: float) -> Scored:
    """Count the errors and the labels by their size in standard deviations, and add up the errors."""
    ratio = 2**0.5 if _held_out(target) > FINE_ROWS * sd else 2.0
    edges = ratio ** np.arange(
        np.log(SMALLEST_ERROR) / np.log(ratio), np.log((target.high - target.low) / target.scale) / np.log(ratio)
    )
    ends = np.concatenate([[0], edges, [ratio * edges[-1]]])
    bins, weights = len(ends) - 1, np.array([0.8, 0.48, 0.36])  # a vector of length 1

    def cells(rows: slice) -> tuple[Integers, Floats]:
        labels = np.nan_to_num(task.labels[rows, 0])
        errors = labels - predictor.predict(task.schema, task.rows[rows])[0][:, 0]
        sizes = np.searchsorted(edges, np.abs([errors, labels])) + np.array([[0], [bins]])
        values = np.column_stack([np.ones((len(errors), 2)), errors.clip(-FARTHEST, FARTHEST) / FARTHEST])
        return np.column_stack([*sizes, np.full(len(errors), 2 * bins)]), values * weights * task.known[rows]

    noisy = counted(RowTerms.of_cells(cells, 2 * bins + 1), "sizes of the errors")
    divisors = np.repeat(weights, [bins, bins, 1])
    totals, noise = noisy.values[:, 0] / divisors, noisy.sd / divisors
    by_size, sds = totals[:-1].reshape(2, bins), noise[[0, bins], None]
    # Noise in the empty bins of large errors would swamp the squares, so only those near a clear count are read.
    last = np.maximum(((by_size > CLEAR * sds) * np.arange(bins)).max(axis=1), 1)
    middles = (ends[:-1] + ends[1:]) / 2

    def scores_up_to(beyond: int) -> Callable[[Floats], dict[str, Floats]]:
        def scores(totals: Floats) -> dict[str, Floats]:
            counts = totals[:, :-1].reshape(-1, 2, bins) * (np.arange(bins) <= last[:, None] + beyond)
            shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
            errors, labels = np.maximum(shares @ middles**2, 1e-6).T
            sizes = np.maximum(shares[:, 0] @ middles, 0)
            return {"rmse": target.scale * errors**0.5, "mae": target.scale * sizes, "r2": 1 - errors / labels}

        return scores

    found = _estimates(scores_up_to(0), totals, noise, target, (-1, np.inf))
    farthest = np.searchsorted(edges, max(target.high - target.centre, target.centre - target.low) / target.scale)
    # But the intervals allow for larger errors that the noise hides, as far out as the target's range.
    for beyond in range(1, max(farthest - last.min(), 3 if ratio < 2 else 1) + 1):
        wider = _estimates(scores_up_to(beyond), totals, noise, target, (-1, np.inf))["intervals"]
        found["intervals"] = {
            key: [min(own[0], wider[key][0]), max(own[1], wider[key][1])] for key, own in found["intervals"].items()
        }
    kept = np.maximum(by_size[0], 0)[: last[0] + 2] + 1e-9
    reach = float(np.interp(COVERAGE, np.append(0, kept.cumsum()) / kept.sum(), ends[: len(kept) + 1]))
    error, uncertainty = FARTHEST * totals[-1] / _held_out(target), FARTHEST * noise[-1] / _held_out(target)
    shift = error / (1 + (uncertainty / ERROR_SD) ** 2)
    return replace(_rescaled(predictor, shift, 1), reach=reach), found


def _held_out(target: Target | Quantity) -> int:
    """About how many labels are held out."""
    return max(round(HELD_OUT_SHARE * target.labelled), 1)


def _calibration(scores: Floats, misses: Floats, hits: Floats, sd: float, usual_shift: float) -> tuple[float, float]:
    """Fit the shift and slope that turn a bin's score into its log-odds of a hit. Much noise leaves the prior."""
    rows = np.maximum(hits + misses, 0)

    def misfits(parameters: Floats) -> Floats:
        chances = expit(parameters[0] + np.exp(parameters[1]) * scores)
        variances = rows * chances * (1 - chances) + sd**2 * (chances**2 + (1 - chances) ** 2) + 1
        gaps = (hits * (1 - chances) - misses * chances) / np.sqrt(variances)
        return np.append(gaps, (parameters - [usual_shift, 0]) / [SHIFT_SD, LOG_SLOPE_SD])

    shift, log_slope = scipy.optimize.least_squares(misfits, [usual_shift, 0], bounds=([-20, -3], [20, 3])).x
    return float(shift), float(np.exp(log_slope))


def _rescaled(predictor: PrivatePredictor, shift: float, slope: float) -> PrivatePredictor:
    weights = predictor.weights * slope
    weights[-1] += shift / INTERCEPT
    return replace(predictor, weights=weights)


def _estimates(
    scores: Callable[[Floats], dict[str, Floats]],
    counts: Floats,
    noise: Floats | float,
    target: Target | Quantity,
    limits: tuple[float, float],
) -> Json:
    """Compute the scores, with 95% intervals from drawing the counts again with their noise and sampling variance."""
    deviations = np.sqrt(noise**2 + np.maximum(counts, 0))
    draws = scores(counts + deviations * np.random.default_rng(0).normal(size=(DRAWS, len(counts))))
    found: Json = {name: float(value[0].clip(*limits)) for name, value in scores(counts[None]).items()}
    intervals = {name: np.quantile(values, [0.025, 0.975]).clip(*limits).tolist() for name, values in draws.items()}
    return found | {"rows": _held_out(target), "intervals": intervals}
