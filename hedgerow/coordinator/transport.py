"""Sending messages and awaiting their replies, always with a deadline."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Self

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from hedgerow.errors import BadInput, RunFailed, printable
from hedgerow.exchange.protocol import (
    AWAITING_APPROVAL,
    BAD_INPUT,
    REJECTED,
    RUN_FAILED,
    SLOW_LINK,
    key_fingerprint,
    owner_and_cause,
)
from hedgerow.strategies.places import CONNECT_SECONDS

SETTLE_SECONDS = 3  # with no new node for so long, no more are taken to be coming
PROBE_SECONDS = 45  # of silence, after which a site is asked whether it has had its message
_PULLED_AT_ONCE = 16  # replies, which bounds the memory that they take
# The time from one pull to the next grows with the time waited, so that a short round is prompt and a long one cheap.
# Hedgerow's SuperLink keeps a pull waiting until there is a reply, which mostly takes up that time.
_SHORTEST_PAUSE, _SLOWING, _LONGEST_PAUSE = 0.04, 1 / 12, 0.25
_MESSAGE_UNAVAILABLE, _NODE_UNAVAILABLE = 3, 5  # Flower's error codes
_OPENSSH = Encoding.OpenSSH, PublicFormat.OpenSSH


class Missing(Exception):
    """These sites are not taking part, through no fault in the run. It may wait for them, or go on without them."""

    def __init__(self, message: str, sites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sites = sites

    def further(self, sentence: str) -> Self:
        """Give the same error, with another sentence."""
        return type(self)(f"{self} {sentence}", self.sites)


class SiteLost(Missing, RunFailed):
    """Sites have gone silent."""


class Unapproved(Missing, RunFailed):
    """Nobody at these sites has answered the request for approval."""


class Declined(Missing, BadInput):
    """These sites have rejected the run."""


def names_of(grid: Grid) -> dict[int, str]:
    """List the connected nodes, with the names under which they were admitted. A simulation's have none."""
    return {node.node_id: node.name for node in grid.get_nodes()}


def keys_of(grid: Grid) -> dict[str, str]:
    """Give the fingerprint of the key with which each connected site was admitted, by its name."""
    keys = {
        node.name: load_pem_public_key(node.public_key) for node in grid.get_nodes() if node.name and node.public_key
    }
    return {name: key_fingerprint(key.public_bytes(*_OPENSSH).decode()) for name, key in keys.items()}


def await_nodes(grid: Grid, expected: int | None) -> list[int]:
    """Wait until the `expected` nodes are connected, or until no more are coming, and list those that are."""
    start = changed = time.monotonic()
    nodes: list[int] = []
    while True:
        now = time.monotonic()
        found = sorted(grid.get_node_ids())
        if found != nodes:
            nodes, changed = found, now
        settled = nodes and now - changed > SETTLE_SECONDS
        if (expected is not None and len(nodes) >= expected) or settled or now - start > CONNECT_SECONDS:
            return nodes
        time.sleep(0.1)


def converse(grid: Grid, messages: Sequence[Message], timeout: float) -> Iterator[tuple[int, Message | None]]:
    """Send messages, and yield each one's node with its reply, or with None after `timeout` seconds.

    Only the first few outstanding replies are fetched at a time, so that the caller can fold them as they come. A dead
    node is the SuperLink's to find, by its heartbeat, so the deadline can be long enough for the slowest live one.
    """
    pushed = list(grid.push_messages(messages))
    if len(pushed) != len(messages) or not all(pushed):
        raise RunFailed("The SuperLink did not take every message: a site has left the federation.")
    waiting = {key: message.metadata.dst_node_id for key, message in zip(pushed, messages, strict=True)}
    start = probed = time.monotonic()
    probes: dict[str, str] = {}
    while waiting:
        before, asked = len(waiting), time.monotonic()
        for reply in grid.pull_messages(list(islice(waiting, _PULLED_AT_ONCE))):
            yield waiting.pop(reply.metadata.reply_to_message_id), reply
        if len(waiting) == before:
            waited = time.monotonic() - start
            if waited > timeout:
                yield from ((node, None) for node in waiting.values())
                return
            if time.monotonic() - probed > PROBE_SECONDS:
                probed = time.monotonic()
                probes |= _probe(grid, {key: node for key, node in waiting.items() if key not in probes.values()})
            yield from _overtaken(grid, probes, waiting)
            pause = min(_SHORTEST_PAUSE + waited * _SLOWING, _LONGEST_PAUSE)
            time.sleep(max(asked + pause - time.monotonic(), 0))


def _probe(grid: Grid, waiting: dict[str, int]) -> dict[str, str]:
    """Send an empty message after each of these. Returns the key of each, with that of the message before it.

    Flower delivers a message once, even into a link that has just been cut, and a site that reconnects soon enough is
    never seen to be gone. But a SuperNode answers in order, so a reply to the probe shows that the message was lost.
    """
    names = names_of(grid)
    asked = {key: node for key, node in waiting.items() if names.get(node)}
    probes = [Message(RecordDict(), node, f"{MessageType.QUERY}.probe") for node in asked.values()]
    return {probe: key for probe, key in zip(grid.push_messages(probes), asked, strict=False) if probe}


def _overtaken(grid: Grid, probes: dict[str, str], waiting: dict[str, int]) -> Iterator[tuple[int, Message]]:
    """Yield the replies of the sites that have answered a probe. One that has no reply never had its message."""
    if not probes:
        return
    for answered in list(grid.pull_messages(list(probes))):
        key = probes.pop(answered.metadata.reply_to_message_id)
        if key in waiting:
            node = waiting.pop(key)
            reply = next(iter(grid.pull_messages([key])), None)
            if reply is None:
                name = names_of(grid).get(node) or f"node {node}"
                raise SiteLost(f"Site {name!r} was lost for a while, and a message with it.", [name])
            yield node, reply


def is_lost(reply: Message | None) -> bool:
    """Whether a site went silent, as against reporting a fault of its own."""
    own = (BAD_INPUT, RUN_FAILED, AWAITING_APPROVAL, REJECTED)
    return reply is None or (reply.has_error() and reply.error.code not in own)


def succeeded(site: str, reply: Message | None) -> Message:
    """Return a site's reply, or raise the error that it stands for. None stands for no reply by the deadline."""
    if reply is None:
        raise RunFailed(f"Site {site!r} did not answer in time. If it is only slow, raise 'timeout'.")
    if not reply.has_error():
        return reply
    code, text = reply.error.code, (reply.error.reason or "").strip()
    if code == BAD_INPUT:
        owner, cause = owner_and_cause(text)
        raise BadInput(_printable_lines(cause), owner=printable(owner))
    reason = _printable_lines(text)
    if code == REJECTED:
        raise Declined(f"{reason.removesuffix('.')}.", [site])
    if code == _NODE_UNAVAILABLE:
        raise SiteLost(f"Site {site!r} was lost: it has stopped, or its link is down.", [site])
    if _is_dropped_upload(code, reason):
        cause = f"Unless it was stopped or cut off just then, its link {SLOW_LINK}"
        raise SiteLost(f"Site {site!r} was lost while it sent its reply. {cause}", [site])
    if is_lost(reply):
        last_line = reason.splitlines()[-1] if reason else "no reason given"
        raise SiteLost(f"Site {site!r} was lost ({last_line}).", [site])
    raise RunFailed(f"Site {site!r} failed: {reason}")


def _is_dropped_upload(code: int, reason: str) -> bool:
    """Flower has one code for every missing message, so only its own text tells this case. A test pins that text."""
    return code == _MESSAGE_UNAVAILABLE and "upload" in reason


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.splitlines()))
