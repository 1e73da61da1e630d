"""The scores of numbers and counts. docs/metrics.md defines every key."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hedgerow.disclosure.scores import typical_size
from hedgerow.numerics import intervals
from hedgerow.numerics.intervals import Estimate, Interval, Json, Scored, loss_interval, plain
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.quantities.tally import NORMAL_END, deviances, published
from hedgerow.outcomes.scorer import (
    ROWS_PER_NOISE,
    UNLIKELY,
    PossibleRows,
    Predictions,
    Reach,
    Scorer,
    Span,
    Totals,
    asinh_edges,
    centres_of,
    even_groups,
)
from hedgerow.storage.records import Floats, Integers

PREDICTED_GROUPS, RESIDUAL_BARS = 12, 16
_KNEE, _REACH, _MOST_BINS = 0.5, 3.5, 1024  # of the bins of predictions, in standard deviations of the target
_FEWEST_ROWS = 5  # in a group of like predictions
_LEAST_SQUARE = 1e-8
_POSSIBLE_ROWS = 1500
# Among those, in logarithms: the spread of the widths and of their errors, and the range of the wild errors.
_MISJUDGED, _LOG_ERRORS = 0.3, 5.0
_STRAY = 4  # a few widths spread so many times as far
_OF_A_VARIANCE = (
    4.0  # the relative variance of the labels' mean square, times their number. It is 2 if they are normal.
)
_LEAST_EXPLAINED = 0.1  # for R squared's variance, which is in proportion to it
# The scores that are only lower bounds if a term's tail is cut, and those that could then lie on either side.
_BOUNDED = {"relative_error": ("rmse", "mae", "relative_error"), "label_square": (), "deviance": ("deviance",)}
_UNKNOWN = {"relative_error": ("r2", "mean_error"), "label_square": ("r2",), "deviance": ()}


class NumberScorer(Scorer):
    """Scores predicted means and their intervals. Terms are in standard deviations of the target, about its centre."""

    paired: ClassVar[tuple[str, ...]] = ("relative_error", "absolute")
    heavy: ClassVar[tuple[str, ...]] = ("relative_error", "label_square")
    target: Quantity

    @staticmethod
    def count_predictions(predictions: Predictions, bins: int) -> Floats:
        edges = _edges(bins)
        return np.bincount(_bins(predictions, edges), minlength=len(edges) + 1).astype(np.float64)

    @staticmethod
    def unbounded(predictions: Predictions) -> dict[str, Floats]:
        target = predictions.target
        (means, lower, upper), truth = published(target, predictions.values).T, target.to_values(predictions.truth)
        found = {
            "relative_error": ((truth - means) / target.scale) ** 2,
            "label_square": ((truth - target.centre) / target.scale) ** 2,
            "width": (upper - lower) / target.scale,
        }
        return found | ({"deviance": deviances(means, truth)} if target.kind == "count" else {})

    @staticmethod
    def reaches(target: Quantity) -> dict[str, Reach]:
        found = {"relative_error": Reach(_LEAST_SQUARE, 1), "label_square": Reach(2, 2), "width": Reach(1e-4, 1)}
        dispersion = max(target.scale**2 / max(target.centre, 1e-9), 1)
        return found | ({"deviance": Reach(1, dispersion)} if target.kind == "count" else {})

    @classmethod
    def tail_sizes(cls, predictions: Predictions, reach: Mapping[str, float], is_sent: bool) -> dict[str, Floats]:
        """A sent model could put one person's error on a limit. So only labels count then, rounded and if far out."""
        if not is_sent:
            return cls.unbounded(predictions)
        target = predictions.target
        step = 2.0 ** math.floor(math.log2(target.scale * math.sqrt(reach["label_square"] / 2)))
        labels = step * np.round(target.to_values(predictions.truth) / step)
        squares = ((labels - target.centre) / target.scale) ** 2
        is_far = squares > 4 * reach["label_square"]
        found = dict.fromkeys(NumberScorer.heavy, squares * is_far)
        if target.kind == "count":
            found["deviance"] = deviances(np.full(len(labels), target.centre), labels) * is_far
        return found

    def terms(self, predictions: Predictions) -> dict[str, Floats]:
        target, truth = self.target, self.target.to_values(predictions.truth)
        means, lower, upper = published(target, predictions.values).T
        slack = 1e-9 * target.scale  # a label on an end is covered, whatever rounding did to it
        return self.unbounded(predictions) | {
            "error": (truth - means) / target.scale,
            "absolute": np.abs(truth - means) / target.scale,
            "label": (truth - target.centre) / target.scale,
            "coverage": ((lower - slack <= truth) & (truth <= upper + slack)).astype(np.float64),
        }

    def spans(self) -> dict[str, Span]:
        found = {name: Span(0, tail.limit) for name, tail in self.survey.tails.items()}
        error, label = (math.sqrt(found[name].high) for name in ("relative_error", "label_square"))
        return found | {
            "width": Span(0, 2 * self.survey.reach["width"], has_error=False),
            "error": Span(-error, error),
            "absolute": Span(0, error),
            "label": Span(-label, label, has_error=False),
            "coverage": Span(0, 1, has_error=self.survey.group_size > 1),
        }

    def gap_reaches(self, reach: Mapping[str, float]) -> dict[str, float]:
        # A count's squared errors have a long tail, and need not be drawn in for the sake of a verdict.
        squares = reach["relative_error"] * (4 if "deviance" in reach else 1)
        return dict(reach) | {"relative_error": squares, "absolute": math.sqrt(squares)}

    def exact(self) -> Iterable[str]:
        return *self.paired, "label_square"

    def possible_rows(self) -> PossibleRows:
        """Draw predictions and intervals as the survey counted them, and labels for those."""
        target, spans, generator = self.target, self.spans(), np.random.default_rng(0)
        counts = self.survey.denoised(self.survey.predictions)
        shares = counts / counts.sum() + UNLIKELY / len(counts)
        means = generator.choice(centres_of(_edges(self.survey.bins)), _POSSIBLE_ROWS, p=shares / shares.sum())
        strays = np.where(np.arange(_POSSIBLE_ROWS) % 3, 1, _STRAY)
        arms = typical_size(self.survey.sizes["width"]) / 2 * np.exp(generator.normal(0, _MISJUDGED * strays))
        usual = arms / NORMAL_END * np.exp(generator.normal(0, _MISJUDGED, _POSSIBLE_ROWS))
        wild = 2 * spans["error"].high * np.exp(-generator.uniform(0, _LOG_ERRORS, _POSSIBLE_ROWS))
        # A row's label suits its interval, or has nothing to do with the prediction, or lies anywhere.
        sorts, draws = np.maximum(np.arange(_POSSIBLE_ROWS) % 5 - 2, 0), generator.normal(size=_POSSIBLE_ROWS)
        truth = np.choose(sorts, [means + usual * draws, draws, means + wild * draws])
        chances = np.array([1, 3 * UNLIKELY, UNLIKELY])[sorts] * np.where(strays > 1, UNLIKELY, 1)
        weights = chances / (1 + (truth / 2) ** 4)
        values = target.centre + target.scale * np.column_stack([means, means - arms, means + arms, truth])
        if target.kind == "count":
            values[:, 0] = np.maximum(values[:, 0], UNLIKELY * target.centre)
            values[:, -1] = np.rint(values[:, -1])
        labels = target.to_labels(values if target.signed else np.maximum(values, 0))
        return PossibleRows(labels[:, :-1], labels[:, -1], weights)

    def tables(self, predictions: Predictions) -> dict[str, Any]:
        """Sum the rows, errors and squared errors of each group of like predictions, and count the residuals."""
        errors = (self.terms(predictions)["error"] / self._largest_error).clip(-1, 1)
        groups = self._groups[_bins(predictions, _edges(self.survey.bins))]
        size = self._groups[-1] + 1
        bars = np.searchsorted(self._bar_edges[1:-1], errors)
        return {
            "by_group": np.array([sum_by(groups, each, size) for each in (np.ones(len(errors)), errors, errors**2)]),
            "bars": np.bincount(bars, minlength=len(self._bar_edges) - 1).astype(np.float64),
        }

    def of_null(self, means: Mapping[str, float]) -> dict[str, float]:
        return {"relative_error": means["label_square"]}

    def compared(self, means: Mapping[str, float], counts: Floats) -> dict[str, float]:
        # A mean square that noise has taken under the square of the mean size is not possible.
        size = max(means["absolute"], 0)
        squares, variance = max(means["relative_error"], size**2), means["label_square"] - means["label"] ** 2
        return {
            **({"deviance": max(means["deviance"], 0)} if "deviance" in self.paired else {}),
            "rmse": self.target.scale * math.sqrt(squares),
            "mae": self.target.scale * size,
            "r2": 1 - squares / variance if variance > 1e-9 else math.nan,
            "relative_error": squares,
        }

    def qualified(self, scores: Json) -> Json:
        cut = [name for name, tail in self.survey.tails.items() if tail.is_cut]
        bounds = [key for name in cut for key in _BOUNDED[name] if key in scores]
        unknown = [key for name in cut for key in _UNKNOWN[name] if key in scores]
        found = scores | dict.fromkeys(unknown) | ({"lower_bounds": bounds} if bounds else {})
        if "intervals" in scores:
            found["intervals"] = scores["intervals"] | dict.fromkeys(bounds + unknown)
        return found

    def differences(
        self, gaps: Mapping[str, Estimate], model: Mapping[str, float], rival: Mapping[str, float]
    ) -> dict[str, Estimate]:
        squares = gaps["relative_error"]
        r2 = squares.times(-(2 - model["r2"] - rival["r2"]) / (_both(model, rival) or math.inf))
        r2 = replace(r2, variance=r2.variance + r2.value**2 * _OF_A_VARIANCE / max(r2.units, 1))
        return {
            **({"deviance": gaps["deviance"]} if "deviance" in gaps else {}),
            "rmse": squares.times(self.target.scale**2 / (model["rmse"] + rival["rmse"] or math.inf)),
            "r2": r2,
            "relative_error": squares,
        }

    def scores(self, totals: Totals) -> Json:
        means, scale = totals.means, self.target.scale
        values = self.compared({name: mean.value for name, mean in means.items()}, totals.counts)
        squares = replace(means["relative_error"], value=values["relative_error"])
        of_squares, bias = loss_interval(squares), means["error"].times(scale)
        scored: Scored = {
            "rmse": (values["rmse"], of_squares and (scale * of_squares[0] ** 0.5, scale * of_squares[1] ** 0.5)),
            "mae": (values["mae"], loss_interval(means["absolute"].times(scale))),
            "relative_error": (squares.value, of_squares),
            "r2": (values["r2"], _r2_interval(values["r2"], squares, means["label_square"])),
            "mean_error": (bias.value, intervals.symmetric_interval(bias)),
            "coverage": intervals.share_of(
                means["coverage"], self.survey.rows if self.survey.group_size == 1 else None
            ),
        }
        if "deviance" in values:
            scored["deviance"] = values["deviance"], loss_interval(means["deviance"])
        rows, width = self.shown(totals).count(self.survey.rows), scale * max(means["width"].value, 0)
        return {"rows": rows, "interval_width": plain(width), **intervals.with_intervals(scored)}

    def details(self, totals: Totals) -> Json:
        target, (rows, errors, squares), bars = self.target, totals.tables["by_group"], totals.tables["bars"]
        shown, unit = self.shown(totals, rows, bars), self._largest_error * target.scale
        counts = self.survey.denoised(self.survey.predictions)
        centres = target.centre + target.scale * centres_of(_edges(self.survey.bins))
        predicted = np.bincount(self._groups, counts * centres) / np.bincount(self._groups, counts)
        groups = [
            {
                "rows": shown.count(rows[place]),
                "predicted": plain(predicted[place]),
                "observed": plain(predicted[place] + unit * errors[place] / rows[place]),
                "rmse": plain(unit * math.sqrt(max(squares[place] / rows[place], (errors[place] / rows[place]) ** 2))),
            }
            for place in range(len(rows))
            if shown.is_large(rows[place])
        ]
        edges = unit * self._bar_edges
        residuals = [
            {"from": plain(low), "to": plain(high), "rows": shown.count(count)}
            for low, high, count in zip(edges[:-1], edges[1:], bars, strict=True)
            if shown.count(count)
        ]
        return {"by_prediction": groups, "residuals": residuals}

    @cached_property
    def _groups(self) -> Integers:
        fewest = max(ROWS_PER_NOISE * self.survey.noise, _FEWEST_ROWS * self.survey.group_size)
        return even_groups(self.survey.denoised(self.survey.predictions), PREDICTED_GROUPS, fewest)

    @property
    def _largest_error(self) -> float:
        return math.sqrt(2 * self.survey.reach["relative_error"])

    @property
    def _bar_edges(self) -> Floats:
        """As shares of the largest error. The bars are narrowest near 0, where most residuals lie."""
        bars = int(np.clip(self.survey.rows // max(_FEWEST_ROWS * self.survey.noise, 1), 4, RESIDUAL_BARS))
        return np.asarray(np.sinh(np.linspace(-2, 2, bars + 1)) / np.sinh(2))


class CountScorer(NumberScorer):
    """Scores predicted counts, which are also compared by their Poisson deviance."""

    paired = ("deviance", *NumberScorer.paired)
    heavy = ("deviance", *NumberScorer.heavy)


def _edges(bins: int) -> Floats:
    return asinh_edges(_KNEE, _REACH, min(bins, _MOST_BINS))


def _bins(predictions: Predictions, edges: Floats) -> Integers:
    target = predictions.target
    means = published(target, predictions.values)[:, 0]
    return np.asarray(np.searchsorted(edges, (means - target.centre) / target.scale))


def _both(model: Mapping[str, float], rival: Mapping[str, float]) -> float:
    return model["relative_error"] + rival["relative_error"]


def _r2_interval(r2: float, squares: Estimate, labels: Estimate) -> Interval | None:
    """Give R squared's interval from that of the unexplained share, which is a ratio of two mean squares.

    Their sampling errors cancel as far as the model explains nothing, and as far as they are of one size.
    """
    if not math.isfinite(r2) or labels.value <= 0 or squares.value <= 0:
        return None
    relative = [each.times(1 / each.value) for each in (squares, labels)]
    correlation = 1 - min(max(abs(r2), _LEAST_EXPLAINED), 1)
    of_squares, of_labels = (max(each.variance, 0) for each in relative)
    variance = of_squares + of_labels - 2 * correlation * math.sqrt(of_squares * of_labels)
    ratio = Estimate(0, variance, squares.units, math.hypot(*(each.noise for each in relative)))
    ends = intervals.symmetric_interval(replace(ratio, furthest=intervals.WIDEST_LOG_MARGIN))  # of its logarithm
    return ends and (1 - math.exp(ends[1]) * (1 - r2), 1 - math.exp(ends[0]) * (1 - r2))
