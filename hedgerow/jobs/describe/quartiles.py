"""Find a measurement's quartiles in each line, from counts of the rows up to some *cuts*.

A few rounds of noisy counts place each quartile to within a few rows. A subgroup's histogram would say much more of who
is in it than its quartiles do, so it is counted only where they are expected. A table without a small cell is exact, so
there the sites go on with a few exact counts beside each quartile of everyone, until its printed digits are settled.

Two exact counts of a subgroup could show a *stretch* of values between them in which it has no row, and so give the
subgroup of everyone there. Subgroups are therefore counted exactly only at cuts whose stretches are large in them all.

Values are taken in whole *steps*: the column's last decimal or, if it is unrounded, a tiny share of its spread.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which imports `optimize` only when it is used

from hedgerow.counting.distributions import Distribution
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.stretches import cuts_around, large_elsewhere
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.cohort import QUANTILES, decimals_for
from hedgerow.jobs.describe.lines import Lines
from hedgerow.storage.records import Booleans, Floats, Integers, record

SHARES = np.array(list(QUANTILES.values()))
_MOST_FIRST_CUTS, _ROWS_BETWEEN_CUTS = 31, 8
_MARGIN = 2.5  # deviations of the noise, within which a noisy count is taken to be right
_WIDENED = 1.5  # a margin, where the rows may lie more thinly than they do between the nearest cuts
_DIGITS_OF_SPREAD = 5  # in the steps of an unrounded column
_MOST_EXACT_ROUNDS = 8
_CROWDED = 24  # rows between two exact cuts, of which a quarter is still many
_MOST_EDGES = 4  # of printed digits within a subgroup's noise. With more, the stretches between them hold few rows.
_EXACT = Release("rows beside the quartiles", "counts", exact="a few counts that give the published quartiles")


@record
class Cumulative:
    """One line's `counts` of the rows up to each of some increasing `cuts`."""

    cuts: Floats
    counts: Floats

    def with_more(self, cuts: Floats, counts: Floats) -> "Cumulative":
        """Take in the counts at further cuts."""
        order = np.argsort(np.append(self.cuts, cuts))
        return Cumulative(np.append(self.cuts, cuts)[order], np.append(self.counts, counts)[order])

    def around(self, ranks: Floats) -> tuple[Floats, Floats]:
        """Give the last cut below the row of each rank, from 1, and the first at or above it. They may be infinite."""
        places, cuts = np.searchsorted(self._rising, ranks - 0.5), np.array([-np.inf, *self.cuts, np.inf])
        return cuts[places], cuts[places + 1]

    def at(self, ranks: Floats, everyone: "Cumulative") -> Floats:
        """Estimate the value of the row of each rank, as if between the cuts the rows were spread like `everyone`'s."""
        ruler = everyone._rising + np.arange(len(everyone.cuts)) / 2
        strictly_rising = self._rising + 1e-9 * np.arange(len(self.cuts))
        places = np.interp(ranks - 0.5, strictly_rising, np.interp(self.cuts, everyone.cuts, ruler))
        return np.asarray(np.ceil(np.interp(places, ruler, everyone.cuts).round(6)))

    def rows_to_a_cut(self, ranks: Floats) -> Floats:
        """Give the rows between each rank and the nearest cut."""
        return np.asarray(np.abs(ranks[..., None] - 0.5 - self._rising).min(axis=-1))

    @property
    def _rising(self) -> Floats:
        return np.asarray(scipy.optimize.isotonic_regression(self.counts).x) if len(self.counts) else self.counts


@record
class Quartiles:
    """Each line's median and quartiles, and the most that they can be off, as (lines, 3). NaN is unknown."""

    values: Floats
    errors: Floats


@record
class _Search:
    """The exact counts of each line so far, and the cuts to count next."""

    known: list[Cumulative]
    cuts: list[Floats]
    rounds: int = 0

    @property
    def done(self) -> bool:
        return not any(map(len, self.cuts))


