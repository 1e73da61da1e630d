"""The embedded grid on several cores, for simulated sites whose tables are large enough to gain by it.

The sites still take turns, since they share tables and results. But a site steps aside while it computes a payload of
`moments` or adapts the model, which is most of a large run. The function behind such a payload must therefore change
nothing that sites share, such as a global random state.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from flwr.app import Message

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.node.simulated import Simulation
from hedgerow.numerics.threads import allowed_threads, in_turn, one_thread

MOST_THREADS = 8  # a quarter of a run's work is done in turn, so more would gain little
_BATCH_PER_THREAD = 3  # messages, enough to even out sites of different sizes
_FEWEST_SITES = 4  # fewer sites on many cores do better in turn, each sharing out its large products
# Under this many cells at the average site, NumPy's calls are so short that threads only queue for the interpreter.
FEWEST_CELLS = 30_000


class ThreadedGrid(EmbeddedGrid):
    """Handles a few sites' messages at a time. Replies keep their order, and no bit of them changes."""

    simulation: Simulation | None = None

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        waiting, pull = list(message_ids), super().pull_messages
        threads, turn = self._threads(), Lock()
        if threads == 1:
            yield from pull(waiting)
            return

        def replies(message_id: str) -> list[Message]:
            with in_turn(turn):
                return list(pull([message_id]))

        batch = _BATCH_PER_THREAD * threads
        for start in range(0, len(waiting), batch):
            # No site is still at work when a reply is given out, since that reply may end the run.
            with one_thread(), ThreadPoolExecutor(threads) as pool:
                handled = list(pool.map(replies, waiting[start : start + batch]))
            while handled:
                yield from handled.pop(0)

    def _threads(self) -> int:
        if self.simulation is None or self.simulation.cells_read < FEWEST_CELLS * len(self.contexts):
            return 1
        cores, sites = allowed_threads(), len(self.contexts)
        return min(cores, sites, MOST_THREADS) if sites >= min(cores, _FEWEST_SITES) else 1
