"""Pairwise masks that cancel in a sum, and the sealing of what one site passes to another.

Two sites agree a secret by X25519, stretch it by HKDF into an AES-256 key, and take AES-CTR's stream as the mask.
The earlier site adds it and the later one subtracts it. Sealing is by AES-GCM.
"""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hedgerow.exchange.fixed_point import LIMB, Words, carry

_BLOCK_WORDS = 1 << 14  # small enough to stay in the processor's cache while every peer's mask is added
_NONCE_BYTES = 12
_SHORTEST_RECORD_BYTES = 256
_LARGE_NUMBER_BYTES = 48  # so that it is as good as uniform modulo a prime of 32 bytes


def new_secret() -> bytes:
    """Draw a private key from the operating system, since a library's generator is copied into forked workers."""
    return secrets.token_bytes(32)


def public_key(secret: bytes) -> bytes:
    """Give the public half of a private key."""
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def pair_key(secret: bytes, key: bytes, purpose: bytes) -> bytes:
    """Agree a key with the site whose public key this is. The same call at that site gives the same."""
    agreed = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(key))
    return HKDF(SHA256(), 32, salt=None, info=purpose).derive(agreed)


def derive(key: bytes, *purpose: object) -> bytes:
    """Make a key for one purpose, which is a few plain values, from another key."""
    return hmac.digest(key, json.dumps(purpose).encode(), "sha256")


def digest(content: bytes) -> str:
    """Give the SHA-256 of some bytes."""
    return hashlib.sha256(content).hexdigest()


def seal(text: bytes, key: bytes) -> bytes:
    """Encrypt a text so that nobody without the key can read or change it."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, text, None)


def seal_record(packed: bytes, key: bytes) -> bytes:
    """Seal a packed record, filled up with zeros to a power of two, since its exact length would tell of it."""
    length = max(1 << (len(packed) - 1).bit_length(), _SHORTEST_RECORD_BYTES)
    return seal(packed.ljust(length, b"\0"), key)


def unseal(sealed: bytes, key: bytes) -> bytes | None:
    """Undo `seal`. The answer is None if the text was changed, or sealed under another key."""
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None


def stream(key: bytes, serial: int = 0) -> CipherContext:
    """Start the random bytes that follow from a key and a number."""
    return Cipher(algorithms.AES(key), modes.CTR(serial.to_bytes(8, "big") + bytes(8))).encryptor()


def large_number(source: CipherContext) -> int:
    """Draw from a stream the mask of a check."""
    return int.from_bytes(source.update(bytes(_LARGE_NUMBER_BYTES)), "little")


def add_masks(
    words: Words,
    wide: Sequence[slice],
    secret: bytes,
    own: int,
    keys: Mapping[int, bytes],
    serial: int,
    terms: bytes = b"",
) -> int:
    """Mask one site's term of a sum in place, and return the mask of its check.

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
    streams = [
        (1 if own < peer else -1, stream(pair_key(secret, key, b"hedgerow pairwise mask" + terms), serial))
        for peer, key in keys.items()
        if peer != own
    ]
    return add_streams(words, wide, streams)


def add_streams(words: Words, wide: Sequence[slice], streams: Sequence[tuple[int, CipherContext]]) -> int:
    """Add each stream to the words in place, times its sign. Returns what the streams add to the words' check."""
    signed = words.view(np.int64)
    kept_bits = np.full(len(words), -1, dtype=np.int64)
    for place in wide:
        kept_bits[place] = LIMB
    zeros, buffer = memoryview(bytes(8 * _BLOCK_WORDS)), bytearray(8 * _BLOCK_WORDS + 16)
    for start in range(0, len(words), _BLOCK_WORDS):
        block, kept = signed[start : start + _BLOCK_WORDS], kept_bits[start : start + _BLOCK_WORDS]
        mask, has_limbs = np.frombuffer(buffer, np.int64, len(block)), kept.max() > 0
        for sign, source in streams:
            source.update_into(zeros[: block.nbytes], buffer)
            if has_limbs:
                mask &= kept
            (np.add if sign > 0 else np.subtract)(block, mask, out=block)
    for place in wide:
        carry(signed[place])
    return sum(sign * large_number(source) for sign, source in streams)
