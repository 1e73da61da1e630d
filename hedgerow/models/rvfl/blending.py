"""Blend a fit's candidates by their loss on rows that they were fitted without, in one exchange.

The candidates are the linear model, the full model and perhaps the kernel alone, each at several penalties. A blend has
a share of each model at one penalty, and a slope that stretches its scores about their centre. The sites sum the loss
of every blend on a grid. The result is the mean of the grid, weighted by likelihood and by a prior.
"""

from functools import lru_cache
from itertools import product

import numpy as np
from scipy.special import softmax

from hedgerow.numerics.losses import Loss, logistic
from hedgerow.storage.records import Floats, Integers

LINEAR_SHARES = (0.0, 0.2, 0.5, 0.85)
KERNEL_SHARES = (0.0, 0.5)
SLOPES = 2.0 ** np.array([-3, -1.6, -0.8, -0.4, -0.2, 0, 0.2, 0.4, 0.7, 1, 1.3, 1.6, 2, 2.5])
USUAL_LINEAR_SHARE, LINEAR_SHARE_DEVIATION = 0.35, 0.3
# Where the search found that features do not pay, a score is expected to be nearly linear.
PLAIN_LINEAR_SHARE = 0.85
# Of the slope's logarithm. A few Newton steps more often leave the scores too timid than too bold.
DEVIATION_DOWN, DEVIATION_UP = 0.4, 0.5
MOST_DESIGN_EFFECT = 2.0
LONGEST_SHIFT = 0.5
MOST_CELLS = 2**17


@lru_cache
def grid(models: int, penalties: int, usual: float = USUAL_LINEAR_SHARE) -> tuple[Floats, Floats]:
    """Each blend's factors for the candidates, model by model, and minus the log of its prior.

    That prior expects the linear model to have the `usual` share.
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


def tally(scores: Floats, centre: Floats, labels: Integers, factors: Floats) -> Loss:
    """Each blend's summed loss, with its derivatives by the intercepts, from (candidates, outputs, rows) scores."""
    about = (scores - centre[:, None]).reshape(len(scores), -1)
    parts = []
    for own in np.array_split(factors, 1 + len(factors) * about.shape[1] // MOST_CELLS):
        blended = (own @ about).reshape(len(own), *scores.shape[1:]) + centre[:, None]
        loss = logistic(blended.astype(np.float32), labels)
        parts.append([each.sum(axis=-1, dtype=np.float64) for each in (loss.value, loss.gradient, loss.curvature)])
    return Loss(*map(np.concatenate, zip(*parts, strict=True)))


def choose(total: Loss, factors: Floats, costs: Floats, group_size: float) -> tuple[Floats, Floats]:
    """The candidates' factors, and what to add to the intercepts. The losses of a group's rows vary together."""
    damping = 1 if total.gradient.shape[1] == 1 else 2  # the classes' intercepts pull against each other
    shifts = np.clip(-total.gradient / (total.curvature + 1) / damping, -LONGEST_SHIFT, LONGEST_SHIFT)
    losses = total.value + (total.gradient * shifts).sum(axis=1) / 2
    posterior = softmax(-losses / min(group_size, MOST_DESIGN_EFFECT) - costs)
    return posterior @ factors, posterior @ shifts
