"""Named buffers in and out of Flower's records."""

from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

Parts = dict[str, bytes]
_KEY = "hedgerow"
_SMALL = "-small"
_MOST_SMALL_BYTES = 2**20


def to_record(buffers: Mapping[str, bytes]) -> ArrayRecord:
    """Put buffers in a record as arrays, because Flower cuts only those into chunks for the wire."""
    return ArrayRecord({name: Array("uint8", (len(data),), "hedgerow.records", data) for name, data in buffers.items()})


def to_content(buffers: Mapping[str, bytes]) -> RecordDict:
    """Make a message's content from named buffers.

    Every array costs two calls to the SuperLink at each end, so the small buffers travel together, as one record.
    """
    small = ConfigRecord({name: data for name, data in buffers.items() if len(data) <= _MOST_SMALL_BYTES})
    large = to_record({name: data for name, data in buffers.items() if name not in small})
    return RecordDict({key: record for key, record in ((_KEY + _SMALL, small), (_KEY, large)) if len(record)})


def from_content(content: Mapping[str, object], key: str = _KEY) -> Parts:
    """Read the buffers that a message's content, or a node's state, holds under a key. There may be none."""
    small, large = content.get(key + _SMALL), content.get(key)
    found = {name: array.data for name, array in large.items()} if isinstance(large, ArrayRecord) else {}
    if isinstance(small, ConfigRecord):
        found |= {name: data for name, data in small.items() if isinstance(data, bytes)}
    return found


def size_of(content: RecordDict) -> int:
    """Count the bytes that a message's arrays and buffers take."""
    small = (data for record in content.config_records.values() for data in record.values() if isinstance(data, bytes))
    arrays = (array.data for record in content.array_records.values() for array in record.values())
    return sum(map(len, (*small, *arrays)))
