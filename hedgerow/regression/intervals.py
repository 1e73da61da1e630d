"""90% prediction intervals, from the residuals of rows that were left out of the fit. They take two noisy sums.

The first is a ridge regression of the residuals' logarithmic size on the inputs and the score. The second counts the
left-out residuals, each over its row's size, by score. An interval's ends are quantiles of those counts among rows of
like scores, so it is lopsided where the residuals are. This is locally weighted conformal prediction.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import add_up, sum_by, symmetric, triangle_of
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.regression.features import GRAM_PER_ROW
from hedgerow.storage.records import AnyArray, Floats, Integers, record

INTERVAL_SUMS = 2

# Each tail of a 90% interval should hold 5%. The left-out rows helped to choose the model, so their residuals run a
# little small, and more so when they are few. So a tail is given a smaller share of them, less some rows.
TAIL_SHARE = 0.048
TAIL_ROWS = 1.5
ROWS_OF_A_QUANTILE = 400  # cells of like scores are pooled until they hold these, which leaves 20 in each tail
PRIOR_ROWS = 4.0  # of a wide logistic distribution, which decide where there are no others
PRIOR_SCALE = 1.3

# A stored model's ends are read against SCORES, so they cannot change.
SCORE_EDGES = np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0.1, 0.5, 1, 1.6, 2.5])
SCORES = np.convolve([-4, *SCORE_EDGES, 3.5], [0.5, 0.5], "valid")
FEWEST_BINS, MOST_BINS, ROWS_OF_A_BIN = 32, 160, 16  # of the residuals. Each bin brings its own noise.
USUAL_SCALE = 0.55  # of a logistic distribution with about the spread of a standard normal one
USUAL_LOG = -0.64  # the mean logarithm of the size of a standard normal number

# The model of a residual's size.
MOST_INPUTS = 128  # of a wider table, the size follows the score alone
SOFTENING = 0.2  # added to a residual's size, whose logarithm would be noisy near zero
LOG_RESIDUALS = -7.0, 3.0  # of deviations; a wilder one counts as these, so that it cannot decide the model
LARGEST_LOG_SIZE = 3  # nor is any row expected to scatter over 20 times as far as the usual one
SCORE_PENALTY, INPUT_PENALTY = 5.0, 10.0  # the second for each feature of the inputs
SCORE_BEND = 3  # scores and inputs are levelled off about here, so that the model does not extrapolate
LARGEST_INPUT = 4
LARGEST_FEATURES = 1.5  # the root mean square of a row's, beyond which it weighs less
SCORE_FEATURES = 2  # the bent score and its magnitude


class LeftOutRows(NamedTuple):
    """Some rows' `inputs`, as (inputs, rows), with their `labels` and their `scores` from fits that left them out.

    In a run with groups, the `weights` of a group's rows add up to 1.
    """

    inputs: AnyArray
    scores: Floats
    labels: Floats
    weights: Floats | float = 1.0


class _Sizes(NamedTuple):
    """The first sum. A row adds about 1 to each entry, or less."""

    by_score: Floats
    rows: float
    features: Floats
    log_sizes: float
    products: Floats
    log_residuals: float
    gram: Floats


@record(stored="Spread")
class Spread:
    """A model of how far labels lie from the means that `likelihood` gives. Its `weights` end with the intercept.

    Its methods take standardised inputs of shape (inputs, rows) that start with the numbers, or none at all.
    """

    likelihood: GuardedQuantity
    weights: Floats

    def __call__(self, schema: Schema, inputs: AnyArray, scores: Floats) -> tuple[Floats, Floats]:
        """Give each row's mean, and the size that its residual is expected to have."""
        log_sizes = self.weights[:-1] @ _features(schema, inputs, scores) + self.weights[-1]
        means = self.likelihood.expected(scores)
        return means, self.likelihood.deviations(means) * np.exp(log_sizes.clip(np.log(SOFTENING), LARGEST_LOG_SIZE))


