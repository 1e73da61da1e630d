"""Serve the sites' exchanges, a Flower round each, until their function returns."""

from collections import Counter

import numpy as np
from flwr.app import Message, MessageType

from hedgerow.coordinator.fedavg import run_fedavg
from hedgerow.coordinator.session import Session
from hedgerow.coordinator.transport import converse, succeeded
from hedgerow.errors import RunFailed
from hedgerow.exchange.protocol import Request
from hedgerow.messages import Parts, from_content, size_of, to_content
from hedgerow.storage.records import pack, unpack
from hedgerow.strategies import Consensus, Gather, Mix, TreeSum
from hedgerow.strategies.gossip import GossipStrategy
from hedgerow.strategies.graphs import Graph


def strategies_of(session: Session, graph: Graph) -> dict[str, GossipStrategy]:
    """The strategy for each route that an exchange can take."""
    settings, names = session.settings, session.names
    strategies: dict[str, GossipStrategy] = {
        "sum": TreeSum(graph, names=names),
        "gather": Gather(graph, names=names),
        "mix": Mix(graph, names=names),
    }
    if settings.sum != "tree":
        strategies["consensus"] = Consensus(
            graph,
            chebyshev=settings.sum == "chebyshev",
            tolerance=settings.sum_tolerance,
            max_hops=settings.max_hops,
            names=names,
        )
    return strategies


def serve(session: Session, strategies: dict[str, GossipStrategy], extras: Parts) -> list[Parts]:
    """Returns each site's last reply. `extras` go with every message."""
    answers = [session.roster.opening] * len(session.names)
    while True:
        request, routes, kept = _round(session, strategies, [own | extras for own in answers])
        if request.done:
            return kept
        answers = [{} for _ in session.names]
        if request.fedavg is not None:
            answers = [{"fedavg": pack(run_fedavg(session, request))}] * len(answers)
        for route in routes:
            results = strategies[route].results()
            packed = {key: pack(result) for key, result in {id(result): result for result in results}.items()}
            for own, result in zip(answers, results, strict=True):
                own[route] = packed[id(result)]  # a total that all sites get is held once


def _round(
    session: Session, strategies: dict[str, GossipStrategy], answers: list[Parts]
) -> tuple[Request, list[str], list[Parts]]:
    session.serial += 1
    checkpoint, nodes = session.checkpoint_due, session.roster.nodes
    messages = [
        Message(to_content(session.turn(index, checkpoint) | answers[index]), nodes[index], MessageType.TRAIN)
        for index in strategies["sum"].graph.tree[0]
    ]
    requests: dict[int, Request] = {}
    sent, routes, kept = {}, [], [dict[str, bytes]()] * len(messages)
    for node, reply in converse(session.grid, messages, session.settings.timeout):
        index = session.index_of[node]
        content = succeeded(session.names[index], reply).content
        parts, sent[index] = from_content(content), size_of(content)
        request = requests[index] = unpack(parts["request"])
        if request.done:
            kept[index] = parts
        elif request.signature == next(iter(requests.values())).signature:
            for route in (routes := [route for route in strategies if route in parts]):
                values = np.frombuffer(parts[route], np.uint8) if route == "gather" else unpack(parts[route])
                strategies[route].take(index, values)
    request = _common_request(requests, session.names)
    session.account(", ".join(request.tags), sent, max((strategies[route].hops for route in routes), default=0))
    session.after = f"{session.hello.session}-{session.serial}"
    if not request.done and (checkpoint or request.fedavg is not None):
        if request.fedavg is None:
            session.saved.weights, session.saved.fedavg_rounds_done = None, 0
        session.checkpoint()
    return request, routes, kept


def _common_request(requests: dict[int, Request], names: list[str]) -> Request:
    by_site = [requests[index] for index in range(len(names))]
    signature = Counter(request.signature for request in by_site).most_common(1)[0][0]
    common = next(request for request in by_site if request.signature == signature)
    for name, request in zip(names, by_site, strict=True):
        if request.signature != signature:
            other = "the same with another shape" if request.tags == common.tags else list(request.tags)
            raise RunFailed(f"Where the other sites asked for {list(common.tags)}, site {name!r} asked for {other}.")
    return common
