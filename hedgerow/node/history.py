"""Reading a site's ledger back: its runs, how far each came, and the totals of what left."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from hedgerow.errors import printable
from hedgerow.formatting import size

_LINE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC  run (\S+)  (.*)")
_SENT = re.compile(r"round (\d+): sent ([a-z ]+) ['\"](.*)['\"] \(\w+\), shape .*, ([\d,]+) bytes, (masked|NOT masked)")
_STATES = {"waiting": "waiting", "asked": "running", "finished": "finished", "stopped": "stopped", "closed": "stopped"}


@dataclass(frozen=True)
class Sent:
    """One payload that left."""

    round: int
    kind: str
    tag: str
    size: int
    masked: bool


@dataclass(frozen=True)
class Entry:
    """One line of the ledger. `time` is in UTC."""

    time: str
    run: str
    text: str

    @property
    def sent(self) -> Sent | None:
        """What left, if this line tells of that."""
        if (match := _SENT.fullmatch(self.text)) is None:
            return None
        return Sent(int(match[1]), match[2], match[3], int(match[4].replace(",", "")), match[5] == "masked")


@dataclass
class RunAccount:
    """A run as the ledger has it. `state` is `waiting`, `running`, `finished` or `stopped`.

    `sent` has the bytes that left, by their kind and by whether they were masked.
    """

    name: str
    began: str
    last: str = ""
    what: str = ""
    state: str = "running"
    reason: str = ""
    round: int = 0
    messages: int = 0
    sent: Counter[tuple[str, bool]] = field(default_factory=Counter)

    def add(self, entry: Entry) -> None:
        """Take in the run's next line."""
        self.last, word = entry.time, entry.text.split(" ")[0].rstrip(":")
        if sent := entry.sent:
            self.messages += sent.round != self.round
            self.round = sent.round
            self.sent[sent.kind, sent.masked] += sent.size
        elif word in _STATES and not (word == "closed" and self.state == "stopped"):  # the first cause is the true one
            self.state, self.reason = _STATES[word], entry.text.partition(": ")[2]
            if word in ("asked", "waiting"):
                self.round, self.what = 0, self.reason or entry.text.removeprefix("asked to ")

    def total(self, masked: bool) -> int:
        """The bytes that left with a mask, or without one."""
        return sum(count for (_, was), count in self.sent.items() if was == masked)


def parse(lines: Iterable[bytes]) -> Iterator[Entry]:
    """The entries among these lines. An earlier release wrote the coordinator's control characters as they came."""
    for line in lines:
        if match := _LINE.fullmatch(line.decode(errors="replace").rstrip("\n")):
            yield Entry(match[1], printable(match[2]), printable(match[3]))


def entries(ledger: Path) -> Iterator[Entry]:
    """Every entry, oldest first."""
    if ledger.is_file():
        with ledger.open("rb") as file:
            yield from parse(file)


def accounts(found: Iterable[Entry]) -> dict[str, RunAccount]:
    """The runs by name, in the order in which they began."""
    runs: dict[str, RunAccount] = {}
    for entry in found:
        runs.setdefault(entry.run, RunAccount(entry.run, entry.time)).add(entry)
    return runs


class Follower:
    """Tells the service's log what has been added to the ledger, whichever code or process added it."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._read_to = ledger.stat().st_size if ledger.is_file() else 0

    def news(self) -> Iterator[str]:
        """A line for each event, and one for all the payloads of a round."""
        for (run, number), group in groupby(self._added(), lambda entry: (entry.run, entry.sent and entry.sent.round)):
            added = list(group)
            if number is None:
                yield from (f"Run {run}: {entry.text}" for entry in added if not entry.text.startswith("settings: "))
            else:
                sent = [each for entry in added if (each := entry.sent)]
                tags = ", ".join(dict.fromkeys(each.tag for each in sent))
                yield f"Run {run}: round {number}, sent {size(sum(each.size for each in sent))} ({tags})"

    def _added(self) -> list[Entry]:
        if not self._ledger.is_file() or (length := self._ledger.stat().st_size) == self._read_to:
            return []
        self._read_to *= length > self._read_to  # it has been rotated
        with self._ledger.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return list(parse(lines))
