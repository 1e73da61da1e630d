"""One site's part in consensus ADMM (Boyd et al., 2011, sections 7.1 and 8.2), over-relaxed.

It minimises the sum of the sites' losses plus `l1 |w|_1 + l2 |w|^2 / 2`. Each column of the weights is a problem of its
own, with its own rho. A step has three parts:

1. The site finds the weights that minimise its own loss plus `rho |w - anchor|^2 / 2`.
2. The network sums the sites' `proposal`, and their `squares` if rho is to adapt.
3. `step` applies the penalty to the total, and updates the dual.
"""

import math

import numpy as np

from hedgerow.storage.records import Floats, record

RELAXATION = 1.6  # Boyd et al. suggest 1.5 to 1.8 (section 3.4.3)
MOST_CHANGE = 5.0  # of rho in one step, since the early residuals are a poor guide


@record
class Admm:
    """One site's state between steps.

    Attributes
    ----------
    agreed
        The weights that the sites agree on, which are D-sdRVFL's V.
    dual
        The multiplier, over rho.
    rho
        Each problem's pull towards agreement.
    squares
        This site's squared residuals and sizes, which await summing with the next step.
    steps
        How many steps were taken.
    residual
        The larger of the network's relative residuals.
    done
        Whether that is within the tolerance.
    """

    agreed: Floats
    dual: Floats
    rho: Floats
    squares: Floats
    steps: int
    residual: float
    done: bool

    @staticmethod
    def start(weights: Floats, rho: Floats) -> "Admm":
        """The state before the first step."""
        return Admm(weights, np.zeros_like(weights), rho, np.ones((4, len(rho))), 0, 1.0, False)

    @property
    def anchor(self) -> Floats:
        """The weights towards which the site's own solution is drawn."""
        return self.agreed - self.dual

    def proposal(self, own: Floats) -> Floats:
        """What the site adds to the sum, given its own solution."""
        return RELAXATION * own + (1 - RELAXATION) * self.agreed + self.dual

    def step(
        self,
        own: Floats,
        total: Floats,
        squares: Floats | None,
        *,
        sites: int,
        l1: Floats | float,
        l2: Floats | float,
        tolerance: float = 0.0,
    ) -> "Admm":
        """Takes one step, by D-sdRVFL's equations 19 to 21 and 25 to 27.

        Parameters
        ----------
        own
            This site's solution.
        total
            The sum of the sites' proposals.
        squares
            The sum of their `squares`. Without it, rho stays as it is.
        sites
            How many sites there are.
        l1, l2
            The penalties.
        tolerance
            The relative residual at which it is done.
        """
        pull = self.rho * total
        agreed = np.sign(pull) * np.maximum(np.abs(pull) - l1, 0) / (sites * self.rho + l2)
        dual = self.proposal(own) - agreed
        own_squares = (np.stack([own - agreed, agreed - self.agreed, own, dual]) ** 2).sum(axis=1)
        factor, left = (1.0, 1.0) if squares is None else (_balance(squares, self.steps), residual(squares))
        return Admm(agreed, dual / factor, self.rho * factor, own_squares, self.steps + 1, left, left < tolerance)


def residual(squares: Floats) -> float:
    """The larger of the relative primal and dual residuals, from the sites' summed `squares`."""
    disagreement, movement, size, dual_size = (np.linalg.norm(norms) for norms in np.sqrt(squares) + 1e-9)
    return float(max(disagreement / size, movement / dual_size))


def _balance(squares: Floats, steps: int) -> Floats | float:
    """A factor for rho that evens the relative residuals (Wohlberg, 2017), applied ever more rarely."""
    if steps < 2 or math.isqrt(steps) ** 2 != steps:
        return 1.0
    disagreement, movement, size, dual_size = np.sqrt(squares) + 1e-9
    return np.asarray(np.clip(np.sqrt((disagreement / size) / (movement / dual_size)), 1 / MOST_CHANGE, MOST_CHANGE))
