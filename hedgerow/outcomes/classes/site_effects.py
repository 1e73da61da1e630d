"""One site's correction of a model's class probabilities, fitted to that site's labels alone.

The adapted scores are `trust * joint log-odds + intercepts + slopes . inputs`. The intercepts and the slopes have
Gaussian priors about zero, and a `trust` under 1 blends the joint model with the site's own logistic regression. The
trust and the two priors are averaged over small grids by their evidence, in Laplace's approximation, so a site with few
labels, or one like the others, keeps nearly the joint model.
"""

from itertools import product

import numpy as np
from scipy.special import softmax

from hedgerow.numerics.lbfgs import Descent
from hedgerow.numerics.losses import Loss, log_probabilities, logistic, output_count
from hedgerow.storage.records import AnyArray, Floats, Integers, record

TRUSTS = (1.0, 0.5, 0.0)
INTERCEPT_DEVIATIONS = (0.1, 0.3, 1.0, 3.0)
SLOPE_DEVIATIONS = np.array([0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
# What it costs, in log evidence, to move one place along any of these grids.
PRICE = 0.7
MOST_STEPS = 60
_SMALLEST = 1e-12


@record(stored="SiteEffects")
class SiteEffects:
    """`weights` has a row for each score: a slope for each input, and then the intercept."""

    trust: float
    weights: Floats

    def __call__(self, probabilities: Floats, inputs: Floats) -> Floats:
        scores = self.trust * _scores(probabilities) + self.weights[:, :-1] @ inputs.T + self.weights[:, -1:]
        return np.asarray(np.exp(log_probabilities(scores)).T)


def fit(values: Floats, inputs: Floats, truth: Integers, group_size: float) -> SiteEffects:
    """The effects that suit these labelled rows. A group of rows counts as one observation."""
    joint, centre, ones = _scores(values), inputs.mean(axis=0), np.ones((1, len(truth)))
    left, lengths, axes = np.linalg.svd(inputs - centre, full_matrices=False)
    components = (left * lengths).T
    trusts = TRUSTS if np.ptp(joint, axis=1).any() else TRUSTS[:1]
    trust, intercepts, slopes = _priors(joint, trusts, components, truth, group_size)
    penalties = group_size / np.append(np.full(len(lengths), slopes), intercepts) ** 2
    weights = _minimise(trust * joint[None], np.vstack([components, ones]), truth, penalties[None, None]).weights[0]
    by_input = weights[:, :-1] @ axes
    return SiteEffects(trust, np.column_stack([by_input, weights[:, -1] - by_input @ centre]))


def _priors(
    joint: Floats, trusts: tuple[float, ...], components: Floats, labels: Integers, group_size: float
) -> tuple[float, float, float]:
    """The trust, and the prior deviations of the intercepts and of the slopes."""
    trust, deviation = np.array(list(product(trusts, INTERCEPT_DEVIATIONS))).T
    offsets, penalties = trust[:, None, None] * joint, group_size / deviation[:, None, None] ** 2
    fitted = _minimise(offsets, np.ones((1, len(labels))), labels, penalties)
    evidence = -fitted.objective[:, 0, 0] / group_size
    evidence -= np.log1p(fitted.curvature * len(labels) / penalties).sum(axis=(1, 2)) / 2
    # The slopes are judged by one Newton step from there, along the inputs' principal components.
    terms = logistic(offsets + fitted.weights, labels)
    gradients, curvatures = (terms.gradient @ components.T, terms.curvature @ components.T**2)
    gradients, curvatures = gradients / group_size, curvatures / group_size
    gains = [
        (gradients**2 / (curvatures + 1 / variance) - np.log1p(curvatures * variance)).sum(axis=(1, 2)) / 2
        for variance in SLOPE_DEVIATIONS**2
    ]
    evidence = (evidence + gains).reshape(len(SLOPE_DEVIATIONS), len(trusts), len(INTERCEPT_DEVIATIONS))
    shares = softmax(evidence - PRICE * np.indices(evidence.shape).sum(axis=0))
    return (
        float(shares.sum(axis=(0, 2)) @ trusts),
        float(np.exp(shares.sum(axis=(0, 1)) @ np.log(INTERCEPT_DEVIATIONS))),
        float(np.exp(shares.sum(axis=(1, 2)) @ np.log(SLOPE_DEVIATIONS))),
    )


def _minimise(offsets: Floats, features: Floats, labels: Integers, penalties: Floats) -> Descent:
    """Ridge logistic regressions on orthogonal features, one for each problem's offsets."""
    spectra = (features**2).sum(axis=1)
    single: AnyArray = features.astype(np.float32)
    descent = Descent.start(np.zeros((*offsets.shape[:2], len(features))))
    for _ in range(MOST_STEPS):
        terms = logistic((offsets + descent.trial @ features).astype(np.float32), labels)
        total = Loss(terms.value.sum(axis=1, dtype=np.float64), terms.gradient @ single.T, terms.curvature.mean(axis=2))
        if (descent := descent.step(total, penalties, spectra)).excess.max() < 0.01:
            break
    return descent


def _scores(probabilities: Floats) -> Floats:
    """Log-odds as (scores, rows)."""
    logs = np.log(np.maximum(probabilities.T, _SMALLEST))
    return np.asarray(logs[1:] - logs[0] if output_count(len(logs)) == 1 else logs)
