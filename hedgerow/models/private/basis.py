"""The private model's features: ramps between a number's quantiles, and a flag for each category that is not rare."""

from collections.abc import Sequence

import numpy as np

from hedgerow.counting.noisy_histograms import Cells, Histogram, quantiles
from hedgerow.data.encoding import Rows
from hedgerow.storage.records import Floats, Integers, record

MOST_FEATURES = 400
MOST_RAMPS = 24
RAMP_ROWS = 8.0  # a ramp needs this many deviations of the counts' noise in labelled rows
FLAG_ROWS = 2.0  # and a flag this many
SPREAD, GROWTH = 0.5, 0.5  # a number's ramps have the summed variance SPREAD x ramps^GROWTH
TAIL = 0.01
INTERCEPT = 0.7


@record(stored="PrivateBasis")
class Basis:
    """Ramp j rises from 0 to `heights[j]` as the number `ramp_columns[j]` goes from `starts[j]` to `stops[j]`.

    `gaps` are the numbers whose missing cells get a flag. Flag j marks where the category `flag_columns[j]` has the
    code `flag_codes[j]`, which is -1 for a missing or unknown one. All are centred on `means`, and an intercept comes
    last. `mean_square` is the expected squared length of a row.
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
        return len(self.means) + 1

    def features(self, rows: Rows) -> Floats:
        """A missing number has its ramps at their means."""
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
        cls, numbers: Sequence[tuple[Cells, Histogram]], categories: Sequence[Histogram], rows: float, labels: int
    ) -> "Basis":
        """With fewer features the more noise there is."""
        sd = [*(own for _, own in numbers), *categories][0].sd * rows / labels
        flags = [(-1, place, own.missing) for place, (_, own) in enumerate(numbers) if own.missing > FLAG_ROWS * sd]
        for place, own in enumerate(categories):
            counts = dict(enumerate(own.counts)) | {-1: own.missing}
            even = len(own.counts) <= 4  # a column of few categories keeps them, whatever the noise made of them
            flags += [(place, code, n) for code, n in counts.items() if n > FLAG_ROWS * sd or (even and code >= 0)]
        room = MOST_FEATURES - 1 - min(len(numbers) * 4, max(len(numbers), MOST_FEATURES // 2))
        flags = sorted(sorted(flags, key=lambda flag: -flag[2])[:room])
        most = min(MOST_RAMPS, (MOST_FEATURES - 1 - len(flags)) // max(len(numbers), 1))
        count = int(np.clip(rows / (RAMP_ROWS * sd), 1, most))
        ramps = [_ramps(place, *each, count, rows) for place, each in enumerate(numbers)]
        columns, starts, stops, heights, means, variances = np.hstack([np.empty((6, 0)), *ramps])
        owners, codes, shares = np.array(flags, np.float64).reshape(-1, 3).T / [[1], [1], [rows]]
        owners, codes = owners.astype(np.int64), codes.astype(np.int64)
        mean_square = float(variances.sum() + shares @ (1 - shares) + INTERCEPT**2)
        flagged = codes[owners < 0], owners[owners >= 0], codes[owners >= 0]
        return cls(columns.astype(np.int64), starts, stops, heights, *flagged, np.append(means, shares), mean_square)


def _ramps(place: int, column: Cells, own: Histogram, count: int, rows: float) -> Floats:
    """Each ramp's column, start, stop, height, mean and variance. Rows at the least value place no knot."""
    above = np.append(0, own.counts[1:])
    wanted = np.clip(round(count * min(4 * above.sum() / own.counts.sum(), 1) ** 0.5), 1, count)
    knots = quantiles(column, above, np.linspace(TAIL, 1 - TAIL, wanted + 1))
    if own.counts[0] > 2 * TAIL * own.counts.sum():
        knots[0] = column.edges[0]
    apart = np.unique(np.floor((knots - knots[0]) / (column.edges[2] - column.edges[1])), return_index=True)[1]
    knots = knots[apart] if len(apart) > 1 else np.array([knots[0], knots[0] + column.edges[2] - column.edges[1]])
    values = (((column.edges[1:] + column.edges[:-1])[:, None] / 2 - knots[:-1]) / np.diff(knots)).clip(0, 1)
    means = np.average(values, axis=0, weights=own.counts + 1e-9)
    variances = np.average((values - means) ** 2, axis=0, weights=own.counts + 1e-9)
    height = min(float(np.sqrt(SPREAD * len(means) ** GROWTH / max(variances.sum(), 1e-9))), 2.0)
    constant = np.ones(len(means))
    spreads = height**2 * variances * own.counts.sum() / rows
    return np.array([place * constant, knots[:-1], knots[1:], height * constant, height * means, spreads])
