"""One site's correction of a model's class probabilities, fitted to that site's labels alone.

The adapted scores are `trust * joint log-odds + intercepts + slopes . inputs`, with the log-odds measured from those of
the model's mean prediction at the site. The intercepts and the slopes have Gaussian priors about zero, and a `trust`
under 1 blends the joint model with the site's own logistic regression. The trust and the two priors are averaged over
small grids by their evidence, in Laplace's approximation, so a site with few labels, or one like the others, keeps
nearly the joint model. MacKay, The Evidence Framework Applied to Classification Networks, 1992.
"""

import numpy as np

from hedgerow.numerics.components import Components
from hedgerow.numerics.lbfgs import Descent
from hedgerow.numerics.losses import Loss, log_probabilities, logistic, output_count
from hedgerow.outcomes.base import Network
from hedgerow.storage.records import AnyArray, Floats, Integers, record

TRUSTS = np.array([1.0, 0.75, 0.5, 0.0])
INTERCEPT_DEVIATIONS = np.array([0.1, 0.3, 1.0, 3.0, 10.0])
SLOPE_DEVIATIONS = np.array([0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])
# What it costs, in log evidence, to move one place along these grids. A constant is cheaper to leave.
TRUST_PRICE, PRICE, PRICE_FROM_CONSTANT = 1.0, 0.6, 0.3
# A model fits its training rows better than new ones, by about its effective parameters in log-likelihood (Akaike).
# Those are taken to be so many for each input and class, up to a limit, and to explain at most a share of the loss.
PARAMETERS_PER_INPUT, MOST_PARAMETERS, MOST_OPTIMISM = 3.0, 60.0, 0.2
SURELY_SEEN = 3.0  # a class that should have had this many rows is seldom absent by chance
MOST_PASSES, MOST_STEPS = 4, 40
SETTLED = 0.25  # a change of a log deviation that is not worth another pass
CONVERGED = 0.05  # log-likelihood, over all the rows
_SMALLEST = 1e-12


@record(stored="SiteEffects")
class SiteEffects:
    """`weights` has a row for each score: a slope for each input, and then the intercept."""

    trust: float
    weights: Floats

    def __call__(self, probabilities: Floats, inputs: Floats) -> Floats:
        scores = self.trust * _scores(probabilities) + self.weights[:, :-1] @ inputs.T + self.weights[:, -1:]
        return np.asarray(np.exp(log_probabilities(scores)).T)


def fit(values: Floats, inputs: Components, truth: Integers, group_size: float, optimism: float = 0) -> SiteEffects:
    """The effects that suit these labelled rows. A group of rows counts as one observation.

    Each trust has a regression of its own, which is fitted in turns with its priors. `optimism` is the log-likelihood
    that the values owe to having been fitted to these very rows.
    """
    joint = _scores(values)
    constant = (joint == joint[:, :1]).all() and len(truth) > 1
    trusts, price = (TRUSTS[:1], PRICE_FROM_CONSTANT) if constant else (TRUSTS, PRICE)
    anchor = _scores(values.mean(axis=0, keepdims=True))
    offsets = (anchor + trusts[:, None, None] * (joint - anchor)).astype(np.float32)
    features = np.vstack([inputs.scores, np.ones(len(truth))]).astype(np.float32)
    squares = features**2

    def loss_at(weights: Floats) -> Loss:
        terms = logistic(offsets + weights.astype(np.float32) @ features, truth)
        sums = terms.value.sum(axis=1, dtype=np.float64), terms.gradient @ features.T, terms.curvature @ squares.T
        return Loss(*(np.divide(each, group_size, dtype=np.float64) for each in sums))

    weights = np.zeros((*offsets.shape[:2], len(features)))
    deviations, _ = _priors(weights, loss := loss_at(weights), price)
    for _ in range(MOST_PASSES):
        descent, spectra = Descent.start(weights), loss.curvature
        for _ in range(MOST_STEPS):
            descent = descent.step(Loss(loss.value, loss.gradient, np.ones((1, 1))), deviations**-2, spectra)
            loss = loss_at(descent.trial)
            if descent.excess.max() < CONVERGED:
                break
        weights, before = descent.trial, deviations
        deviations, evidence = _priors(weights, loss, price)
        shares, _ = _weigh((evidence - optimism * trusts)[None] / 2, TRUST_PRICE)  # halved, as that is so rough
        if shares[0] @ np.abs(np.log(deviations / before)).max(axis=(1, 2)) < SETTLED:
            break
    averaged, trust = np.tensordot(shares[0], weights, 1), float(shares[0] @ trusts)
    slopes = averaged[:, :-1] @ inputs.axes
    intercepts = averaged[:, -1] + (1 - trust) * anchor[:, 0] - slopes @ inputs.centre
    return SiteEffects(trust, np.column_stack([slopes, intercepts]))


