"""What a reading is. It says what each person adds to some totals, and `inference.py` then reads those totals."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.disclosure.runs import Run
from benchmarks.disclosure.wire import Spy

OUTCOMES = np.arange(2)[:, None]


@dataclass(frozen=True)
class Sums:
    """Totals over the other sites' labelled rows, to which a row adds its features times a factor.

    Attributes
    ----------
    features
        Of each known row, as (rows, entries).
    factors
        Each known row's factor under either outcome, as (2, rows) or anything that broadcasts to that.
    totals, noise
        The totals less the reader's own terms, and the variance of the noise that is left on them.
    """

    features: np.ndarray
    factors: np.ndarray
    totals: np.ndarray
    noise: np.ndarray | float

    def over(self, chances: np.ndarray | float) -> "Sums":
        """Say that each row is in the totals only with this chance, such as 0 at a site that they leave out."""
        return replace(self, factors=self.factors * chances)


@dataclass(frozen=True)
class Fits:
    """The same sums of several fits, each of which read some folds. A person's fold is their site's secret.

    `reads` has a line for each of the other sites' labelled rows, which says which of the fits read it. The reader uses
    only how often each line occurs.
    """

    sums: Sequence[Sums]
    reads: np.ndarray


@dataclass(frozen=True)
class Reading:
    """One kind of message, or of published figure, from which to read outcomes.

    Attributes
    ----------
    name, read
        What the audit calls it, and the function that finds its totals in a run. It finds none in a run of another job.
    spies
        The functions whose calls it needs to have recorded.
    undefend
        Encloses a run with `perturb=false`, to remove any further defence against this reading.
    """

    name: str
    read: Callable[[Run], Sequence[Sums | Fits]]
    spies: Collection[Spy] = ()
    undefend: Callable[[], AbstractContextManager[Any]] = nullcontext


def combined(sums: Sequence[Sums], shares: np.ndarray) -> Sums:
    """Add up sums of the same features, each times its share."""
    factors, totals = (
        sum(share * getattr(own, name) for share, own in zip(shares, sums, strict=True))
        for name in ("factors", "totals")
    )
    noise = sum(share**2 * own.noise for share, own in zip(shares, sums, strict=True))
    return Sums(sums[0].features, factors, totals, noise)


def averaged(sums: Sequence[Sums]) -> Sums:
    """Average the steps of one fit, by the inverse of their noise."""
    precisions = np.array([1 / (np.median(own.noise) + 1e-12) for own in sums])
    return combined(sums, precisions / precisions.sum())


def of_fits(run: Run, steps: Sequence[tuple[Sums, dict[int, np.ndarray]]]) -> list[Sums | Fits]:
    """Sort some steps into their fits. Each comes with the labelled rows that it read, as a mask for each site."""
    by_fit: dict[bytes, list[Sums]] = {}
    masks = {}
    for sums, read in steps:
        mask = np.concatenate([read[site] for site in range(run.reader)])
        if mask.any():
            by_fit.setdefault(mask.tobytes(), []).append(sums)
            masks[mask.tobytes()] = mask, read
    fits = [averaged(own) for own in by_fit.values()]
    if run.case.job == "leave-site-out":  # where a person's fold is their site, which is no secret
        shares = [
            np.array([read[site].sum() / max(len(read[site]), 1) for site in range(run.reader)])
            for _, read in masks.values()
        ]
        return [fit.over(share[run.homes]) for fit, share in zip(fits, shares, strict=True)]
    return [Fits(fits, np.column_stack([mask for mask, _ in masks.values()]))] if fits else []
