"""The coordinator's checkpoint: how far a run has come, and what it has cost."""

import json
import secrets
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hedgerow.coordinator.roster import Roster
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.protocol import KEYED
from hedgerow.run_folder.ownership import PROGRESS, check_free, check_unfinished, unfinished_folder
from hedgerow.settings import Launch, Settings
from hedgerow.settings.common import FREE_TO_CHANGE
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

FORMAT = 3
_DEFAULTS_OF_FORMAT_2 = {"site-effects": "none", "errors": "model", "solver": None}  # these keys have other defaults


@dataclass
class ServerCheckpoint:
    """What the coordinator needs in order to resume a run. The field names are a stored format.

    Attributes
    ----------
    run, config, overwrite
        The run's name, its settings, and whether it may replace its run folder.
    revision
        A digest of the code here and at the sites that wrote their journals, which no other code can replay.
    fingerprints, links
        Each site's fingerprint by its name, and a digest of the graph. Neither may change.
    durable
        The stamp of the journal that every site has on disk.
    sent, traffic, fedavg, seconds
        The cost so far: each site's bytes, an entry for each round and for each FedAvg round, and the time.
    weights, fedavg_rounds_done
        How far a FedAvg that is under way has come.
    rounds_answered
        Seeds the failures of links. Unlike `traffic`, it does not count the rounds that a resume repeats.
    consenting
        The sites whose policy lets the run go on without them.
    """

    run: str
    config: dict[str, Any]
    overwrite: bool
    revision: str = ""
    fingerprints: dict[str, str] = field(default_factory=dict)
    links: str = ""
    durable: str = ""
    sent: list[int] = field(default_factory=list)
    traffic: list[dict[str, Any]] = field(default_factory=list)
    fedavg: list[dict[str, Any]] = field(default_factory=list)
    weights: Any = None
    fedavg_rounds_done: int = 0
    seconds: float = 0.0
    rounds_answered: int = 0
    consenting: list[str] = field(default_factory=list)

    def save(self, out: Path) -> None:
        """Write the checkpoint in the unfinished folder beside the run folder `out`."""
        write_atomically(unfinished_folder(out) / PROGRESS, pack({"format": FORMAT} | asdict(self)))

    def adopt(self, revision: str) -> bool:
        """Go on under this code. Returns whether the journals were another's, so that the run starts from round 1."""
        outdated = bool(self.durable) and revision != self.revision
        if outdated:
            self.start_again()
        self.revision = revision
        return outdated

    def start_again(self) -> None:
        """Go back to round 1, with the same sites and data."""
        self.durable, self.sent, self.traffic, self.fedavg = "", [0] * len(self.fingerprints), [], []
        self.weights, self.fedavg_rounds_done, self.seconds, self.rounds_answered = None, 0, 0.0, 0

    def start_again_without(self, sites: Collection[str]) -> None:
        """Go back to round 1 without these sites. Every total so far holds their terms, so none is of any use."""
        self.fingerprints = {name: own for name, own in self.fingerprints.items() if name not in sites}
        self.links = ""
        self.start_again()

    def admit(self, roster: Roster, links: str) -> None:
        """Note the sites or, on a resume, refuse any but the same ones with the same data."""
        found = {member.name: member.fingerprint for member in roster.members}
        for name, earlier in self.fingerprints.items():
            # Up to release 0.2.0 a deployed site gave its plain fingerprint. Such a run starts again from round 1.
            if found.get(name, "").startswith(KEYED) and not earlier.startswith(KEYED):
                self.fingerprints[name] = found[name]
        if not self.fingerprints:
            self.fingerprints, self.sent = found, [0] * len(found)
        elif list(found) != list(self.fingerprints):
            raise _cannot_resume(f"the sites were {listing(self.fingerprints)}, and now are {listing(found)}")
        elif found != self.fingerprints:
            changed = [name for name in found if found[name] != self.fingerprints[name]]
            raise _cannot_resume(f"the data of site {listing(changed)} has changed")
        elif self.links not in (links, ""):
            raise _cannot_resume("the links between the sites have changed")
        self.links, self.consenting = links, [member.name for member in roster.members if member.consent]


def open_checkpoint(out: Path | None, launch: Launch, settings: Settings) -> ServerCheckpoint:
    """Read the checkpoint of the run to resume, or make that of a new run. Nothing on disk is changed.

    Raises
    ------
    BadInput
        If the run would replace a run folder or a checkpoint without `overwrite`, or cannot be resumed as it was.
    """
    config = {key: value for key, value in settings.as_config().items() if key not in FREE_TO_CHANGE}
    name = launch.run or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    new = ServerCheckpoint(name, config, launch.overwrite)
    if out is None:
        return new
    check_unfinished(out)
    path = unfinished_folder(out) / PROGRESS
    if launch.resume:
        if not path.exists():
            raise BadInput(f"{out} has no unfinished run to resume. Train without --resume.")
        earlier = _read(path)
        # A key that has since been removed is not compared.
        changed = [key for key, value in earlier.config.items() if key in config and config[key] != value]
        if changed:
            raise _cannot_resume(f"the key {changed[0]!r} was {json.dumps(earlier.config[changed[0]])}")
        check_free(out, earlier.overwrite)
        return earlier
    check_free(out, launch.overwrite)
    if path.exists() and not launch.overwrite and _read(path).durable:
        raise BadInput(f"{out} has an unfinished run. Complete it with --resume, or start again with --overwrite.")
    return new


def last_saved(saved: ServerCheckpoint, out: Path | None) -> ServerCheckpoint:
    """Give what a run goes on from after losing a site: what `--resume` would read or, with no folder, the start."""
    if out is not None:
        return _read(unfinished_folder(out) / PROGRESS)
    saved.start_again()
    return saved


def _read(path: Path) -> ServerCheckpoint:
    try:
        stored = unpack(path.read_bytes())
        stored_format = stored.pop("format")
        if stored_format > FORMAT:
            raise _cannot_resume("its checkpoint comes from a later Hedgerow")
        if stored_format <= 2:  # so that the command that began the run still resumes it
            unasked = _DEFAULTS_OF_FORMAT_2.items()
            stored["config"] = {key: value for key, value in stored["config"].items() if (key, value) not in unasked}
        return ServerCheckpoint(**stored)
    except BadInput:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _cannot_resume(f"its checkpoint, {path}, is damaged") from None


def _cannot_resume(reason: str) -> BadInput:
    return BadInput(f"The run cannot be resumed: {reason}. Put that back, or start again with --overwrite.")
