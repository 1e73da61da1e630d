"""What every peer has in common: it is fitted in rounds, and tuned on validation rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

FOLDS = 5
MOST_FOLDS_USED = 3
ENOUGH_VALIDATION_ROWS = 100
CHECKPOINTS = 10


@dataclass(frozen=True, eq=False)
class Labelled:
    """A site's labelled rows, encoded, each with its validation fold."""

    inputs: Floats
    labels: Integers
    folds: Integers

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, mask: NDArray[np.bool_] | Integers) -> "Labelled":
        return Labelled(self.inputs[mask], self.labels[mask], self.folds[mask])


def pool(sites: Sequence[Labelled]) -> Labelled:
    return Labelled(
        np.concatenate([site.inputs for site in sites]),
        np.concatenate([site.labels for site in sites]),
        np.concatenate([site.folds for site in sites]),
    )


@dataclass(frozen=True)
class Fitted:
    """`probabilities(inputs, rounds)` gives the model's answers after each of those rounds."""

    probabilities: Callable[[Floats, Sequence[int]], Iterable[Floats]]
    bytes_per_site: int = 0


@dataclass(frozen=True, kw_only=True)
class Learner:
    """One point of a peer's tuning grid."""

    rounds: int

    def fit(self, sites: Sequence[Labelled], classes: int, seed: int) -> Fitted:
        raise NotImplementedError

    def shortened(self) -> list[Self]:
        """The same learner stopped at evenly spaced rounds."""
        step = max(self.rounds // CHECKPOINTS, 1)
        return [replace(self, rounds=rounds) for rounds in range(step, self.rounds + 1, step)]


def brier_loss(probabilities: Floats, labels: Integers) -> float:
    """Summed squared error: steadier than accuracy on few rows, milder than log-loss."""
    return float(np.square(probabilities - np.eye(probabilities.shape[1])[labels]).sum())


def tune(grid: Sequence[Learner], sites: Sequence[Labelled], classes: int, seed: int) -> Learner:
    """The grid point and number of rounds with the least loss on held-out labelled rows."""
    everyone = pool(sites)
    losses = {stop: 0.0 for learner in grid for stop in learner.shortened()}
    for fold in range(MOST_FOLDS_USED):
        held_out = everyone.where(everyone.folds == fold)
        training = [site.where(site.folds != fold) for site in sites]
        for learner in grid:
            stops = learner.shortened()
            fitted = learner.fit(training, classes, seed)
            answers = fitted.probabilities(held_out.inputs, [stop.rounds for stop in stops])
            for stop, probabilities in zip(stops, answers, strict=True):
                losses[stop] += brier_loss(probabilities, held_out.labels)
        if np.count_nonzero(everyone.folds <= fold) >= ENOUGH_VALIDATION_ROWS:
            break
    return min(losses, key=losses.__getitem__)
