"""Chooses, by held-out rows, the trees' share in the scores and then a slope that calibrates them.

Each choice takes one noisy sum of the differences in loss between neighbouring candidates. The result is the mean of
the candidates, weighted by their likelihood and a prior, so that few rows or much noise leave the usual choice.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.regression.descent import Descent
from hedgerow.regression.gradients import Regression
from hedgerow.storage.records import Floats

SHARES, USUAL_SHARE, SHARE_DEVIATION = np.linspace(0, 1, 9), 0.4, 0.3
LOG_SLOPES, LOG_SLOPE_DEVIATION = np.linspace(-0.7, 0.7, 15), 0.25
LARGEST_DIFFERENCE = 0.5  # nats between neighbouring candidates, as a row's root mean square


def choose_blend(
    held_out: Regression, state: Descent, both_scores: Callable[[], tuple[Floats, Floats]], has_trees: bool
) -> tuple[float, float]:
    """Find the factors on the network's scores and on the trees'.

    Parameters
    ----------
    held_out
        The regression of the rows that neither has learned from.
    state
        The network as it was fitted without them.
    both_scores
        Gives the network's scores and the trees', for those rows.
    has_trees
        Whether any trees paid.
    """

    def mean_of(tag: str, candidates: Floats, costs: Floats, factors: Floats) -> float:
        release = Release(tag, "moments", per_row=LARGEST_DIFFERENCE, repeats=2)

        def own_term() -> Floats:
            rows, (network, trees) = held_out.read(), both_scores()
            losses = [state.guard.loss(a * network + b * trees, rows.labels).value[0] for a, b in factors]
            differences = np.diff(losses, axis=0) / state.dispersion
            shrinking = within(np.sqrt((differences**2).mean(axis=0)), LARGEST_DIFFERENCE)
            return np.asarray(differences @ (shrinking * rows.weights))

        losses = np.append(0, np.cumsum(_smoothed(held_out.site.sum(release, own_term), held_out.site.noise(release))))
        return float(softmax(-losses - costs) @ candidates)

    share = 0.0
    if has_trees:
        costs = ((SHARES - USUAL_SHARE) / SHARE_DEVIATION) ** 2 / 2
        share = mean_of("losses of the blends", SHARES, costs, np.column_stack([1 - SHARES, SHARES]))
    # A number that is predicted closely is sensitive to the slope, and leaves it little room.
    logs = LOG_SLOPES * (state.doubt**0.5 if state.guard.has_intervals else 1)
    factors = np.outer(np.exp(logs), [1 - share, share])
    slope = np.exp(mean_of("losses of the slopes", logs, (LOG_SLOPES / LOG_SLOPE_DEVIATION) ** 2 / 2, factors))
    return float(slope * (1 - share)), float(slope * share)


def _smoothed(differences: Floats, noise: float) -> Floats:
    """A loss is nearly quadratic, so what is within the noise of a straight line is taken to lie on it."""
    places = np.arange(len(differences))
    line = np.polyval(np.polyfit(places, differences, 1), places)
    beyond = np.maximum(np.mean((differences - line) ** 2) - noise**2, 0)
    return np.asarray(line + (differences - line) * beyond / (beyond + noise**2 + 1e-12))
