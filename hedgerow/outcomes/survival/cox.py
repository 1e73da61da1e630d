"""Cox's partial likelihood at one site, with Efron's rule for ties.

Each site is a stratum, so its risk sets and its times stay with it. Only sums over all its events leave.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.numerics.sums import add_up, triangle_of
from hedgerow.outcomes.families import LikelihoodSums, Poisson, Sample
from hedgerow.outcomes.guards import relative_rates
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.outcomes.survival.hazards import Hazards, events_by_interval, exposures
from hedgerow.outcomes.survival.tally import null_hazards
from hedgerow.storage.records import Booleans, Floats, Integers

_NEGLIGIBLE = 100.0  # a gap in the scores across which the lower rows add nothing to a risk set
_HEAVY_TIES = 0.1  # of a risk set; the two ways to treat ties then give errors that differ by about 5%


@dataclass(frozen=True)
class RiskSets:
    """One site's rows from the latest time to the earliest.

    A risk set is then all the rows up to the last with its time, less any that had yet to enter.

    Attributes
    ----------
    rows
        Their places in the sample.
    times
        Their times.
    died
        Whether the event ended each.
    scores
        Their scores, less the greatest.
    inputs
        Their inputs, less the mean under the risks.
    shares
        How much each counts, in a risk set and as an event.
    entries
        Under delayed entry, the time after which each is at risk.
    """

    rows: Integers
    times: Floats
    died: Booleans
    scores: Floats
    inputs: Floats
    shares: Floats
    entries: Floats | None = None

    @staticmethod
    def of(sample: Sample, weights: Floats) -> Iterator["RiskSets"]:
        """Yields one set, and another wherever a wild score would swamp the later rows in floating point."""
        order = np.argsort(-sample.labels, kind="stable")
        scores, times = (sample.inputs @ weights)[order], sample.labels[order]
        firsts = np.flatnonzero(np.diff(times, prepend=np.inf))
        highest = np.maximum.accumulate(np.maximum.reduceat(scores, firsts))
        # A row that enters late is not in all the earlier risk sets, and so swamps only some.
        cuts = firsts[1:][np.diff(highest) > _NEGLIGIBLE] if sample.entries is None else firsts[:0]
        for part in np.split(np.arange(len(order)), cuts):
            rows, own = order[part], scores[part] - scores[part].max()
            inputs = sample.inputs[rows] - np.average(sample.inputs[rows], axis=0, weights=np.exp(own))
            entries = None if sample.entries is None else sample.entries[rows]
            yield RiskSets(rows, times[part], sample.coded[rows, 1] > 0, own, inputs, sample.shares[rows], entries)

    @cached_property
    def risks(self) -> Floats:
        """Each row's hazard, relative to the greatest, times its share."""
        return np.asarray(np.exp(self.scores) * self.shares)

    @cached_property
    def firsts(self) -> Integers:
        """The place of the first row of each distinct time."""
        return np.flatnonzero(np.diff(self.times, prepend=np.inf))

    @cached_property
    def ties(self) -> Integers:
        """The place of each row's time among the distinct times."""
        return np.asarray(np.cumsum(np.diff(self.times, prepend=np.inf) != 0) - 1)

    @cached_property
    def fractions(self) -> Floats:
        """For each event, the share of the events tied with it that Efron's rule takes out of its risk set."""
        ties = self.ties[self.died]
        return np.asarray((np.arange(len(ties)) - np.searchsorted(ties, ties)) / np.bincount(ties)[ties])

    @cached_property
    def ends(self) -> Integers | None:
        """Under delayed entry, the place of the first distinct time at which each row is not yet at risk."""
        if self.entries is None:
            return None
        return np.where(self.entries > 0, np.searchsorted(-self.times[self.firsts], -self.entries), len(self.firsts))

    @cached_property
    def event_shares(self) -> Floats:
        """For each event, the mean share of the events at its time, by which Efron's rule weighs its risk set."""
        ties = self.ties[self.died]
        return np.asarray(np.bincount(ties, self.shares[self.died])[ties] / np.bincount(ties)[ties])

    def at_risk(self, values: Floats) -> Floats:
        """For each distinct time, the sum of the `values` of the rows at risk."""
        changes = np.add.reduceat(values.astype(self._precision), self.firsts)
        if self.ends is not None:
            is_late = self.ends < len(changes)
            np.subtract.at(changes, self.ends[is_late], values[is_late].astype(self._precision))
        return np.asarray(np.cumsum(changes, axis=0), np.float64)

    def at_events(self, fractions: Floats) -> tuple[Floats, Floats]:
        """Each event's summed risk, and the mean of the inputs under it."""
        weighted = self.risks[:, None] * np.column_stack([np.ones(len(self.risks)), self.inputs])
        ties = self.ties[self.died]
        of_events = np.add.reduceat(weighted * self.died[:, None], self.firsts)
        sums = self.at_risk(weighted)[ties] - fractions[:, None] * of_events[ties]
        return sums[:, 0], sums[:, 1:] / sums[:, :1]

    def by_then(self, steps: Floats) -> Floats:
        """For each row, the sum of the steps of the events at which it is at risk."""
        by_time = np.zeros((len(self.firsts) + 1, *steps.shape[1:]))
        np.add.at(by_time, self.ties[self.died], steps)
        so_far = np.cumsum(by_time[::-1], axis=0, dtype=self._precision)[::-1]
        return np.asarray(so_far[self.ties] - (0 if self.ends is None else so_far[self.ends]), np.float64)

    def expected(self, steps: Floats) -> Floats:
        """Each row's expected events, given the step of the baseline hazard at each event."""
        tied = np.bincount(self.ties[self.died], steps * self.fractions, len(self.firsts))[self.ties]
        return np.asarray(self.risks * (self.by_then(steps) - self.died * tied))

    def sums(self, emphasis: Floats) -> LikelihoodSums:
        """The loss and its derivatives, with each event's term multiplied by its `emphasis`."""
        totals, means = self.at_events(self.fractions)
        own, of_set = emphasis * self.shares[self.died], emphasis * self.event_shares
        hessian = (self.inputs.T * self.expected(of_set / totals)) @ self.inputs - (means.T * of_set) @ means
        loss = of_set @ np.log(totals) - own @ self.scores[self.died]
        return LikelihoodSums(float(loss), of_set @ means - own @ self.inputs[self.died], triangle_of(hessian))

    def has_heavy_ties(self) -> bool:
        """Whether, on average, more than a small share of an event's risk set has the event at the same time."""
        ties = self.ties[self.died]
        shares = (np.bincount(ties)[ties] - 1) / self.at_risk(np.ones(len(self.ties)))[ties]
        return bool(shares.sum() > _HEAVY_TIES * len(shares))

    def score_residuals(self) -> Floats:
        """Each row's share of minus the gradient.

        Lin and Wei (1989) take tied events together, as statsmodels does. Under heavy ties that makes the sandwich far
        too small, so the shares then follow Efron's rule, as those of R's `survival` do.
        """
        fractions = self.fractions if self.has_heavy_ties() else np.zeros(self.died.sum())
        totals, means = self.at_events(fractions)
        shares = self.event_shares[:, None]
        steps = shares * np.column_stack([np.ones(len(totals)), means]) / totals[:, None]
        exposure = self.by_then(steps)
        exposure[self.died] -= self._over_tied_events(fractions[:, None] * steps)
        residuals = self.risks[:, None] * (exposure[:, 1:] - self.inputs * exposure[:, :1])
        tied_means = self._over_tied_events(shares * means) / self._over_tied_events(shares)
        residuals[self.died] += self.shares[self.died, None] * (self.inputs[self.died] - tied_means)
        return np.asarray(residuals)

    @property
    def _precision(self) -> type[np.floating]:
        """Late entries are subtracted from running sums, which then need more digits."""
        return np.float64 if self.entries is None else np.longdouble

    def _over_tied_events(self, values: Floats) -> Floats:
        """For each event, the sum of `values` over the events at its time."""
        ties = self.ties[self.died]
        by_time = np.zeros((len(self.firsts), values.shape[1]))
        np.add.at(by_time, ties, values)
        return by_time[ties]


