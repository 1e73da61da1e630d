"""The scores of follow-up times. docs/metrics.md defines every key.

A *life table* counts the censored rows and the events of each stretch, as (stretches, 2). The C-index is found as the
AUC is in `classes/roc.py`: from each row's placement against a reference, here the life table split by predicted risk.
"""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hedgerow.counting.noisy_counts import not_negative
from hedgerow.disclosure.scores import Shown
from hedgerow.numerics import intervals
from hedgerow.numerics.intervals import Estimate, Json, Scored, divide, plain, share_of
from hedgerow.numerics.sums import sum_by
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
    asinh_edges,
    centres_of,
    even_groups,
)
from hedgerow.outcomes.survival import tally
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.storage.records import AnyArray, Floats, Integers

CURVES, CALIBRATION_GROUPS = 3, 8
AT_RISK_TIMES = 4  # after the start: as many as fit under a plot
_KNEE, _REACH, _MOST_BINS = 0.3, 4.0, 256  # of the bins of log hazard ratios
_FEWEST_ROWS = 10  # in a group of like risks
_MANY_EVENTS = 15  # from which a sum may be exact
_SHARING_STEPS = 20
_POSSIBLE_RISKS = 32


def pairs(histogram: Floats, discrete: bool) -> tuple[Floats, Floats]:
    """Count the concordant and the comparable pairs that one row of each cell makes with the rows of a histogram.

    The histogram and both results have the shape (stretches, 2, bins of risk). The order within a stretch is not known.
    So two events in one are as often concordant as not, and an event and a censored row are comparable half the time.
    Two rows in one bin count a half. Of `discrete` times, an event is comparable only with the rows of later stretches.
    """
    events, rows = histogram[:, 1], histogram.sum(axis=1)
    own_stretch = 1 - _outliving(discrete)
    later = np.cumsum(rows[::-1], axis=0)[::-1] - rows * own_stretch
    earlier = np.cumsum(events, axis=0) - events * own_stretch
    lower = np.cumsum(later, axis=1) - later / 2
    higher = np.cumsum(earlier[:, ::-1], axis=1)[:, ::-1] - earlier / 2
    outlived, outliving = (np.broadcast_to(each.sum(axis=1, keepdims=True), rows.shape) for each in (earlier, later))
    return np.stack([higher, higher + lower], axis=1), np.stack([outlived, outlived + outliving], axis=1)


