"""What a site remembers between messages: the results that let its function be replayed."""

import json
from dataclasses import dataclass, field
from typing import Any

from hedgerow.errors import RunFailed
from hedgerow.records import unpack


@dataclass
class Journal:
    """Entries by their place in the function, each with a tag, the name of a buffer and how to read it.

    Several entries may point into one buffer, and embedded sites hold the same buffers, uncopied.
    """

    entries: dict[str, dict[str, Any]] = field(default_factory=dict)
    buffers: dict[str, bytes] = field(default_factory=dict)
    traces: dict[str, list[float]] = field(default_factory=dict)

    def find(self, place: str, tag: str) -> dict[str, Any] | None:
        """The entry at a place, if its buffer has arrived."""
        entry = self.entries.get(place)
        if entry is not None and entry["tag"] != tag:
            raise RunFailed(f"The replay diverged: it asked for {tag!r} where the journal holds {entry['tag']!r}.")
        return entry if entry is not None and entry["buffer"] in self.buffers else None

    def read(self, entry: dict[str, Any]) -> Any:
        """The value in an entry's buffer."""
        return unpack(self.buffers[entry["buffer"]])

    def collapse(self, place: str, tag: str, name: str, buffer: bytes) -> dict[str, Any]:
        """Replace all that happened within a place by its result."""
        self.entries = {key: entry for key, entry in self.entries.items() if not key.startswith(f"{place}/")}
        self.entries[place] = {"tag": tag, "buffer": name}
        self.buffers[name] = buffer
        used = {entry["buffer"] for entry in self.entries.values()}
        self.buffers = {key: kept for key, kept in self.buffers.items() if key in used}
        return self.entries[place]

    def save(self) -> dict[str, bytes]:
        """The journal as named buffers."""
        return self.buffers | {"index": json.dumps([self.entries, self.traces]).encode()}

    @classmethod
    def restore(cls, saved: dict[str, bytes]) -> "Journal":
        """Undo `save`."""
        entries, traces = json.loads(saved["index"])
        return cls(entries, {name: buffer for name, buffer in saved.items() if name != "index"}, traces)
