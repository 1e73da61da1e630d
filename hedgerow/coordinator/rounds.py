"""The coordinator's loop: serve the sites' exchanges, round after round, until their job returns.

In each round, every site gets the answers to its last reply, and replies with the payloads of its next exchanges. The
coordinator checks that all sites asked for the same, and has each route's strategy combine the payloads. It never
knows what they mean, and in a masked run it cannot read them.

An exchange by `fedavg` is the exception to one round each: it takes as many as it asks for.
"""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from hedgerow.coordinator.checkpoint import ServerCheckpoint
from hedgerow.coordinator.events import RoundLine
from hedgerow.coordinator.roster import Roster, Say
from hedgerow.coordinator.transport import SiteLost, converse, is_lost, succeeded
from hedgerow.errors import RunFailed, listing
from hedgerow.exchange import blinding
from hedgerow.exchange.protocol import Hello, Request, Turn
from hedgerow.messages import Parts, from_content, size_of, to_content
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, pack, unpack
from hedgerow.strategies import Consensus, Gather, Mix, TreeSum
from hedgerow.strategies.fedavg import CheckedFedAvg, CheckedFedProx
from hedgerow.strategies.gossip import GossipStrategy, Options
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.replies import check_values

Strategies = dict[str, GossipStrategy]
_FEDAVG_HOPS = 2  # to the coordinator, and back


@dataclass
class Session:
    """One stretch of a run, from its start or from a resume: the messages that it sends, and their account.

    Attributes
    ----------
    grid, settings
        Flower's link to the nodes, and the run's settings.
    hello, roster
        What opened the session, and the sites that answered.
    saved, out
        The run's checkpoint, and the run folder beside which it is kept, if there is one.
    say
        Takes each line of progress.
    clock
        When the round under way began, by `time.monotonic`.
    patient
        Whether the session waits for a lost site where FedAvg could go on without it.
    serial
        The number of the latest message. The greeting is 1.
    after
        The stamp of the journal that the sites now hold.
    """

    grid: Grid
    settings: Settings
    hello: Hello
    roster: Roster
    saved: ServerCheckpoint
    out: Path | None
    say: Say
    clock: float
    patient: bool = False
    serial: int = 1
    after: str = ""
    _saved_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.after = self.saved.durable
        self.names = self.roster.names
        self.masked = self.settings.masks(self.roster.deployed, len(self.names))
        self.index_of = {node: index for index, node in enumerate(self.roster.nodes)}

    @property
    def checkpoint_due(self) -> bool:
        """Whether the sites are to write the next round's journal to disk. Deployed sites always do."""
        return self.roster.deployed or time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds

    def turn(self, index: int, checkpoint: bool, absent: tuple[int, ...] = ()) -> dict[str, bytes]:
        """Make the buffer that heads the current message to the site at `index`."""
        turn = Turn(
            hello=self.hello,
            index=index,
            fingerprint=self.roster.members[index].fingerprint,
            serial=self.serial,
            after=self.after,
            checkpoint=checkpoint,
            durable=self.saved.durable,
            absent=absent,
        )
        return {"turn": pack(turn)}

    def account(self, what: str, sent: Mapping[int, int], hops: int, remark: str = "") -> None:
        """Add a finished round to the run's traffic, and report it. `sent` has each site's bytes by its index."""
        seconds, self.clock = time.monotonic() - self.clock, time.monotonic()
        for index, size in sent.items():
            self.saved.sent[index] += size
        self.saved.seconds += seconds
        entry = {"what": what, "bytes": max(sent.values()), "hops": hops, "seconds": round(seconds, 4)}
        self.saved.traffic.append(entry)
        self.say(RoundLine(f"Round {len(self.saved.traffic)}: {what}{remark}"))

    def checkpoint(self) -> None:
        """Make the journal that the sites hold, and have on disk, the one to resume from."""
        if self.out is not None:
            self.saved.durable = self.after
            self.saved.save(self.out)
        self._saved_at = time.monotonic()


def strategies_of(session: Session, graph: Graph) -> Strategies:
    """Make the strategy for each route that an exchange can take, on the sites' graph."""
    settings, names = session.settings, session.names
    network = Options(names=names, link_failure=settings.link_failure, seed=settings.seed)
    strategies: Strategies = {
        "sum": TreeSum(graph, **network),
        "gather": Gather(graph, **network),
        "mix": Mix(graph, **network),
    }
    if settings.sum != "tree":
        strategies["consensus"] = Consensus(
            graph,
            chebyshev=settings.sum == "chebyshev",
            tolerance=settings.sum_tolerance,
            max_hops=settings.max_hops,
            **network,
        )
    return strategies


