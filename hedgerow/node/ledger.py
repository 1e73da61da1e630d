"""A site's own account of all that it was asked and all that it sent: writing it, and reading it back.

The ledger is a text file for a person to read, and a line is on disk before its message leaves. Its stored format is a
time, a run and an `Event`'s first word, and the whole line of a payload. The rest of a line is free text.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from hedgerow.errors import printable
from hedgerow.exchange.releases import Release
from hedgerow.formatting import size
from hedgerow.storage.files import make_folder, sync_folder, writing
from hedgerow.storage.records import split

_MOST_SHAPES = 4  # in one line, so that it stays short enough to read
_LINE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC  run (\S+)  (.*)")
_SENT = re.compile(
    r"round (\d+): sent (?:([a-z ]+) )?['\"](.*)['\"] \((\w+)\), shape .*, ([\d,]+) bytes, (masked|sealed|NOT masked)"
)
UNRECORDED = "unrecorded"  # the kind of a payload in a line of release 0.1.0, which wrote none
RunState = Literal["waiting", "running", "finished", "stopped"]


class Event(StrEnum):
    """What a line tells of. Each value is the words that open such a line."""

    WAITING = "waiting for"
    APPROVED = "approved by"
    REJECTED = "rejected by"
    ASKED = "asked to"
    SETTINGS = "settings:"
    KEPT = "kept here:"
    ROUND = "round"
    FINISHED = "finished:"
    STOPPED = "stopped:"
    CLOSED = "closed:"


_STATE_AFTER: dict[Event | None, RunState] = {
    Event.WAITING: "waiting",
    Event.ASKED: "running",
    Event.FINISHED: "finished",
    Event.STOPPED: "stopped",
    Event.CLOSED: "stopped",
}


@dataclass(frozen=True)
class Payload:
    """One thing in a reply: its route, its declaration, its value before any mask, and its size in bytes.

    `masked` says whether it was hidden from the coordinator, and `perturbed` whether the run adds declared noise.
    """

    route: str
    release: Release
    value: Any
    size: int
    masked: bool = False
    perturbed: bool = False

    def line(self, serial: int) -> str:
        """Describe the payload for the ledger.

        >>> import numpy as np
        >>> Payload("sum", Release("Gram", "moments", per_row=1), (np.zeros((4, 4)), 1), 136, True, True).line(3)
        "round 3: sent moments 'Gram' (sum), shape 4x4 + 1, with noise of sd 2, 136 bytes, masked"
        """
        _, arrays = split(self.value, numbers_too=True)
        shapes = Counter("x".join(map(str, array.shape)) or "1" for array in arrays)
        listed = [shape if times == 1 else f"{times} of {shape}" for shape, times in shapes.items()]
        if len(listed) > _MOST_SHAPES:
            listed = [*listed[:_MOST_SHAPES], "more"]
        what = f"{self.release.kind} {self.release.tag!r} ({self.route})"
        hidden = "sealed" if self.route == "gather" else "masked"
        form = f"shape {' + '.join(listed) or 'text'}, {self._noise()}"
        return f"round {serial}: sent {what}, {form}, {self.size:,} bytes, {hidden if self.masked else 'NOT masked'}"

    def _noise(self) -> str:
        release = self.release
        if release.sensitivity:
            return "with the noise of a private run"
        if release.per_row:
            return f"with noise of sd {release.noise:.3g}" if self.perturbed else "exact (the run has perturb=false)"
        return f"exact ({release.exact})" if release.exact else "exact"


@dataclass(frozen=True)
class Ledger:
    """Writes one run's lines in the file `path`. A simulation without a run folder has no file, and writes nothing."""

    path: Path | None
    run: str

    def note(self, event: Event, text: str) -> None:
        """Write a line that opens with the event's words."""
        self._append([f"{event} {text}"])

    def note_sent(self, serial: int, payloads: Sequence[Payload]) -> None:
        """Write a line for each payload of a reply. Only the gate calls this."""
        self._append(payload.line(serial) for payload in payloads)

    def account(self) -> "RunAccount | None":
        """Read back what has been written of this run, if anything has."""
        if self.path is None:
            return None
        return accounts(entry for entry in entries(self.path) if entry.run == self.run).get(self.run)

    def _append(self, lines: Iterable[str]) -> None:
        """Return once the lines are on disk. If the disk fills up, no half line stays behind."""
        path = self.path
        if path is None:
            return
        time = now()
        text = "".join(f"{time} UTC  run {self.run}  {printable(' '.join(line.split()))}\n" for line in lines)
        with writing(path):
            make_folder(path.parent)
            length = path.stat().st_size if path.exists() else 0
            try:
                with path.open("a", encoding="utf-8") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    os.truncate(path, length)
                raise
            if not length:
                sync_folder(path.parent)


