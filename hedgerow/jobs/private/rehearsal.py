"""A network of one table with ordinary, seeded noise. It protects nothing, and serves forecasts."""

from typing import Any

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import NoisyTerm, clipped_steps, in_part
from hedgerow.exchange.site import Site
from hedgerow.numerics.noise import full_scale
from hedgerow.storage.records import Booleans, Floats


class Rehearsal(Site):
    """A `Site` whose totals have the noise of a private run.

    Parameters
    ----------
    weights, held_out
        Each row's weight, which is less than 1 where a person has several, and whether it is held out of training.
    rho
        The privacy loss that the whole run would spend.
    seed
        Seeds the noise.
    copies
        How many of the network's rows each row stands for.

    Attributes
    ----------
    entries
        How many numbers all its sums so far have held.
    """

    def __init__(self, weights: Floats, held_out: Booleans, rho: float, seed: int, copies: float = 1.0) -> None:
        super().__init__("rehearsal")
        self._weights, self._rho, self._copies, self._generator = weights, rho, copies, np.random.default_rng(seed)
        self._held_out, self.entries = held_out, 0

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        assert release.sensitivity and release.budget_share
        weights = self._weights * in_part(release.part, self._held_out)
        steps = clipped_steps(payload, release.sensitivity, weights) * self._copies
        self.entries += steps.size
        scale = full_scale(self._rho * release.budget_share, steps.size)
        return NoisyTerm.of(steps + self._generator.normal(0, scale, steps.shape), scale)