def serve(session: Session, strategies: Strategies, extras: Parts) -> list[Parts]:
    """Serve the sites' exchanges until their job returns.

    Parameters
    ----------
    session
        A session whose sites have been greeted.
    strategies
        The strategy of each route.
    extras
        Buffers that go with every message, such as the model to evaluate.

    Returns
    -------
    list
        The buffers of each site's last reply. The first site's hold the result.

    Raises
    ------
    BadInput
        If a site refuses the run.
    RunFailed
        If a site fails or is lost, or asks for other exchanges than the rest.
    """
    keys = _relay_keys(session, strategies["gather"].hops, extras) if session.roster.has_keys else None
    answers = [own | {"introductions": session.roster.introductions} for own in keys or [{}] * len(session.names)]
    while True:
        for strategy in strategies.values():
            strategy.exchange = session.saved.rounds_answered + 1
        finished = _round(session, strategies, [own | extras for own in answers])
        if finished.request.done:
            return finished.last_replies
        answers = _answers(session, strategies, finished)
        session.saved.rounds_answered += 1


def _relay_keys(session: Session, hops: int, extras: Parts) -> list[Parts]:
    """Pass the greetings on, and return for each site the parts of the common key that the sites sealed for it."""
    session.serial += 1
    members = {"members": pack(session.roster.members)} | extras
    messages = [
        Message(to_content(session.turn(index, False) | members), node, f"{MessageType.QUERY}.keys")
        for node, index in session.index_of.items()
    ]
    replies = dict(converse(session.grid, messages, session.settings.timeout))
    contents = [succeeded(session.names[index], replies[node]).content for node, index in session.index_of.items()]
    session.account("common key", dict(enumerate(map(size_of, contents))), hops)
    sealed = [unpack(from_content(content)["keys"]) for content in contents]
    return [{"keys": pack(np.stack([own[index] for own in sealed]))} for index in range(len(sealed))]


@dataclass(frozen=True)
class _Round:
    """What all sites asked for, the routes that their payloads take, and any last replies.

    The strategies hold the payloads, but for those that are `padded` for neighbours, which go by route and by site.
    """

    request: Request
    routes: list[str]
    last_replies: list[Parts]
    padded: dict[str, dict[int, AnyArray]]


def _round(session: Session, strategies: Strategies, answers: list[Parts]) -> _Round:
    """Send each site its answers, and give the payloads in its reply to the strategies as soon as they come."""
    session.serial += 1
    checkpoint, nodes = session.checkpoint_due, session.roster.nodes
    folding_order = strategies["sum"].graph.tree[0]  # replies that come in this order need not be held
    messages = [
        Message(to_content(session.turn(index, checkpoint) | answers[index]), nodes[index], MessageType.TRAIN)
        for index in folding_order
    ]
    requests: dict[int, Request] = {}
    sent: dict[int, int] = {}
    routes: list[str] = []
    padded: dict[str, dict[int, AnyArray]] = {}
    last_replies: list[Parts] = [{} for _ in messages]
    for node, reply in converse(session.grid, messages, session.settings.timeout):
        index = session.index_of[node]
        content = succeeded(session.names[index], reply).content
        parts, sent[index] = from_content(content), size_of(content)
        request = requests[index] = unpack(parts["request"])
        first_request = next(iter(requests.values()))
        if request.done:
            last_replies[index] = parts
        elif request.signature == first_request.signature:  # any other stops the run, once all have replied
            routes = [route for route in strategies if route in parts]
            for route in routes:
                values = np.frombuffer(parts[route], np.uint8) if route == "gather" else unpack(parts[route])
                if session.masked and isinstance(strategies[route], Mix):
                    padded.setdefault(route, {})[index] = values
                else:
                    strategies[route].take(index, values)
    request = _common_request(requests, session.names)
    session.account(", ".join(request.tags), sent, max((strategies[route].hops for route in routes), default=0))
    session.after = f"{session.hello.session}-{session.serial}"
    if not request.done and (checkpoint or request.fedavg is not None):
        if request.fedavg is None:
            session.saved.weights, session.saved.fedavg_rounds_done = None, 0
        session.checkpoint()
    return _Round(request, routes, last_replies, padded)


def _answers(session: Session, strategies: Strategies, finished: _Round) -> list[Parts]:
    """Give each site its answer on each route of a round. If the round asked for FedAvg, that is run here."""
    answers: list[Parts] = [{} for _ in session.names]
    if finished.request.fedavg is not None:
        weights = pack(run_fedavg(session, finished.request))
        for own in answers:
            own["fedavg"] = weights
    for route in finished.routes:
        strategy, padded = strategies[route], finished.padded.get(route)
        results = _averaged(strategy, padded, session.names) if padded else strategy.results()
        distinct = {id(result): result for result in results}  # a total that all sites get is packed once
        packed = {key: pack(result) for key, result in distinct.items()}
        for own, result in zip(answers, results, strict=True):
            own[route] = packed[id(result)]
    return answers


