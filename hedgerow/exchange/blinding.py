"""Pads that keep the coordinator from reading what it combines, and checks that keep it from altering that.

Both come from a key that only the sites hold, and that differs for every exchange. A pad is uniform among the
integers that a value is written in, so a padded value says nothing of it. A check is a secret linear function of a
site's values, modulo a large prime and under a pad of its own. The coordinator combines the checks as it does the
values, and a change to either goes unnoticed with a chance of 2^-64. The prime is far larger than any word, so a change
that wraps round, such as 2^63, is no exception.

A sum has one pad, which the first site adds on top of the pairwise masks. In an average among neighbours, each site
adds a pad of its own, and each recipient subtracts what the pads have become.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hedgerow.errors import RunFailed
from hedgerow.exchange import masks
from hedgerow.exchange.fixed_point import LIMB_BITS, Words
from hedgerow.storage.records import AnyArray, Floats, Integers

Digits = NDArray[np.int16]

PRIME = 2**255 - 19
_CHECK_BYTES = 32
CHECK_WORDS = _CHECK_BYTES // 4  # half of each word is left for the carries of a sum

# A value among neighbours is an integer modulo 2^128, in signed digits. A digit times a weight, added up over the
# sites, stays below 2^53, so a product of float matrices is exact.
_DIGITS, _DIGIT_BITS = 8, 16
_FRACTION_BITS, _WEIGHT_BITS = 52, 32
_LARGEST_VALUE = 2.0**38
_LARGEST_WEIGHT_SUM = 16  # of a row's absolute weights. Chebyshev's may be negative, and reach the root of 100 sites
_BLOCK = 1 << 14  # values, which bounds the memory and keeps the sums of a check exact


def altered(what: str) -> RunFailed:
    """Make the error by which a site stops a run whose messages were changed on their way."""
    return RunFailed(
        f"{what} is not what the sites sent: it was altered on its way, or the sites were not all told the same. "
        "Find out why before you run again."
    )


def check_of_term(words: Words, wide: Sequence[slice], key: bytes) -> int:
    """Work out the check of a sum's term, or of its total. A `wide` float counts as one integer of two limbs."""
    coefficients = _coefficients(key, len(words))
    is_whole, is_fraction = np.zeros((2, len(words)), bool)
    for place in wide:
        is_whole[place].reshape(2, -1)[0] = is_fraction[place].reshape(2, -1)[1] = True
    of_whole_parts = _dot(_digits_of(words[is_whole]), coefficients[is_fraction])
    return _dot(_digits_of(np.where(is_whole, np.uint64(0), words)), coefficients) + (of_whole_parts << LIMB_BITS)


def add_pad(words: Words, wide: Sequence[slice], key: bytes, sign: int = 1) -> int:
    """Add a sum's pad to a term in place, or subtract it. Returns what to add to the check."""
    return masks.add_streams(words, wide, [(sign, masks.stream(masks.derive(key, "pad")))])


def with_check(words: Words, check: int) -> Words:
    """Append a masked check to a masked term, in words that the coordinator adds like the others."""
    return np.concatenate([words, np.frombuffer(_check_bytes(check), "<u4").astype(np.uint64)])


def open_total(total: AnyArray, length: int, wide: Sequence[slice], key: bytes) -> Words:
    """Take the pad off a total of `length` words, and raise `RunFailed` unless it fits its check."""
    if total.dtype != np.uint64 or total.shape != (length + CHECK_WORDS,):
        raise altered("A total")
    words = total[:length].copy()
    check = sum(int(word) << 32 * place for place, word in enumerate(total[length:])) + add_pad(words, wide, key, -1)
    spare_bits = 64 - LIMB_BITS
    for place in wide:
        whole_parts = words.view(np.int64)[place].reshape(2, -1)[0]
        whole_parts[:] = (whole_parts << spare_bits) >> spare_bits  # gives them their sign
    if (check - check_of_term(words, wide, key)) % PRIME:
        raise altered("A total")
    return words


def pad_values(values: Floats, key: bytes, site: int) -> Digits:
    """Hide the values that the site at this place gives to its neighbours, and append their check.

    Examples
    --------
    >>> padded = [pad_values(np.array([value]), b"key", site) for site, value in enumerate([1.0, -4.0])]
    >>> weights = whole_weights(np.array([[0.75, 0.25], [0.25, 0.75]]))
    >>> [open_average(own, weights, 1, b"key", site).item() for site, own in enumerate(average(weights, padded))]
    [-0.25, -2.75]
    """
    if len(values) and np.abs(values).max() > _LARGEST_VALUE:
        raise RunFailed(f"Its values pass {_LARGEST_VALUE:.3g}, and would overflow a masked average among neighbours.")
    shifted = np.floor(np.rint(np.abs(values) * 2.0**_FRACTION_BITS)[:, None] / _place_values())
    digits = (np.sign(values)[:, None] * (shifted % 2**_DIGIT_BITS)).astype(np.int64)
    pad, check_pad = _own_pad(key, site, len(values))
    return _joined(_carried(digits + pad), _dot(digits, _coefficients(key, len(values))) + check_pad)


