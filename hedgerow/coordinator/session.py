"""One stretch of a run, from its start or a resume: the messages that it sends, and their account."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flwr.serverapp import Grid

from hedgerow.coordinator.checkpoint import ServerCheckpoint
from hedgerow.coordinator.roster import Roster
from hedgerow.exchange.protocol import Hello, Turn
from hedgerow.settings import Settings
from hedgerow.storage.records import pack

Say = Callable[[str], None]


@dataclass
class Session:
    """`serial` counts this session's messages, and `after` stamps the journal that the sites hold."""

    grid: Grid
    settings: Settings
    hello: Hello
    roster: Roster
    saved: ServerCheckpoint
    out: Path | None
    say: Say
    clock: float
    serial: int = 1
    after: str = ""
    _saved_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.after = self.saved.durable
        self.names = self.roster.names
        self.masked = self.settings.masks(self.roster.deployed, len(self.names))
        self.index_of = {node: index for index, node in enumerate(self.roster.nodes)}
        self._shown = self.roster.shown

    @property
    def checkpoint_due(self) -> bool:
        return self.roster.deployed or time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds

    def turn(self, index: int, checkpoint: bool, absent: tuple[int, ...] = ()) -> dict[str, bytes]:
        own = index, self._shown[index], self.roster.members[index].fingerprint
        return {"turn": pack(Turn(self.hello, *own, self.serial, self.after, checkpoint, self.saved.durable, absent))}

    def account(self, what: str, sent: Mapping[int, int], hops: int, remark: str = "") -> None:
        """Note a finished round."""
        seconds, self.clock = time.monotonic() - self.clock, time.monotonic()
        for index, size in sent.items():
            self.saved.sent[index] += size
        self.saved.seconds += seconds
        entry = {"what": what, "bytes": max(sent.values()), "hops": hops, "seconds": round(seconds, 4)}
        self.saved.traffic.append(entry)
        self.say(f"Round {len(self.saved.traffic)}: {what}{remark}")

    def checkpoint(self) -> None:
        """Make the journal that the sites hold, and have on disk, the one to resume from."""
        if self.out is not None:
            self.saved.durable = self.after
            self.saved.save(self.out)
        self._saved_at = time.monotonic()
