"""A method's view of the network.

`Site` is the whole interface, and by itself a network of one. `ReplayedSite` puts a journal behind it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.storage.records import Booleans, Integers

_MARK_MODULUS = 2**31 - 1  # a prime. The sites' marks cancel by chance once in so many flags
_MARK_ROOM = 2**22  # multiples of it, which a float still adds exactly
T = TypeVar("T")
Weights = NDArray[np.float32]
Train = Callable[[Weights, int, float], tuple[Weights, float]]


@dataclass(frozen=True)
class Training:
    """The payload of a `fedavg`. Its `plan` has the rounds, the fraction and `proximal_mu`, which all sites share."""

    start: Callable[[], Weights]
    train: Train
    rows: int
    plan: dict[str, float]


def evaluated(payload: Any) -> Any:
    """Give a payload's value. It may be a function, so that a costly one is computed only when it is sent."""
    return payload() if callable(payload) else payload


@dataclass(eq=False)
class Site:
    """One site, as a method sees it. Each exchange takes a `Release`, which declares the payload, and the payload.

    A payload is a number, an array, or records, tuples, lists and dicts of them; or a function that returns one, which
    is called only when the payload is sent. Every site must ask for the same exchanges in the same order. Its function
    is replayed from the start on every message, so what is costly belongs in `once`, `shared`, `cached` or a callable
    payload.

    A simulation's noise follows from the seed and an exchange's place, so make the same calls however the rows are
    split. Eigenvectors differ between processors, so nothing that is exchanged may depend on their signs or ties.

    Attributes
    ----------
    name, index, count
        The site's name, its place among the sites, and their number.
    masked
        Whether the run masks its sums.
    floor
        The fewest rows, or groups, behind a figure of this site's own: the run's floor, or its policy's if higher.
    withheld
        Why all of this site's own figures are kept back, or empty if they are not. A job that reads only some of the
        rows can set it. Clearing it shows nothing that the gate withholds.
    perturbation
        Draws this site's noise. It is None under `perturb=false`, and in a network of one that sends nothing.

    Examples
    --------
    >>> def mean(site, values):
    ...     total, rows = site.sum(Release("mean", "moments", exact="the result"), lambda: (sum(values), len(values)))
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
    perturbation: Perturbation | None = field(default=None, repr=False)

    @staticmethod
    def alone(name: str) -> "Site":
        """Make a network of one site, on which every exchange returns at once."""
        return Site(name)

    @overload
    def sum(self, release: Release, payload: Callable[[], T]) -> T: ...
    @overload
    def sum(self, release: Release, payload: T) -> T: ...
    def sum(self, release: Release, payload: Any) -> Any:
        """Add a payload up over all sites, with the noise that its release declares.

        Parameters
        ----------
        release
            Declares what the payload is.
        payload
            This site's term, or a function that returns it. It must have the same form and shapes at every site.

        Returns
        -------
        object
            The total, in the form of the payload. It is the same at every site, and its arrays may be read-only.
            With noise, whole numbers stay whole but may be negative, and a symmetric matrix does not stay symmetric.
        """
        return self._exchange("sum", release, payload)

    @property
    def has_secrets(self) -> bool:
        """Whether this is a deployed site in a run with noise. It is the same at all of a run's sites."""
        return self.perturbation is not None and not self.perturbation.rehearsed

    def noise(self, release: Release) -> float:
        """Give the standard deviation of the noise on each entry of this release's total. It is 0 if there is none."""
        return release.noise if self.perturbation else 0.0

    def perturbed(self, release: Release, term: T, draw: str = "") -> T:
        """Add a working total's whole noise to a term here, before weights that neighbours will see are made from it.

        Nothing is sent. `draw` tells this term from others with the same tag, such as those of other steps or folds.
        """
        return self.perturbation.whole(release, term, draw, self.index) if self.perturbation else term

    def anywhere(self, tag: str, flags: Callable[[], Booleans]) -> Booleans:
        """Say which of some flags are true at any site, and not at how many.

        A noisy count cannot tell none from one, and this can. So use it only where the result shows the answer. A site
        that has a flag itself learns whether another has it too.
        """

        def marks() -> Integers:
            own = np.asarray(flags(), bool).astype(np.int64)
            if not self.perturbation:
                return own
            # Modulo the prime, any number of marks add up to what one could be. Its multiples hide the carries.
            mark, cover = self.perturbation.fresh((2, *own.shape), tag)
            multiples = np.asarray(cover * (_MARK_ROOM // self.count - 1), np.int64)
            return np.asarray(own * np.asarray(1 + mark * (_MARK_MODULUS - 1), np.int64) + multiples * _MARK_MODULUS)

        total = self.sum(Release(tag, "counts", exact="only whether any site has one"), marks)
        return np.asarray(total % _MARK_MODULUS > 0)

    def consensus(self, release: Release, payload: T) -> T:
        """Add a payload up over all sites, in the way that the run's key `sum` says.

        Under consensus, the sites get slightly different totals. So base no discrete choice on the result.
        """
        return cast(T, self._exchange("consensus", release, payload))

    def mix(self, release: Release, payload: T) -> T:
        """Average this site's payload with its neighbours', by Metropolis weights."""
        return cast(T, self._exchange("mix", release, payload))

    @overload
    def gather(self, release: Release, payload: Callable[[], T]) -> dict[str, T | None]: ...
    @overload
    def gather(self, release: Release, payload: T) -> dict[str, T | None]: ...
    def gather(self, release: Release, payload: Any) -> Any:
        """Pass a small record from every site to every site. A masked run seals it from the coordinator.

        Returns
        -------
        dict
            Each site's record by its name, in the sites' order. It is None where own figures are withheld.
        """
        return dict(self._exchange("gather", release, payload))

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
        """Train a flat vector of weights by Flower's FedAvg, or by its FedProx.

        Parameters
        ----------
        release
            Declares the weights.
        start
            Gives the first weights, which must be the same at every site.
        train
            Is called as `train(weights, round, proximal_mu)`, and returns this site's new weights and its loss.
        rows
            This site's weight in the average.
        rounds, fraction
            How many rounds to train, and the share of the sites that each one asks.
        proximal_mu
            The weight of FedProx's pull towards the last average. With 0, it is plain FedAvg.

        Returns
        -------
        ndarray
            The average after the last round.
        """
        if not rounds:
            return start()
        if release.per_row:
            raise ValueError("FedAvg adds no noise. `train` must add its own, and the release then says `exact=`.")
        plan = {"rounds": rounds, "fraction": fraction, "proximal_mu": proximal_mu}
        return cast(Weights, self._exchange("fedavg", release, Training(start, train, rows, plan)))

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function, and in later replays give its result without calling it.

        The function may exchange. Once it has returned, the journal drops those exchanges and keeps only the result,
        which must therefore be something that `record` allows. Import its records outside the function, or a new
        process cannot read them.
        """
        return function(*arguments)

    def shared(self, function: Callable[..., T], *arguments: Any) -> T:
        """Do as `once`, for a result that is equal at all sites. Those in one process compute and hold it once."""
        return function(*arguments)

    def cached(self, key: Hashable, function: Callable[[], T]) -> T:
        """Compute a large local result, and keep it under `key` while this process lives. It may not exchange."""
        if key not in self.memo:
            self.memo[key] = function()
        return cast(T, self.memo[key])

    def loop(self, tag: str, step: Callable[[T], T], state: T, max_steps: int, shared: bool = False) -> T:
        """Iterate, and keep only the latest state in the journal.

        Parameters
        ----------
        tag
            A few words that name the loop.
        step
            Takes a state and returns the next. It may exchange.
        state
            The first state. The loop ends early at one whose `done` is true, and traces any `residual` for the report.
        max_steps
            The most steps to take.
        shared
            Whether the state is equal at all sites.

        Returns
        -------
        object
            The last state.
        """
        for _ in range(max_steps):
            if getattr(state, "done", False):
                break
            state = step(state)
        return state

    def together(self, *functions: Callable[[], Any]) -> list[Any]:
        """Run functions side by side, so that their exchanges share rounds, and return their results in order."""
        return [function() for function in functions]

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        if route == "fedavg":
            weights = payload.start()
            for number in range(1, payload.plan["rounds"] + 1):
                weights, _ = payload.train(weights, number, payload.plan["proximal_mu"])
            return weights
        return {self.name: evaluated(payload)} if route == "gather" else evaluated(payload)
