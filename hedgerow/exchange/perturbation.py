"""The noise on working totals, which keeps a partner site from reading a person out of them.

Counts get Skellam noise, the difference of two Poisson counts, and other numbers get Gaussian noise. Shares of either
add up to the same law among any number of sites. Each site adds an equal share, so even at two sites half the variance
is left when a partner subtracts its own.

This is not differential privacy, and proves nothing. `node/private.py` adds the noise that does.
"""

import hmac
import json
import math
import secrets
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ive, ndtri

from hedgerow.exchange.releases import Release
from hedgerow.storage.records import AnyArray, Floats, join, pack, split

T = TypeVar("T")

_TAIL_SDS = 12  # a table of Skellam probabilities reaches this far
_LARGEST_SKELLAM_SD = 100.0  # beyond it, a rounded Gaussian is as good


@dataclass(frozen=True)
class Perturbation:
    """Draws one site's noise in one run.

    Attributes
    ----------
    secret
        A deployed site's own lasting secret, or a simulation's seed.
    rehearsed
        Whether this is a simulation. Its first site adds all the noise, which follows from the seed and the exchange,
        so a result does not depend on how the rows are split. A deployed site's noise follows from its term: asking
        again gives nothing to average, and two different terms share none.

    Examples
    --------
    >>> site, release = Perturbation(b"secret"), Release("rows", "counts", per_row=1)
    >>> site.share(release, 500, "1", index=0, sites=3) == site.share(release, 500, "2", index=0, sites=3)
    True
    """

    secret: bytes
    rehearsed: bool = False

    def share(self, release: Release, term: T, place: str, index: int, sites: int) -> T:
        """Add this site's share of a total's noise to its term.

        Parameters
        ----------
        release, term
            The declaration, and the exact term. Whole numbers stay whole.
        place
            Tells the exchange from the run's others.
        index, sites
            The site's place among those that add to the total, and their number.
        """
        if not self.rehearsed:
            return self._added(term, release.noise / math.sqrt(sites), release.tag, place)
        return term if index else self._added(term, release.noise, release.tag, place)

    def whole(self, release: Release, term: T, place: str, index: int) -> T:
        """Add all the noise, to a term that others will see apart from the other sites'."""
        return self._added(term, release.noise, release.tag, f"{place} at site {index}")

    def uniforms(self, term: object, *purpose: object) -> Floats:
        """Draw a number between 0 and 1 for each entry of a term, in a way that only this site can repeat."""
        _, arrays = split(term, numbers_too=True)
        seen = [] if self.rehearsed else [pack(term)]
        key = hmac.digest(self.secret, b"".join([json.dumps(purpose).encode(), *seen]), "sha256")
        # Not NumPy's generators, whose next draws can be worked out from earlier ones.
        stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        words = np.frombuffer(stream.update(bytes(8 * sum(array.size for array in arrays))), "<u8")
        return np.asarray(((words >> np.uint64(12)) + 0.5) * 2.0**-52)

    def fresh(self, shape: tuple[int, ...], tag: str) -> Floats:
        """Draw numbers between 0 and 1 that a deployed site never repeats, so that two runs cannot be compared."""
        return self.uniforms(np.zeros(shape, bool), tag, "" if self.rehearsed else secrets.token_hex()).reshape(shape)

    def _added(self, term: T, sd: float, tag: str, place: str) -> T:
        # Six digits, so that no change of the scale that leaves it as good as it was gives a fresh draw.
        draws = self.uniforms(term, tag, place) if self.rehearsed else self.uniforms(term, f"{sd:.6g}")
        skeleton, arrays = split(term, numbers_too=True)
        noisy, start = [], 0
        for array in arrays:
            own, start = draws[start : start + array.size].reshape(array.shape), start + array.size
            is_whole = array.dtype.kind != "f"
            noisy.append(
                np.asarray(array.astype(np.int64) + _skellam(own, sd) if is_whole else array + sd * ndtri(own))
            )
        return cast(T, join(skeleton, noisy))


def _skellam(uniforms: Floats, sd: float) -> AnyArray:
    if sd > _LARGEST_SKELLAM_SD:
        return np.asarray(np.rint(sd * ndtri(uniforms)), np.int64)
    reach = math.ceil(_TAIL_SDS * max(sd, 1))
    below = np.cumsum(ive(np.abs(np.arange(-reach, reach + 1)), sd**2))
    return np.asarray(np.searchsorted(below / below[-1], uniforms) - reach)