@dataclass(frozen=True)
class Cox(Poisson):
    """Cox's exact likelihood. A sample's `labels` are the times, and its `coded` labels have the events.

    Given the baseline hazard, a row's event has Poisson's `loss`. The sums profile that baseline out, so they run over
    risk sets in place of rows.
    """

    target: FollowUp

    title = "Cox regression"
    ratio = "hazard ratio"
    silent = "no event"
    has_intercept = False
    may_be_overdispersed = False
    has_time_trends = True
    perfect_loss = math.log(2)

    def events(self, sample: Sample) -> Integers:
        return sample.coded[:, 1].astype(np.int64)

    def sums(self, sample: Sample, weights: Floats) -> LikelihoodSums:
        return add_up(part.sums(np.ones(part.died.sum())) for part in RiskSets.of(sample, weights))

    def row_gradients(self, sample: Sample, weights: Floats) -> Floats:
        gradients = np.empty_like(sample.inputs)
        for part in RiskSets.of(sample, weights):
            gradients[part.rows] = -part.score_residuals()
        return gradients

    def leverages(self, sample: Sample, weights: Floats, covariance: Floats) -> Floats:
        """Roughly, as if the baseline hazard were known."""
        found = np.empty(len(sample.labels))
        for part in RiskSets.of(sample, weights):
            expected = part.expected(part.event_shares / part.at_events(part.fractions)[0])
            found[part.rows] = expected * ((part.inputs @ covariance) * part.inputs).sum(axis=1)
        return found

    def level_sums(self, sample: Sample, weights: Floats) -> Floats:
        intervals, (times, died) = self.target.intervals, sample.coded.T[:2]
        events = events_by_interval(np.column_stack([times, died * sample.shares]), intervals)
        rates = relative_rates(sample.inputs @ weights) * sample.shares
        return np.concatenate([events, rates @ exposures(sample.coded, intervals)])

    def level(self, total: Floats, noise: float = 0.0) -> Floats:
        """The pooled hazard in each interval of the grid. Noise draws it towards the shape of the null model's."""
        (events, exposed), null = np.split(np.maximum(total, 0), 2), self._null
        rates = null.hazards * (events.sum() + 0.5) / (exposed @ null.hazards + 0.5)
        prior = noise * np.maximum(rates, 1)  # events, and at least that much exposure
        return null.fitted(np.concatenate([events + prior, exposed + prior / rates, [0]])).hazards

    def checks(self, sample: Sample, weights: Floats) -> Floats:
        """The score of a trend over time in each coefficient."""
        return self._under_trend(sample, weights, 1).gradient

    def check_count(self, width: int) -> int:
        return width

    def trend_hessians(self, sample: Sample, weights: Floats) -> list[Floats]:
        plain, crossed, squared = (self._under_trend(sample, weights, power).triangle for power in range(3))
        return [crossed, squared - plain]

    def _under_trend(self, sample: Sample, weights: Floats, power: int) -> LikelihoodSums:
        parts = RiskSets.of(sample, weights)
        return add_up(part.sums(self.trend(sample.coded[part.rows[part.died]]) ** power) for part in parts)

    def trend(self, coded: Floats) -> Floats:
        """The share of the network's events that come before a time's cell, standardised. It is like a rank."""
        events = np.cumsum([0, *self.target.counts[1 : 1 + self.target.intervals]])
        return np.asarray((np.interp(coded[:, 0], np.arange(len(events)), events / events[-1]) - 0.5) * math.sqrt(12))

    @property
    def _null(self) -> Hazards:
        return Hazards(null_hazards(self.target.counts))
