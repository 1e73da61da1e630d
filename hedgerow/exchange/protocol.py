"""What the coordinator and the sites say to each other. A message is a few named buffers, each a packed record.

A session opens with a `Hello`, which each site answers with its `Member` and its introduction. Sites that have keys
then agree a common one, in one round. Every later message has a `Turn` and the answers to the last reply, and every
later reply has a `Request` and the payloads that it asks to have combined.
"""

import base64
import hashlib
import json
from dataclasses import field
from typing import Any

import numpy as np

from hedgerow.errors import BadInput
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.versions import Versions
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

KEYED = "keyed:"  # opens the fingerprint in a deployed site's greeting

Peer = tuple[str, str, int]  # a site's name, its identity, and how many sites it allows to collude

_AFTER_OWNER = ":\t"  # it is legible even to a coordinator of another version
_LARGEST_WEIGHTED_VALUE = 2.0**36  # of a weight times a site's rows. The rest of a masked word is for the fraction
BATCH_SITES = 3  # of two sites, each could subtract its own weights from their average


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
    """Give the SHA-256 of plain values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def key_fingerprint(identity: str) -> str:
    """Give the fingerprint of a public key in OpenSSH's form, as `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(identity.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


@record
class Hello:
    """Opens a session. A resumed run keeps its `run` and gets a new `session`.

    In a deployment, `names` are the sites that are asked, and `keys` the fingerprints of their identities, by name.
    `settings` is the digest of the coordinator's settings, and `versions` are those that the run needs.
    """

    run: str
    session: str
    sites: int
    names: tuple[str, ...] = ()
    settings: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    versions: Versions | None = None


@record
class Member:
    """A site's answer to `Hello`. Keys and signatures are hexadecimal. A text is empty where it does not apply.

    Attributes
    ----------
    name, position, deployed
        Its name, its place among simulated sites, and whether it is a real one.
    fingerprint
        A digest of its file, by which a change is noticed. A deployed site's is keyed, and tells nothing else.
    mask_key, identity, signature
        Its public key for this session's masks, its lasting public key, and its signature on the first by the second.
    consent
        Its signature on its consent that the run go on without it.
    colluding
        In a private run, how many sites it allows to side with the coordinator. With 0, it adds all of its own noise.
    revision
        A digest of a deployed site's code, which alone can replay its journal.
    """

    name: str
    position: int
    deployed: bool
    fingerprint: str
    mask_key: str
    identity: str
    signature: str
    consent: str = ""
    colluding: int = 0
    revision: str = ""


@record
class Turn:
    """Heads every message after the greeting, and repeats what a restarted site needs to know.

    Attributes
    ----------
    hello
        What opened the session.
    index, fingerprint
        The site's place among the sites, and the fingerprint that it gave in its greeting.
    serial
        The message's number, which is never repeated within a session.
    after
        The stamp of the journal that the site is to go on from.
    checkpoint, durable
        Whether to write the new journal to disk, and the stamp of the one that a resume would start from.
    absent
        The places of the sites that take no part in this round.
    """

    hello: Hello
    index: int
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
        """The name of this round, and of the journal that it leaves."""
        return f"{self.hello.session}-{self.serial}"


@record
class Request:
    """What a site awaits.

    Attributes
    ----------
    signature
        A digest of every exchange's place, route, tag and shape, keyed in a masked run. It must be equal at all sites.
    tags
        The exchanges' tags, for the line of progress.
    fedavg
        The plan of a FedAvg, if that is what it awaits.
    done
        Whether its job has returned.
    """

    signature: str
    tags: tuple[str, ...]
    fedavg: dict[str, float] | None = None
    done: bool = False


def sample_size(fraction: float, sites: int, masked: bool) -> int:
    """Work out how many of the sites a FedAvg round asks, at the least."""
    return min(max(round(fraction * sites), BATCH_SITES if masked else 1), sites)


def batches(sites: int, masked: bool) -> list[list[int]]:
    """Divide the sites into those that take part in a FedAvg round together or not at all.

    Under masks, no combination of the rounds' averages then holds less than a whole batch.

    >>> batches(7, masked=True)
    [[0, 1, 2, 3], [4, 5, 6]]
    """
    count = max(sites // BATCH_SITES, 1) if masked else sites
    return [batch.tolist() for batch in np.array_split(np.arange(sites), count)]


def weighted_update(vector: Vector, weights: AnyArray, rows: int, loss: float) -> dict[str, Any]:
    """Add a site's term of a masked FedAvg round to the vector, and return its layout there."""
    return vector.add("weights", (weights.astype(np.float64) * rows, rows, loss * rows), _LARGEST_WEIGHTED_VALUE)


def wrong_node_count(sites: int, nodes: int) -> BadInput:
    """Make the refusal of a run that has not one node for each site."""
    return BadInput(
        f"The run has {sites} sites, but {nodes} nodes are connected. In a simulation, pass "
        f'--federation-config "num-supernodes={sites}" to `flwr run`.'
    )
