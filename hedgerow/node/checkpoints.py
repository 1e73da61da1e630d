"""Where a site keeps its journal and its masking keys between messages.

A checkpoint is a journal on disk. It is a folder of large buffers, which simulated sites share, and of an index for
each site, which is written last. The index holds the small buffers itself, since each file must be synced.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.replay import Journal
from hedgerow.messages import from_content, to_record
from hedgerow.storage import owned
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

# The files beside a deployed run's checkpoints. A run that an earlier release began has them under these names.
_KEYS, _FINISHED, PARTICIPANTS, _ROUNDS = "keys", "finished", "company", "rounds"
_OF_A_RUN = (
    rf"{owned.CHECKPOINT}|({owned.DRAFT})?({_KEYS}|{_FINISHED}|{PARTICIPANTS}|{_ROUNDS}|own-scores|own-checkup)?"
)
_MOST_SMALL_BYTES = 2**18
_KEYS_SECONDS = 24 * 3600  # twice the longest that a run waits for a round


class CheckpointStore(ABC):
    """One site's journal and keys for one run.

    Parameters
    ----------
    folder
        Where the run's checkpoints lie. A simulation without a run folder has none.
    """

    def __init__(self, folder: Path | None) -> None:
        self._checkpoints = folder

    def journal(self, turn: Turn) -> Journal:
        """Read the journal that the coordinator means the site to go on from, or raise `RunFailed` if it is lost."""
        if not turn.after:
            return Journal()
        if self._checkpoints is not None:
            index = self._checkpoints / plain_name(turn.after) / _index_name(turn)
            if index.exists():
                large, small = unpack(index.read_bytes())
                buffers = {name: (index.parent / name).read_bytes() for name in large}
                return Journal.restore(buffers | {name: array.tobytes() for name, array in small.items()})
        raise RunFailed("Its state was lost, and it has no checkpoint of this round.")

    def keep(self, journal: Journal, turn: Turn, checkpoint: bool) -> None:
        """Keep the journal for the next message. With `checkpoint`, it goes to disk, and older ones are deleted."""
        root = self._checkpoints
        if not checkpoint or root is None:
            return
        for older in root.glob("*/"):
            if older.name not in (turn.stamp, turn.after, turn.durable):
                owned.remove(owned.named([*owned.contents(older), older], root, owned.CHECKPOINT))
        folder, buffers = root / plain_name(turn.stamp), journal.save()
        large = [name for name, buffer in buffers.items() if name != "index" and len(buffer) > _MOST_SMALL_BYTES]
        for name in large:
            if not (folder / name).exists():
                write_atomically(folder / name, buffers[name])
        small = {name: np.frombuffer(buffer, np.uint8) for name, buffer in buffers.items() if name not in large}
        write_atomically(folder / _index_name(turn), pack((large, small)))

    @abstractmethod
    def keys(self) -> bytes | None:
        """Read the masking keys of the latest session, if there are any."""

    @abstractmethod
    def keep_keys(self, keys: bytes) -> None:
        """Keep the masking keys, in place of any earlier ones."""

    @abstractmethod
    def forget_keys(self) -> None:
        """Delete this run's masking keys."""

    @abstractmethod
    def forget_earlier_keys(self) -> None:
        """Delete the keys of runs that were killed, and none of another run that may be under way."""

    @abstractmethod
    def rounds(self) -> bytes | None:
        """Read the record of the FedAvg rounds that the site has answered, if there is one."""

    @abstractmethod
    def keep_rounds(self, record: bytes) -> None:
        """Keep that record for as long as the run can be resumed."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether the site is known to have sent its last reply of the run."""

    @abstractmethod
    def finish(self) -> None:
        """Note that the site has sent its last reply, and forget the keys."""


class StateStore(CheckpointStore):
    """A simulated site's store. It uses Flower's node state, and the disk only for a checkpoint now and then."""

    def __init__(self, folder: Path | None, state: MutableMapping[str, Any]) -> None:
        super().__init__(folder)
        self._state = state

    def journal(self, turn: Turn) -> Journal:
        held = from_content(self._state, "journal")
        if turn.after and held.pop("stamp", b"").decode() == turn.after:
            return Journal.restore(held)
        return super().journal(turn)

    def keep(self, journal: Journal, turn: Turn, checkpoint: bool) -> None:
        self._state["journal"] = to_record(journal.save() | {"stamp": turn.stamp.encode()})
        super().keep(journal, turn, checkpoint)

    def keys(self) -> bytes | None:
        return from_content(self._state, "keys").get("keys")

    def keep_keys(self, keys: bytes) -> None:
        self._state["keys"] = to_record({"keys": keys})

    def forget_keys(self) -> None:
        self._state.pop("keys", None)

    def forget_earlier_keys(self) -> None:
        """There are none, since a node's state ends with its run."""

    def rounds(self) -> bytes | None:
        return from_content(self._state, _ROUNDS).get(_ROUNDS)

    def keep_rounds(self, record: bytes) -> None:
        self._state[_ROUNDS] = to_record({_ROUNDS: record})

    @property
    def finished(self) -> bool:
        return False

    def finish(self) -> None:
        self._state.clear()


class DiskStore(CheckpointStore):
    """A deployed site's store. It uses the disk alone, because a restarted SuperNode silently loses its state."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._folder = folder

    def keys(self) -> bytes | None:
        path = self._folder / _KEYS
        return path.read_bytes() if path.exists() else None

    def keep_keys(self, keys: bytes) -> None:
        write_atomically(self._folder / _KEYS, keys, private=True)

    def forget_keys(self) -> None:
        (self._folder / _KEYS).unlink(missing_ok=True)

    def forget_earlier_keys(self) -> None:
        forget_stale_keys(self._folder.parent)

    def rounds(self) -> bytes | None:
        path = self._folder / _ROUNDS
        return path.read_bytes() if path.exists() else None

    def keep_rounds(self, record: bytes) -> None:
        write_atomically(self._folder / _ROUNDS, record)

    @property
    def finished(self) -> bool:
        return (self._folder / _FINISHED).exists()

    def finish(self) -> None:
        """The last checkpoint stays until the coordinator has confirmed the end, or until the next run finishes."""
        self.forget_keys()
        for run in _runs(self._folder.parent):
            if run != self._folder and (run / _FINISHED).exists() and not (run / _KEYS).exists():
                _remove(run)
        write_atomically(self._folder / _FINISHED, b"")

    def discard(self) -> None:
        """Delete all that the site has kept in order to resume the run."""
        if owned.is_folder(self._folder):
            _remove(self._folder)


def forget_stale_keys(checkpoints: Path) -> None:
    """Delete the masking keys of the runs that have been silent for longer than any run waits."""
    for run in _runs(checkpoints):
        with suppress(FileNotFoundError):
            last_change = max(run.stat().st_mtime, (run / _KEYS).stat().st_mtime)
            if time.time() - last_change > _KEYS_SECONDS:
                (run / _KEYS).unlink()


def plain_name(name: str) -> str:
    """Return a name that the coordinator sent, and refuse one that could lead out of the work folder."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise BadInput(f"The server sent {name!r}, which cannot name a run or a checkpoint.")
    return name


def _remove(run: Path) -> None:
    owned.remove([*owned.named(owned.contents(run), run, _OF_A_RUN), run])


def _runs(root: Path) -> list[Path]:
    """List the runs' folders of checkpoints. A work folder may be one in which a user keeps other things."""
    return [path for path in root.glob("*") if re.fullmatch(owned.RUN, path.name) and owned.is_folder(path)]


def _index_name(turn: Turn) -> str:
    return f"index-{int(turn.index)}"
