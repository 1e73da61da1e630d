"""Named buffers in and out of Flower's records."""

from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, RecordDict

Parts = dict[str, bytes]
_KEY = "hedgerow"


def to_record(buffers: Mapping[str, bytes]) -> ArrayRecord:
    """As arrays, because Flower cuts only those into chunks for the wire."""
    return ArrayRecord({name: Array("uint8", (len(data),), "hedgerow.records", data) for name, data in buffers.items()})


def to_content(buffers: Mapping[str, bytes]) -> RecordDict:
    return RecordDict({_KEY: to_record(buffers)})


def from_content(content: Mapping[str, object], key: str = _KEY) -> Parts:
    """The buffers under a key, or none."""
    found = content.get(key)
    return {name: array.data for name, array in found.items()} if isinstance(found, ArrayRecord) else {}


def size_of(content: RecordDict) -> int:
    """The bytes that a message's arrays take."""
    return sum(len(array.data) for arrays in content.array_records.values() for array in arrays.values())
