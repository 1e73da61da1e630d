"""Sending messages and awaiting their replies, always with a deadline."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from flwr.app import Message
from flwr.serverapp import Grid

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import BAD_INPUT, RUN_FAILED
from hedgerow.strategies.places import CONNECT_SECONDS

_SETTLE_SECONDS = 3
_PULLED_AT_ONCE = 16
_NODE_UNAVAILABLE = 5  # Flower's error code


def await_nodes(grid: Grid, expected: int | None, patient: bool) -> list[int]:
    """The connected nodes, once there are enough or, unless `patient`, once no more have come for a while."""
    start = changed = time.monotonic()
    nodes: list[int] = []
    while True:
        now = time.monotonic()
        if (found := sorted(grid.get_node_ids())) != nodes:
            nodes, changed = found, now
        settled = nodes and not patient and now - changed > _SETTLE_SECONDS
        if (expected is not None and len(nodes) >= expected) or settled or now - start > CONNECT_SECONDS:
            return nodes
        time.sleep(0.1)


def converse(grid: Grid, messages: Sequence[Message], timeout: float) -> Iterator[tuple[int, Message | None]]:
    """Each message's node with its reply, or with None after the deadline.

    Only the first few outstanding replies are fetched at a time, so that the caller can fold them as they come. A dead
    node is the SuperLink's to find, by its heartbeat, so the deadline can be long enough for the slowest live one.
    """
    pushed = list(grid.push_messages(messages))
    if len(pushed) != len(messages) or not all(pushed):
        raise RunFailed("The SuperLink did not take every message: a site has left the federation.")
    waiting = {key: message.metadata.dst_node_id for key, message in zip(pushed, messages, strict=True)}
    start = time.monotonic()
    while waiting:
        before = len(waiting)
        for reply in grid.pull_messages(list(islice(waiting, _PULLED_AT_ONCE))):
            yield waiting.pop(reply.metadata.reply_to_message_id), reply
        if len(waiting) == before:
            if (waited := time.monotonic() - start) > timeout:
                yield from ((node, None) for node in waiting.values())
                return
            time.sleep(min(0.01 + waited / 20, 0.25))


def is_lost(reply: Message | None) -> bool:
    """Whether a site went silent, as against reporting a fault of its own."""
    return reply is None or (reply.has_error() and reply.error.code not in (BAD_INPUT, RUN_FAILED))


def succeeded(site: str, reply: Message | None) -> Message:
    """The reply, unless it stops the run."""
    if reply is None:
        raise RunFailed(f"Site {site!r} did not answer in time. If it is only slow, raise 'timeout'.")
    if not reply.has_error():
        return reply
    reason = (reply.error.reason or "").strip()
    if reply.error.code == BAD_INPUT:
        raise BadInput(reason)
    if reply.error.code == _NODE_UNAVAILABLE:
        raise RunFailed(f"Site {site!r} was lost: it has stopped, or its link is down.")
    if is_lost(reply):
        raise RunFailed(f"Site {site!r} was lost ({reason.splitlines()[-1] if reason else 'no reason given'}).")
    raise RunFailed(f"Site {site!r} failed: {reason}")
