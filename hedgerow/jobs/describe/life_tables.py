"""The arithmetic of one curve: Kaplan and Meier's estimate, or Aalen and Johansen's beside a competing event."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.numerics.intervals import divide
from hedgerow.storage.records import Floats, record


@record
class Hazards:
    """For each cell of time, the shares of those `at_risk` who had the `event`, and who had a `competing` one.

    With sampling weights, `at_risk` is the number of equal rows that would give the shares the same variance.
    """

    event: Floats
    competing: Floats
    at_risk: Floats


@dataclass(frozen=True)
class LifeTable:
    """What follows from some `hazards`, at the end of each cell.

    Examples
    --------
    >>> table = LifeTable(Hazards(np.array([0.25, 0.5]), np.array([0.25, 0]), np.array([4.0, 2.0])))
    >>> table.free.tolist(), table.spared.tolist(), table.variance.tolist()
    ([0.5, 0.25], [0.75, 0.5], [0.046875, 0.0625])
    """

    hazards: Hazards

    @cached_property
    def free(self) -> Floats:
        """The share that has had no event of any kind."""
        return np.cumprod(np.maximum(1 - self.hazards.event - self.hazards.competing, 0), dtype=np.float64)

    @property
    def free_before(self) -> Floats:
        """The same at the start of each cell."""
        return np.append(1.0, self.free[:-1])

    @cached_property
    def spared(self) -> Floats:
        """The share that has not had the event itself: survival, or one less the cumulative incidence."""
        return self.free + np.cumsum(self.free_before * self.hazards.competing)

    @cached_property
    def variance(self) -> Floats:
        """That of `spared`, by the delta method. Without a competing event it is Greenwood's."""
        event, rows, spared, before = self.hazards.event, self.hazards.at_risk, self.spared, self.free_before
        either = event + self.hazards.competing
        of_free = np.nan_to_num(divide(either, rows * np.maximum(1 - either, 0).round(12)))
        of_event = np.nan_to_num(divide(before * event, rows))
        # Each earlier cell adds of_free * gap**2 - 2 * of_event * gap, where gap is the fall since that cell.
        squares = np.cumsum(of_free * spared**2) - 2 * spared * np.cumsum(of_free * spared)
        squares += spared**2 * np.cumsum(of_free)
        products = np.cumsum(of_event * spared) - spared * np.cumsum(of_event)
        return np.asarray(np.maximum(squares - 2 * products + np.cumsum(of_event * before * (1 - event)), 0))
