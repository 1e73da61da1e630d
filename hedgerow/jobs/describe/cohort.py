"""The cohort table as plain cells, apart from how they were computed. `cohort.csv` and its page read only these."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import record

EVERYONE = "all"
QUANTILES = {"median": 0.5, "q1": 0.25, "q3": 0.75}
Figures = dict[tuple[str, str], float | None]  # by level and statistic


@record
class Cell:
    """One figure. `level` is empty where it describes the whole column, and `value` is None where it is suppressed.

    A mean has the `decimals` to which it and its deviation are known, unless a paper's usual ones are.
    """

    group: str
    column: str
    level: str
    statistic: str
    value: float | None
    decimals: int | None = None


@record
class Group:
    """Some of the rows. `name` is the `group` of their cells, and `title` their heading on the page."""

    name: str
    title: str
    rows: int | None


@record
class Cohort:
    """What `describe` found.

    Attributes
    ----------
    everyone
        All the rows.
    by
        The groups of each `--by` column.
    cells
        The figures of all those groups.
    sites, site_cells
        Each site as a group, and the figures that the sites show.
    quantile_errors
        For each column of numbers, about the most that a median or quartile can be off, besides its rounding.
    units
        The unit of each column that the files write with one.
    rounded_to
        The counts are multiples of this. It is 1 unless the table has a small cell.
    has_noisy_counts, has_noisy_means
        Whether the counts bore noise before they were rounded, as at two deployed sites, and whether some means do.
    weighted_by
        The column of sampling weights, if the run has one.
    """

    everyone: Group
    by: dict[str, list[Group]]
    cells: list[Cell]
    sites: list[Group]
    site_cells: list[Cell]
    quantile_errors: dict[str, float]
    units: dict[str, str] | None = None
    rounded_to: int = 1
    has_noisy_counts: bool = False
    has_noisy_means: bool = False
    weighted_by: str | None = None

    def summary(self) -> Json:
        """Return what `metrics.json` adds to the cells: the groups' sizes and differences, and the quantile errors."""
        figures = by_column(self.cells)

        def division(groups: list[Group]) -> Json:
            shown = [group.name for group in groups if group.rows is not None]
            differences = {
                column: standardised_difference([own[name] for name in shown if name in own])
                for column, own in figures.items()
                if any(group.name in own for group in groups)
            }
            return {"rows": {group.name: group.rows for group in groups}, "standardised_differences": differences}

        return {
            "rows": self.everyone.rows,
            "by": {column: division(groups) for column, groups in self.by.items()},
            "sites": {site.name: site.rows for site in self.sites},
            "quantile_errors": self.quantile_errors,
            "rounded_to": self.rounded_to,
            "has_noisy_counts": self.has_noisy_counts,
            "has_noisy_means": self.has_noisy_means,
            "weighted_by": self.weighted_by,
            "hides_figures": any(cell.value is None for cell in self.cells),
        }


def decimals_for(*sizes: float, otherwise: int = 0) -> int:
    """Choose decimals enough for two digits of each size that is not 0, and at least one unless all are large.

    >>> decimals_for(9.1), decimals_for(0.35, 12), decimals_for(250), decimals_for(0, otherwise=2)
    (1, 2, 0, 2)
    """
    each = [0 if abs(size) >= 100 else max(1, 1 - math.floor(math.log10(abs(size)))) for size in sizes if size]
    return max(each, default=otherwise)


def by_column(cells: Iterable[Cell]) -> dict[str, dict[str, Figures]]:
    """Sort cells into figures by column, and then by group."""
    found: dict[str, dict[str, Figures]] = {}
    for cell in cells:
        found.setdefault(cell.column, {}).setdefault(cell.group, {})[cell.level, cell.statistic] = cell.value
    return found


def standardised_difference(groups: Sequence[Figures]) -> float | None:
    """Return the standardised difference of one column, as the mean over all pairs of groups, if it is defined.

    It reads only figures that are published, and has three decimals, so it cannot give a hidden one back.

    For numbers it is the difference of the means over the root of their mean variance. For categories it is the same
    distance between the vectors of shares (Yang and Dalton, 2012).

    >>> standardised_difference([{("", "mean"): mean, ("", "sd"): 2.0} for mean in (5.0, 6.0)])
    0.5
    """
    pairs = [_difference(*pair) for pair in combinations(groups, 2)]
    mean = sum(pairs) / len(pairs) if pairs else math.nan
    return round(mean, 3) if math.isfinite(mean) else None


def _difference(*pair: Figures) -> float:
    levels = [(level, statistic) for level, statistic in pair[0] if statistic == "percent"]
    if levels:
        shares = np.array([[group[key] for key in levels] for group in pair], np.float64) / 100
        gap = shares[0] - shares[1]
        spread = (np.diag(shares.sum(axis=0)) - shares.T @ shares) / 2
    else:
        figures = np.array([[group.get(("", name)) for name in ("mean", "sd")] for group in pair], np.float64)
        means, deviations = figures.T
        gap, spread = means[:1] - means[1:], np.array([[np.mean(deviations**2)]])
    if np.isnan(spread).any():
        return math.nan
    solved = np.linalg.pinv(spread, 1e-12, hermitian=True) @ gap
    # Groups that share no value are infinitely far apart.
    return math.sqrt(max(gap @ solved, 0)) if np.allclose(spread @ solved, gap, 1e-6, 1e-9) else math.inf
