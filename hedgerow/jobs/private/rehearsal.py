"""A network of one table with ordinary, seeded noise. It protects nothing, and serves forecasts."""

from typing import Any

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import NoisyTerm, clipped_steps
from hedgerow.exchange.site import Site
from hedgerow.numerics.noise import full_scale
from hedgerow.storage.records import Floats


class Rehearsal(Site):
    """A `Site` whose totals have the noise of a private run.

    Parameters
    ----------
    weights
        Each row's weight, which is less than 1 where a person has several.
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

    def __init__(self, weights: Floats, rho: float, seed: int, copies: float = 1.0) -> None:
        super().__init__("rehearsal")
        self._weights, self._rho, self._copies, self._generator = weights, rho, copies, np.random.default_rng(seed)
        self.entries = 0

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        assert release.sensitivity and release.budget_share
        steps = clipped_steps(payload, release.sensitivity, self._weights) * self._copies
        self.entries += steps.size
        scale = full_scale(self._rho * release.budget_share, steps.size)
        return NoisyTerm.of(steps + self._generator.normal(0, scale, steps.shape), scale)