@dataclass(frozen=True)
class QuartileCounter:
    """One site's part in finding the quartiles of the measurement `name`, whose noisy `distribution` is known."""

    lines: Lines
    name: str
    distribution: Distribution

    @cached_property
    def spread(self) -> float:
        """About the range between the quartiles of all the rows or, if most are alike, a part of their deviation."""
        low, high = self.distribution.quantile(np.array([0.25, 0.75])).tolist()
        _, scale = self.distribution.centre_and_scale(self.lines.floor)
        return float(high - low if high - low > 1e-6 * scale else scale / 16) or 1.0

    def count_widely(self) -> list[Cumulative]:
        """Count everyone at even quantiles and just below any frequent value, and the subgroups at its quartiles."""
        count = int(np.clip(self.distribution.filled / _ROWS_BETWEEN_CUTS, 3, _MOST_FIRST_CUTS))
        even = self._in_steps(self.distribution.quantile(np.arange(1, count + 1) / (count + 1)))
        ends = self._in_steps(np.array(self.distribution.range(self.lines.floor))) - [1, 0]
        many = np.unique([*ends, *even, *(even[1:][np.diff(even) == 0] - 1)])
        few = np.union1d(ends, self._in_steps(self.distribution.quantile(SHARES)))
        cuts = [many, *[few] * (len(self.lines) - 1)]
        return [Cumulative(*own) for own in zip(cuts, self._count(self._noisy, cuts), strict=True)]

    def medians(self, known: list[Cumulative], rows: Floats) -> Floats:
        """Estimate each line's median roughly, as a value that the column could hold."""
        pairs = zip(known, rows, strict=True)
        return self._in_values(np.array([own.at(np.array(n / 2 + 0.5), known[0]) for own, n in pairs]))

    def count_closely(self, known: list[Cumulative], rows: Floats, margin: float = 0) -> list[Cumulative]:
        """Count each line, which has about so many `rows`, on either side of where its quartiles seem to lie.

        The cuts are as far out as that guess may be off, and a `margin` of rows more. It takes one round.
        """
        cuts = []
        for own, own_rows in zip(known, rows, strict=True):
            ranks = _ranks(own_rows)[0].mean(axis=0)
            reach = np.sqrt(own.rows_to_a_cut(ranks)) + margin
            wanted = np.append(own.at(ranks - reach, known[0]) - 1, own.at(ranks + reach, known[0]))
            cuts.append(np.setdiff1d(wanted.clip(own.cuts[0], own.cuts[-1]), own.cuts))
        return [own.with_more(*new) for own, *new in zip(known, cuts, self._count(self._noisy, cuts), strict=True)]

    def estimate(self, known: list[Cumulative], rows: Floats) -> Quartiles:
        """Read the quartiles off the noisy counts. Those of a line that is small beside the noise are unknown."""
        values, errors = np.zeros((2, len(known), len(SHARES)))
        for line, (own, own_rows) in enumerate(zip(known, rows, strict=True)):
            ranks, weights = _ranks(own_rows)
            values[line] = (weights * own.at(ranks, known[0])).sum(axis=0)
            reach = _WIDENED * self._margin + 1 + own.rows_to_a_cut(ranks)
            lows = np.maximum(own.around(ranks - self._margin)[0] + 1, own.at(ranks - reach, known[0]))[0]
            highs = np.minimum(own.around(ranks + self._margin)[1], own.at(ranks + reach, known[0]))[1]
            errors[line] = np.maximum(np.maximum(values[line] - lows, highs - values[line]), 0)
            lies_outside = own.counts[0] - ranks[0], ranks[1] - own.counts[-1]
            is_lost = (np.max(lies_outside, axis=0) > self._margin) | (own_rows < 3 * self._margin)
            values[line, is_lost] = np.nan
        return Quartiles(self._in_values(values), self._in_values(errors))

    def settle(self, noisy: list[Cumulative], rows: Floats, wanted: Booleans) -> Quartiles:
        """Make the `wanted` lines' quartiles exact to their printed digits where that is safe, given their `rows`."""
        rough, is_guarded = self.estimate(noisy, rows), self.lines.floor.is_small(1) and self._margin > 0
        are_guarded = (self.lines.divisions > 0) & is_guarded
        searched, narrowed = self.lines.site.together(
            lambda: self._search(rough, rows, wanted & ~are_guarded),
            lambda: self._narrow(rough, noisy, rows, wanted & are_guarded),
        )
        return Quartiles(
            np.where(are_guarded[:, None], narrowed.values, searched.values),
            np.where(are_guarded[:, None], narrowed.errors, searched.errors),
        )

    def _narrow(self, rough: Quartiles, noisy: list[Cumulative], rows: Floats, wanted: Booleans) -> Quartiles:
        """Count some subgroups exactly at those edges of their printed digits that are safe, in up to three rounds."""
        if not wanted.any():
            return rough
        noisy = self.count_closely(noisy, rows, _WIDENED * self._margin)  # to bound each quartile whatever the noise
        rough = self.estimate(noisy, rows)
        everyone, divisions = _Bounded(*[rough.values[0]] * 3), self.lines.divisions
        exact = [Cumulative(np.zeros(0), np.zeros(0))] * len(rows)

        def bounded() -> list[_Bounded]:
            return [self._read_both(*each) for each in zip(exact, noisy, rows, rough.values, strict=True)]

        edges = [
            self._edges(own, everyone) if is_on else np.zeros(0) for own, is_on in zip(bounded(), wanted, strict=True)
        ]
        # Everyone less one subgroup gives the others, so the lines of a division all have the same cuts.
        cuts = self._safe_among(
            [np.unique(np.concatenate([edges[at] for at in np.flatnonzero(divisions == own)])) for own in divisions],
            rows,
        )
        if any(map(len, cuts)):
            exact = [Cumulative(*own) for own in zip(cuts, self._count(_EXACT, cuts), strict=True)]
        found = bounded()
        widest = np.array([np.maximum(own.value - own.low, own.high - own.value) for own in found])
        is_settled = np.array([self._is_settled(own, everyone) for own in found])
        return Quartiles(np.array([own.value for own in found]), np.minimum(widest, rough.errors) * ~is_settled)

    def _edges(self, own: "_Bounded", everyone: "_Bounded") -> Floats:
        """The cuts that would settle one line's quartiles, for each that needs only a few."""
        width, edges = self._printed_steps(own, everyone), []
        for low, high in self._in_steps(np.array([own.low, own.high]).T[np.isfinite(own.value)]):
            first, last = np.floor(np.array([low, high]) / width + 0.5)
            if last - first <= _MOST_EDGES:
                edges += (np.ceil((np.arange(first, last) + 0.5) * width) - 1).tolist()
        return np.array(edges)

    def _safe_among(self, cuts: list[Floats], rows: Floats) -> list[Floats]:
        """Keep those of each division's cuts whose stretches are shown to be large in all its lines that have rows."""
        if not any(map(len, cuts)):
            return cuts
        lines = self.lines

        def own_counts() -> list[Integers]:
            return [
                count_units(np.searchsorted(own, self._in_steps(values)), len(own) + 1, groups)
                for (values, groups), own in zip(lines.values(self.name), cuts, strict=True)
            ]

        large = large_elsewhere(lines.site, "rows between some values", lines.floor, own_counts)
        peers = [np.flatnonzero((lines.divisions == division) & (rows > 0)) for division in lines.divisions]
        return [
            own[cuts_around(np.array([large[peer] for peer in among]))] if len(own) else own
            for own, among in zip(cuts, peers, strict=True)
        ]

    def _read_both(self, exact: Cumulative, noisy: Cumulative, rows: float, guess: Floats) -> "_Bounded":
        """Bound one line's quartiles by its exact counts and, within those bounds, by its noisy ones."""
        ranks, weights = _ranks(rows)
        below, above = exact.around(ranks)
        low = np.maximum(noisy.around(ranks - self._margin)[0], noisy.cuts[0])
        high = np.minimum(noisy.around(ranks + self._margin)[1], noisy.cuts[-1])
        low, high = (np.clip(end, below + 1, above) for end in (np.minimum(low + 1, high), np.maximum(low, high)))
        low, high = (self._in_values((weights * end).sum(axis=0)) for end in (low, high))
        return _Bounded(low, high, guess.clip(low, high))

    def _search(self, rough: Quartiles, rows: Floats, wanted: Booleans) -> Quartiles:
        """Count the `wanted` lines exactly, ever closer to their quartiles."""
        guesses = np.where(np.isnan(rough.values), self.distribution.quantile(0.5), rough.values)

        def planned(known: list[Cumulative], rounds: int) -> _Search:
            found = [
                self._read(own, own_rows, guess) for own, own_rows, guess in zip(known, rows, guesses, strict=True)
            ]
            cuts = [
                self._next_cuts(known[line], rows[line], found[line], found[0], rough.errors[line], rounds)
                if wanted[line]
                else np.zeros(0)
                for line in range(len(known))
            ]
            return _Search(known, cuts, rounds)

        def step(search: _Search) -> _Search:
            counted = zip(search.known, search.cuts, self._count(_EXACT, search.cuts), strict=True)
            return planned([own.with_more(*new) for own, *new in counted], search.rounds + 1)

        start = self.lines.site.shared(planned, [Cumulative(np.zeros(0), np.zeros(0))] * len(rows), 0)
        known = self.lines.site.loop("quartiles", step, start, _MOST_EXACT_ROUNDS, shared=True).known
        found = [self._read(*each) for each in zip(known, rows, guesses, strict=True)]
        errors = np.array([(own.high - own.low) / 2 * ~self._is_settled(own, found[0]) for own in found])
        values = np.array([own.value for own in found])
        return Quartiles(np.where(np.isfinite(errors), values, np.nan), np.nan_to_num(errors, posinf=0))

    def _read(self, known: Cumulative, rows: float, guess: Floats) -> "_Bounded":
        ranks, weights = _ranks(rows)
        below, above = known.around(ranks)
        with np.errstate(invalid="ignore"):
            low, high = (self._in_values(np.where(weights > 0, weights * end, 0).sum(0)) for end in (below + 1, above))
            return _Bounded(low, high, np.where(np.isfinite(high - low), (low + high) / 2, guess.clip(low, high)))

    def _is_settled(self, own: "_Bounded", everyone: "_Bounded") -> Booleans:
        unit = _printed_unit(own, everyone)
        return np.asarray(np.floor(own.low / unit + 0.5 + 1e-9) == np.floor(own.high / unit + 0.5 + 1e-9))

    def _printed_steps(self, own: "_Bounded", everyone: "_Bounded") -> float:
        return max(float(self._in_steps(np.array(_printed_unit(own, everyone)))), 1)

    def _next_cuts(
        self, known: Cumulative, rows: float, own: "_Bounded", everyone: "_Bounded", errors: Floats, rounds: int
    ) -> Floats:
        """The fewest cuts that narrow each quartile that is not settled, if possible at a printed digit's edges."""
        width = self._printed_steps(own, everyone)
        (ranks, _), cuts = _ranks(rows), []
        for place in np.flatnonzero(~self._is_settled(own, everyone)):
            reach = max(width, float(self._in_steps(errors[place])) / 2) * 4.0 ** (rounds - 1)
            for low, high in zip(*known.around(ranks[:, place]), strict=True):
                if math.isinf(low) and math.isinf(high):
                    wanted = self._in_steps(own.value[place]) + np.array([-width, width]) / 2 - 0.5
                elif math.isinf(low) or math.isinf(high):
                    wanted = np.array([high - reach if math.isinf(low) else low + reach])
                else:
                    between = np.ptp(known.counts[np.isin(known.cuts, (low, high))])
                    wanted = np.linspace(low, high, 3 if 2 < between < _CROWDED else 5)[1:-1]
                edges = np.ceil((np.floor((wanted + 1) / width) + 0.5) * width) - 1
                cuts += np.where((low < edges) & (edges < high), edges, np.floor(wanted)).tolist()
        return np.setdiff1d(cuts, known.cuts)

    @property
    def _noisy(self) -> Release:
        return Release("rows up to some values", "counts", per_row=self.lines.group_size)

    @property
    def _margin(self) -> float:
        return _MARGIN * self.lines.site.noise(self._noisy)

    def _count(self, release: Release, cuts: list[Floats]) -> list[Floats]:
        def own_counts() -> list[Integers]:
            pairs = zip(self.lines.values(self.name), cuts, strict=True)
            return [np.searchsorted(self._in_steps(values), own, side="right") for (values, _), own in pairs]

        return [total.astype(np.float64) for total in self.lines.site.sum(release, own_counts)]

    @cached_property
    def _steps_in_one(self) -> float:
        finest = _DIGITS_OF_SPREAD - math.floor(math.log10(self.spread))
        return float(10.0 ** (finest if self.distribution.decimals is None else self.distribution.decimals))

    def _in_steps(self, values: Floats) -> Floats:
        return np.asarray(np.rint(values * self._steps_in_one))

    def _in_values(self, steps: Floats) -> Floats:
        return steps / self._steps_in_one


@dataclass(frozen=True)
class _Bounded:
    """One line's quartiles: the least and the most that they can be, and the best guess."""

    low: Floats
    high: Floats
    value: Floats


def _printed_unit(own: _Bounded, everyone: _Bounded) -> float:
    """The last printed digit of a line's quartiles."""
    return float(10.0 ** -decimals_for(*(np.nan_to_num(np.ptp(each.value)) for each in (own, everyone)), otherwise=2))


def _ranks(rows: float) -> tuple[Floats, Floats]:
    """The ranks, from 1, of the two rows between which pandas puts each quartile, and their weights, as (2, 3)."""
    position = SHARES * (max(round(rows), 1) - 1) + 1
    return np.array([np.floor(position), np.ceil(position)]), np.array([1 - position % 1, position % 1])