def now() -> str:
    """Give the time in UTC, as the ledger writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")


@dataclass(frozen=True)
class Sent:
    """What a line says of one payload that left."""

    round: int
    kind: str
    tag: str
    route: str
    size: int
    masked: bool


@dataclass(frozen=True)
class LedgerEntry:
    """One line of the ledger. `time` is in UTC."""

    time: str
    run: str
    text: str

    @property
    def event(self) -> Event | None:
        """What the line tells of, if it opens as any event does."""
        return next((event for event in Event if _first_word(event) == _first_word(self.text)), None)

    @property
    def sent(self) -> Sent | None:
        """What left, if the line tells of a payload."""
        match = _SENT.fullmatch(self.text)
        if match is None:
            return None
        serial, kind, tag, route, length, masking = match.groups()
        return Sent(int(serial), kind or UNRECORDED, tag, route, int(length.replace(",", "")), masking != "NOT masked")


@dataclass
class RunAccount:
    """A run as the ledger has it.

    Attributes
    ----------
    name, began, last
        The run's name, and the times of its first and last lines.
    what
        What the site was asked to do.
    state, reason
        How far the run has come, and what the line that brought it there says.
    round, messages
        The last round in which something left, and how many replies held something.
    sent
        The bytes that left, by their kind and by whether they were masked.
    """

    name: str
    began: str
    last: str = ""
    what: str = ""
    state: RunState = "running"
    reason: str = ""
    round: int = 0
    messages: int = 0
    sent: Counter[tuple[str, bool]] = field(default_factory=Counter)

    def add(self, entry: LedgerEntry) -> None:
        """Take in the run's next line."""
        self.last, sent = entry.time, entry.sent
        if sent is not None:
            if sent.round != self.round:
                self.messages += 1
            self.round = sent.round
            self.sent[sent.kind, sent.masked] += sent.size
            if sent.route == "result":  # release 0.1.0 wrote no other line when a run finished
                self.state, self.reason = "finished", ""
            return
        event = entry.event
        already_stopped = event is Event.CLOSED and self.state == "stopped"  # the first cause is the true one
        if event not in _STATE_AFTER or already_stopped:
            return
        self.state, self.reason = _STATE_AFTER[event], entry.text.partition(": ")[2]
        if event in (Event.ASKED, Event.WAITING):
            self.round, self.what = 0, self.reason or entry.text.removeprefix(f"{Event.ASKED} ")

    def total(self, masked: bool) -> int:
        """Add up the bytes that left with a mask, or without one."""
        return sum(count for (_, was_masked), count in self.sent.items() if was_masked == masked)


def entries(path: Path) -> Iterator[LedgerEntry]:
    """Read every entry of a ledger, oldest first."""
    if path.is_file():
        with path.open("rb") as file:
            yield from _parse(file)


def accounts(found: Iterable[LedgerEntry]) -> dict[str, RunAccount]:
    """Sum entries up by run, in the order in which the runs began."""
    runs: dict[str, RunAccount] = {}
    for entry in found:
        runs.setdefault(entry.run, RunAccount(entry.run, entry.time)).add(entry)
    return runs


class Follower:
    """Tells a service's log what has been added to the ledger at `path`, whichever process added it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_to = path.stat().st_size if path.is_file() else 0

    def news(self) -> Iterator[str]:
        """Give a line for each new event, and one for all the payloads of a round."""
        for (run, number), group in groupby(self._added(), _run_and_round):
            if number is None:
                yield from (f"Run {run}: {entry.text}" for entry in group if entry.event is not Event.SETTINGS)
            else:
                sent = [entry.sent for entry in group if entry.sent]
                tags = ", ".join(dict.fromkeys(each.tag for each in sent))
                yield f"Run {run}: round {number}, sent {size(sum(each.size for each in sent))} ({tags})"

    def _added(self) -> list[LedgerEntry]:
        if not self._path.is_file():
            return []
        if self._path.stat().st_size < self._read_to:  # it has been rotated
            self._read_to = 0
        with self._path.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return list(_parse(lines))


def _run_and_round(entry: LedgerEntry) -> tuple[str, int | None]:
    sent = entry.sent
    return entry.run, None if sent is None else sent.round


def _parse(lines: Iterable[bytes]) -> Iterator[LedgerEntry]:
    """Find the entries among these lines. An earlier release wrote a coordinator's control characters as they came."""
    for line in lines:
        match = _LINE.fullmatch(line.decode(errors="replace").rstrip("\n"))
        if match:
            yield LedgerEntry(match[1], printable(match[2]), printable(match[3]))


def _first_word(text: str) -> str:
    return text.split(" ")[0].rstrip(":")
