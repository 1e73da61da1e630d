"""Pairwise masks that cancel in a sum.

Two sites agree a secret by X25519, stretch it by HKDF into an AES-256 key, and take AES-CTR's stream as the mask.
The earlier site adds it and the later one subtracts it.
"""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hedgerow.exchange.fixed_point import LIMB, Words, carry

_BLOCK_WORDS = 1 << 14  # small enough to stay in the processor's cache while every peer's mask is added


def new_secret() -> bytes:
    """Draw a private key from the operating system, since a library's generator is copied into forked workers."""
    return secrets.token_bytes(32)


def public_key(secret: bytes) -> bytes:
    """Give the public half of a private key."""
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def seal(text: bytes, secret: bytes, key: bytes, serial: int) -> bytes:
    """Encrypt for the site whose public key this is. The same call at that site decrypts."""
    return _stream(secret, key, b"hedgerow sealed text", serial).update(text)


def _stream(secret: bytes, key: bytes, purpose: bytes, serial: int) -> CipherContext:
    agreed = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(key))
    pair_key = HKDF(SHA256(), 32, salt=None, info=purpose).derive(agreed)
    return Cipher(algorithms.AES(pair_key), modes.CTR(serial.to_bytes(8, "big") + bytes(8))).encryptor()


def add_masks(
    words: Words,
    wide: Sequence[slice],
    secret: bytes,
    own: int,
    keys: Mapping[int, bytes],
    serial: int,
    terms: bytes = b"",
) -> None:
    """Mask one site's term of a sum, in place.

    Parameters
    ----------
    words, wide
        The term. Words count modulo 2^64, except that the pairs of limbs in the slices `wide` count modulo 2^112.
    secret, own
        This site's private key, and its place among the sites.
    keys
        The public key of each site in the sum, by its place.
    serial
        The number of the round. It must never be used twice with one secret.
    terms
        The masks cancel only among sites that give the same bytes here.
    """
    streams = []
    for peer, key in keys.items():
        if peer != own:
            stream = _stream(secret, key, b"hedgerow pairwise mask" + terms, serial)
            streams.append((np.add if own < peer else np.subtract, stream))
    signed = words.view(np.int64)
    kept_bits = np.full(len(words), -1, dtype=np.int64)
    for place in wide:
        kept_bits[place] = LIMB
    zeros, buffer = memoryview(bytes(8 * _BLOCK_WORDS)), bytearray(8 * _BLOCK_WORDS + 16)
    for start in range(0, len(words), _BLOCK_WORDS):
        block, kept = signed[start : start + _BLOCK_WORDS], kept_bits[start : start + _BLOCK_WORDS]
        mask, has_limbs = np.frombuffer(buffer, np.int64, len(block)), kept.max() > 0
        for apply, stream in streams:
            stream.update_into(zeros[: block.nbytes], buffer)
            if has_limbs:
                mask &= kept
            apply(block, mask, out=block)
    for place in wide:
        carry(signed[place])
