"""Sizes the trees and their noise by the table.

A partner site could learn a person's outcome from tallies of many different cells. Noise alone does not stop that,
since it harms the model as much as the reader. So the fewer labels a table has, the coarser are its cuts and the larger
the leaves that may be split, down to stumps. Both relax as the model comes to explain the labels, because the tallies
then tell little that the model does not. `docs/boosting.md` has the audit by which these numbers were chosen.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.outcomes import kind_of

NUMBER_BYTES = 8
ROUNDS, FEWEST_ROUNDS, LABELS_FOR_A_ROUND, LABELS_FOR_A_USUAL_ROUND = 48, 12, 30, 60
LIFE = 8  # the rounds in which a tree's leaves move. It can gain a level in all but the last.
SMALL_TABLE = 1000  # informative labels, such as those outside the commonest class
MOST_OUTPUTS_PLANTED = 160  # trees planted in a round, times the numbers in a cell, which bounds a message
USUALLY_LEARNED, MOST_LEARNED = 0.6, 0.9  # the shares of the labels that a fit learns from, since some are held out
MOST_SEARCHED = 150_000  # rows that choose the splits. All rows decide the leaves' values.

# What a tree tries in a round: so many leaves, and so many cells of a column among them.
LEAVES, CELLS, FEWEST_CUTS, MOST_CUTS = 8, 48, 3, 31
MOST_COLUMNS = 8

# The standard deviations of the noise, in rows, while the model explains little. The trees keep most of what the
# leaves tell, and little of what the cells do.
CELL_NOISE, LEAF_NOISE = 32.0, 11.0
# On fewer informative labels than the second, that on a leaf falls towards the first. The trees are then stumps, which
# keep all that their leaves tell, and more noise would harm them more than it does a reader.
STUMP_NOISE, FEW_INFORMATIVE = 7.0, 300
# The noise falls in proportion once the unexplained share is under the first of these, to the second of itself.
# With less, the hundreds of tallies that a row adds to would show an exception to the model's rule for certain.
EXPOSED_SHARE, LEAST_EXPOSURE = 0.77, 0.3
TOLD_SHARE = 0.2  # of classes. A model that leaves so little has an AUC near 0.99, to which a reader can add little.
LEAST_CAUTION = 0.2  # even without noise, a small table is better served by coarse cuts and large leaves
LABELS_FOR_A_CUT = 20  # in each column
# A leaf below the root is tried only if it weighs this share of the informative labels, within these limits.
SPLIT_SHARE, SPLIT_LIMITS = 0.8, (400, 6000)
CELLS_PER_SIGNAL = 4.5  # for each time that the noise goes into the square root of the informative labels
SLOW_LABELS = 6  # times the leaves' noise: with so many informative labels, the steps are halved
# The rounds end once the squared residuals fall by less than this in `PATIENCE` rounds, or less on a larger table.
LEAST_PROGRESS, PROGRESS_LABELS, PATIENCE = 0.015, 20_000, 4
USUAL_ROUNDS, LATE_PROGRESS = 18, 0.03  # further rounds are taken only while they surely gain this much


class Limits(NamedTuple):
    """What one round may try.

    Attributes
    ----------
    grid
        The cuts of a column of average merit that may be drawn.
    cells
        The cells of a column that a tree may have, over all its leaves.
    weight
        What a leaf below the root must weigh to be tried.
    progress
        The share by which the squared residuals must be falling.
    """

    grid: float
    cells: int
    weight: float
    progress: float


@dataclass(frozen=True)
class Plan:
    """The sizes of one fit.

    Attributes
    ----------
    rounds
        The most that it takes.
    planted
        The trees that each round starts.
    columns, width
        The columns that a tree tries in a round, and all those of the table.
    labels, informative
        The target's labels, and those of them that tell most.
    caution
        The noise, as a multiple of that of a usual run. It is 0 without noise.
    """

    rounds: int
    planted: int
    columns: int
    width: int
    labels: int
    informative: float
    caution: float

    @staticmethod
    def of(schema: Schema, target: int, rounds: int | None = None, caution: float = 0.0) -> "Plan":
        """Size a fit of the target in this place, which may take at most `rounds`."""
        kind, own = kind_of(schema), schema.targets[target]
        labels, informative = max(own.labelled, 1), max(kind.informative(own), 1)
        planted, fewest_columns = (4, 2) if informative < SMALL_TABLE else (6, 3)
        # Many trees of few columns each did far better than few trees of many, for the same number of cells.
        width = len(schema.numeric) + len(schema.categorical)
        return Plan(
            min(rounds or ROUNDS, FEWEST_ROUNDS + labels // LABELS_FOR_A_ROUND),
            min(planted, max(MOST_OUTPUTS_PLANTED // (1 + kind.guarded(own).outputs), 1)),
            min(max(round(math.sqrt(width) / 2), fewest_columns), MOST_COLUMNS),
            width,
            labels,
            informative,
            caution,
        )

    def among(self, people: float) -> "Plan":
        """Size it for the people that it learns from. With groups or copies, they are far fewer than the labels."""
        share = 1 if people >= USUALLY_LEARNED * self.labels else people / (MOST_LEARNED * self.labels)
        return replace(self, labels=max(round(share * self.labels), 1), informative=max(share * self.informative, 1))

    @property
    def searched(self) -> float:
        """The share of the rows that choose the splits."""
        return min(MOST_SEARCHED / self.labels, 1)

    @property
    def leaf_noise(self) -> float:
        """The usual noise on a leaf, in rows."""
        return STUMP_NOISE + (LEAF_NOISE - STUMP_NOISE) * min(self.informative / FEW_INFORMATIVE, 1)

    @property
    def rate(self) -> float:
        """How many times the trees' mean Newton step the scores move by.

        It is up to 2 where the trees try different columns, and so ask for different steps. It is far less on a tiny
        table, where full steps would only pile the noise up.
        """
        slow = SLOW_LABELS * self.leaf_noise * self.caution / self.informative
        return (2 - self.columns / max(self.width, self.columns)) / (1 + slow * slow)

    def trees(self, number: int) -> int:
        """Count the trees planted by this round. None is planted that could not take two steps."""
        return self.planted * (max(min(number, self.rounds - 3), 0) + LIFE - 1)

    def first_growing(self, number: int) -> int:
        """Give the first tree that still grows in this round. Those of round 0 end in turn, from round 2."""
        return self.planted * max(number - 1, 0)

    def needed_progress(self, number: int) -> float | None:
        """Give the share by which the squared residuals must be falling for this round to be taken, if it is late."""
        is_late = number >= min(USUAL_ROUNDS, FEWEST_ROUNDS + self.labels // LABELS_FOR_A_USUAL_ROUND)
        return LATE_PROGRESS * min(PROGRESS_LABELS / self.labels, 1) if is_late else None

    def limits(self, exposure: float) -> Limits:
        """Say what a round may try, when the noise is this share of the plan's."""
        noise = max(self.caution, LEAST_CAUTION) * exposure
        return Limits(
            self.informative / (LABELS_FOR_A_CUT * max(self.width, 1) * noise * exposure),
            int(min(CELLS_PER_SIGNAL * math.sqrt(self.informative) / (CELL_NOISE * noise), CELLS)),
            float(np.clip(SPLIT_SHARE * self.informative, *SPLIT_LIMITS)) * noise * exposure * exposure,
            LEAST_PROGRESS * min(PROGRESS_LABELS / self.labels, 1) * noise * exposure,
        )


def exposure_at(unexplained: float, is_quantity: bool) -> float:
    """Give the share of the noise that is needed while the model leaves this share of the squared residuals."""
    told = 0 if is_quantity else TOLD_SHARE
    return min(max((unexplained - told) / (EXPOSED_SHARE - told), LEAST_EXPOSURE), 1)


def forecast(schema: Schema, target: int, rounds: int | None = None) -> Cost:
    """Give an upper estimate of the cost of one fit. Under noise the trees stay smaller, and they may stop early."""
    plan, guard = Plan.of(schema, target, rounds), kind_of(schema).guarded(schema.targets[target])
    # A tree that tries all its leaves has a cell for missing values at each, and a leaf has two sums for each output.
    cells, leaves = plan.columns * (CELLS + LEAVES), 1 + LEAVES * LIFE // 2
    size = NUMBER_BYTES * plan.planted * LIFE * (cells * (1 + guard.outputs) + leaves * 2 * guard.outputs)
    return Cost(plan.rounds, plan.rounds * size, size)
