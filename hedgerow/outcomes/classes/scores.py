"""The scores of classes. docs/metrics.md defines every key."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit

from hedgerow.counting.noisy_counts import nearest_counts
from hedgerow.data.schema import Target
from hedgerow.disclosure.scores import Shown
from hedgerow.numerics import intervals, newton
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Estimate, Interval, Json, Scored, divide, plain, share_of
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.classes import possible, roc, tables, tally
from hedgerow.outcomes.families import binned_loss
from hedgerow.outcomes.scorer import (
    CLEAR,
    FEW_EVENTS,
    ROWS_PER_NOISE,
    UNLIKELY,
    PossibleRows,
    Predictions,
    Reach,
    Scorer,
    Span,
    Totals,
    centres_of,
    even_groups,
)
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

_MANY = 15  # a sum may be exact if it rests on so many of a class's units, or of those that are predicted wrongly
_MOST_SLICES, _EVENTS_FOR_A_ROUGH_REFERENCE = 32, 240
_SITE_EFFECT = 0.1  # by about so much, the AUC within sites differs from the overall one
_WIDEST_MARGIN = 10.0  # of a calibration score. With a wider one, the outcomes hardly overlap.
_SUREST_RANKING = 0.95  # the AUC whose variance stands for that of a higher one, where noise may have made it higher


class ClassScorer(Scorer):
    """Scores predicted probabilities.

    The term `pull` is a row's gradient in the calibration slope. It is summed as `shifted_pull`, once the log-odds have
    been shifted to give about the right number of events. `shifted` is the probability after that shift.
    """

    paired = ("accuracy", "auc", "brier", "log_loss")
    rank = "auc"
    target: Target

    @staticmethod
    def count_labels(target: Target, truth: AnyArray) -> Floats:
        return np.bincount(truth, minlength=len(target.classes)).astype(np.float64)

    count_outcomes = count_labels

    @staticmethod
    def count_predictions(predictions: Predictions, bins: int) -> Floats:
        edges = tally.edges_of(predictions.target, predictions.threshold, bins)
        size = edges.shape[1] + 1
        return np.array([np.bincount(own, minlength=size) for own, _ in tally.curves(predictions, edges)], np.float64)

    @staticmethod
    def mistakes(predictions: Predictions) -> Booleans:
        decided = tally.decide(predictions.target, predictions.values, predictions.threshold)
        return np.asarray(decided != predictions.truth)

    @staticmethod
    def unbounded(predictions: Predictions) -> dict[str, Floats]:
        given = predictions.values[np.arange(len(predictions.truth)), predictions.truth]
        probabilities, events = tally.last_curve(predictions)
        centred = tally.log_odds(probabilities) - tally.priors(predictions.target)[-1]
        losses: Floats = -np.log(np.clip(given, tally.SMALLEST, 1))
        return {"log_loss": losses, "pull": np.asarray((events - probabilities) * centred, np.float64)}

    @staticmethod
    def reaches(target: Target) -> dict[str, Reach]:
        # A few rows of a rare class decide its loss, and their sizes would tell their outcomes.
        rarest = -math.log(tally.frequencies(target.counts).min())
        return {"log_loss": Reach(max(rarest / 2, 1), 1, least_gap=2), "pull": Reach(0.5, 1)}

    def terms(self, predictions: Predictions) -> dict[str, Floats]:
        placed = np.zeros(len(predictions.truth))
        for curve, (bins, events) in enumerate(tally.curves(predictions, self._edges)):
            if curve in self._placements:
                placed += self._placements[curve][events.astype(np.int64), bins]
        probabilities, events = tally.last_curve(predictions)
        log_odds = tally.log_odds(probabilities)
        shifted = expit(log_odds + self._shift)
        return self.unbounded(predictions) | {
            "accuracy": np.asarray(1.0 - self.mistakes(predictions), np.float64),
            "auc": placed,
            "brier": tally.brier_scores(predictions.values, predictions.truth),
            "probability": probabilities,
            "shifted": shifted,
            "shifted_pull": (events - shifted) * (log_odds - tally.priors(self.target)[-1]),
        }

    def spans(self) -> dict[str, Span]:
        reach = self.survey.reach
        return {
            "log_loss": Span(0, 2 * reach["log_loss"]),
            "shifted_pull": Span(-reach["pull"], reach["pull"], has_error=False),
            "accuracy": Span(0, 1, has_error=self.survey.group_size > 1),
            "auc": self._span_of_placements(),
            "brier": Span(0, 1 if self._is_binary else 2),
            "probability": Span(0, 1, has_error=False),
            "shifted": Span(0, 1, has_error=False),
        }

    def gap_reaches(self, reach: Mapping[str, float]) -> dict[str, float]:
        """A row's Brier score changes about half as fast as its log-loss, at most."""
        widths = super().gap_reaches(reach)
        return widths | {"brier": widths["brier"] * min(reach["log_loss"] / 2, 1)}

    def exact(self) -> Iterable[str]:
        many = _MANY * self.survey.group_size
        if min((self._rows[place] for place in np.flatnonzero(self._is_present)), default=0) < many:
            return ()
        chances = expit(self._log_odds[-1])
        expected_mistakes = self._histograms[-1] @ (
            np.minimum(chances, 1 - chances) if self._is_binary else 1 - chances
        )
        return self.paired if expected_mistakes >= many else (self.rank,)

    def exact_counts(self, predictions: Predictions) -> list[Floats]:
        """Count the classes and, apart from them, the rows in each slice of each curve that ranks one."""
        if not (self._is_present.all() and (self._is_binary or self.counts_first)):
            return []
        curves = zip(self._slices, tally.curves(predictions, self._edges), strict=False)
        sizes = [sum_by(slices[bins], np.ones(len(bins)), slices[-1] + 1) for slices, (bins, _) in curves]
        return [self.count_labels(self.target, predictions.truth), *sizes]

    @property
    def counts_first(self) -> bool:
        """The reference's error weighs on an AUC as one over the root of its events, and many curves average it out."""
        events = np.minimum(self._rows, self.survey.rows - self._rows)[tally.ranked_classes(self.target)]
        return bool(self._is_present.all() and len(events) ** 2 / (1 / events).sum() < _EVENTS_FOR_A_ROUGH_REFERENCE)

    def refined_rank(self, totals: Totals, exact_counts: Sequence[Floats]) -> float:
        """Add the error that the placements would make if the rows followed the exact counts and the calibration."""
        labels, counts = exact_counts[0], self._sliced(self._histograms, exact_counts)[0]
        likely = roc.expected(counts, self._calibration(totals, with_slope=True)[1], labels[self.target.positive])
        error = roc.area(likely) - float((likely * self._placements[0]).sum()) / self.survey.rows
        return totals.means["auc"].value + error

    def possible_rows(self) -> PossibleRows:
        counts = self._histograms[-1] + UNLIKELY * self.survey.rows / self._histograms.shape[1]
        if self._is_binary:
            return possible.of_two_classes(self.target, self._log_odds[0], counts, self._rows)
        return possible.of_many_classes(self._edges[-1], counts, self._rows)

    def rank_of(self, predictions: Predictions, weights: Floats) -> float:
        size, areas = self._edges.shape[1] + 1, []
        for curve, (bins, events) in enumerate(tally.curves(predictions, self._edges)):
            if curve in self._placements:
                areas.append(roc.area(sum_by(events * size + bins, weights, 2 * size).reshape(2, size)))
        return float(np.mean(areas)) if areas else math.nan

    def with_labels(self, labels: Floats) -> Self:
        knowing = copy(self)  # it keeps what the terms were made with, such as the placements
        knowing._rows = labels
        return knowing

    def tables(self, predictions: Predictions) -> dict[str, Any]:
        by_group = []
        for groups, (bins, events) in zip(self._groups, tally.curves(predictions, self._edges), strict=True):
            by_group.append(np.array([sum_by(groups[bins], each, groups[-1] + 1) for each in (~events, events)]))
        found = {"by_group": by_group, "within_site": _weighted_auc(predictions)}
        if self._is_binary:
            return found
        size, predicted = len(self.target.classes), predictions.values.argmax(axis=1)
        mistaken = sum_by(predictions.truth * size + predicted, predicted != predictions.truth, size**2)
        return found | {"mistaken": mistaken.reshape(size, size)}

    def of_null(self, means: Mapping[str, float]) -> dict[str, float]:
        """Score the null model on one row of each class, and weight those by the classes' rows."""
        classes, chances = np.arange(len(self._rows)), tally.frequencies(self.target.counts)
        null = Predictions(self.target, np.tile(chances, (len(classes), 1)), classes, self.threshold)
        terms = self.terms(null)
        return {name: float(terms[name] @ self._rows) / self.survey.rows for name in self.paired if name != self.rank}

    def compared(self, means: Mapping[str, float], counts: Floats) -> dict[str, float]:
        recalls = divide(self._right(means["accuracy"], counts), self._rows)[self._recalled]
        return {
            "accuracy": min(max(means["accuracy"], 0), 1),
            "balanced_accuracy": float(recalls.mean()) if len(recalls) else math.nan,
            "auc": min(max(means["auc"], 0), 1) if self._placements else math.nan,
            "brier": max(means["brier"], 0),
            "log_loss": max(means["log_loss"], 0),
        }

    def differences(
        self, gaps: Mapping[str, Estimate], model: Mapping[str, float], rival: Mapping[str, float]
    ) -> dict[str, Estimate]:
        value = gaps["auc"].value if self._placements else math.nan
        shares = {"accuracy": gaps["accuracy"], "auc": replace(gaps["auc"], value=value, units=self._minority)}
        return (
            dict(gaps)
            | {name: replace(gap, furthest=1) for name, gap in shares.items()}
            | {"brier": replace(gaps["brier"], furthest=1 if self._is_binary else 2)}
        )

    def scores(self, totals: Totals) -> Json:
        means, rows, size = totals.means, self._rows, self.survey.group_size
        values = self.compared({name: mean.value for name, mean in means.items()}, totals.counts)
        right, shown = self._right(values["accuracy"], totals.counts), self._shown(totals)
        accuracy, interval = share_of(means["accuracy"], self.survey.rows if size == 1 else None)
        recalls = [self._rate(right[at], rows[at], shown, totals.count_noise) for at in self._recalled]
        recalls = [
            each if math.isfinite(each[0]) else (right[at] / rows[at], None)
            for at, each in zip(self._recalled, recalls, strict=True)
        ]
        scored: Scored = {
            "auc": self._auc(replace(means["auc"], value=values["auc"]), totals),
            **{f"calibration_{name}": self._calibration(totals, name == "slope")[0] for name in ("slope", "intercept")},
            **{name: (values[name], intervals.loss_interval(means[name])) for name in ("brier", "log_loss")},
            "accuracy": (accuracy, interval),
            "balanced_accuracy": (values["balanced_accuracy"], intervals.mean_interval(recalls)),
            "hamming_loss": (1 - accuracy, interval and (1 - interval[1], 1 - interval[0])),
        }
        if self._is_binary:
            cells = self._confusion(right)[np.ix_(self._order, self._order)].T.ravel()
            scored |= {
                name: self._rate(*each, shown, totals.count_noise) for name, each in tables.rates(*cells).items()
            }
        found = {
            "rows": shown.count(self.survey.rows),
            "events": shown.count(rows[self.target.positive]) if self._is_binary else None,
            "few_events": bool(self._is_present.sum() < 2 or rows[self._is_present].min() / size < FEW_EVENTS),
            "mean_probability": plain(np.clip(means["probability"].value, 0, 1)),
        }
        if totals.tables:
            sums = self._by_group(totals)
            # The bins' centres only approximate the probabilities, whose mean is known.
            sums[1] *= np.clip(means["probability"].value, 0, 1) * sums[0].sum() / max(sums[1].sum(), tally.SMALLEST)
            found["calibration_error"] = plain(tables.calibration_gap(sums) / self.survey.rows)
            scored["auc_within_sites"] = self._auc_within_sites(totals)
        return found | intervals.with_intervals(scored)

    def details(self, totals: Totals) -> Json:
        shown, classes = self._shown(totals), self.target.classes
        histograms = [self._observed(totals, curve) for curve in range(len(self._edges))]
        ranked = [curve for curve in self._placements if shown.is_large(histograms[curve].sum(axis=1).min())]
        curve = np.mean([roc.sensitivities(histograms[place]) for place in ranked], axis=0) if ranked else None
        right = self._right(totals.means["accuracy"].value, totals.counts)
        sizes = np.asarray(np.bincount(self._groups[-1], self._histograms[-1]), np.float64)
        found = {
            "classes": list(classes),
            "positive": classes[self.target.positive] if self._is_binary else None,
            "roc": {
                "false_positive_rates": roc.FALSE_POSITIVE_RATES.round(4).tolist(),
                "sensitivities": {} if curve is None else {"model": curve.round(2 if totals.noise else 4).tolist()},
            },
            "reliability": tables.reliability(self._by_group(totals), sizes, shown, ROWS_PER_NOISE * self.survey.noise),
            "by_threshold": [],
            "decision_curve": [],
            "by_class": [],
        }
        if self._is_binary:
            confusion, cells = self._confusion(right), tables.confusions(histograms[-1], self._edges[-1])
            found["by_threshold"] = tables.by_threshold(cells, shown)
            found["decision_curve"] = tables.decision_curve(cells, shown)
        else:
            mistaken = totals.tables["mistaken"]
            confusion = np.where(mistaken > CLEAR * totals.noise, mistaken, 0)
            np.fill_diagonal(confusion, right)
            found["by_class"] = [
                {
                    "class": name,
                    "rows": shown.count(self._rows[place]),
                    "sensitivity": plain(shown.share(right[place], self._rows[place])),
                    "ppv": plain(shown.share(right[place], confusion[:, place].sum())),
                    "auc": plain(roc.area(histograms[place])) if place in ranked else None,
                }
                for place, name in enumerate(classes)
            ]
        return found | {"confusion": [[shown.count(cell) for cell in line] for line in confusion]}

    # What the survey gives

    @property
    def _is_binary(self) -> bool:
        return len(self.target.classes) == 2

    @property
    def _order(self) -> list[int]:
        """Of two classes, the other and then the positive one."""
        return [1 - self.target.positive, self.target.positive]

    @cached_property
    def _rows(self) -> Floats:
        """The rows of each class, which add up to the exact total."""
        return nearest_counts(self.survey.labels, self.survey.rows).round(9)

    @cached_property
    def _is_present(self) -> Booleans:
        return self._rows > CLEAR * self.survey.noise

    @property
    def _recalled(self) -> Integers:
        """The classes of the balanced accuracy. Where noise may hide all but one, that one's recall would mislead."""
        if not self.survey.noise:
            return np.flatnonzero(self._is_present)
        return np.flatnonzero((self._rows >= 1) & (self._is_present.sum() > 1))

    @property
    def _minority(self) -> float:
        """The units outside the largest class, which are what a ranking score really rests on."""
        return float(self._rows.sum() - self._rows.max()) / self.survey.group_size

    @cached_property
    def _edges(self) -> Floats:
        return tally.edges_of(self.target, self.threshold, self.survey.bins)

    @cached_property
    def _log_odds(self) -> Floats:
        return np.array([centres_of(tally.log_odds(edges)) for edges in self._edges])

    @cached_property
    def _histograms(self) -> Floats:
        return self._sliced(self.survey.denoised(self.survey.predictions), self.survey.exact_counts)

    @cached_property
    def _shift(self) -> float:
        """A first guess at the calibration intercept. The closer the fit starts, the less noisy counts can sway it."""
        labels = nearest_counts(self.survey.labels, self.survey.rows)
        if not (self._is_binary and self.survey.noise and labels.min() > CLEAR * self.survey.noise):
            return 0.0
        return roc.shift_for(self._histograms[0], self._log_odds[0], labels[self.target.positive])

    def _sliced(self, histograms: Floats, exact_counts: Sequence[Floats]) -> Floats:
        """Scale the bins of each slice to its exact count."""
        scaled = histograms.copy()
        for curve, sizes in enumerate(exact_counts[1:]):
            slices = self._slices[curve]
            scaled[curve] *= (np.maximum(sizes, 1e-9) / np.bincount(slices, histograms[curve]))[slices]
        return scaled

    @cached_property
    def _groups(self) -> list[Integers]:
        fewest = ROWS_PER_NOISE * self.survey.noise
        return [tables.groups_of(*each, fewest) for each in zip(self._histograms, self._edges, strict=True)]

    @cached_property
    def _slices(self) -> list[Integers]:
        histograms = self.survey.denoised(self.survey.predictions)[: len(tally.ranked_classes(self.target))]
        return [even_groups(own, _MOST_SLICES, 2 * _MANY * self.survey.group_size) for own in histograms]

    @cached_property
    def _placements(self) -> dict[int, Floats]:
        """For each curve that has both outcomes, what a row of each outcome and bin adds to the mean AUC."""
        if self._is_present.sum() < 2:
            return {}
        found = {}
        for curve, place in enumerate(tally.ranked_classes(self.target)):
            if self._is_present[place]:
                reference = roc.expected(self._histograms[curve], self._log_odds[curve], self._rows[place])
                area, weights = roc.area(reference), self.survey.rows / reference.sum(axis=1, keepdims=True)
                found[curve] = area + (roc.placements(reference) - area) * weights
        return {curve: table / len(found) for curve, table in found.items()}

    def _span_of_placements(self) -> Span:
        """A row is an event of at most one curve, and a non-event of the others."""
        if not self._placements:
            return Span(0, 1)
        tabled = np.array(list(self._placements.values()))
        lows, highs = tabled.min(axis=2), tabled.max(axis=2)
        low = lows[:, 0].sum() + min(np.diff(lows).min(), 0)
        high = highs[:, 0].sum() + max(np.diff(highs).max(), 0)
        return Span(min(float(low), 0), max(float(high), 1))

    # What the totals give

    def _right(self, accuracy: float, counts: Floats) -> Floats:
        """The rows of each class that are predicted rightly, made to agree with the accuracy."""
        right = np.clip(counts, 0, self._rows)
        gap = np.clip(accuracy, 0, 1) * self.survey.rows - right.sum()
        room = self._rows - right if gap > 0 else right
        return np.asarray(right + gap * room / max(room.sum(), 1e-9)).round(6)

    def _confusion(self, right: Floats) -> Floats:
        wrong = self._rows - right
        return np.array([[right[0], wrong[0]], [wrong[1], right[1]]])

    def _shown(self, totals: Totals) -> Shown:
        right = self._right(totals.means["accuracy"].value, totals.counts)
        counts = [right, self._rows - right, totals.tables.get("mistaken", 0), *totals.tables.get("by_group", [])]
        return self.shown(totals, *counts)

    def _rate(self, part: float, whole: float, shown: Shown, noise: float) -> tuple[float, Interval | None]:
        units = whole / self.survey.group_size
        return share_of(Estimate(shown.share(part, whole), 0, units, noise / max(whole, 1)), units)

    def _auc(self, mean: Estimate, totals: Totals) -> tuple[float, Interval | None]:
        """Give the AUC with the variance of its placements or, where noise blurs their squares, that of its value."""
        if not self._placements:
            return math.nan, None
        sizes = self._rows[[tally.ranked_classes(self.target)[curve] for curve in self._placements]]
        value = float(np.clip(mean.value, 1 - _SUREST_RANKING, _SUREST_RANKING)) if mean.noise else mean.value
        usual = sum(roc.variance(value, size, self.survey.rows - size) for size in sizes) / len(sizes) ** 2
        variance = mean.variance
        if self.survey.noise and self.survey.group_size == 1:  # the formula takes the classes' curves as independent
            variance = usual if self._is_binary else max(usual, variance)
        elif self._is_binary and not self.survey.noise:
            # The placements take the predictions at their word, and vary too much if those are miscalibrated.
            log_odds, events = self._calibration(totals, with_slope=True)[1], self._rows[self.target.positive]
            likely = roc.expected(self._histograms[0], log_odds, events)
            variance *= roc.variance_ratio(likely, self._placements[0])
        return share_of(replace(mean, variance=variance, units=self._minority))

    def _auc_within_sites(self, totals: Totals) -> tuple[float, Interval | None]:
        """Unlike the overall AUC, this gives no credit for recognising a site and recalling its prevalence."""
        weight, lead = totals.tables["within_site"]
        if not self._shown(totals).is_large(weight) or weight >= self.survey.rows:
            return math.nan, None
        overall, noise, size = totals.means["auc"], totals.noise / (2**0.5 * weight), self.survey.group_size
        trust = (_SITE_EFFECT**2 + overall.noise**2) / (_SITE_EFFECT**2 + overall.noise**2 + noise**2)
        value = float(np.clip(trust * (0.5 + lead / (2 * weight)) + (1 - trust) * overall.value, 0, 1))
        variance = size * roc.variance(value, weight, self.survey.rows - weight)
        return share_of(Estimate(value, variance, weight / size, noise * trust**0.5))

    def _calibration(self, totals: Totals, with_slope: bool) -> tuple[tuple[float, Interval | None], Floats]:
        """Fit `logit P(event) = a + slope * x` on the predicted log-odds x, or `intercept + x`.

        The outcomes enter such a fit only through its two gradients. Besides the slope or the intercept with Wald's
        interval, it gives each bin's fitted log-odds.
        """
        counts, rows, means = self._histograms[-1], self.survey.rows, totals.means
        log_odds, pull = self._log_odds[-1] + self._shift, means["shifted_pull"]
        events = self._rows[self.target.positive] if self._is_binary else means["accuracy"].value * rows
        undefined = (math.nan, None), log_odds
        if min(events, rows - events) <= CLEAR * self.survey.noise + 1e-6:
            return undefined
        size = 2 if with_slope else 1
        design = np.column_stack([np.ones(len(counts)), self._log_odds[-1] - tally.priors(self.target)[-1]])[:, :size]
        gradient = np.array([events - means["shifted"].value * rows, pull.value * rows])[:size]
        noises = np.array([totals.noise, pull.noise * rows])[:size]
        # Any counts of events with these gradients give the same fit.
        weighted = design * counts[:, None]
        hits = counts * expit(log_odds) + weighted @ np.linalg.lstsq(weighted.T @ design, gradient)[0]
        fit = newton.minimise(
            design, lambda scores: binned_loss(scores + log_odds, counts - hits, hits), np.zeros(size)
        )
        variance = fit.covariance[-1, -1] * self.survey.group_size + fit.covariance[-1] ** 2 @ noises**2
        margin = NORMAL_QUANTILE * math.sqrt(abs(variance))
        if not fit.converged or margin > _WIDEST_MARGIN:
            return undefined
        value = float(fit.weights[-1]) + (1 if with_slope else self._shift)
        return (value, (value - margin, value + margin)), log_odds + design @ fit.weights

    def _observed(self, totals: Totals, curve: int) -> Floats:
        """Estimate a curve's non-events and events in each bin, so that they agree with the headline scores."""
        right = self._right(totals.means["accuracy"].value, totals.counts)
        if curve == len(self._edges) - 1:
            events = self._rows[self.target.positive] if self._is_binary else right.sum()
            _, log_odds = self._calibration(totals, with_slope=True)
        else:
            events, log_odds = self._rows[curve], self._log_odds[curve]
        expected = roc.expected(self._histograms[curve], log_odds, events)
        histogram = tables.spread(expected, self._groups[curve], totals.tables["by_group"][curve], totals.noise)
        if self._is_binary:
            is_flagged = np.append(0, self._edges[curve] >= (self.threshold or 0.5)).astype(np.int64)
            confusion = self._confusion(right)[np.ix_(self._order, self._order)]
            histogram = tables.spread(histogram, is_flagged, confusion, noise=0)
        return histogram

    def _by_group(self, totals: Totals) -> Floats:
        last = len(self._edges) - 1
        return tables.by_group(self._observed(totals, last), expit(self._log_odds[last]), self._groups[last])


def _weighted_auc(predictions: Predictions) -> Floats:
    """Give a site's rows outside its largest class, and twice as many times the lead of its own AUC over a half."""
    counts = ClassScorer.count_labels(predictions.target, predictions.truth)
    weight = counts.sum() - counts.max()
    if not weight:
        return np.zeros(2)
    present = [place for place in tally.ranked_classes(predictions.target) if counts[place]]
    auc = np.mean([roc.own_area(predictions.values[:, place], predictions.truth == place) for place in present])
    return np.array([weight, weight * (2 * auc - 1)])
