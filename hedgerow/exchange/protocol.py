"""What the server and the sites say to each other. A message is a few named buffers, each a packed record."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

import numpy as np

from hedgerow.errors import BadInput
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.withholding import FloorStatus
from hedgerow.storage.records import AnyArray, record

# Flower's own error codes are below 100.
BAD_INPUT = 102
RUN_FAILED = 101
AWAITING_APPROVAL = 103
REJECTED = 104
WORKER_DIED = 8  # Flower's own

UPLOAD_SECONDS = 180  # Flower's limit
SLOW_LINK = (
    f"is too slow: Flower drops an upload when {UPLOAD_SECONDS} seconds pass without a finished piece of 5 MB, which "
    "takes at least 0.5 Mbit/s. Use a faster link, or make the messages smaller with fewer folds, columns or features."
)

Peer = tuple[str, str, int]  # a site's name, its identity, and how many sites it allows to collude

_AFTER_OWNER = ":\t"  # it is legible even to a coordinator of another version
_LARGEST_WEIGHTED_VALUE = 2.0**36
_LEAST_MASKED_SAMPLE = 3


class AwaitingApproval(Exception):
    """A site's people have not yet answered whether it takes part in the run."""


class Rejected(BadInput):
    """A site's people have said no to the run."""

    def about(self, owner: str) -> "Rejected":
        return self


def error_reason(owner: str, cause: str) -> str:
    """Write whom an error is about, and its cause, in the one text that Flower's errors carry."""
    return f"{owner}{_AFTER_OWNER}{cause}" if owner else cause


def owner_and_cause(reason: str) -> tuple[str, str]:
    """Undo `error_reason`."""
    owner, separator, cause = reason.partition(_AFTER_OWNER)
    return (owner, cause) if separator else ("", reason)


def digest_of(value: Any) -> str:
    """The SHA-256 of plain values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def installed_versions() -> dict[str, str]:
    """What must match between the server and a site. The app bundle shadows the package, so this asks the installer."""
    return {"hedgerow": version("hedgerow"), "flwr": ".".join(version("flwr").split(".")[:2])}


@record
class Hello:
    """Opens a session. A resumed run keeps its `run` and gets a new `session`.

    In a deployment, `names` are the sites that are asked. `settings` is the digest of the coordinator's settings.
    """

    run: str
    session: str
    sites: int
    names: tuple[str, ...] = ()
    settings: str = ""


@record
class Member:
    """A site's answer to `Hello`. The keys and signatures are hexadecimal, and empty where they do not apply.

    `signature` vouches for the masking key, and `consent` says that the run may go on without this site.
    """

    name: str
    position: int
    deployed: bool
    fingerprint: str
    floor_status: FloorStatus
    mask_key: str
    identity: str
    signature: str
    consent: str = ""
    colluding: int = 0


@record
class Turn:
    """Heads every later message, and repeats what a restarted site needs to know.

    `serial` is never repeated within a session. The site goes on from the journal stamped `after`, and writes the new
    one to disk if `checkpoint` says so. `durable` stamps the journal that a resume would start from. `absent` has the
    places of the sites that take no part in this round.
    """

    hello: Hello
    index: int
    shown: bool
    fingerprint: str
    serial: int
    after: str
    checkpoint: bool
    durable: str
    absent: tuple[int, ...] = ()

    @property
    def participants(self) -> list[int]:
        """The places of the sites whose terms this round adds up, and so whose masks cancel."""
        return sorted(set(range(self.hello.sites)).difference(self.absent))

    @property
    def stamp(self) -> str:
        return f"{self.hello.session}-{self.serial}"


@record
class Request:
    """What a site awaits. `signature` covers every exchange's route, tag and shape, and must be equal at all sites."""

    signature: str
    tags: tuple[str, ...]
    fedavg: dict[str, float] | None = None
    done: bool = False


def sample_size(fraction: float, sites: int, masked: bool) -> int:
    """How many of the sites a FedAvg round asks."""
    return min(max(round(fraction * sites), _LEAST_MASKED_SAMPLE if masked else 1), sites)


def weighted_update(vector: Vector, weights: AnyArray, rows: int, loss: float) -> dict[str, Any]:
    """Add a site's term of a masked FedAvg round."""
    return vector.add("weights", (weights.astype(np.float64) * rows, rows, loss * rows), _LARGEST_WEIGHTED_VALUE)


def wrong_node_count(sites: int, nodes: int) -> BadInput:
    """The refusal of a run that has not one node for each site."""
    return BadInput(
        f"The run has {sites} sites, but {nodes} nodes are connected. In a simulation, pass "
        f'--federation-config "num-supernodes={sites}" to `flwr run`.'
    )