class SurvivalScorer(Scorer):
    """Scores predicted hazards. At the horizon, a row is weighted by one over its chance of being followed so long."""

    paired = ("c_index", "brier", "log_loss")
    rank = "c_index"
    target: FollowUp

    @staticmethod
    def count_labels(target: FollowUp, truth: AnyArray) -> Floats:
        stretches, events = tally.stretches_of(target, truth)
        return sum_by(2 * stretches + events, np.ones(len(events)), 2 * tally.stretch_count(target)).reshape(-1, 2)

    @staticmethod
    def count_outcomes(target: FollowUp, truth: AnyArray) -> Floats:
        return np.array([tally.stretches_of(target, truth)[1].sum()], np.float64)

    @staticmethod
    def count_predictions(predictions: Predictions, bins: int) -> Floats:
        return np.bincount(_bins(predictions, bins), minlength=len(_edges(bins)) + 1).astype(np.float64)

    @staticmethod
    def unbounded(predictions: Predictions) -> dict[str, Floats]:
        return {"log_loss": tally.log_losses(predictions.values, predictions.truth)}

    @staticmethod
    def reaches(target: FollowUp) -> dict[str, Reach]:
        of_an_event = max(1 - math.log(float(np.median(tally.null_hazards(target.counts)))), 2)
        return {"log_loss": Reach(of_an_event / 2, 1, least_gap=1)}

    def terms(self, predictions: Predictions) -> dict[str, Floats]:
        """Weighted terms are summed about what the life table expects, so that noise in the weights matters little."""
        stretches, events = tally.stretches_of(self.target, predictions.truth)
        weights, by_horizon = self._weighted(predictions)
        risks, usual = tally.risks_of(self.target, predictions.values), self._usual_risk
        return self.unbounded(predictions) | {
            "c_index": self._placements[stretches, events, _bins(predictions, self.survey.bins)],
            "brier": usual * (1 - usual) + weights * ((by_horizon - risks) ** 2 - usual * (1 - usual)),
            "observed_risk": usual + weights * (by_horizon - usual),
            "mean_risk": risks,
        }

    def spans(self) -> dict[str, Span]:
        def weighted_about(usual: float) -> Span:
            return Span(usual * (1 - self._weights[-1]), usual + (1 - usual) * self._weights[-1])

        reach = self.survey.reach["log_loss"]
        return {
            "log_loss": Span(-reach / 2, 2 * reach),
            "c_index": Span(min(float(self._placements.min()), 0), max(float(self._placements.max()), 1)),
            "brier": weighted_about(self._usual_risk * (1 - self._usual_risk)),
            "observed_risk": weighted_about(self._usual_risk),
            "mean_risk": Span(0, 1, has_error=False),
        }

    def exact(self) -> Iterable[str]:
        many, early = _MANY_EVENTS * self.survey.group_size, self._table[: self._before, 1].sum()
        if self._table[:, 1].sum() < many:
            return ()
        at_horizon = ("brier", "observed_risk") if min(early, self._table[self._before :].sum()) >= many else ()
        return "c_index", "log_loss", *at_horizon

    def possible_rows(self) -> PossibleRows:
        """Give a row for each stretch, event and one of a few risks, with hazards in proportion to the null model's."""
        target, counts = self.target, self.survey.denoised(self.survey.predictions)
        log_ratios = centres_of(_edges(self.survey.bins))
        groups = np.arange(len(counts)) * _POSSIBLE_RISKS // max(len(counts), _POSSIBLE_RISKS)
        counts = counts + UNLIKELY * counts.mean()
        at_risk = sum_by(groups, counts, groups[-1] + 1)
        ratios = np.exp(np.bincount(groups, counts * log_ratios) / at_risk)
        starts, ends = np.append(0, tally.stretch_ends(target)), np.append(tally.stretch_ends(target), np.inf)
        times = ends if target.discrete else (starts + ends) / 2
        times = np.minimum(times, target.cells[-1] + target.discrete)[: len(self._table)]
        stretches, events, risks = np.indices((len(times), 2, len(ratios))).reshape(3, -1)
        truth = target.labels(times[stretches], events.astype(np.float64))
        stretches, events = tally.stretches_of(target, truth)
        table = self._table + self._table.mean() / 2  # most of its cells are mostly noise
        weights = _expected(table * at_risk.sum() / table.sum(), at_risk, ratios, target.discrete)
        weights += 5 * UNLIKELY * table[:, :, None] * at_risk / table.sum()
        values = ratios[risks, None] * tally.null_hazards(target.counts)
        return PossibleRows(values, truth, weights.ravel(), 2 * stretches + events)

    def rank_of(self, predictions: Predictions, weights: Floats) -> float:
        histogram = np.zeros(self._placements.shape)
        cells = (*tally.stretches_of(self.target, predictions.truth), _bins(predictions, self.survey.bins))
        np.add.at(histogram, cells, weights)
        concordant, comparable = ((histogram * each).sum() for each in pairs(histogram, self.target.discrete))
        return float(divide(concordant, comparable))

    def with_labels(self, labels: Floats) -> Self:
        knowing = copy(self)  # it keeps what the terms were made with, such as the weights
        knowing._table = labels
        return knowing

    def tables(self, predictions: Predictions) -> dict[str, Any]:
        """Count a life table for each curve, and the weighted fates by the horizon for each dot of the calibration."""
        bins = _bins(predictions, self.survey.bins)
        curves, dots = self._groups(CURVES), self._groups(CALIBRATION_GROUPS)
        weights, by_horizon = self._weighted(predictions)
        fates = sum_by(2 * dots[bins] + by_horizon, weights / self._weights[-1], 2 * dots[-1] + 2)
        tables = [self.count_labels(self.target, predictions.truth[curves[bins] == at]) for at in range(curves[-1] + 1)]
        return {"curves": np.array(tables), "fates": fates.reshape(-1, 2)}

    def compared(self, means: Mapping[str, float], counts: Floats) -> dict[str, float]:
        return {
            "c_index": min(max(means["c_index"], 0), 1) if self._has_events else math.nan,
            "brier": min(max(means["brier"], 0), 1) if self._reaches_horizon else math.nan,
            "log_loss": means["log_loss"],
        }

    def differences(
        self, gaps: Mapping[str, Estimate], model: Mapping[str, float], rival: Mapping[str, float]
    ) -> dict[str, Estimate]:
        gaps = dict(gaps) | {name: replace(gaps[name], furthest=1) for name in ("c_index", "brier")}
        return {name: gap if math.isfinite(model[name]) else replace(gap, value=math.nan) for name, gap in gaps.items()}

    def scores(self, totals: Totals) -> Json:
        means, size = totals.means, self.survey.group_size
        values = self.compared({name: mean.value for name, mean in means.items()}, totals.counts)
        events, early = float(self._table[:, 1].sum()), float(self._table[: self._before, 1].sum())
        shown = self.shown(totals, [events, early, events - early, self.survey.rows - events, self.survey.rows - early])
        observed, predicted = means["observed_risk"], float(np.clip(means["mean_risk"].value, 0, 1))
        if not self._reaches_horizon or None in (shown.count(early), shown.count(self.survey.rows - early)):
            observed = replace(observed, value=math.nan)
        risk, of_risk = share_of(observed)
        ratio = replace(observed, value=risk, noise=math.hypot(observed.noise, means["mean_risk"].noise))
        ratio = ratio.times(1 / predicted if predicted > CLEAR * means["mean_risk"].noise else math.nan)
        scored: Scored = {
            "c_index": share_of(replace(means["c_index"], value=values["c_index"], units=events / size)),
            "brier": share_of(replace(means["brier"], value=values["brier"])),
            "log_loss": (values["log_loss"], intervals.symmetric_interval(means["log_loss"])),
            "observed_risk": (risk, of_risk),
            "calibration_ratio": (ratio.value, intervals.loss_interval(ratio)),
        }
        return {
            "rows": shown.count(self.survey.rows),
            "events": shown.count(events),
            "few_events": bool(events / size < FEW_EVENTS),
            "horizon": self.target.horizon,
            **({"unit": self.target.unit} if self.target.unit else {}),
            "mean_risk": plain(predicted),
            **intervals.with_intervals(scored),
        }

    def details(self, totals: Totals) -> Json:
        tables, ends = totals.tables["curves"], tally.stretch_ends(self.target)
        shown, last = self.shown(totals, tables), len(tables[0]) - 2  # the last stretch has no known end
        marks = ends[max(last, 0)] * np.arange(1, AT_RISK_TIMES + 1) / (AT_RISK_TIMES + 1)
        counted_at = np.unique(np.abs(ends[: max(last, 0) + 1, None] - marks).argmin(axis=0))
        curves = [
            self._curve(_positive(table, rows), risk, counted_at, shown)
            for table, rows, risk in zip(tables, *self._sizes(CURVES, tables.sum(axis=(1, 2))), strict=True)
            if shown.is_large(rows)
        ]
        calibration = []
        sizes, risks = self._predicted(CALIBRATION_GROUPS)
        for (spared, struck), rows, risk in zip(np.maximum(totals.tables["fates"], 0), sizes, risks, strict=True):
            known = spared + struck
            if self._reaches_horizon and shown.is_large(known) and None not in map(shown.count, (spared, struck)):
                observed = struck / known
                error = math.hypot(math.sqrt(observed * (1 - observed) / known), totals.noise / known)
                line = {"predicted": plain(risk), "observed": plain(observed), "error": plain(error)}
                calibration.append({"rows": shown.count(rows)} | line)
        return {"curves": curves, "at_risk_times": [0.0, *ends[counted_at].tolist()], "calibration": calibration}

    def _curve(self, table: Floats, risk: float, counted_at: Integers, shown: Shown) -> Json:
        """Give a risk group's curve, which steps only once enough events have happened since its last step."""
        survival, ends = _survival(table, self.target.discrete), tally.stretch_ends(self.target)
        remaining = table.sum() - np.cumsum(table.sum(axis=1))
        steps, waiting = [[0.0, 1.0]], 0.0
        for stretch in range(len(table) - 1):
            waiting += table[stretch, 1]
            if shown.is_large(waiting) and shown.is_large(remaining[stretch]):
                steps.append([float(ends[stretch]), float(survival[stretch])])
                waiting = 0
        at_risk = [shown.count(count) for count in (table.sum(), *remaining[counted_at].round(6))]
        return {"rows": at_risk[0], "risk": plain(risk), "survival": steps, "at_risk": at_risk}

    def _sizes(self, most: int, counted: Floats) -> tuple[Floats, Floats]:
        """Give each group's rows, as the two rounds counted them, and its mean predicted risk."""
        surveyed, risks = self._predicted(most)
        sizes = np.maximum(surveyed + counted, 1e-9)
        return (sizes * self.survey.rows / sizes.sum()).round(6), risks

    def _predicted(self, most: int) -> tuple[Floats, Floats]:
        counts, groups = self.survey.denoised(self.survey.predictions), self._groups(most)
        null = tally.by_horizon(self.target, tally.null_hazards(self.target.counts))
        risks = -np.expm1(-null * np.exp(centres_of(_edges(self.survey.bins))))
        rows = sum_by(groups, counts, groups[-1] + 1)
        return rows, sum_by(groups, counts * risks, len(rows)) / rows

    def _groups(self, most: int) -> Integers:
        fewest = max(ROWS_PER_NOISE * self.survey.noise, _FEWEST_ROWS * self.survey.group_size)
        return even_groups(self.survey.denoised(self.survey.predictions), most, fewest)

    @cached_property
    def _table(self) -> Floats:
        return _positive(self.survey.labels, self.survey.rows)

    @cached_property
    def _before(self) -> int:
        return tally.before_horizon(self.target)

    @cached_property
    def _has_events(self) -> bool:
        return bool(self._table[:, 1].sum() > CLEAR * self.survey.noise + 1e-6)

    @cached_property
    def _reaches_horizon(self) -> bool:
        """If only a few rows are followed to the horizon, they would stand for all the others."""
        fewest = intervals.FEWEST_UNITS * self.survey.group_size + CLEAR * self.survey.noise
        return bool(self._table[self._before :].sum() >= fewest or not self._table[: self._before, 0].any())

    @cached_property
    def _usual_risk(self) -> float:
        return 1 - float(_survival(self._table, self.target.discrete)[self._before - 1])

    @cached_property
    def _weights(self) -> Floats:
        """One over the chance of being followed up to an event in each stretch before the horizon, and then past it."""
        if not self._reaches_horizon:
            return np.ones(self._before + 1)
        censored, events = self._table[: self._before].T
        at_risk = self._table.sum() - np.cumsum(censored + events) + censored + events
        first = 1 - _outliving(self.target.discrete)
        lost = np.nan_to_num(divide(censored, at_risk - events * (1 - first)))
        followed = np.cumprod(np.append(1, 1 - lost))
        return np.asarray(1 / np.maximum(np.append(followed[:-1] * (1 - lost * first), followed[-1]), 1e-6))

    def _weighted(self, predictions: Predictions) -> tuple[Floats, Integers]:
        """Give each row's weight, which is 0 if its fate by the horizon is unknown, and 1 if that is the event."""
        stretches, events = tally.stretches_of(self.target, predictions.truth)
        passed = stretches >= self._before
        return self._weights[np.minimum(stretches, self._before)] * (passed | (events > 0)), events * ~passed

    @cached_property
    def _placements(self) -> Floats:
        """What a row of each stretch, event and bin of risk adds to the C-index."""
        at_risk = self.survey.denoised(self.survey.predictions)
        reference = _expected(self._table, at_risk, np.exp(centres_of(_edges(self.survey.bins))), self.target.discrete)
        concordant, comparable = pairs(reference, self.target.discrete)
        all_pairs = float((reference * comparable).sum()) / 2
        distinct = all_pairs - _outliving(self.target.discrete) * self._table[:, 1].sum()  # no event meets itself
        if distinct < 1e-6:
            return np.full(reference.shape, 0.5)
        share = float((reference * concordant).sum()) / 2 / all_pairs
        lead = (share - 0.5) * all_pairs + self.survey.rows * (concordant - share * comparable)
        return np.asarray(0.5 + lead / distinct)


