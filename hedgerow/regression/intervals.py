"""90% prediction intervals, from the residuals of rows that were left out of the fit. They take two sums.

The first is a ridge regression of the residuals' logarithmic size on the inputs and the score. The second counts the
left-out residuals, each over its row's size, by score. An interval's ends are quantiles of those counts among rows of
like scores, so it is lopsided where the residuals are. This is locally weighted conformal prediction, with
leave-one-out residuals in place of a second sample.
"""

from functools import lru_cache

import numpy as np
from scipy.special import expit

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.numerics import evidence
from hedgerow.numerics.evidence import Noise, NormalEquations
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.storage.records import AnyArray, Floats, Integers, record

# The left-out rows helped to choose the features, so their residuals run a little small, and more so when they are few.
TAIL, TAIL_ROWS = 0.048, 1.5
MOST_INPUTS = 128  # of a wider table, the size follows the score alone
SCORE_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0.1, 0.5, 1, 1.6, 2.5])
SCORES = np.convolve([-4, *SCORE_EDGES, 3.5], [0.5, 0.5], "valid")
RESIDUAL_EDGES = np.sinh(np.linspace(-5, 5, 161))
ROWS_OF_A_QUANTILE = 400
PRIOR_ROWS = 4.0
SOFTENING = 0.2  # added to a residual's size, whose logarithm would be noisy near zero


@record(stored="Spread")
class Spread:
    """How far labels lie from the means that `likelihood` gives. `weights` end with the intercept."""

    likelihood: GuardedQuantity
    weights: Floats

    @staticmethod
    def sums(
        schema: Schema, likelihood: GuardedQuantity, inputs: AnyArray, scores: Floats, labels: Floats
    ) -> NormalEquations:
        """A site's term of the first sum, from inputs of shape (inputs, rows) that start with the numbers."""
        means = likelihood.expected(scores)
        sizes = np.log(np.minimum(np.abs(labels - means) / likelihood.deviations(means), 30) + SOFTENING)
        return NormalEquations.of(_features(schema, inputs, scores), np.ones(len(sizes)), sizes)

    @staticmethod
    def of(likelihood: GuardedQuantity, total: NormalEquations, group_size: float) -> "Spread":
        size = int((2 * len(total.triangle)) ** 0.5) - 2
        ridge = evidence.solve(total, Noise(0.5, 4), group_size, price=1, blocks=(2, size - 2)[: 1 + (size > 2)])
        return Spread(likelihood, np.append(ridge.weights, ridge.intercept))

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's mean, and the size of its residual."""
        logs = self.weights[:-1] @ _features(schema, inputs, scores) + self.weights[-1]
        means = self.likelihood.expected(scores)
        return means, self.likelihood.deviations(means) * np.exp(logs.clip(np.log(SOFTENING), 3))

    def tally(self, schema: Schema, inputs: AnyArray, scores: Floats, labels: Floats) -> Integers:
        """A site's term of the second sum, from the scores of left-out rows."""
        (means, sizes), shape = self(schema, inputs, scores), (len(SCORES), len(RESIDUAL_EDGES) - 1)
        cells = np.searchsorted(SCORE_EDGES, scores), np.searchsorted(RESIDUAL_EDGES[1:-1], (labels - means) / sizes)
        return np.bincount(np.ravel_multi_index(cells, shape), minlength=shape[0] * shape[1]).reshape(shape)


@record(stored="Intervals")
class Intervals:
    """`ends` has the lower and the upper quantile at each of the SCORES, in sizes."""

    spread: Spread
    ends: Floats

    @staticmethod
    def of(spread: Spread, counts: Integers) -> "Intervals":
        apart, ends = np.abs(np.arange(len(SCORES))[:, None] - np.arange(len(SCORES))), []
        for distances in apart:
            reach = next((n for n in range(len(SCORES)) if counts[distances <= n].sum() >= ROWS_OF_A_QUANTILE), np.inf)
            near = counts[distances <= reach].sum(axis=0)
            # A few rows of a wide distribution decide where there are no others.
            below = np.append(0, np.cumsum(near)) + PRIOR_ROWS * expit(RESIDUAL_EDGES / 1.5)
            tail = max(TAIL * below[-1] - TAIL_ROWS, TAIL * below[-1] / 2)
            ends.append(np.interp([tail, below[-1] - tail], below, RESIDUAL_EDGES))
        return Intervals(spread, np.transpose(ends))

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> list[Floats]:
        means, sizes = self.spread(schema, inputs, scores)
        return [means + sizes * np.interp(scores, SCORES, end) for end in self.ends]


@record(stored="Readout")
class Readout:
    """From scores to predictions, as the kind of outcome reads them. A follow-up time has no `intervals`."""

    likelihood: GuardedFamily
    intervals: Intervals | None

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> Floats:
        """The first row of `scores` predicts, and the last is that of the fit whose residuals gave the intervals."""
        expected = self.likelihood.expected(scores[0] if self.likelihood.outputs == 1 else scores)
        if not isinstance(self.likelihood, GuardedQuantity):
            return expected
        lower, upper = (expected, expected) if self.intervals is None else self.intervals(schema, inputs, scores[-1])
        return np.column_stack([expected, np.minimum(lower, expected), np.maximum(upper, expected)])


def numbers_sent(schema: Schema) -> tuple[int, int]:
    """What one fit of one target sends in each of the two sums."""
    size = 4 + _inputs_read(schema) + min(len(schema.numeric), _inputs_read(schema))
    return size * (size + 1) // 2, len(SCORES) * len(RESIDUAL_EDGES)


@lru_cache(maxsize=8)
def _inputs_read(schema: Schema) -> int:
    """A method's inputs may go on after the numbers and the flags."""
    return count if (count := len(input_names(schema))) <= MOST_INPUTS else 0


def _features(schema: Schema, inputs: AnyArray, scores: Floats) -> Floats:
    bent = 3 * np.tanh(scores / 3)
    read = inputs[: _inputs_read(schema)].clip(-4, 4)
    return np.vstack([bent, np.abs(bent), read, np.abs(read[: len(schema.numeric)])])
