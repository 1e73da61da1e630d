"""Run a site's job up to its next exchange, answering the earlier ones from its journal.

A deployed site may be a new process at any message, so its job cannot wait in the middle of a call. Instead, each
message runs the job again from its first line. An exchange that the journal has an answer for returns it at once. One
that it has none for is noted as an `Ask`, and raises `Suspended`, which ends the pass.

A call is known by its *place*: its number among the calls of the function that made it, after that function's own
place. So `2/1` is the first call within the second, and `3.0/1` the first in the first branch of the third, which is
a `together`. A job must therefore make the same calls in the same order on every pass.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeVar, cast

from hedgerow.errors import RunFailed
from hedgerow.exchange.fixed_point import read_total
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import pack, unpack

T = TypeVar("T")


@dataclass
class Journal:
    """The answers and results that a site needs in order to replay its job.

    Attributes
    ----------
    entries
        By the place of a call: its tag, the name of the buffer that holds its answer, and how to find that there.
    buffers
        Packed values by name. Several entries may point into one, and sites in one process hold the same, uncopied.
    traces
        The residual after each step of a loop, by the loop's tag, for the report.
    awaited
        What the gate needs in order to open the answers to the last reply.
    heard
        A digest of the answers that all the sites share, and of the weights among neighbours. The sites' masks depend
        on it, so a masked run stops if they were not all told the same.
    """

    entries: dict[str, dict[str, Any]] = field(default_factory=dict)
    buffers: dict[str, bytes] = field(default_factory=dict)
    traces: dict[str, list[float]] = field(default_factory=dict)
    awaited: dict[str, Any] = field(default_factory=dict)
    heard: str = ""

    def find(self, place: str, tag: str) -> dict[str, Any] | None:
        """Give the entry at a place if its answer has arrived, and raise `RunFailed` if it has another tag."""
        entry = self.entries.get(place)
        if entry is not None and entry["tag"] != tag:
            raise RunFailed(f"The replay diverged: it asked for {tag!r} where the journal holds {entry['tag']!r}.")
        return entry if entry is not None and entry["buffer"] in self.buffers else None

    def read(self, entry: dict[str, Any]) -> Any:
        """Unpack the buffer that an entry points to."""
        return unpack(self.buffers[entry["buffer"]])

    def answer(self, entry: dict[str, Any]) -> Any:
        """Read the answer to the exchange of an entry, in the form of its payload."""
        answer = self.read(entry)
        if entry["route"] == "gather":
            by_site = (unpack(row.tobytes()) for row in answer)
            return [(name, payloads[entry["slot"]]) for name, payloads in by_site]
        return read_total(answer, entry["layout"]) if "layout" in entry else answer

    def file(self, answers: dict[str, bytes]) -> None:
        """Take in the answers to the last reply, which come in one buffer for each route."""
        for entry in self.entries.values():
            if entry["buffer"] not in self.buffers and entry["route"] in answers:
                self.buffers[entry["buffer"]] = answers[entry["route"]]

    def collapse(self, place: str, tag: str, name: str, buffer: bytes) -> dict[str, Any]:
        """Replace all that happened within a place by its result, which is `buffer`, and return the new entry."""
        self.entries = {key: entry for key, entry in self.entries.items() if not key.startswith(f"{place}/")}
        self.entries[place] = {"tag": tag, "buffer": name}
        self.buffers[name] = buffer
        used = {entry["buffer"] for entry in self.entries.values()}
        self.buffers = {key: kept for key, kept in self.buffers.items() if key in used}
        return self.entries[place]

    def save(self) -> dict[str, bytes]:
        """Give the journal as named buffers."""
        return self.buffers | {"index": json.dumps([self.entries, self.traces, self.awaited, self.heard]).encode()}

    @classmethod
    def restore(cls, saved: dict[str, bytes]) -> "Journal":
        """Undo `save`."""
        entries, *rest = json.loads(saved["index"])
        return cls(entries, {name: buffer for name, buffer in saved.items() if name != "index"}, *rest)


class Suspended(BaseException):
    """The function awaits an exchange. Not an `Exception`, so that no method catches it by mistake."""


@dataclass(frozen=True)
class Ask:
    """An exchange that the job awaits.

    Attributes
    ----------
    place
        Where in the job it was asked for.
    route
        The name of the `Site` method that asked.
    release, payload
        The declaration, and the value or the function that computes it.
    withheld
        Whether the job keeps this site's own figures back, even if the site itself would not.
    """

    place: str
    route: str
    release: Release
    payload: Any
    withheld: bool = False


class SharedResults:
    """The results that the sites in one process have in common, for as long as any of them reads them.

    Attributes
    ----------
    stamp
        That of the round under way.
    computed
        The packed results that some site has computed in this round, by name.
    """

    def __init__(self) -> None:
        self.stamp = ""
        self.computed: dict[str, bytes] = {}
        self._values: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}

    def begin(self, stamp: str) -> "SharedResults":
        """Move on to the message with this stamp."""
        if stamp != self.stamp:
            self.stamp, self.computed = stamp, {}
            self._earlier, self._values = self._values, {}  # what no site reads for a whole round is dropped
        return self

    def once(self, name: str, function: Callable[[], bytes]) -> bytes:
        """Compute a buffer that is equal at all sites, unless another site has in this round."""
        if name not in self.computed:
            self.computed[name] = function()
        return self.computed[name]

    def value(self, name: str, buffer: bytes) -> Any:
        """Unpack a buffer only once, since every replay at every site reads the schema again."""
        if name not in self._values:
            self._values[name] = self._earlier.pop(name) if name in self._earlier else unpack(buffer)
        return self._values[name]


class ReplayedSite(Site):
    """The `Site` of one pass over a job, for one message. `Site` describes the calls.

    Parameters
    ----------
    site
        Gives the name, the place among the sites, and the other attributes.
    journal
        What earlier passes and rounds have settled. The pass adds the results that it computes.
    shared
        What the sites in this process have in common.
    exact
        Whether `consensus` is an exact sum in this run.

    Attributes
    ----------
    asks
        The exchanges at which the pass was suspended. There are several if they were asked for `together`.
    """

    def __init__(self, site: Site, journal: Journal, shared: SharedResults, exact: bool) -> None:
        super().__init__(**{each.name: getattr(site, each.name) for each in fields(Site)})
        self.journal = journal
        self.asks: list[Ask] = []
        self._shared = shared
        self._exact = exact
        self._scope = ""
        self._calls = 0

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._remember(function, arguments, shared=False)

    def shared(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._remember(function, arguments, shared=True)

    def loop(self, tag: str, step: Callable[[T], T], state: T, max_steps: int, shared: bool = False) -> T:
        place, steps = self._next_place(), 0
        entry = self.journal.find(place, tag)
        if entry is not None:
            steps, state = self._read(entry, shared)
        while steps < max_steps and not getattr(state, "done", False):
            name, buffer = self._compute(f"{place}/{steps}", partial(_advance, step, steps, state), shared)
            entry = self.journal.collapse(place, tag, name, buffer)
            steps, state = self._read(entry, shared)
            self._trace(tag, steps, getattr(state, "residual", None))
        return state

    def together(self, *functions: Callable[[], Any]) -> list[Any]:
        place, results = self._next_place(), []
        for branch, function in enumerate(functions):
            # A branch that is suspended lets the next one run, so that its exchange joins the same round.
            with suppress(Suspended), self._within(f"{place}.{branch}"):
                results.append(function())
        if len(results) < len(functions):
            raise Suspended
        return results

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        if not isinstance(release, Release):
            raise RunFailed(f"Its method tried to send {release!r} undeclared. Give `site.{route}` a `Release`.")
        place = self._next_place()
        entry = self.journal.find(place, release.tag)
        if entry is None:
            route = "sum" if route == "consensus" and self._exact else route
            self.asks.append(Ask(place, route, release, payload, bool(self.withheld)))
            raise Suspended
        return self.journal.answer(entry)

    def _trace(self, tag: str, step: int, residual: float | None) -> None:
        if residual is not None:
            trace = self.journal.traces.setdefault(tag, [])
            if len(trace) == step - 1:  # of loops that share a tag, the first is traced
                trace.append(float(residual))

    def _remember(self, function: Callable[..., T], arguments: tuple[Any, ...], shared: bool) -> T:
        """Read a function's result from the journal, or call the function and put its result there."""
        place, tag = self._next_place(), getattr(function, "__name__", "once")
        entry = self.journal.find(place, tag)
        if entry is None:
            name, buffer = self._compute(place, partial(function, *arguments), shared)
            entry = self.journal.collapse(place, tag, name, buffer)
        return cast(T, self._read(entry, shared))

    def _read(self, entry: dict[str, Any], shared: bool) -> Any:
        name = entry["buffer"]
        return self._shared.value(name, self.journal.buffers[name]) if shared else self.journal.read(entry)

    def _compute(self, place: str, function: Callable[[], Any], shared: bool) -> tuple[str, bytes]:
        """Call a function and pack its result, unless another site has. The name is one that no other content has."""
        name = f"{self._shared.stamp}-{'all' if shared else self.index}-{place.replace('/', '_')}"
        if name in self._shared.computed:
            return name, self._shared.computed[name]
        with self._within(place):
            buffer = pack(function())
        if shared:
            self._shared.computed[name] = buffer
        return name, buffer

    def _next_place(self) -> str:
        self._calls += 1
        return f"{self._scope}{self._calls}"

    @contextmanager
    def _within(self, place: str) -> Iterator[None]:
        """Number the calls that are made meanwhile as calls within this place."""
        outer = self._scope, self._calls
        self._scope, self._calls = f"{place}/", 0
        try:
            yield
        finally:
            self._scope, self._calls = outer


def _advance(step: Callable[[T], T], steps: int, state: T) -> tuple[int, T]:
    return steps + 1, step(state)