def _edges(bins: int) -> Floats:
    return asinh_edges(_KNEE, _REACH, min(bins, _MOST_BINS))


def _bins(predictions: Predictions, bins: int) -> Integers:
    return np.searchsorted(_edges(bins), tally.log_ratios(predictions.target, predictions.values))


def _outliving(discrete: bool) -> float:
    """The chance that a row outlives an event of its own stretch."""
    return 0.0 if discrete else 0.5


def _positive(table: Floats, rows: float) -> Floats:
    """Make a noisy life table add up to its rows, with no negative count. Its running totals move little."""
    counts = not_negative(table + (rows - table.sum()) / table.size)
    return np.asarray(counts * rows / max(counts.sum(), 1e-9)).round(9)


def _expected(table: Floats, at_risk: Floats, ratios: Floats, discrete: bool) -> Floats:
    """Split a life table by bin of risk, as proportional hazards and independent censoring expect."""

    def leaving(count: float, among: Floats) -> Floats:
        return np.asarray(among * min(count / max(among.sum(), 1e-300), 1))

    found = np.zeros((*table.shape, len(at_risk)))
    for stretch, (censored, events) in enumerate(table):
        first = leaving(censored * (1 - _outliving(discrete)), at_risk)
        exposed, odds = at_risk - first, ratios * events / max(at_risk @ ratios, 1e-300)
        for _ in range(_SHARING_STEPS):
            struck = exposed * odds / (1 + odds)
            odds = odds * min(events / max(struck.sum(), 1e-300), 1e3)
        last = leaving(censored * _outliving(discrete), exposed - struck)
        found[stretch], at_risk = (first + last, struck), np.maximum(exposed - struck - last, 0)
    return found


def _survival(table: Floats, discrete: bool) -> Floats:
    """Give the life-table estimate at each stretch's end."""
    censored, events = table.T
    at_risk = np.cumsum((censored + events)[::-1])[::-1] - censored * (1 - _outliving(discrete))
    return np.cumprod(1 - np.nan_to_num(divide(events, at_risk)), dtype=np.float64)
