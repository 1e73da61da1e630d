"""Consensus ADMM (Boyd et al., 2011, section 8.2) for least squares whose rows are spread over the sites.

It minimises `|Aw - B|^2 / 2 + l1 |w|_1 + l2 |w|^2 / 2`. Each column of `B` is a problem of its own, with its own rho.
"""

import math
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Floats, record

RELAXATION = 1.6
MOST_CHANGE = 5.0


@record
class LocalSquares:
    """A site's `A'A` as its eigendecomposition, so that a new rho costs no new factorisation, and its `A'B`."""

    eigenvalues: Floats
    vectors: Floats
    cross: Floats

    @staticmethod
    def of(gram: Floats, cross: Floats) -> "LocalSquares":
        eigenvalues, vectors = np.linalg.eigh(gram)
        return LocalSquares(np.maximum(eigenvalues, 0), vectors, cross)

    def solve(self, anchor: Floats, rho: Floats) -> Floats:
        """The weights that minimise this site's error plus `rho |w - anchor|^2 / 2`."""
        rotated = self.vectors.T @ (self.cross + rho * anchor)
        return np.asarray(self.vectors @ (rotated / (self.eigenvalues[:, None] + rho)))


@record
class Admm:
    """`agreed` is the paper's V, and `dual` its multiplier over rho. `squares` await summing with the next step."""

    agreed: Floats
    dual: Floats
    rho: Floats
    squares: Floats
    steps: int
    residual: float
    done: bool


def minimise(
    site: Site, tag: str, local: LocalSquares, *, l1: float = 0, l2: Floats | float = 0, steps: int, tolerance: float
) -> Floats:
    """The weights, equal at every site. `l2` may differ from weight to weight."""
    zeros = np.zeros_like(local.cross)
    rho = np.sqrt((zeros + l2).max(axis=0) + l1 + 1e-6)
    start = Admm(zeros, zeros, rho, np.ones((4, len(rho))), 0, 1.0, False)
    agreed = site.loop(tag, partial(_step, site, tag, local, l1, l2, tolerance), start, steps).agreed
    # Consensus leaves the sites a little apart, and they must end with one model.
    return np.asarray(site.sum(Release(f"{tag}, agreed", "weights"), agreed) / site.count)


def _step(
    site: Site, tag: str, local: LocalSquares, l1: float, l2: Floats | float, tolerance: float, state: Admm
) -> Admm:
    """The paper's equations 19 to 21 and 25 to 27, over-relaxed."""
    own = local.solve(state.agreed - state.dual, state.rho)
    proposal = RELAXATION * own + (1 - RELAXATION) * state.agreed + state.dual
    total, squares = site.together(
        lambda: site.consensus(Release(tag, "weights"), proposal),
        lambda: site.sum(Release(f"{tag}, residuals", "weights"), state.squares),
    )
    pull = state.rho * total
    agreed = np.sign(pull) * np.maximum(np.abs(pull) - l1, 0) / (site.count * state.rho + l2)
    dual = proposal - agreed
    own_squares = (np.stack([own - agreed, agreed - state.agreed, own, dual]) ** 2).sum(axis=1)
    disagreement, movement, size, dual_size = np.sqrt(squares) + 1e-9
    factor = _balance(disagreement / size, movement / dual_size, state.steps)
    residual = float(
        max(np.linalg.norm(disagreement) / np.linalg.norm(size), np.linalg.norm(movement) / np.linalg.norm(dual_size))
    )
    return Admm(agreed, dual / factor, state.rho * factor, own_squares, state.steps + 1, residual, residual < tolerance)


def _balance(primal: Floats, dual: Floats, steps: int) -> Floats:
    """A factor for rho that evens the relative residuals (Wohlberg, 2017), applied ever more rarely."""
    if steps < 2 or math.isqrt(steps) ** 2 != steps:
        return np.ones_like(primal)
    return np.asarray(np.clip(np.sqrt(primal / dual), 1 / MOST_CHANGE, MOST_CHANGE))
