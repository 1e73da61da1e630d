"""The first and the last round of a session: greeting the sites to learn who is here, and dismissing them."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hedgerow.coordinator.transport import Missing, Unapproved, converse, names_of, succeeded
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import AWAITING_APPROVAL, Hello, Member, owner_and_cause
from hedgerow.messages import Parts, from_content, size_of, to_content
from hedgerow.settings import Settings
from hedgerow.settings.common import MOST_MASKED_SITES
from hedgerow.storage.records import pack, unpack

APPROVAL_SECONDS = 1  # between the first few times that a site is asked
_SLOWING, _LONGEST_PAUSE_SECONDS = 1 / 30, 10  # the pause grows by this share of the time waited, up to this length
_CLOSING_SECONDS = 20  # for the sites to confirm that a session is over
_MOST_FAULTS_SHOWN, _MOST_SITES_SHOWN = 3, 20
_KEYS_SECONDS = 6 * 3600  # the sites that have answered are asked for new keys, well before they would delete theirs
Say = Callable[[str], None]


@dataclass(frozen=True)
class Roster:
    """The sites of a session, in their order: by partition in a simulation, and by name in a deployment.

    Attributes
    ----------
    nodes, members, sent
        Each site's node in Flower, its greeting, and the size of that in bytes.
    introductions
        What the sites said of their columns, for one another. In a masked run it is sealed.
    waited
        The seconds that went by before the last approval.
    """

    nodes: list[int]
    members: list[Member]
    sent: list[int]
    introductions: bytes
    waited: float = 0.0

    @property
    def names(self) -> list[str]:
        """The sites' names."""
        return [member.name for member in self.members]

    @property
    def deployed(self) -> bool:
        """Whether these are real sites, and not simulated ones."""
        return self.members[0].deployed

    @property
    def has_keys(self) -> bool:
        """Whether the sites have offered keys, and so agree a common one."""
        return bool(self.members[0].mask_key)


def greet(
    grid: Grid, nodes: list[int], hello: Hello, extras: Parts, settings: Settings, wait: float, say: Say
) -> Roster:
    """Ask each node who it is, and check that the sites can work together.

    Parameters
    ----------
    grid, nodes
        Flower's link to the nodes, and those to ask.
    hello, extras
        What opens the session, and further buffers to send with it.
    settings
        The run's settings. Its `timeout` bounds each reply.
    wait
        The seconds to wait for approvals, if that is longer than the timeout.
    say
        Takes each line of progress.

    Raises
    ------
    BadInput
        If a site refuses the run, or if two sites have one name.
    Missing
        If a site is lost, rejects the run, or does not approve it in time.
    """
    if settings.masks(deployed=bool(hello.names), sites=len(nodes)) and len(nodes) > MOST_MASKED_SITES:
        raise BadInput(
            f"Masking is limited to {MOST_MASKED_SITES} sites, and this run has {len(nodes)}. Run with fewer sites, "
            "or set masking=false, which each site's policy must allow."
        )
    replies, waited = _await_greetings(grid, nodes, hello, extras, settings.timeout, wait, say)
    parts = {node: from_content(reply.content) for node, reply in replies.items()}
    members: dict[int, Member] = {node: unpack(own["member"]) for node, own in parts.items()}
    twice = [name for name, times in Counter(member.name for member in members.values()).items() if times > 1]
    if twice:
        raise BadInput(f"Two sites are called {twice[0]!r}. Give each a name of its own.")
    nodes = sorted(nodes, key=lambda node: (members[node].position, members[node].name))
    introductions = {members[node].name: np.frombuffer(parts[node]["introduction"], np.uint8) for node in nodes}
    ordered = [members[node] for node in nodes]
    return Roster(nodes, ordered, [size_of(replies[node].content) for node in nodes], pack(introductions), waited)


def dismiss(grid: Grid, nodes: list[int], hello: Hello, settings: Settings, final: bool) -> None:
    """Tell the sites that are still connected that the session is over, so that they delete their masking keys.

    If that is `final`, the run will never be resumed, and they delete its checkpoints too. Flower drops the messages
    of a run that has ended, hence the short wait. Nothing here may hide how the run itself has ended.
    """
    with suppress(Exception):
        content = to_content({"hello": pack(hello)} | ({"final": b"yes"} if final else {}))
        online = set(grid.get_node_ids())
        messages = [Message(content, node, f"{MessageType.QUERY}.close") for node in nodes if node in online]
        list(converse(grid, messages, min(settings.timeout, _CLOSING_SECONDS)))


def _await_greetings(
    grid: Grid, nodes: list[int], hello: Hello, extras: Parts, timeout: float, wait: float, say: Say
) -> tuple[dict[int, Message], float]:
    """Collect every node's greeting, and the seconds waited. A site that awaits approval is asked again and again."""
    content, registered = to_content({"hello": pack(hello)} | extras), names_of(grid)
    names = {node: registered.get(node) or f"node {node}" for node in nodes}
    accepted: dict[int, Message] = {}
    announced: list[str] = []
    start = keys_made = time.monotonic()
    waited, patience = 0.0, max(timeout, wait)
    while True:
        messages = [Message(content, node, MessageType.QUERY) for node in nodes if node not in accepted]
        replies = dict(converse(grid, messages, timeout))
        answered = [node for node in nodes if node in replies and not _awaits_approval(replies[node])]
        accepted |= _all_succeeded({node: (names[node], replies[node]) for node in answered})
        waiting = sorted(names[node] for node in nodes if node not in accepted)
        if not waiting:
            return accepted, waited
        if waiting != announced:
            say(f"Waiting for site {listing(waiting, most=_MOST_SITES_SHOWN)} to approve run {hello.run}")
            announced = waiting
        if time.monotonic() - start > patience:
            raise Unapproved(f"Site {listing(waiting)} did not approve the run within {patience:g} seconds.", waiting)
        time.sleep(min(APPROVAL_SECONDS + waited * _SLOWING, _LONGEST_PAUSE_SECONDS))
        if time.monotonic() - keys_made > _KEYS_SECONDS:
            accepted, keys_made = {}, time.monotonic()
        waited = time.monotonic() - start


def _awaits_approval(reply: Message | None) -> bool:
    return reply is not None and reply.has_error() and reply.error.code == AWAITING_APPROVAL


def _all_succeeded(replies: dict[int, tuple[str, Message | None]]) -> dict[int, Message]:
    """Return the replies, or raise the first few sites' faults together, so that they can be put right together."""
    accepted: dict[int, Message] = {}
    missing: list[Missing] = []
    faults: dict[str, Exception] = {}  # the first site's, for each cause
    for node, (name, reply) in replies.items():
        try:
            accepted[node] = succeeded(name, reply)
        except Missing as error:
            missing.append(error)
        except (BadInput, RunFailed) as error:
            _, cause = owner_and_cause(reply.error.reason or "") if reply is not None else ("", name)
            faults.setdefault(cause, error)
    if faults:
        errors = list(faults.values())
        raise type(errors[0])("\n".join(sorted(map(str, errors))[:_MOST_FAULTS_SHOWN]))
    if missing:
        kind = type(missing[0])
        alike = [error for error in missing if type(error) is kind]
        sites = [site for error in alike for site in error.sites]
        raise kind(" ".join(map(str, alike[:_MOST_FAULTS_SHOWN])), sites)
    return accepted
