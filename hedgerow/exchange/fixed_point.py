"""A payload as one vector of floats, or of fixed-point words that can be masked, and back again."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import RunFailed
from hedgerow.storage.records import AnyArray, Floats, join, split

Words = NDArray[np.uint64]

# A float with no stated bound takes two words, its whole part and its fraction. The 8 spare bits of each hold the
# carries of 100 sites, so that the server can add words without knowing what they are.
LIMB_BITS = 56
LIMB = np.int64(2**LIMB_BITS - 1)
_TOTAL_BITS = 62  # of a total in one word, which leaves a bit for the sign and one for rounding


class Vector:
    """The payloads that one message sends by one route, end to end.

    Parameters
    ----------
    masked_sites
        The number of sites in a masked sum, for which the vector is of fixed-point words. With 0, it is of floats.
    exact
        Whether the route adds exactly, so that a sum of whole numbers can be read back as whole.

    Attributes
    ----------
    wide
        The stretches in which a float takes two words.
    """

    def __init__(self, masked_sites: int = 0, exact: bool = True) -> None:
        self._exact = exact
        self._sites = masked_sites
        self._parts: list[AnyArray] = []
        self._length = 0
        self.wide: list[slice] = []

    def __len__(self) -> int:
        return self._length

    def add(self, tag: str, payload: Any, bound: float | None = None) -> dict[str, Any]:
        """Append a payload, and return the layout by which `read_total` finds its sum.

        With a `bound` on its entries, a masked float takes one word and not two. A payload that is not finite, or that
        would overflow a masked sum, raises `RunFailed`, which names its `tag`.
        """
        skeleton, arrays = split(payload, numbers_too=True)
        leaves = []
        for array in arrays:
            whole = self._exact and array.dtype.kind != "f"
            if not whole and not np.isfinite(array).all():
                raise RunFailed(f"Its values for {tag!r} hold NaN or infinity.")
            part, bits = self._encode(tag, array.ravel(), whole, bound) if self._sites else (array.ravel(), None)
            leaves.append([self._length, list(array.shape), whole, bits])
            self._parts.append(part)
            self._length += len(part)
        return {"skeleton": skeleton, "leaves": leaves}

    def values(self) -> AnyArray:
        """Give all that was added, as a new array."""
        if self._sites:
            return np.concatenate([np.empty(0, np.int64), *self._parts]).view(np.uint64)
        return np.concatenate([np.empty(0), *self._parts], dtype=np.float64)

    def _encode(self, tag: str, values: AnyArray, whole: bool, bound: float | None) -> tuple[AnyArray, int | str]:
        """Turn values into words. Also returns the bits of their fractions, or "wide" if those take a second word."""
        if whole:
            limit = 2.0**_TOTAL_BITS / self._sites
        elif bound is None:
            limit = 2.0 ** (LIMB_BITS - 2) / self._sites
        else:
            limit = bound
        if len(values) and max(float(values.max()), -float(values.min())) > limit:
            # A total that has wrapped round looks valid, so each site checks its own term.
            raise RunFailed(f"Its values for {tag!r} pass {limit:.3g}, and would overflow the masked sum.")
        if whole:
            return values.astype(np.int64), 0
        values = values.astype(np.float64, copy=False)
        if bound is not None:
            bits = math.floor(_TOTAL_BITS - math.log2(max(bound, 2.0**-64) * self._sites))
            return np.rint(values * 2.0**bits).astype(np.int64), bits
        self.wide.append(slice(self._length, self._length + 2 * len(values)))
        whole_parts = np.rint(values)
        return np.concatenate([whole_parts, np.rint((values - whole_parts) * 2.0**LIMB_BITS)]).astype(np.int64), "wide"


def carry(limbs: NDArray[np.int64]) -> None:
    """Bring whole parts and fractions, in place, to their one spelling modulo 2^112."""
    whole_parts, fractions = limbs.reshape(2, -1)
    whole_parts += fractions >> LIMB_BITS
    limbs &= LIMB


def read_total(total: AnyArray, layout: dict[str, Any]) -> Any:
    """Read one payload's sum, in the payload's own form, from the total of the sites' vectors."""
    arrays = []
    for start, shape, whole, bits in layout["leaves"]:
        part = total[start : start + math.prod(shape) * (2 if bits == "wide" else 1)]
        if bits == "wide":
            part = _read_wide(part)
        elif bits is not None:
            part = part.view(np.int64) if whole else part.view(np.int64) * 2.0**-bits
        elif whole:
            part = part.astype(np.int64)
        arrays.append(part.reshape(shape))
    return join(layout["skeleton"], arrays)


def _read_wide(words: Words) -> Floats:
    whole_parts, fractions = words.view(np.int64).reshape(2, -1)
    # A fraction between -1/2 and 1/2 keeps the precision of small negative totals.
    carries = (fractions + 2 ** (LIMB_BITS - 1)) >> LIMB_BITS
    signed = ((whole_parts + carries) << (64 - LIMB_BITS)) >> (64 - LIMB_BITS)
    return np.asarray(signed + (fractions - (carries << LIMB_BITS)) * 2.0**-LIMB_BITS)
