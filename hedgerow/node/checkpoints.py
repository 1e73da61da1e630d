"""Where a site keeps its journal between messages: Flower's node state, and checkpoints on disk."""

import re
import time
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hedgerow.errors import RunFailed
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.replay import Journal
from hedgerow.messages import from_content, to_record
from hedgerow.node.deployed import plain_name
from hedgerow.node.local import LocalSite
from hedgerow.storage import owned
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

_OF_A_RUN = rf"{owned.CHECKPOINT}|({owned.DRAFT})?(keys|finished|company|own-scores|own-checkup)?"
_KEYS_SECONDS = 24 * 3600  # twice the longest that a run waits for a round


class CheckpointStore:
    """A deployed site uses the disk alone, because a restarted SuperNode silently loses its state.

    A checkpoint is a folder of buffers, which simulated sites share, and of an index for each site, written last.
    """

    def __init__(self, site: LocalSite, state: MutableMapping[str, Any]) -> None:
        self._state = state
        self._folder = site.checkpoints
        self._deployed = site.config is not None

    def journal(self, turn: Turn) -> Journal:
        """The journal that the server means the site to go on from."""
        if not turn.after:
            return Journal()
        held = from_content(self._state, "journal")
        if held.pop("stamp", b"").decode() == turn.after:
            return Journal.restore(held)
        if self._folder is not None and (index := self._folder / plain_name(turn.after) / _index(turn)).exists():
            names, content = unpack(index.read_bytes())
            return Journal.restore(
                {name: (index.parent / name).read_bytes() for name in names} | {"index": content.encode()}
            )
        raise RunFailed("Its state was lost, and it has no checkpoint of this round.")

    def keep(self, journal: Journal, turn: Turn, checkpoint: bool) -> None:
        saved = journal.save()
        if not self._deployed:
            self._state["journal"] = to_record(saved | {"stamp": turn.stamp.encode()})
        if checkpoint and self._folder is not None:
            _write_checkpoint(self._folder, saved, turn)

    def keys(self) -> bytes | None:
        """The masking keys of this session."""
        if self._deployed and self._folder is not None:
            return path.read_bytes() if (path := self._folder / "keys").exists() else None
        return from_content(self._state, "keys").get("keys")

    def keep_keys(self, keys: bytes) -> None:
        if self._deployed and self._folder is not None:
            write_atomically(self._folder / "keys", keys, private=True)
        else:
            self._state["keys"] = to_record({"keys": keys})

    def privacy_spent(self) -> float:
        """The rho that a simulated site has spent in this session. A deployed site has its `Budget`."""
        return float(from_content(self._state, "privacy").get("rho", 0))

    def keep_privacy_spent(self, rho: float) -> None:
        self._state["privacy"] = to_record({"rho": repr(rho).encode()})

    def forget_keys(self) -> None:
        self._state.pop("keys", None)
        if self._deployed and self._folder is not None:
            (self._folder / "keys").unlink(missing_ok=True)

    def forget_earlier_keys(self) -> None:
        """Those of a run that was killed, and none of another that may be under way."""
        if self._deployed and self._folder is not None:
            forget_stale_keys(self._folder.parent)

    @property
    def finished(self) -> bool:
        """Whether a deployed site has sent its last reply of the run."""
        return self._folder is not None and (self._folder / "finished").exists()

    def finish(self) -> None:
        """Forget the keys. The last checkpoint stays until the server has confirmed the end, or the next run ends."""
        self.forget_keys()
        self._state.clear()
        if self._deployed and self._folder is not None:
            for run in _runs(self._folder.parent):
                if run != self._folder and (run / "finished").exists() and not (run / "keys").exists():
                    _remove(run)
            write_atomically(self._folder / "finished", b"")

    def discard(self) -> None:
        """Delete all that a deployed site has kept in order to resume the run."""
        if self._deployed and self._folder is not None and owned.is_folder(self._folder):
            _remove(self._folder)


def forget_stale_keys(checkpoints: Path) -> None:
    """Delete the masking keys of the runs that have been silent for longer than any run waits."""
    for run in _runs(checkpoints):
        with suppress(FileNotFoundError):
            if time.time() - max(run.stat().st_mtime, (run / "keys").stat().st_mtime) > _KEYS_SECONDS:
                (run / "keys").unlink()


def _remove(run: Path) -> None:
    owned.remove([*owned.named(owned.contents(run), run, _OF_A_RUN), run])


def _runs(root: Path) -> list[Path]:
    """The runs' folders of checkpoints. A work folder may be one in which a user keeps other things."""
    return [path for path in root.glob("*") if re.fullmatch(owned.RUN, path.name) and owned.is_folder(path)]


def _write_checkpoint(root: Path, saved: dict[str, bytes], turn: Turn) -> None:
    for older in root.glob("*/"):
        if older.name not in (turn.stamp, turn.after, turn.durable):
            owned.remove(owned.named([*owned.contents(older), older], root, owned.CHECKPOINT))
    folder, index = root / plain_name(turn.stamp), saved.pop("index")
    for name, buffer in saved.items():
        if not (folder / name).exists():
            write_atomically(folder / name, buffer)
    write_atomically(folder / _index(turn), pack((list(saved), index.decode())))


def _index(turn: Turn) -> str:
    return f"index-{int(turn.index)}"
