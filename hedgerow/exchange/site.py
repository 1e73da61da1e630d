"""A method's view of the network.

`Site` is the whole interface, and by itself a network of one. `ReplayedSite` puts a journal behind it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from hedgerow.exchange.releases import Release

SECRET_BYTES = 32
T = TypeVar("T")
Weights = NDArray[np.float32]
Train = Callable[[Weights, int, float], tuple[Weights, float]]


@dataclass(frozen=True)
class Training:
    """The payload of a `fedavg`."""

    start: Callable[[], Weights]
    train: Train
    rows: int
    plan: dict[str, float]


def evaluated(payload: Any) -> Any:
    """A payload may be a function, so that a costly one is computed only when it is sent."""
    return payload() if callable(payload) else payload


@dataclass(eq=False)
class Site:
    """One site, as a method sees it. Each exchange takes a `Release`, which declares the payload, and the payload.

    A payload is a number, an array, or records, tuples, lists and dicts of them; or a function that returns one, which
    is called only when the payload is sent. Every site must ask for the same exchanges in the same order. Its function
    is replayed from the start on every message, so what is costly belongs in `once`, `shared`, `cached` or a callable
    payload.

    Attributes
    ----------
    name, index, count
        The site's name, its place among the sites, and their number.
    masked
        Whether the run masks its exact sums.
    floor
        The fewest rows, or groups, behind a figure of this site's own: the run's floor, or its policy's if higher.
    withheld
        Why all of this site's own figures are kept back, or empty if they are not. A job that reads only some of the
        rows can set it. Clearing it shows nothing that the gate withholds.

    Examples
    --------
    >>> def mean(site, values):
    ...     total, rows = site.sum(Release("mean", "moments"), lambda: (sum(values), len(values)))
    ...     return total / rows
    >>> mean(Site.alone("north"), [1.0, 2.0, 6.0])
    3.0
    """

    name: str
    index: int = 0
    count: int = 1
    masked: bool = False
    memo: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    floor: int = 1
    withheld: str = ""

    @staticmethod
    def alone(name: str) -> "Site":
        """A network of one site, on which every exchange returns at once."""
        return Site(name)

    @overload
    def sum(self, release: Release, payload: Callable[[], T]) -> T: ...
    @overload
    def sum(self, release: Release, payload: T) -> T: ...
    def sum(self, release: Release, payload: Any) -> Any:
        """The exact sum over all sites, masked when masking is on."""
        return self._exchange("sum", release, payload)

    def consensus(self, release: Release, payload: T) -> T:
        """The sum by the run's `sum` setting. Sites may get slightly different numbers: base no choice on them."""
        return cast(T, self._exchange("consensus", release, payload))

    def mix(self, release: Release, payload: T) -> T:
        """The Metropolis-weighted average of this site's payload and its neighbours'. Never masked."""
        return cast(T, self._exchange("mix", release, payload))

    @overload
    def gather(self, release: Release, payload: Callable[[], T]) -> dict[str, T | None]: ...
    @overload
    def gather(self, release: Release, payload: T) -> dict[str, T | None]: ...
    def gather(self, release: Release, payload: Any) -> Any:
        """Every site's small record by its name, in the sites' order, or None where it is withheld. Never masked."""
        return dict(self._exchange("gather", release, payload))

    def secret(self) -> bytes:
        """Random bytes that every site gets and the coordinator does not. An unmasked simulation gets zeros."""
        release = Release("sealed hash key", "status")
        return bytes(self._exchange("secret", release, np.zeros(SECRET_BYTES, np.uint8)))

    def fedavg(
        self,
        release: Release,
        start: Callable[[], Weights],
        train: Train,
        *,
        rows: int,
        rounds: int,
        fraction: float = 1.0,
        proximal_mu: float = 0.0,
    ) -> Weights:
        """The flat weights that FedAvg trains from `start()`, by calling `train(weights, round, proximal_mu)`."""
        plan = {"rounds": rounds, "fraction": fraction, "proximal_mu": proximal_mu}
        return (
            cast(Weights, self._exchange("fedavg", release, Training(start, train, rows, plan))) if rounds else start()
        )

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

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        if route == "fedavg":
            weights = payload.start()
            for number in range(1, payload.plan["rounds"] + 1):
                weights, _ = payload.train(weights, number, payload.plan["proximal_mu"])
            return weights
        return {self.name: evaluated(payload)} if route == "gather" else evaluated(payload)
