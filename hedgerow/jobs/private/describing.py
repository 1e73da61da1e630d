"""The cohort table under differential privacy, from noisy counts, moments and histograms in one round.

A row adds to the sums of everyone, and to those of its subgroup of each `--by` column. Each of those is a *block*.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hedgerow.counting import noisy_histograms as histograms
from hedgerow.counting.noisy_counts import nearest_counts
from hedgerow.counting.noisy_histograms import CELLS, Binning
from hedgerow.data.cells import name_key, value_key
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import Noisy, RowTerms, noisy_sum
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.cohort import EVERYONE, QUANTILES, Cell, Cohort, Figures, Group
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.private.guarantee import guarantee
from hedgerow.jobs.private.reading import described_columns
from hedgerow.jobs.results import JobResult
from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import Floats, Integers

# How the budget is divided. Without any number among the columns, the counts get it all.
SHARES = {"counts by subgroup": 0.4, "moments by subgroup": 0.3, "histograms by subgroup": 0.3}
MOST_ENTRIES = 500_000  # in one sum, since exact noise is slow to draw
# A figure is shown if its rows pass so many deviations of the noise that it rests on.
ROWS_FOR_PERCENT, ROWS_FOR_MEAN, ROWS_FOR_QUANTILES = 4, 10, 30
MARGIN = 1.96  # deviations, for a 95% margin
CLEAR_VARIANCE = 3  # a standard deviation is shown if its variance passes so many deviations of that one's noise
MOMENTS_SQUARE = 1.25  # the most that z^2 + (z^2 - 1/2)^2 can be, with z from -1 to 1


def describe_privately(site: Site, inputs: Inputs) -> JobResult:
    """Do the job `describe` under differential privacy."""
    return describe(site, inputs.table)


def describe(site: Site, table: Table) -> JobResult:
    """Make the cohort table from noisy totals."""
    columns, left_out, ranges_share = histograms.with_ranges(site, table, described_columns(table.settings))
    if not columns:
        raise BadInput(f"No column is left to describe: {histograms.NO_RANGE}.")
    sums = _BlockSums(table, columns)
    shares = SHARES if sums.numbers else {"counts by subgroup": 1.0}
    shares = {tag: share * (1 - ranges_share) for tag, share in shares.items()}
    asks = zip((sums.counts, sums.moments, sums.histograms), shares.items(), strict=False)
    totals = site.together(*(partial(ask, site, tag, share) for ask, (tag, share) in asks))
    cohort, margins = _BlockTotals(sums, *totals).cohort()
    privacy = guarantee(table.settings, site.count, totals[0].honest_sites, {"magnitudes": ranges_share} | shares)
    summary, numbers = cohort.summary(), {column.name for column in sums.numbers}
    for division in summary["by"].values():  # the noise in a rare category would pass for an imbalance
        differences = division["standardised_differences"]
        differences |= dict.fromkeys(differences.keys() - numbers)
    schema = Schema((), (), (), cohort.everyone.rows or 0, left_out)
    return JobResult(schema, cohort=cohort, cohort_summary=summary | {"margins": margins}, privacy=privacy)


@dataclass(frozen=True)
class _BlockSums:
    """The three noisy sums over one site's rows. Each has the same entries for every block."""

    table: Table
    columns: list[Binning]

    @cached_property
    def numbers(self) -> list[Binning]:
        return [column for column in self.columns if column.entry.type == "number"]

    @cached_property
    def by(self) -> list[Binning]:
        return self.columns[: len(set(map(name_key, self.table.settings.by)))]

    @cached_property
    def slots(self) -> Integers:
        """Where each column's counts start: its categories or else its values, and its missing cells. 0 counts rows."""
        return np.cumsum([1, *(max(len(column.entry.categories), 1) + 1 for column in self.columns)])

    def counts(self, site: Site, tag: str, share: float) -> Noisy:
        """Count the rows, each category, and each column's filled and missing cells."""

        def cells(rows: Table) -> tuple[Integers, Floats]:
            places = [c.places(rows) if c.entry.categories else c.places(rows) == c.size - 1 for c in self.columns]
            every = np.column_stack([np.zeros(len(rows), np.int64), np.column_stack(places) + self.slots[:-1]])
            return every, np.ones(every.shape)

        release = Release(tag, "counts", sensitivity=self._length(1 + len(self.columns)), budget_share=share)
        return self._by_block(site, release, cells, int(self.slots[-1]))

    def moments(self, site: Site, tag: str, share: float) -> Noisy:
        """Add up z, and z squared less a half, where z is each number on a scale of -1 to 1."""

        def cells(rows: Table) -> tuple[Integers, Floats]:
            values = [histograms.values_of(rows, column.name, column.entry) for column in self.numbers]
            scaled = np.column_stack(
                [np.interp(v, c.edges[[0, -1]], [-1, 1]) for v, c in zip(values, self.numbers, strict=True)]
            )
            terms = np.nan_to_num(np.hstack([scaled, scaled**2 - 0.5]))
            return np.broadcast_to(np.arange(terms.shape[1]), terms.shape), terms

        release = Release(
            tag, "moments", sensitivity=self._length(MOMENTS_SQUARE * len(self.numbers)), budget_share=share
        )
        return self._by_block(site, release, cells, 2 * len(self.numbers))

    def histograms(self, site: Site, tag: str, share: float) -> Noisy:
        """Count each number's rows by cell."""

        def cells(rows: Table) -> tuple[Integers, Floats]:
            places = np.column_stack([column.places(rows) for column in self.numbers])
            return places + (CELLS + 2) * np.arange(len(self.numbers)), np.ones(places.shape)

        release = Release(tag, "counts", sensitivity=self._length(len(self.numbers)), budget_share=share)
        return self._by_block(site, release, cells, (CELLS + 2) * len(self.numbers))

    def _length(self, square_in_a_block: float) -> float:
        """Give the length of all that one row adds, from its squared length in each of its blocks."""
        return math.sqrt(square_in_a_block * (1 + len(self.by)))

    def _by_block(
        self, site: Site, release: Release, cells: Callable[[Table], tuple[Integers, Floats]], size: int
    ) -> Noisy:
        starts = np.cumsum([1, *(column.size for column in self.by)])
        if starts[-1] * size > MOST_ENTRIES:
            raise BadInput(
                f"The table needs over {MOST_ENTRIES:,} noisy sums. Choose fewer columns, with --use or --by."
            )

        def in_blocks(place: slice) -> tuple[Integers, Floats]:
            rows = self.table.take(np.arange(len(self.table))[place])
            places, values = cells(rows)
            blocks = [
                np.zeros(len(rows), np.int64),
                *(c.places(rows) + s for c, s in zip(self.by, starts, strict=False)),
            ]
            return np.hstack([places + size * block[:, None] for block in blocks]), np.tile(values, len(blocks))

        noisy = noisy_sum(site, release, RowTerms.of_cells(in_blocks, int(starts[-1]) * size))
        return replace(noisy, values=reconciled(noisy.values.reshape(-1, size), starts))


