"""90% prediction intervals, from the residuals of rows that were left out of the fit. They take two sums.

The first is a ridge regression of the residuals' logarithmic size on the inputs and the score. The second counts the
left-out residuals, each over its row's size, by score. An interval's ends are quantiles of those counts among rows of
like scores, so it is lopsided where the residuals are. This is locally weighted conformal prediction, with
leave-one-out residuals in place of a second sample.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics import evidence
from hedgerow.numerics.evidence import Noise, NormalEquations
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.storage.records import AnyArray, Floats, Integers, record

INTERVAL_SUMS = 2

# Each tail of a 90% interval should hold 5%. The left-out rows helped to choose the features, so their residuals run a
# little small, and more so when they are few. So a tail is given a smaller share of them, less some rows.
TAIL_SHARE = 0.048
TAIL_ROWS = 1.5
ROWS_OF_A_QUANTILE = 400  # cells of like scores are pooled until they hold these, which leaves 20 in each tail
PRIOR_ROWS = 4.0  # of a wide logistic distribution, which decide where there are no others
PRIOR_SCALE = 1.5

# The grids on which residuals are counted. A stored model's ends are read against SCORES, so they cannot change.
SCORE_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0.1, 0.5, 1, 1.6, 2.5])
SCORES = np.convolve([-4, *SCORE_EDGES, 3.5], [0.5, 0.5], "valid")
RESIDUAL_EDGES = np.sinh(np.linspace(-5, 5, 161))

# The model of a residual's size.
MOST_INPUTS = 128  # of a wider table, the size follows the score alone
SOFTENING = 0.2  # added to a residual's size, whose logarithm would be noisy near zero
LARGEST_RESIDUAL = 30  # deviations; a wilder one counts as this, so that it cannot decide the model
LARGEST_LOG_SIZE = 3  # nor is any row expected to scatter over 20 times as far as the usual one
LOG_SIZE_NOISE = Noise(0.5, 4)  # about the variance of a softened logarithm, believed on the strength of 4 rows
SCORE_BEND = 3  # scores and inputs are levelled off about here, so that the model does not extrapolate
LARGEST_INPUT = 4
SCORE_FEATURES = 2  # the bent score and its magnitude


class LeftOutRows(NamedTuple):
    """Some rows' `inputs`, as (inputs, rows), with their `labels` and their `scores` from fits that left them out."""

    inputs: AnyArray
    scores: Floats
    labels: Floats


@record(stored="Spread")
class Spread:
    """A model of how far labels lie from the means that `likelihood` gives. Its `weights` end with the intercept.

    Its methods take standardised inputs of shape (inputs, rows) that start with the numbers, or none at all.
    """

    likelihood: GuardedQuantity
    weights: Floats

    @staticmethod
    def sums(
        schema: Schema, likelihood: GuardedQuantity, inputs: AnyArray, scores: Floats, labels: Floats
    ) -> NormalEquations:
        """Give a site's term of the first sum, from the scores of left-out rows."""
        means = likelihood.expected(scores)
        residuals = np.minimum(np.abs(labels - means) / likelihood.deviations(means), LARGEST_RESIDUAL)
        log_sizes = np.log(residuals + SOFTENING)
        return NormalEquations.of(_features(schema, inputs, scores), np.ones(len(log_sizes)), log_sizes)

    @staticmethod
    def of(likelihood: GuardedQuantity, total: NormalEquations, group_size: float) -> "Spread":
        """Fit the model to the network's first sum, in which `group_size` rows count as one observation."""
        features = math.isqrt(2 * len(total.triangle)) - 2  # the triangle also has the intercept and the response
        blocks = (SCORE_FEATURES, features - SCORE_FEATURES) if features > SCORE_FEATURES else (SCORE_FEATURES,)
        ridge = evidence.solve(total, LOG_SIZE_NOISE, group_size, price=1, blocks=blocks)
        return Spread(likelihood, np.append(ridge.weights, ridge.intercept))

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> tuple[Floats, Floats]:
        """Give each row's mean, and the size that its residual is expected to have."""
        log_sizes = self.weights[:-1] @ _features(schema, inputs, scores) + self.weights[-1]
        means = self.likelihood.expected(scores)
        return means, self.likelihood.deviations(means) * np.exp(log_sizes.clip(np.log(SOFTENING), LARGEST_LOG_SIZE))

    def tally(self, schema: Schema, inputs: AnyArray, scores: Floats, labels: Floats) -> Integers:
        """Give a site's term of the second sum: its left-out rows, counted by score and by scaled residual."""
        means, sizes = self(schema, inputs, scores)
        shape = len(SCORES), len(RESIDUAL_EDGES) - 1
        cells = np.searchsorted(SCORE_EDGES, scores), np.searchsorted(RESIDUAL_EDGES[1:-1], (labels - means) / sizes)
        return np.bincount(np.ravel_multi_index(cells, shape), minlength=math.prod(shape)).reshape(shape)


