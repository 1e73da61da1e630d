"""Stores a record on disk: its skeleton as JSON with a format number and a checksum, and its arrays as safetensors."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from hedgerow.errors import BadInput
from hedgerow.storage.migrations import FORMAT
from hedgerow.storage.records import AnyArray, split


def encode(key: str, value: Any, **header: str) -> tuple[bytes, bytes]:
    """Give the bytes of the JSON, which holds the skeleton under `key`, and of the arrays."""
    skeleton, arrays = split(value, to_store=True)
    numbered = {str(number): np.asarray(array, order="C") for number, array in enumerate(arrays)}
    content = safetensors.numpy.save(numbered, metadata={"hedgerow": key})
    stored = {"format": FORMAT, **header, "sha256": _checksum(skeleton, content), key: skeleton}
    return json.dumps(stored).encode(), content


def decode(key: str, json_file: Path, arrays_file: Path) -> tuple[dict[str, Any], list[AnyArray]]:
    """Read the JSON and the arrays. Call it under `undamaged`, since it raises if they do not match their checksum."""
    stored = json.loads(json_file.read_bytes())
    if stored["format"] > FORMAT:
        raise BadInput(f"{json_file.parent} has format {stored['format']}, from a later Hedgerow. Upgrade to open it.")
    content = arrays_file.read_bytes()
    if stored["sha256"] != _checksum(stored[key], content):
        raise ValueError(f"{json_file.name} and {arrays_file.name} do not match their checksum")
    arrays = safetensors.numpy.load(content)
    return stored, [arrays[str(number)] for number in range(len(arrays))]


@contextmanager
def undamaged(subject: str, way_out: str) -> Iterator[None]:
    """Turn whatever a damaged file raises into one refusal."""
    try:
        yield
    except BadInput:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise BadInput(f"{subject} is damaged ({error}). Restore it from a copy, or {way_out}.") from None


def _checksum(skeleton: Any, arrays: bytes) -> str:
    return hashlib.sha256(json.dumps(skeleton).encode() + arrays).hexdigest()