def whole_weights(weights: Floats) -> Integers:
    """Round the weights of every site's average to integers, each row of which adds up to exactly one unit."""
    whole = np.rint(weights * 2.0**_WEIGHT_BITS).astype(np.int64)
    return np.asarray(whole + np.diag(2**_WEIGHT_BITS - whole.sum(axis=1)))


def average(weights: Integers, padded: Sequence[Digits]) -> list[Digits]:
    """Give each site its weighted average of the padded values. This is the coordinator's step, and takes no key."""
    digits, checks = zip(*map(_parted, padded), strict=True)
    averages = np.empty((len(padded), *digits[0].shape), np.int16)
    for start in range(0, len(digits[0]), _BLOCK):
        block = np.array([own[start : start + _BLOCK] for own in digits], np.float64)
        averages[:, start : start + _BLOCK] = _carried(np.tensordot(weights, block, 1).astype(np.int64))
    return [
        _joined(own, sum(int(weight) * check for weight, check in zip(row, checks, strict=True)))
        for own, row in zip(averages, weights, strict=True)
    ]


def open_average(padded: AnyArray, weights: AnyArray, length: int, key: bytes, site: int) -> Floats:
    """Take the pads off the average that came to the site at this place.

    Raises
    ------
    RunFailed
        Unless it is the average of the sites' `length` values by these weights, and the weights keep the network's
        mean. Otherwise, the coordinator could have one site's values stand for all.
    """
    is_whole = padded.dtype == np.int16 and padded.shape == (_DIGITS * length + _CHECK_BYTES // 2,)
    if not (is_whole and _keeps_the_mean(weights)):
        raise altered("An average")
    digits, check = _parted(padded)
    bare = digits.astype(np.int64)
    for sender in np.flatnonzero(weights[site]):
        pad, check_pad = _own_pad(key, int(sender), length)
        bare -= weights[site, sender] * pad
        check -= int(weights[site, sender]) * check_pad
    digits = _carried(bare)
    if (check - _dot(digits, _coefficients(key, length))) % PRIME:
        raise altered("An average")
    value = np.zeros(length)
    for digit, place_value in zip(digits.T, _place_values(), strict=True):  # in one order, on every processor
        value += digit * place_value
    return value * 2.0 ** -(_FRACTION_BITS + _WEIGHT_BITS)


def _keeps_the_mean(weights: AnyArray) -> bool:
    unit = 2**_WEIGHT_BITS
    return bool(
        weights.dtype == np.int64
        and np.abs(weights.astype(np.float64)).sum(axis=1).max() <= _LARGEST_WEIGHT_SUM * unit
        and (weights.sum(axis=1) == unit).all()
        and np.abs(weights.sum(axis=0) - unit).max() <= 2 * len(weights)  # what rounding can do
    )


def _own_pad(key: bytes, site: int, length: int) -> tuple[Integers, int]:
    stream = masks.stream(masks.derive(key, "pad", site))
    pad = np.frombuffer(stream.update(bytes(2 * _DIGITS * length)), "<i2").reshape(length, _DIGITS)
    return pad.astype(np.int64), masks.large_number(stream)


def _coefficients(key: bytes, length: int) -> Words:
    return np.frombuffer(masks.stream(masks.derive(key, "check")).update(bytes(8 * length)), "<u8")


def _dot(digits: AnyArray, coefficients: Words) -> int:
    """Add up integers times coefficients exactly. Each integer is a row of digits, the lowest first."""
    of_coefficients = coefficients.view("<u2").reshape(-1, 4)
    sums = np.zeros((digits.shape[1], 4), np.int64)
    for start in range(0, len(digits), _BLOCK):
        rows = slice(start, start + _BLOCK)
        sums += (digits[rows].T.astype(np.float64) @ of_coefficients[rows].astype(np.float64)).astype(np.int64)
    return sum(int(part) << _DIGIT_BITS * sum(places) for places, part in np.ndenumerate(sums))


def _digits_of(words: Words) -> AnyArray:
    """Write words as the signed integers that they stand for."""
    digits = words.view("<u2").reshape(-1, 4).astype(np.int32)
    digits[:, -1] = words.view("<i2")[3::4]
    return digits


def _carried(digits: Integers) -> Digits:
    """Give integers their one spelling modulo 2^128, with signed digits, so that small negative ones stay precise."""
    carried, carry = np.empty(digits.shape, np.int16), np.zeros(digits.shape[:-1], np.int64)
    for place in range(_DIGITS):
        digit = digits[..., place] + carry
        carry = (digit + 2 ** (_DIGIT_BITS - 1)) >> _DIGIT_BITS
        carried[..., place] = digit - (carry << _DIGIT_BITS)
    return carried


def _place_values() -> Floats:
    return np.ldexp(1.0, _DIGIT_BITS * np.arange(_DIGITS))


def _check_bytes(check: int) -> bytes:
    return (check % PRIME).to_bytes(_CHECK_BYTES, "little")


def _joined(digits: Digits, check: int) -> Digits:
    return np.concatenate([digits.ravel(), np.frombuffer(_check_bytes(check), np.int16)])


def _parted(padded: Digits) -> tuple[Digits, int]:
    digits, check = np.split(padded, [-_CHECK_BYTES // 2])
    return digits.reshape(-1, _DIGITS), int.from_bytes(check.tobytes(), "little")
