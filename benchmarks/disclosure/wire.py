"""Record a run twice over: as its sites read it, and as the coordinator does."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from unittest.mock import patch

from flwr.app import Message
from threadpoolctl import threadpool_limits

from hedgerow import client_app
from hedgerow.exchange.protocol import Turn
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask, Journal, ReplayedSite, Suspended
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.gate import Gate
from hedgerow.storage.records import pack, split, unpack

ADDED = ("sum", "consensus", "mix")
Spy = tuple[Any, str]  # a class or a module, and the name of one of its functions


@dataclass
class Call:
    """One call of a function that is spied on, at the site in this place. A method's `arguments` start with `self`."""

    name: str
    site: int
    arguments: tuple[Any, ...]
    result: Any = None


@dataclass
class Exchange:
    """One exchange. `terms` has what each site put in, after its noise, and `received` what it read, by its place.

    A round of FedAvg has each site's weights as its term, and the mean that the site began from as what it received.
    `calls` are those within which a site asked for the exchange, and those that made its term.
    """

    route: str
    release: Release
    terms: dict[int, Any] = field(default_factory=dict)
    received: dict[int, Any] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)

    def arguments(self, name: str) -> dict[int, tuple[Any, ...]]:
        """The arguments with which each site called a function for this exchange, by the site's place."""
        return {call.site: call.arguments for call in self.calls if call.name == name}

    @property
    def tag(self) -> str:
        return self.release.tag

    @property
    def total(self) -> Any:
        """What the first site read, or None if the run ended before that."""
        return self.received.get(0)

    @property
    def numbers(self) -> int:
        """How many numbers each site sent for it."""
        return sum(math.prod(array.shape) for array in split(self.terms[0], numbers_too=True)[1])


@dataclass
class Recording:
    """A run's exchanges and messages.

    Attributes
    ----------
    exchanges
        The sites' view of every exchange, in order.
    sums
        Those that add the sites' terms, by their round and their place in it.
    traffic
        The coordinator's view: each message with its reply.
    site, place
        Which term was added last.
    calls
        Every call of the functions that are spied on.
    """

    exchanges: list[Exchange] = field(default_factory=list)
    sums: dict[tuple[int, int], Exchange] = field(default_factory=dict)
    traffic: list[tuple[Message, Message]] = field(default_factory=list)
    site: int = 0
    place: tuple[int, int] = (0, -1)
    calls: list[Call] = field(default_factory=list)

    def totals(self, tag: str) -> list[Any]:
        """The totals with this tag, in the order in which they were asked for."""
        return [each.total for each in self.sums.values() if each.tag == tag]

    def tagged(self, tag: str) -> list[Exchange]:
        """The exchanges with this tag, by any route."""
        return [each for each in self.exchanges if each.tag == tag]


@contextmanager
def recorded(spies: Iterable[Spy] = ()) -> Iterator[Recording]:
    """Note each payload as the gate lets it out, each answer as a site opens it, and every message.

    The calls of the `spies` show what a sum was made of, which every site knows from the code and the earlier totals.
    """
    recording, app = Recording(), client_app.app
    release, answers, send_weights = Gate._release, Gate.answers, Gate.send_weights
    by_round: dict[str, dict[str, Exchange]] = {}
    asking, under_way, asked_within = ReplayedSite._exchange, [], {}

    def spying(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def spied(*arguments: Any, **keys: Any) -> Any:
            under_way.append(call := Call(name, recording.site, arguments))
            recording.calls.append(call)
            try:
                call.result = function(*arguments, **keys)
            finally:
                under_way.pop()
            return call.result

        return spied

    def note_ask(site: ReplayedSite, *arguments: Any) -> Any:
        try:
            return asking(site, *arguments)
        except Suspended:
            asked_within[site.index, site.asks[-1].place] = list(under_way)
            raise

    def exchange_of(ask: Ask, turn: Turn) -> Exchange:
        of_round = by_round.setdefault(turn.stamp, {})
        if ask.place not in of_round:
            of_round[ask.place] = Exchange(ask.route, ask.release)
            recording.exchanges.append(of_round[ask.place])
        return of_round[ask.place]

    def tap(message: Message, context: Any) -> Message:
        recording.traffic.append((message, reply := app(message, context)))
        return reply

    def note_term(gate: Gate, ask: Ask, turn: Turn) -> Any:
        earlier = len(recording.calls)
        released, exchange = release(gate, ask, turn), exchange_of(ask, turn)
        exchange.calls += asked_within.pop((turn.index, ask.place), []) + recording.calls[earlier:]
        if ask.route != "fedavg":
            exchange.terms[turn.index] = unpack(pack(released.payload))
        if ask.route in ADDED:
            recording.place = turn.serial, recording.place[1] + 1
            recording.sums[recording.place] = exchange
        return released

    def note_answers(gate: Gate, journal: Journal, turn: Turn) -> Any:
        recording.site, recording.place = turn.index, (turn.serial, -1)
        journal.file(opened := answers(gate, journal, turn))
        for place, exchange in by_round.get(turn.after, {}).items():
            if exchange.route in opened:
                exchange.received[turn.index] = journal.answer(journal.entries[place])
        return opened

    def note_weights(gate: Gate, ask: Ask, weights: Any, loss: float, turn: Turn, received: bytes) -> None:
        exchange = exchange_of(ask, turn)
        exchange.terms[turn.index], exchange.received[turn.index] = weights.copy(), unpack(received)[0]
        send_weights(gate, ask, weights, loss, turn, received)

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))  # on one thread, the sites take turns
        stack.enter_context(patch.object(client_app, "app", tap))
        stack.enter_context(patch.multiple(Gate, _release=note_term, answers=note_answers, send_weights=note_weights))
        stack.enter_context(patch.object(ReplayedSite, "_exchange", note_ask))
        for owner, name in dict.fromkeys(spies):
            stack.enter_context(patch.object(owner, name, spying(name, getattr(owner, name))))
        stack.enter_context(_reading_once())
        yield recording


def _reading_once() -> Any:
    """A deployed site reads its file again for every message, which would be most of the time taken here."""
    tables, read = {}, DeployedSite.read_table

    def table(site: DeployedSite, *arguments: Any) -> Any:
        if (key := (site.ledger.path, repr(site.settings))) not in tables:
            tables[key] = read(site, *arguments)
        return tables[key]

    return patch.object(DeployedSite, "read_table", table)
