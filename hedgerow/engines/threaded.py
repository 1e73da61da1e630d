"""The embedded grid on several cores, for simulated sites whose tables are large enough to gain by it."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from flwr.app import Message

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.node.simulated import Simulation
from hedgerow.numerics.threads import allowed_threads, in_turn, one_thread

MOST_THREADS = 8
# Under this many cells at the average site, NumPy's calls are so short that threads only queue for the interpreter.
FEWEST_CELLS = 30_000


class ThreadedGrid(EmbeddedGrid):
    """Handles a few sites' messages at a time. Replies keep their order, and no bit of them changes."""

    simulation: Simulation | None = None

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        waiting, pull, turn = list(message_ids), super().pull_messages, Lock()
        if (threads := self._threads()) == 1:
            yield from pull(waiting)
            return

        def replies(message_id: str) -> list[Message]:
            with in_turn(turn):
                return list(pull([message_id]))

        for start in range(0, len(waiting), batch := 3 * threads):
            # No site is still at work when a reply is given out, since that reply may end the run.
            with one_thread(), ThreadPoolExecutor(threads) as pool:
                handled = list(pool.map(replies, waiting[start : start + batch]))
            while handled:
                yield from handled.pop(0)

    def _threads(self) -> int:
        if self.simulation is None or self.simulation.cells_read < FEWEST_CELLS * len(self.contexts):
            return 1
        # A few sites on many cores do better in turn, each sharing out its large products.
        cores, sites = allowed_threads(), len(self.contexts)
        return min(cores, sites, MOST_THREADS) if sites >= min(cores, 4) else 1