def reconciled(blocks: Floats, starts: Integers) -> Floats:
    """Find the nearest sums in which each column's subgroups add up to the first block. That lessens the noise.

    >>> reconciled(np.array([[10.0], [3.0], [4.0]]), np.array([1, 3])).ravel().tolist()
    [9.0, 4.0, 5.0]
    """
    parts = np.split(blocks, starts[:-1])
    whole = np.average([part.sum(axis=0) for part in parts], axis=0, weights=[1 / len(part) for part in parts])
    return np.vstack([part + (whole - part.sum(axis=0)) / len(part) for part in parts])


@dataclass(frozen=True)
class _BlockTotals:
    """The network's noisy totals, from which the cohort table is read. Each has a row for each block."""

    sums: _BlockSums
    counts: Noisy
    moments: Noisy | None = None
    histograms: Noisy | None = None

    def cohort(self) -> tuple[Cohort, Json]:
        """Make the cohort table, and give the 95% margins that the noise puts on a count and on each mean."""
        by, blocks = self.sums.by, {0: Group(EVERYONE, "All", self._rows(0))}
        groups: dict[str, list[Group]] = {}
        for column, start in zip(by, np.cumsum([1, *(column.size for column in by)]).tolist(), strict=False):
            plain = len(by) == 1 and EVERYONE not in map(value_key, column.entry.categories)
            own = {
                block: Group(name if plain else f"{column.name}={name}", name, self._rows(block))
                for block, name in enumerate(column.entry.categories, start)
            }
            groups[column.name], blocks = list(own.values()), blocks | own
        cells: list[Cell] = []
        margins: dict[str, dict[str, float]] = {}
        gaps = {column.name: figures["", "missing"] or 0 for column, figures, _ in self._columns(0)}
        for block, group in blocks.items():
            for column, figures, margin in self._columns(block):
                if gaps[column.name] <= MARGIN * self.counts.sd:
                    del figures["", "missing"]
                if not any(each.name == column.name and group in groups[each.name] for each in by):
                    cells += [Cell(group.name, column.name, *key, value) for key, value in figures.items()]
                if margin is not None:
                    margins.setdefault(column.name, {})[group.name] = margin
        return Cohort(blocks[0], groups, cells, [], [], {}), {"count": MARGIN * self.counts.sd, "mean": margins}

    def _rows(self, block: int) -> int:
        """Estimate a block's rows from their count, and from each column's counts, which add up to it too."""
        parts = np.split(self.counts.values[block], self.sums.slots[:-1])
        return max(round(np.average([part.sum() for part in parts], weights=[1 / len(part) for part in parts])), 0)

    def _columns(self, block: int) -> Iterator[tuple[Binning, Figures, float | None]]:
        """Give each column with its figures in a block, and the margin of its mean if that is shown."""
        rows, sd = self._rows(block), self.counts.sd
        parts = np.split(self.counts.values[block], self.sums.slots[:-1])[1:]
        for column, counts in zip(self.sums.columns, parts, strict=True):
            *held, missing = np.rint(nearest_counts(counts, rows)).astype(int).tolist()
            known, margin = sum(held), None
            figures: Figures = {("", "count"): known, ("", "missing"): missing}
            for level, count in zip(column.entry.categories, held, strict=False):
                percent = 100 * count / known if known > ROWS_FOR_PERCENT * sd else None
                figures |= {(level, "count"): count, (level, "percent"): percent}
            if column.entry.type == "number":
                statistics, margin = self._statistics(block, column, known)
                figures |= {("", name): statistics.get(name) for name in ("mean", "sd", *QUANTILES)}
            yield column, figures, margin

    def _statistics(self, block: int, column: Binning, known: int) -> tuple[dict[str, float], float | None]:
        """Give those of a number's statistics that stand out from the noise, and the margin of its mean."""
        assert self.moments is not None and self.histograms is not None
        place, found, margin = self.sums.numbers.index(column), {}, None
        low, half = column.edges[0], (column.edges[-1] - column.edges[0]) / 2
        if known > ROWS_FOR_MEAN * max(self.moments.sd, self.counts.sd):
            mean, square = self.moments.values[block].reshape(2, -1)[:, place] / known + [0, 0.5]
            variance, error = square - mean**2, math.hypot(self.moments.sd, mean * self.counts.sd) / known
            found["mean"], margin = float(low + half * (1 + np.clip(mean, -1, 1))), float(MARGIN * half * error)
            if variance > CLEAR_VARIANCE * math.hypot(self.moments.sd / known, 2 * mean * error):
                found["sd"] = float(half * math.sqrt(min(variance, 1) * known / max(known - 1, 1)))
        if known > ROWS_FOR_QUANTILES * self.histograms.sd:
            counts = self.histograms.values[block].reshape(-1, CELLS + 2)[place]
            cleaned = histograms.denoised(np.append(counts[:-1], 0), self.histograms.sd, known, ordered=True).counts
            ends = histograms.quantiles(column, cleaned, np.array(list(QUANTILES.values())))
            found |= dict(zip(QUANTILES, ends.tolist(), strict=True))
        return found, margin
