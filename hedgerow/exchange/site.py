"""A method's view of the network.

`Site` is the whole interface, and by itself a network of one. `ReplayedSite` puts a journal behind it.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Weights = NDArray[np.float32]
Train = Callable[[Weights, int, float], tuple[Weights, float]]


def evaluated(payload: Any) -> Any:
    """A payload may be a function, so that a costly one is computed only when it is sent."""
    return payload() if callable(payload) else payload


class Site:
    """One site. A payload is a number, an array, or records, tuples, lists and dicts of them.

    Every site must ask for the same exchanges in the same order. Its function is replayed from the start on every
    message, so what is costly belongs in `once`, `shared`, `cached` or a callable payload.
    """

    def __init__(self, name: str, index: int = 0, count: int = 1, masked: bool = False, shown: bool = True) -> None:
        self.name = name
        self.index = index
        self.count = count
        self.masked = masked
        self.shown = shown
        self.memo: dict[Hashable, Any] = {}

    @staticmethod
    def alone(name: str) -> "Site":
        """A network of one site, on which every exchange returns at once."""
        return Site(name)

    @overload
    def sum(self, tag: str, payload: Callable[[], T], bound: float | None = None) -> T: ...
    @overload
    def sum(self, tag: str, payload: T, bound: float | None = None) -> T: ...
    def sum(self, tag: str, payload: Any, bound: float | None = None) -> Any:
        """The exact sum over all sites, masked when masking is on.

        `bound`, the same at every site, promises that no entry of a site's own term is larger. It halves the cost of
        masking floats.
        """
        return self._exchange("sum", tag, payload, bound)

    @overload
    def consensus(self, tag: str, payload: Callable[[], T]) -> T: ...
    @overload
    def consensus(self, tag: str, payload: T) -> T: ...
    def consensus(self, tag: str, payload: Any) -> Any:
        """The sum by the run's `sum` setting. Sites may get slightly different numbers: base no choice on them."""
        return self._exchange("consensus", tag, payload)

    @overload
    def mix(self, tag: str, payload: Callable[[], T]) -> T: ...
    @overload
    def mix(self, tag: str, payload: T) -> T: ...
    def mix(self, tag: str, payload: Any) -> Any:
        """The Metropolis-weighted average of this site's payload and its neighbours'."""
        return self._exchange("mix", tag, payload)

    @overload
    def gather(self, tag: str, payload: Callable[[], T]) -> list[T]: ...
    @overload
    def gather(self, tag: str, payload: T) -> list[T]: ...
    def gather(self, tag: str, payload: Any) -> list[Any]:
        """Every site's small record, in the sites' order. Never masked."""
        return list(self._exchange("gather", tag, payload))

    def fedavg(
        self,
        tag: str,
        start: Callable[[], Weights],
        train: Train,
        *,
        rows: int,
        rounds: int,
        fraction: float = 1.0,
        proximal_mu: float = 0.0,
    ) -> Weights:
        """The flat weights that FedAvg trains from `start()`, by calling `train(weights, round, proximal_mu)`."""
        weights = start()
        for number in range(1, rounds + 1):
            weights, _ = train(weights, number, proximal_mu)
        return weights

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function until it returns, then remember its result and forget the exchanges within it."""
        return function(*arguments)

    def shared(self, function: Callable[..., T], *arguments: Any) -> T:
        """`once`, for a result that is equal at all sites: those in one process compute and hold it once."""
        return function(*arguments)

    def cached(self, key: Hashable, function: Callable[[], T]) -> T:
        """Keep a large local result for as long as this process lives. The function may not exchange."""
        if key not in self.memo:
            self.memo[key] = function()
        return cast(T, self.memo[key])

    def loop(self, tag: str, step: Callable[[T], T], state: T, max_steps: int, shared: bool = False) -> T:
        """Step until `state.done`, remembering only the latest state. A `state.residual` is traced for the report.

        `shared` says that the state is equal at all sites.
        """
        for _ in range(max_steps):
            if getattr(state, "done", False):
                break
            state = step(state)
        return state

    def together(self, *functions: Callable[[], Any]) -> list[Any]:
        """Run functions side by side, so that their exchanges share Flower rounds."""
        return [function() for function in functions]

    def _exchange(self, kind: str, tag: str, payload: Any, bound: float | None = None) -> Any:
        return [evaluated(payload)] if kind == "gather" else evaluated(payload)
