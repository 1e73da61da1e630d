"""The one check that every published figure passes.

A small count is hidden. All the other counts of that run are then rounded, totals too, and shares are worked out from
the rounded counts. So no subtraction gives the small one back, and nothing else has to be hidden to cover it.
"""

import math
from typing import Any

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.storage.records import AnyArray, Floats, Integers, record

ROUNDED_TO = 5


@record
class Publication:
    """How one run shows its figures. Make it with `of`, from all the counts that the run shows or implies.

    Attributes
    ----------
    least
        The floor.
    step
        Counts are shown as multiples of this. With 1, they are exact.

    Examples
    --------
    >>> shown = Publication.of(Floor(3), np.array([41, 2, 0]))
    >>> shown.count(41), shown.count(2), shown.count(0), shown.share(41, 43)
    (40, None, 0, 0.8888888888888888)
    >>> Publication.of(Floor(3), np.array([41, 3, 0])).count(41)
    41
    """

    least: int
    step: int = 1

    @classmethod
    def of(cls, floor: Floor, *counts: Any, noisy: bool = False) -> "Publication":
        """Round if any of these exact counts is small, or if the run shows `noisy` ones, whose last digit is chance."""
        rounds = noisy or any(np.any(floor.is_small(np.asarray(each))) for each in counts)
        return cls(int(floor.least), max(ROUNDED_TO, int(floor.least)) if rounds else 1)

    @property
    def is_exact(self) -> bool:
        """Whether the run has no small count, so that its counts are shown as they are."""
        return self.step == 1

    @property
    def most_hidden(self) -> int:
        """The greatest count that is hidden."""
        return self.least - 1

    def counts(self, counts: AnyArray, noisy: bool = False) -> Floats:
        """Give counts as they are shown, with NaN for a hidden one. A `noisy` count is no one's, and is not hidden."""
        rounded = np.floor(np.maximum(counts, 0) / self.step + 0.5) * self.step
        return np.asarray(rounded if noisy else np.where(Floor(self.least).is_small(counts), np.nan, rounded))

    def least_shown_as(self, multiples: Integers) -> Integers:
        """Give the least count that is shown as each of these multiples of the step.

        >>> Publication(3, 5).least_shown_as(np.array([1, 2, 6])).tolist()
        [3, 8, 28]
        """
        return multiples * self.step - self.step // 2

    def large_counts(self, counts: Any) -> Floats:
        """Give counts, or estimates of them, that are known not to be small. None but a zero is shown as zero."""
        return np.asarray(np.where(np.asarray(counts) > 0, np.maximum(self.counts(counts, noisy=True), self.step), 0))

    def count(self, count: float, noisy: bool = False) -> int | None:
        """Give one count as it is shown, or None."""
        shown = float(self.counts(np.asarray(count), noisy))
        return None if math.isnan(shown) else int(shown)

    def share(self, part: float, whole: float, noisy: bool = False) -> float | None:
        """Give the share that follows from two counts as they are shown, or None."""
        shown_part, shown_whole = self.count(part, noisy), self.count(whole, noisy)
        return None if shown_part is None or not shown_whole else min(shown_part / shown_whole, 1.0)