def _averaged(strategy: GossipStrategy, padded: dict[int, AnyArray], names: list[str]) -> list[Any]:
    """Give each site its average of padded values, with the weights by which it takes the pads off.

    The hops are linear. So they are played out on the identity matrix, with their failing links, and the weights that
    they come to are applied once, in integers, where a pad loses no precision.
    """
    for index, unit in enumerate(np.eye(len(names))):
        check_values(names[index], padded[index], padded[0].shape)
        strategy.take(index, unit)
    played = np.stack(strategy.results())
    weights = blinding.whole_weights(played / played.sum(axis=1, keepdims=True))
    return [(weights, own) for own in blinding.average(weights, [padded[index] for index in range(len(names))])]


def _common_request(requests: dict[int, Request], names: list[str]) -> Request:
    """Return what most sites asked for, and name a site that asked for anything else."""
    by_site = [requests[index] for index in range(len(names))]
    signature = Counter(request.signature for request in by_site).most_common(1)[0][0]
    common = next(request for request in by_site if request.signature == signature)
    for name, request in zip(names, by_site, strict=True):
        if request.signature != signature:
            other = "the same with another shape" if request.tags == common.tags else list(request.tags)
            raise RunFailed(f"Where the other sites asked for {list(common.tags)}, site {name!r} asked for {other}.")
    return common


def run_fedavg(session: Session, request: Request) -> AnyArray:
    """Run the rounds of FedAvg that the sites asked for, from the last one that was saved, and return the weights."""
    plan, saved = request.fedavg or {}, session.saved
    fraction, rounds = plan["fraction"], int(plan["rounds"])
    strategy = (
        CheckedFedProx(fraction_train=fraction, proximal_mu=plan["proximal_mu"])
        if plan["proximal_mu"]
        else CheckedFedAvg(fraction_train=fraction)
    )
    names = dict(zip(session.roster.nodes, session.names, strict=True))
    strategy.enrol(names, int(plan["length"]), session.settings.seed, session.masked)
    for number in range(saved.fedavg_rounds_done + 1, rounds + 1):
        # In the first round each site makes the seeded weights itself.
        arrays = ArrayRecord({"weights": Array(saved.weights)}) if number > 1 else ArrayRecord()
        replies, lost = _train(session, list(strategy.configure_train(number, arrays, ConfigRecord(), session.grid)))
        averaged, metrics = strategy.aggregate_train(number, replies.values())
        assert averaged is not None and metrics is not None  # the checks refuse a round without replies
        saved.weights, saved.fedavg_rounds_done = averaged["weights"].numpy(), number
        took_part = [session.names[index] for index in sorted(replies)]
        saved.fedavg.append({"round": number, "loss": metrics["loss"], "sites": took_part, "lost": lost})
        remark = f" {number} of {rounds}, loss {metrics['loss']:.4g}"
        if lost:
            remark += f", without {listing(lost)}"
        sent = {index: size_of(reply.content) for index, reply in replies.items()}
        session.account(request.tags[0], sent, _FEDAVG_HOPS, remark)
        if session.checkpoint_due or number == rounds:
            session.checkpoint()
    weights: AnyArray = saved.weights
    saved.weights, saved.fedavg_rounds_done = None, 0
    return weights


def _train(session: Session, messages: list[Message]) -> tuple[dict[int, Message], list[str]]:
    """Send one FedAvg round. Returns the replies by site, and the lost sites. Masks cancel only if none is lost."""
    session.serial += 1
    online = set(session.grid.get_node_ids())
    sampled = [session.index_of[message.metadata.dst_node_id] for message in messages]
    absent = tuple(sorted(set(range(len(session.names))).difference(sampled)))
    for index, message in zip(sampled, messages, strict=True):
        message.content = RecordDict(dict(message.content) | dict(to_content(session.turn(index, False, absent))))
    reachable = [message for message in messages if message.metadata.dst_node_id in online]
    replies = {}
    for node, reply in converse(session.grid, reachable, session.settings.timeout):
        if session.masked or not is_lost(reply):
            index = session.index_of[node]
            replies[index] = succeeded(session.names[index], reply)
    lost = [session.names[index] for index in sampled if index not in replies]
    if lost and (session.masked or session.patient or len(lost) > len(replies)):
        raise SiteLost(f"Site {listing(lost)} was lost, and this FedAvg round cannot go on without it.", lost)
    return replies, lost
