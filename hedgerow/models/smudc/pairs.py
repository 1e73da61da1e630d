"""One-vs-one coding of several targets (eq 9 and 38, as Examples 1 and 2 have them)."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.schema import Schema
from hedgerow.storage.records import Booleans, Floats, Integers


@cache
def pairs_of(classes: int) -> tuple[Integers, Integers]:
    """The first and the second class of each pair, in lexicographic order."""
    first, second = np.triu_indices(classes, 1)
    return first, second


def coding(classes: int) -> NDArray[np.int8]:
    """A row for each class: +1 in the pairs that it leads, -1 in those where it comes second, else 0."""
    identity = np.eye(classes, dtype=np.int8)
    first, second = pairs_of(classes)
    return identity[:, first] - identity[:, second]


class Pairs:
    """Lays all the targets' pairs side by side, and likewise all their classes.

    Attributes
    ----------
    classes
        How many classes each target has.
    count
        How many pairs there are in all.
    target
        Each pair's target.
    of_target, classes_of_target
        Where each target's pairs lie among all the pairs, and its classes among all the classes.
    first, second
        Each pair's two classes, as places among all the classes.
    """

    def __init__(self, classes: Sequence[int]) -> None:
        self.classes = list(classes)
        counts = [count * (count - 1) // 2 for count in classes]
        self.count = sum(counts)
        self.target = np.repeat(np.arange(len(counts)), counts)
        self.of_target = _slices(counts)
        self.classes_of_target = _slices(classes)
        numbered = [np.add(pairs_of(count), at.start) for count, at in zip(classes, _slices(classes), strict=True)]
        self.first, self.second = np.hstack(numbered)

    @staticmethod
    def of(schema: Schema) -> "Pairs":
        """The pairs of a table's targets."""
        return Pairs([len(target.classes) for target in schema.targets])

    def contested(self, counts: Floats) -> Booleans:
        """The pairs whose classes both have labelled rows. The others have nothing to learn, and no optimum."""
        return (counts[self.first] > 0) & (counts[self.second] > 0)

    def encode(self, labels: Integers) -> NDArray[np.int8]:
        """Each row's sign in each pair. A target without a label is 0 in all of its pairs."""
        return np.hstack(
            [coding(count)[own] * (own >= 0)[:, None] for count, own in zip(self.classes, labels.T, strict=True)]
        )


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


def votes(scores: Floats, classes: int) -> Floats:
    """The pairs that each class wins, plus less than half a vote that breaks ties by its summed scores."""
    signs = coding(classes).T.astype(np.float64)
    wins = (np.where(scores > 0, 1.0, -1.0) @ signs + classes - 1) / 2
    return np.asarray(wins + np.arctan(scores @ signs) / 4)


def couple(log_odds: Floats, classes: int) -> Floats:
    """Class probabilities from each pair's log odds, along the last axis.

    p_a is proportional to 1 / (1 + sum over b of the odds of b against a), which is exact when the pairs agree. A
    class's probability never rests on a pair of two other classes, which was not trained on its rows.
    """
    signs = coding(classes).T
    odds = np.exp(np.clip(log_odds, -30, 30))
    shares = 1 / (1 + (1 / odds) @ (signs > 0).astype(np.float64) + odds @ (signs < 0).astype(np.float64))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))
