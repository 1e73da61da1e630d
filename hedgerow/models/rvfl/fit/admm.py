"""Consensus ADMM (`numerics/admm.py`) for least squares whose rows are spread over the sites.

It minimises `|Aw - B|^2 / 2 + l1 |w|_1 + l2 |w|^2 / 2`. Each column of `B` is a problem of its own, with its own rho.
"""

from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.admm import Admm
from hedgerow.storage.records import Floats, record

_NOISY_ALREADY = "made from products to which the site has added noise"


@record
class LocalSquares:
    """A site's `A'A` as its eigendecomposition, so that a new rho costs no new factorisation, and its `A'B`."""

    eigenvalues: Floats
    vectors: Floats
    cross: Floats

    @staticmethod
    def of(gram: Floats, cross: Floats) -> "LocalSquares":
        """Decomposes a site's `A'A`, and keeps its `A'B` beside it."""
        eigenvalues, vectors = np.linalg.eigh(gram)
        return LocalSquares(np.maximum(eigenvalues, 0), vectors, cross)

    def solve(self, anchor: Floats, rho: Floats) -> Floats:
        """The weights that minimise this site's error plus `rho |w - anchor|^2 / 2`."""
        rotated = self.vectors.T @ (self.cross + rho * anchor)
        return np.asarray(self.vectors @ (rotated / (self.eigenvalues[:, None] + rho)))


def minimise(
    site: Site, tag: str, local: LocalSquares, *, l1: float = 0, l2: Floats | float = 0, steps: int, tolerance: float
) -> Floats:
    """Solves the penalised least squares by ADMM, and returns weights that are equal at every site.

    Parameters
    ----------
    site
        This site's end of the network.
    tag
        The name of the exchanges in the ledger.
    local
        This site's products. Its neighbours can work them out from its weights, so they must hold their noise.
    l1, l2
        The penalties. `l2` may differ from weight to weight.
    steps
        The most steps.
    tolerance
        The relative residual at which it stops early.
    """
    zeros = np.zeros_like(local.cross)
    rho = np.sqrt((zeros + l2).max(axis=0) + l1 + 1e-6)
    start = Admm.start(zeros, rho)
    agreed = site.loop(tag, partial(_step, site, tag, local, l1, l2, tolerance), start, steps).agreed
    # Consensus leaves the sites a little apart, and they must end with one model.
    return np.asarray(site.sum(Release(f"{tag}, agreed", "weights", exact=_NOISY_ALREADY), agreed) / site.count)


def _step(
    site: Site, tag: str, local: LocalSquares, l1: float, l2: Floats | float, tolerance: float, state: Admm
) -> Admm:
    own = local.solve(state.anchor, state.rho)
    total, squares = site.together(
        lambda: site.consensus(Release(tag, "weights", exact=_NOISY_ALREADY), state.proposal(own)),
        lambda: site.sum(Release(f"{tag}, residuals", "weights", exact=_NOISY_ALREADY), state.squares),
    )
    return state.step(own, total, squares, sites=site.count, l1=l1, l2=l2, tolerance=tolerance)