def fit_within(network: Network, values: Floats, inputs: Components, truth: Integers, group_size: float) -> SiteEffects:
    """`fit`, for a joint model that may have learned from these rows, and so does better on them than on new ones.

    Where it never errs on them, the likelihood cannot show which classes the site lacks. So the odds of a class that is
    common in the network and absent here are lowered outright.
    """
    parameters = min(PARAMETERS_PER_INPUT * len(inputs.centre), MOST_PARAMETERS) * (len(np.unique(truth)) - 1)
    loss = -np.log(np.maximum(values[np.arange(len(truth)), truth], _SMALLEST)).sum() / group_size
    effects = fit(values, inputs, truth, group_size, min(parameters * network.share, MOST_OPTIMISM * loss))
    expected = network.null * len(truth) / group_size
    absent = (np.bincount(truth, minlength=len(expected)) == 0) & (expected > SURELY_SEEN)
    if not absent.any():
        return effects
    means = [np.maximum(each.mean(axis=0), _SMALLEST) for each in (values, effects(values, inputs.inputs))]
    factors = np.where(absent, np.minimum(means[0] / means[1] * (SURELY_SEEN / expected) ** 2, 1), 1)
    return SiteEffects(
        effects.trust, effects.weights + np.pad(_scores(factors[None]), ((0, 0), (len(inputs.centre), 0)))
    )


def _priors(weights: Floats, loss: Loss, price: float) -> tuple[Floats, Floats]:
    """Each weight's prior deviation and each regression's log evidence, with the loss taken as quadratic here."""
    pull = loss.curvature * weights - loss.gradient
    evidence = -loss.value - (weights * (pull - loss.gradient)).sum(axis=(1, 2)) / 2
    deviations = np.empty((len(weights), 1, weights.shape[2]))
    for part, grid in ((slice(-1), SLOPE_DEVIATIONS), (slice(-1, None), INTERCEPT_DEVIATIONS)):
        variances, curvature = grid[:, None, None] ** 2, loss.curvature[:, None, :, part]
        gains = pull[:, None, :, part] ** 2 / (curvature + 1 / variances) - np.log1p(curvature * variances)
        shares, total = _weigh(gains.sum(axis=(2, 3)) / 2, price)
        # A plain mean follows the grid's far end on little evidence, and a geometric one shrinks real effects.
        deviations[:, 0, part] = (shares @ np.sqrt(grid))[:, None] ** 2
        evidence += total
    return deviations, evidence


def _weigh(evidence: Floats, price: float) -> tuple[Floats, Floats]:
    """For each row of log evidence along a grid: the shares of its places, and the log of their total."""
    priced = evidence - price * np.arange(evidence.shape[1])
    most = priced.max(axis=1)
    odds = np.exp(priced - most[:, None])
    total = odds.sum(axis=1)
    return odds / total[:, None], most + np.log(total)


def _scores(probabilities: Floats) -> AnyArray:
    """Log-odds as (scores, rows)."""
    logs = np.log(np.maximum(probabilities.T, _SMALLEST))
    return np.asarray(logs[1:] - logs[0] if output_count(len(logs)) == 1 else logs)
