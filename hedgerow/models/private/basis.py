"""The private model's features: ramps between a number's quantiles, and a flag for each category that is not rare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.counting.noisy_histograms import Binning, NoisyHistogram, quantiles
from hedgerow.data.encoding import Rows
from hedgerow.storage.records import Floats, Integers, record

# The tuned values here and in fit.py were chosen on other tables than the benchmarks' test rows.
MOST_FEATURES = 400  # the noise of the Gram matrix grows with their number
MOST_RAMPS = 24  # for one number
RAMP_ROWS = 8.0  # a ramp needs this many deviations of the counts' noise in labelled rows
FLAG_ROWS = 2.0  # and a flag this many
FEW_CATEGORIES = 4  # a column of no more keeps them all, whatever the noise made of their counts
RESERVED_RAMPS = 4  # for each number, before the flags take what room is left
SPREAD, GROWTH = 0.5, 0.5  # a number's ramps have the summed variance SPREAD x ramps^GROWTH
MOST_HEIGHT = 2.0  # of a ramp, so that a rare extreme value does not make its row long, and so clipped
TAIL = 0.01  # the share of the rows beyond the first knot, and beyond the last
INTERCEPT = 0.7  # the constant feature, about as long as a number's ramps
_OF_A_NUMBER = -1
_TINY = 1e-9  # keeps an empty histogram from dividing by zero


@record(stored="PrivateBasis")
class Basis:
    """The features of the private model. They are centred, and an intercept comes last.

    Attributes
    ----------
    ramp_columns, starts, stops, heights
        Ramp j rises from 0 to `heights[j]` as the number `ramp_columns[j]` goes from `starts[j]` to `stops[j]`.
    gaps
        The numbers whose missing cells get a flag.
    flag_columns, flag_codes
        Flag j is 1 where the category `flag_columns[j]` has the code `flag_codes[j]`. -1 is a missing or unknown one.
    means
        What each feature is centred on.
    mean_square
        The expected squared length of a row.
    """

    ramp_columns: Integers
    starts: Floats
    stops: Floats
    heights: Floats
    gaps: Integers
    flag_columns: Integers
    flag_codes: Integers
    means: Floats
    mean_square: float

    @property
    def width(self) -> int:
        """The number of features, with the intercept."""
        return len(self.means) + 1

    def features(self, rows: Rows) -> Floats:
        """Compute the rows' features. A missing number has its ramps at their means."""
        matrix, count = np.empty((len(rows), self.width)), len(self.starts)
        ramps = ((rows.numbers[:, self.ramp_columns] - self.starts) / (self.stops - self.starts)).clip(0, 1)
        matrix[:, :count] = np.where(np.isnan(ramps), self.means[:count], ramps * self.heights)
        matrix[:, count : count + len(self.gaps)] = np.isnan(rows.numbers[:, self.gaps])
        matrix[:, count + len(self.gaps) : -1] = np.maximum(rows.codes, -1)[:, self.flag_columns] == self.flag_codes
        matrix[:, :-1] -= self.means
        matrix[:, -1] = INTERCEPT
        return matrix

    @classmethod
    def of(
        cls,
        numbers: Sequence[tuple[Binning, NoisyHistogram]],
        categories: Sequence[NoisyHistogram],
        rows: float,
        labels: int,
    ) -> "Basis":
        """Choose the features from the noisy histograms. The more noise there is, the fewer they are.

        Parameters
        ----------
        numbers, categories
            The histograms of the two kinds of column, a number's with its cells.
        rows, labels
            The estimated rows of the network, and those of them with a label.
        """
        histograms = [*(own for _, own in numbers), *categories]
        sd = histograms[0].sd * rows / labels
        flags = _choose_flags([own for _, own in numbers], categories, sd)
        most_ramps = min(MOST_RAMPS, (MOST_FEATURES - 1 - len(flags)) // max(len(numbers), 1))
        count = int(np.clip(rows / (RAMP_ROWS * sd), 1, most_ramps))
        ramps = [_ramps(place, column, own, count, rows) for place, (column, own) in enumerate(numbers)]
        columns, starts, stops, heights, means, variances = np.hstack([np.empty((6, 0)), *ramps])
        _, _, shares = np.array(flags, np.float64).reshape(-1, 3).T / rows
        of_categories = [flag for flag in flags if flag.category != _OF_A_NUMBER]
        return cls(
            ramp_columns=columns.astype(np.int64),
            starts=starts,
            stops=stops,
            heights=heights,
            gaps=np.array([flag.code for flag in flags if flag.category == _OF_A_NUMBER], np.int64),
            flag_columns=np.array([flag.category for flag in of_categories], np.int64),
            flag_codes=np.array([flag.code for flag in of_categories], np.int64),
            means=np.append(means, shares),
            mean_square=float(variances.sum() + shares @ (1 - shares) + INTERCEPT**2),
        )


class _Flag(NamedTuple):
    """A category's code with its rows. For a number's missing cells, `code` is that number's place."""

    category: int
    code: int
    rows: float


def _choose_flags(numbers: Sequence[NoisyHistogram], categories: Sequence[NoisyHistogram], sd: float) -> list[_Flag]:
    """Keep the flags whose rows stand out from the noise, the commonest first if there is not room for all."""
    least = FLAG_ROWS * sd
    flags = [_Flag(_OF_A_NUMBER, place, own.missing) for place, own in enumerate(numbers) if own.missing > least]
    for place, own in enumerate(categories):
        keeps_all = len(own.counts) <= FEW_CATEGORIES
        flags += [_Flag(place, code, count) for code, count in enumerate(own.counts) if keeps_all or count > least]
        if own.missing > least:
            flags.append(_Flag(place, -1, own.missing))
    reserved = min(len(numbers) * RESERVED_RAMPS, max(len(numbers), MOST_FEATURES // 2))
    commonest = sorted(flags, key=lambda flag: -flag.rows)[: MOST_FEATURES - 1 - reserved]
    return sorted(commonest)


def _ramps(place: int, column: Binning, own: NoisyHistogram, count: int, rows: float) -> Floats:
    """Give up to `count` ramps of one number, as rows of their column, start, stop, height, mean and variance."""
    knots = _knots(column, own, count)
    middles = (column.edges[1:] + column.edges[:-1]) / 2
    values = ((middles[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    means = np.average(values, axis=0, weights=own.counts + _TINY)
    variances = np.average((values - means) ** 2, axis=0, weights=own.counts + _TINY)
    wanted_variance = SPREAD * len(means) ** GROWTH
    height = min(float(np.sqrt(wanted_variance / max(variances.sum(), _TINY))), MOST_HEIGHT)
    ones = np.ones(len(means))
    spreads = height**2 * variances * own.counts.sum() / rows
    return np.array([place * ones, knots[:-1], knots[1:], height * ones, height * means, spreads])


def _knots(column: Binning, own: NoisyHistogram, count: int) -> Floats:
    """Place knots at quantiles, at most one in a cell. Rows at the least value place none, and earn no ramps."""
    above_least = np.append(0, own.counts[1:])
    earned = min(4 * above_least.sum() / own.counts.sum(), 1) ** 0.5  # all ramps, if a quarter of the rows lie above
    wanted = np.clip(round(count * earned), 1, count)
    knots = quantiles(column, above_least, np.linspace(TAIL, 1 - TAIL, wanted + 1))
    if own.counts[0] > 2 * TAIL * own.counts.sum():
        knots[0] = column.edges[0]
    cell_start, cell_end = column.edges[1], column.edges[2]
    _, apart = np.unique(np.floor((knots - knots[0]) / (cell_end - cell_start)), return_index=True)
    return knots[apart] if len(apart) > 1 else np.array([knots[0], knots[0] + cell_end - cell_start])