@record(stored="Intervals")
class Intervals:
    """Fitted prediction intervals. `ends` has the lower and the upper quantile at each of the SCORES, in sizes."""

    spread: Spread
    ends: Floats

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
    site: Site, schema: Schema, likelihood: GuardedQuantity, left_out: Callable[[], Iterable[LeftOutRows]]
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

    Returns
    -------
    Intervals
        The same at every site.
    """
    release = Release("sizes of the residuals", "moments", per_row=LARGEST_FEATURES)
    total: Any = site.sum(release, lambda: add_up(_sizes(schema, likelihood, chunk) for chunk in left_out()))
    sizes = _Sizes(*total)
    spread, unit = site.shared(_fit_spread, likelihood, sizes, site.noise(release))
    pools = _pools(sizes.by_score)
    bins = int(np.clip(sizes.rows / (pools.max() + 1) // ROWS_OF_A_BIN, FEWEST_BINS, MOST_BINS))
    edges = np.sinh(np.linspace(-4.5, 4.5, bins + 1))

    def term(chunk: LeftOutRows) -> Floats:
        means, own_sizes = spread(schema, chunk.inputs, chunk.scores)
        places = np.searchsorted(edges[1:-1], (chunk.labels - means) / own_sizes / unit)
        cells = pools[np.searchsorted(SCORE_EDGES, chunk.scores)] * bins + places
        return sum_by(cells, np.broadcast_to(chunk.weights, len(cells)), (pools.max() + 1) * bins).reshape(-1, bins)

    release = Release("left-out residuals", "counts", per_row=1)
    counts = site.sum(release, lambda: add_up(map(term, left_out())))
    ends = [_ends(own, edges, sizes.rows / len(counts), site.noise(release)) for own in counts]
    rows = np.maximum(sizes.by_score, 1e-6)
    centres = np.bincount(pools, rows * SCORES) / np.bincount(pools, rows)
    return Intervals(spread, np.array([unit * np.interp(SCORES, centres, end) for end in np.transpose(ends)]))


def numbers_sent(schema: Schema) -> tuple[int, int]:
    """Count the most numbers that one fit of one target sends in each of the two sums."""
    inputs = _inputs_read(schema)
    size = SCORE_FEATURES + inputs + min(len(schema.numeric), inputs)
    return size * (size + 5) // 2 + len(SCORES) + 3, len(SCORES) * MOST_BINS


def _sizes(schema: Schema, likelihood: GuardedQuantity, chunk: LeftOutRows) -> tuple[Floats | float, ...]:
    """A site's term of the first sum, as the fields of `_Sizes`."""
    means = likelihood.expected(chunk.scores)
    residuals = np.clip(np.abs(chunk.labels - means) / likelihood.deviations(means), *np.exp(LOG_RESIDUALS))
    log_sizes, features = np.log(residuals + SOFTENING), _features(schema, chunk.inputs, chunk.scores)
    weights = chunk.weights * within(np.sqrt((features**2).mean(axis=0)), LARGEST_FEATURES) ** 2
    return (
        sum_by(np.searchsorted(SCORE_EDGES, chunk.scores), weights, len(SCORES)),
        float(weights.sum()),
        features @ weights,
        float(log_sizes @ weights),
        features @ (log_sizes * weights),
        float(np.log(residuals) @ weights) / -LOG_RESIDUALS[0] * 2,
        triangle_of(features * weights @ features.T) / _gram_unit(len(features)),
    )


def _gram_unit(features: int) -> float:
    """What the Gram matrix is divided by, so that its noise follows a row's squared length."""
    return max(GRAM_PER_ROW * features / 2 / LARGEST_FEATURES, 1)


def _fit_spread(likelihood: GuardedQuantity, sizes: _Sizes, noise: float) -> tuple[Spread, float]:
    """Solve the ridge regression. It also gives about the standard deviation of the residuals over their sizes."""
    width, rows = len(sizes.features), max(sizes.rows, 0) + 1 + noise
    means, mean_log = sizes.features / rows, sizes.log_sizes / rows
    values, axes = np.linalg.eigh(symmetric(sizes.gram) * _gram_unit(width) - rows * np.outer(means, means))
    gram = axes * np.maximum(values, noise * _gram_unit(width) * np.sqrt(width)) @ axes.T
    penalties = np.where(np.arange(width) < SCORE_FEATURES, SCORE_PENALTY, INPUT_PENALTY * width) + 2 * noise**2
    weights = np.linalg.solve(gram + np.diag(penalties), sizes.products - sizes.features * mean_log)
    log_unit = sizes.log_residuals * -LOG_RESIDUALS[0] / 2 / rows - mean_log - USUAL_LOG
    unit = np.exp(np.clip(log_unit * rows / (rows + 10 * noise), LOG_RESIDUALS[0], 1))
    return Spread(likelihood, np.append(weights, mean_log - means @ weights)), float(unit)


def _pools(by_score: Floats) -> Integers:
    """Number runs of neighbouring cells of scores, each of which holds the rows that a quantile needs."""
    pools, held, left = [0], by_score[0], by_score[1:].sum()
    for rows in by_score[1:]:
        is_new = min(held, left) >= ROWS_OF_A_QUANTILE
        pools.append(pools[-1] + is_new)
        held, left = rows if is_new else held + rows, left - rows
    return np.array(pools, np.int64)


def _ends(counts: Floats, edges: Floats, usual_rows: float, noise: float) -> Floats:
    """Read the two quantiles off one pool's counts. A bin is drawn to the usual shape as far as noise hides it."""
    usual = max(usual_rows, 0) * np.diff(expit(edges / USUAL_SCALE))
    wide = max(usual_rows, 0) * np.diff(expit(edges / PRIOR_SCALE))  # a long tail must not pass for noise
    variances = usual + (usual**2 + wide**2) / 4 + np.maximum(counts - usual - 2 * noise, 0) ** 2 + 1e-9
    below = np.append(0, np.cumsum(usual + (counts - usual) * variances / (variances + noise**2)))
    # The running total is made to rise. To raise each negative bin to 0 would put rows in an empty tail.
    below = (np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]) / 2
    below = below.clip(0, max(below[-1], 0)) + PRIOR_ROWS * expit(edges / PRIOR_SCALE)
    rows = below[-1]
    tail = max(TAIL_SHARE * rows - TAIL_ROWS, TAIL_SHARE * rows / 2)
    return np.asarray(np.interp([tail, rows - tail], below, edges))


@lru_cache(maxsize=8)
def _inputs_read(schema: Schema) -> int:
    """How many inputs the model of sizes reads. A method's own may go on after the schema's."""
    count = len(input_names(schema))
    return count if count <= MOST_INPUTS else 0


def _features(schema: Schema, inputs: AnyArray, scores: Floats) -> Floats:
    bent = SCORE_BEND * np.tanh(scores / SCORE_BEND)
    read = inputs[: _inputs_read(schema)].clip(-LARGEST_INPUT, LARGEST_INPUT)
    return np.vstack([bent, np.abs(bent), read, np.abs(read[: len(schema.numeric)])])
