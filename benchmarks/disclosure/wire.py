"""Record a run's sums as the coordinator sees them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from hedgerow import client_app
from hedgerow.exchange.fixed_point import Vector, read_total
from hedgerow.messages import from_content
from hedgerow.node.deployed import DeployedSite
from hedgerow.storage.records import unpack


@dataclass
class Sum:
    """One total. Its `layout` does not travel, but follows from the code and the schema."""

    tag: str
    layout: dict[str, Any]
    total: Any = None

    @property
    def numbers(self) -> int:
        """How many numbers each site sent for it."""
        return sum(math.prod(shape) for _, shape, *_ in self.layout["leaves"])


@dataclass
class Recording:
    """`sums` go by their round and their place in it. `site` and `place` say which term was added last."""

    sums: dict[tuple[int, int], Sum] = field(default_factory=dict)
    site: int = 0
    place: tuple[int, int] = (0, -1)

    def totals(self, tag: str) -> list[Any]:
        """The totals with this tag, in the order in which they were asked for."""
        return [each.total for each in self.sums.values() if each.tag == tag]


@contextmanager
def recorded() -> Iterator[Recording]:
    """Decode each total from the message in which the coordinator hands it back to the sites."""
    recording, app, add = Recording(), client_app.app, Vector.add

    def tap(message: Any, context: Any) -> Any:
        if "turn" in (parts := from_content(message.content)):
            turn = unpack(parts["turn"])
            recording.site, recording.place = turn.index, (turn.serial, -1)
            for each in recording.sums.values():
                if each.total is None and turn.index == 0 and "sum" in parts:
                    each.total = read_total(unpack(parts["sum"]), each.layout)
        return app(message, context)

    def note(vector: Vector, tag: str, *payload: Any) -> dict[str, Any]:
        layout = add(vector, tag, *payload)
        recording.place = recording.place[0], recording.place[1] + 1
        if recording.site == 0 and tag != "weights":  # FedAvg's average comes back by another route
            recording.sums[recording.place] = Sum(tag, layout)
        return layout

    # On one thread, the sites take turns.
    with threadpool_limits(1), patch.object(client_app, "app", tap), patch.object(Vector, "add", note), _reading_once():
        yield recording


def _reading_once() -> Any:
    """A deployed site reads its file again for every message, which would be most of the time taken here."""
    tables, read = {}, DeployedSite.read_table

    def table(site: DeployedSite, *arguments: Any) -> Any:
        if (key := (site.ledger.path, repr(site.settings))) not in tables:
            tables[key] = read(site, *arguments)
        return tables[key]

    return patch.object(DeployedSite, "read_table", table)
