"""Blend a fit's candidates by their loss on rows that they were fitted without, in one exchange.

The candidates are the linear model, the full model and perhaps the kernel alone, each at several penalties. A blend has
a share of each model at one penalty, and a slope that stretches its scores about their centre. The sites sum the loss
of every blend on a grid. The result is the mean of the grid, weighted by likelihood and by a prior.
"""

from functools import lru_cache
from itertools import product

import numpy as np
from scipy.special import softmax

from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.storage.records import AnyArray, Floats

LINEAR_SHARES = (0.0, 0.2, 0.5, 0.85)
KERNEL_SHARES = (0.0, 0.5)
SLOPES = 2.0 ** np.array([-3, -1.6, -0.8, -0.4, -0.2, 0, 0.2, 0.4, 0.7, 1, 1.3, 1.6, 2, 2.5])
USUAL_LINEAR_SHARE, LINEAR_SHARE_DEVIATION = 0.35, 0.3
# Where the search found that features do not pay, a score is expected to be nearly linear.
PLAIN_LINEAR_SHARE = 0.85
# Of the slope's logarithm. A few Newton steps more often leave the scores too timid than too bold.
DEVIATION_DOWN, DEVIATION_UP = 0.4, 0.5
MOST_DESIGN_EFFECT = 2.0  # a group's rows seldom agree so closely that they tell less than half as much
MOST_CELLS = 2**17  # of the blends' scores that are tallied at once, so that they stay in the processor's cache


@lru_cache
def grid(models: int, penalties: int, usual: float = USUAL_LINEAR_SHARE) -> tuple[Floats, Floats]:
    """Lists the blends.

    Parameters
    ----------
    models
        Two, or three with the kernel alone.
    penalties
        How many solutions each model has.
    usual
        The share that the prior expects the linear model to have.

    Returns
    -------
    factors
        Each blend's factors for the candidates, model by model.
    costs
        Minus the log of each blend's prior.
    """
    factors, costs = [], []
    for linear, kernel, penalty, slope in product(
        LINEAR_SHARES, KERNEL_SHARES[: models - 1], np.eye(penalties), SLOPES
    ):
        shares = [linear, (1 - linear) * (1 - kernel), (1 - linear) * kernel][:models]
        factors.append(slope * np.kron(shares, penalty))
        stretch = min(np.log(slope) / (DEVIATION_UP if slope > 1 else DEVIATION_DOWN), 3, key=abs)
        costs.append((((linear - usual) / LINEAR_SHARE_DEVIATION) ** 2 + stretch**2) / 2)
    return np.array(factors), np.array(costs)


def tally(family: GuardedFamily, scores: Floats, centre: Floats, labels: AnyArray, factors: Floats) -> Floats:
    """Gives the family's tally of each blend.

    Parameters
    ----------
    family
        The target's.
    scores
        The candidates' left-out scores, as (candidates, outputs, rows).
    centre
        Each output's mean score, about which a blend stretches it.
    labels
        One for each row.
    factors
        Those of `grid`.
    """
    about = (scores - centre[:, None]).reshape(len(scores), -1)
    parts = []
    for own in np.array_split(factors, min(1 + len(factors) * about.shape[1] // MOST_CELLS, len(factors))):
        blended = (own @ about).reshape(len(own), *scores.shape[1:]) + centre[:, None]
        parts.append(family.tally(blended, labels))
    return np.concatenate(parts)


def posterior(family: GuardedFamily, totals: Floats, costs: Floats, group_size: float) -> Floats:
    """Each blend's share in the result, from the sum of `tally`. The losses of a group's rows vary together."""
    return np.asarray(softmax(-family.losses(totals) / min(group_size, MOST_DESIGN_EFFECT) - costs))