@record(stored="Intervals")
class Intervals:
    """Fitted prediction intervals. `ends` has the lower and the upper quantile at each of the SCORES, in sizes."""

    spread: Spread
    ends: Floats

    @staticmethod
    def of(spread: Spread, counts: Integers) -> "Intervals":
        """Read the quantiles off the network's second sum."""
        ends = []
        for cell in range(len(SCORES)):
            prior = PRIOR_ROWS * expit(RESIDUAL_EDGES / PRIOR_SCALE)
            below = np.append(0, np.cumsum(_pooled_around(counts, cell))) + prior
            rows = below[-1]
            tail = max(TAIL_SHARE * rows - TAIL_ROWS, TAIL_SHARE * rows / 2)
            ends.append(np.interp([tail, rows - tail], below, RESIDUAL_EDGES))
        return Intervals(spread, np.transpose(ends))

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> list[Floats]:
        """Give the lower and the upper end of each row's interval."""
        means, sizes = self.spread(schema, inputs, scores)
        return [means + sizes * np.interp(scores, SCORES, end) for end in self.ends]


@record(stored="Readout")
class Readout:
    """Turns scores into predictions, as the kind of outcome reads them. Only a number or a count has `intervals`."""

    likelihood: GuardedFamily
    intervals: Intervals | None

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> Floats:
        """Predict from the first row of `scores`, or of many classes from all. The last row places the intervals."""
        expected = self.likelihood.expected(scores[0] if self.likelihood.outputs == 1 else scores)
        if not self.likelihood.has_intervals:
            return expected
        lower, upper = (expected, expected) if self.intervals is None else self.intervals(schema, inputs, scores[-1])
        return np.column_stack([expected, np.minimum(lower, expected), np.maximum(upper, expected)])


def fit_intervals(
    site: Site,
    schema: Schema,
    likelihood: GuardedQuantity,
    left_out: Callable[[], Iterable[LeftOutRows]],
    group_size: float = 1.0,
) -> Intervals:
    """Fit one target's prediction intervals across the sites, in two sums.

    Parameters
    ----------
    site, schema
        This site, and the agreed columns.
    likelihood
        The guarded family that turns the scores into means.
    left_out
        Gives this site's labelled rows, in one or more chunks.
    group_size
        How many rows count as one observation.

    Returns
    -------
    Intervals
        The same at every site.
    """
    sizes = site.sum(
        Release("sizes of the residuals", "moments"),
        lambda: add_up(Spread.sums(schema, likelihood, *chunk) for chunk in left_out()),
    )
    spread = site.shared(Spread.of, likelihood, sizes, group_size)
    counts = site.sum(
        Release("left-out residuals", "counts"), lambda: add_up(spread.tally(schema, *chunk) for chunk in left_out())
    )
    return Intervals.of(spread, counts)


def numbers_sent(schema: Schema) -> tuple[int, int]:
    """Count the numbers that one fit of one target sends in each of the two sums."""
    inputs = _inputs_read(schema)
    size = SCORE_FEATURES + inputs + min(len(schema.numeric), inputs) + 2  # with the intercept and the response
    return size * (size + 1) // 2, len(SCORES) * len(RESIDUAL_EDGES)


def _pooled_around(counts: Integers, cell: int) -> Integers:
    """The counts of the residuals at a cell of scores and at as few of its neighbours as give a quantile its rows."""
    for reach in range(len(counts)):
        pooled: Integers = counts[max(cell - reach, 0) : cell + reach + 1].sum(axis=0)
        if pooled.sum() >= ROWS_OF_A_QUANTILE:
            break
    return pooled


@lru_cache(maxsize=8)
def _inputs_read(schema: Schema) -> int:
    """How many inputs the model of sizes reads. A method's own may go on after the schema's."""
    count = len(input_names(schema))
    return count if count <= MOST_INPUTS else 0


def _features(schema: Schema, inputs: AnyArray, scores: Floats) -> Floats:
    bent = SCORE_BEND * np.tanh(scores / SCORE_BEND)
    read = inputs[: _inputs_read(schema)].clip(-LARGEST_INPUT, LARGEST_INPUT)
    return np.vstack([bent, np.abs(bent), read, np.abs(read[: len(schema.numeric)])])
