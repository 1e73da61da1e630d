"""One site's correction of a model's score, for numbers, counts and follow-up times.

The correction is an intercept and a slope for each input. Both have Gaussian priors about zero whose widths the site's
own labels choose, so a site with few labels, or one like the others, keeps nearly the joint model.
"""

import numpy as np
from scipy.special import softmax

from hedgerow.numerics import evidence
from hedgerow.numerics.components import Components
from hedgerow.numerics.evidence import Noise, NormalEquations
from hedgerow.outcomes.guards import LONGEST_STEP, SMALLEST
from hedgerow.storage.records import Floats, record

# The prior variances of the intercept, over that of one row's response.
INTERCEPT_SIGNALS = 10.0 ** np.arange(-2.5, 3.1, 0.5)
PRICE = 0.7  # in log evidence, of a prior with ten times the variance
NEWTON_STEPS = 3


@record(stored="Correction")
class Correction:
    """`weights` has a slope for each input, and then the intercept. A `logarithmic` score multiplies the values."""

    weights: Floats
    logarithmic: bool

    def __call__(self, values: Floats, inputs: Floats) -> Floats:
        scores = (inputs @ self.weights[:-1] + self.weights[-1])[:, None]
        return values * np.exp(_bounded(scores)) if self.logarithmic else values + scores


def shift(errors: Floats, inputs: Components, noise: Noise, group_size: float) -> Correction:
    """The correction of a model that leaves these errors."""
    sums = NormalEquations.of(inputs.scores, np.ones(len(errors)), errors)
    ridge = evidence.solve(sums, noise, group_size, PRICE)
    intercept = _shrunk(ridge.intercept, len(errors) / group_size, ridge.noise)
    return Correction(_on_inputs(ridge.weights, intercept, inputs), False)


def factor(observed: Floats, expected: Floats, inputs: Components, noise: Noise, group_size: float) -> Correction:
    """The correction of a model that expects these counts, or events, by Newton's method on Poisson's loss."""

    def level(scores: Floats) -> float:
        return float(np.log((observed.sum() + 0.5) / (expected @ np.exp(_bounded(scores)) + 0.5)))

    scores = np.zeros(len(observed))
    for _ in range(NEWTON_STEPS):
        means = expected * np.exp(_bounded(scores + level(scores)))
        weights = np.maximum(np.maximum(means, (observed - means) / LONGEST_STEP), SMALLEST)
        scale = weights.mean()  # so that the priors do not depend on the size of the counts
        sums = NormalEquations.of(inputs.scores, weights / scale, scores + (observed - means) / weights)
        ridge = evidence.solve(sums, Noise(noise.variance / scale, noise.rows), group_size, PRICE)
        scores, last = ridge.weights @ inputs.scores, scores
        if np.abs(scores - last).max() < 0.2:
            break
    # The slopes raise the mean by themselves, and only what the labels add to that is shrunk.
    neutral = float(np.log((expected.sum() + SMALLEST) / (expected @ np.exp(_bounded(scores)) + SMALLEST)))
    information = max(observed.sum(), expected.sum()) / scale / group_size
    intercept = neutral + _shrunk(level(scores) - neutral, information, ridge.noise)
    return Correction(_on_inputs(ridge.weights, intercept, inputs), True)


def _shrunk(estimate: float, information: float, noise: float) -> float:
    """The posterior mean of an intercept whose estimate has the variance `noise / information`."""
    ratios = INTERCEPT_SIGNALS * information
    logs = -np.log1p(ratios) / 2 - estimate**2 * information / noise / (1 + ratios) / 2
    return float(estimate * softmax(logs - PRICE * np.log10(INTERCEPT_SIGNALS)) @ (ratios / (1 + ratios)))


def _on_inputs(weights: Floats, intercept: float, inputs: Components) -> Floats:
    slopes = weights @ inputs.axes
    return np.append(slopes, intercept - slopes @ inputs.centre)


def _bounded(scores: Floats) -> Floats:
    return scores.clip(-2 * LONGEST_STEP, LONGEST_STEP)
