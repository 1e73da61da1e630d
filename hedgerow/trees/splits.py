"""Proposes the splits that the trees will try, and chooses among them from their tally.

In a round, each tree tries a few columns at a few of its leaves. A column's bins are joined into *cells*, and the tally
holds the rows' summed weights and residuals for each leaf and cell. A split parts one column's cells in two.

Every site must make the same choices from the same total, on any processor. So nothing here uses a matrix product, or
any function beyond the square root.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.schema import Schema
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record
from hedgerow.trees.forest import Bins, bin_counts

TINY = 1e-9
PENALTY = 4.0  # added to a leaf's weight, of which a row has at most 1
LEAST_GAIN = 4.0  # of a split below the root. A root always splits, so that all that was tallied is put to use.
# Sorted cells gain by chance. So much is taken off the gain for each cell of a number, and of a category.
SORTING_PRICES = 1.5, 0.3

EXPLORED = 0.2  # the share of the draws of columns that ignore their merits
MEMORY = 0.7  # the share of the merits and gains that outlasts a round
GAINED_CUTS = 2.0  # how much more often a cut is drawn by its gains than by the schema
NEARBY = np.array([0.1, 0.15, 0.5, 0.15, 0.1])  # a split's gain is credited to its cut and to those beside it
COARSEST_GRID = 2
_HALVINGS = np.concatenate([np.arange(1, 2**level, 2) / 2**level for level in range(1, 9)])


@record
class Trial:
    """What the growing trees try in one round.

    Attributes
    ----------
    leaves, trees
        The leaves that may be split, and the place of each one's tree among those that are growing.
    is_root
        Which of those leaves are all that their tree has.
    columns
        The columns that each tree tries, of shape (trees, tried).
    cells
        The cell of each bin, of shape (trees, tried, bins). A number's cells are in order, and begin with its missing
        cells if it has any. A category's first cell holds the levels that have none of their own.
    widths
        How many cells each of those columns has.
    """

    leaves: Integers
    trees: Integers
    is_root: Booleans
    columns: Integers
    cells: NDArray[np.uint8]
    widths: Integers

    @property
    def size(self) -> int:
        """How many cells its tally has."""
        return int(self.widths[self.trees].sum())


class Placing:
    """Finds the cells of a trial's tally that rows add to. `nodes` is how many all the trees have.

    Attributes
    ----------
    size
        The trial's cells, and after them some spare ones, which take the rows of the leaves that it does not try.
    """

    def __init__(self, trial: Trial, nodes: int) -> None:
        sizes = trial.widths.sum(axis=1)
        self.size = trial.size + int(sizes.max(initial=0))
        self._trees = np.unique(trial.trees)
        self._starts = np.full(nodes, trial.size, np.int32)
        self._starts[trial.leaves] = np.cumsum(sizes[trial.trees]) - sizes[trial.trees]
        within = trial.cells + (trial.widths.cumsum(axis=1) - trial.widths)[..., None]
        self._within = np.ascontiguousarray(within[self._trees].transpose(1, 0, 2), np.int32)
        self._columns = trial.columns[self._trees].T.ravel()

    def __call__(self, bins: Bins, leaves: AnyArray) -> NDArray[np.int32]:
        """Give each row's cells, from its leaves in the growing trees."""
        tried, trees, width = self._within.shape
        places = self._within.take(bins.take(self._columns, axis=1) + width * np.arange(tried * trees))
        by_column = places.reshape(len(bins), tried, trees)
        by_column += self._starts.take(leaves.take(self._trees, axis=1))[:, None]
        return np.asarray(places)


@record
class Proposals:
    """Draws the columns and cuts to try, by what the schema says of them and what they have gained so far.

    Attributes
    ----------
    is_ordered, has_gaps
        Which columns are numbers, and which of those have missing cells.
    chances
        Of shape (columns, bins): the chance, before any gain is known, that a number's bin starts a cell, or that a
        category's bin has a cell of its own.
    fineness
        In that shape: how many of its column's cuts come before each, from the median to the finest.
    gains
        In that shape: the recent gains of the splits at each cut and near it.
    merits
        For each column, how its recent gains compare with the others'.
    """

    is_ordered: Booleans
    has_gaps: Booleans
    chances: Floats
    fineness: NDArray[np.uint8]
    gains: Floats
    merits: Floats

    @staticmethod
    def of(schema: Schema) -> "Proposals":
        """Start from the schema alone."""
        counts = bin_counts(schema)
        chances = np.zeros((len(counts), counts.max(initial=2)))
        fineness: AnyArray = np.zeros(chances.shape, np.uint8)
        # By square roots, so that a frequent value does not starve the cuts in a long tail.
        for own, own_fineness, numeric in zip(chances, fineness, schema.numeric, strict=False):
            spans = np.sqrt(np.maximum(np.diff(numeric.ranks), TINY))
            own[2 : 2 + len(spans)], own_fineness[2 : 2 + len(spans)] = spans, _coarse_to_fine(spans)
        for own, categorical in zip(chances[len(schema.numeric) :], schema.categorical, strict=True):
            held = np.array([categorical.other, categorical.missing, *categorical.counts])
            own[: len(held)] = np.sqrt(np.maximum(held, 0))
        is_ordered = np.arange(len(counts)) < len(schema.numeric)
        has_gaps = np.array([column.missing > 0 for column in schema.numeric] + [False] * len(schema.categorical), bool)
        return Proposals(
            is_ordered, has_gaps, _shares(chances), fineness, np.zeros(chances.shape), np.ones(len(counts))
        )

    @property
    def can_split(self) -> Booleans:
        """Which columns have two cells or more."""
        return np.asarray((np.count_nonzero(self.chances, axis=1) > ~self.is_ordered) | self.has_gaps)

    def draw(
        self, cuts: Integers, tried: int, grid: float, generator: np.random.Generator
    ) -> tuple[Integers, NDArray[np.uint8], Integers]:
        """Draw the `columns`, `cells` and `widths` of a trial.

        Parameters
        ----------
        cuts
            For each growing tree, the most cuts in a column.
        tried
            How many columns each tree tries.
        grid
            Only so many of a number's cuts may be drawn, or more in proportion to its merit.
        generator
            Makes the draws.
        """
        can_split = self.can_split
        chances = (1 - EXPLORED) * _shares(self.merits * can_split) + EXPLORED * _shares(1.0 * can_split)
        columns = _lots(np.tile(chances, (len(cuts), 1)), generator).argsort(axis=1)[:, : min(tried, can_split.sum())]

        is_open = self.fineness[columns] < np.maximum(grid * self.merits[columns], COARSEST_GRID)[..., None]
        chances = _shares(self.chances[columns] * is_open) + GAINED_CUTS * _shares(self.gains[columns] * is_open)
        lots = _lots(chances, generator)
        # One of a category's levels must stay in the first cell.
        count = np.minimum(cuts[:, None], np.count_nonzero(chances, axis=-1) - ~self.is_ordered[columns])
        is_drawn = lots < np.take_along_axis(np.sort(lots), count[..., None], axis=-1)
        is_drawn[..., 1] |= self.has_gaps[columns]
        cells = is_drawn.cumsum(axis=-1, dtype=np.uint8) * (is_drawn | self.is_ordered[columns][..., None])
        return columns, cells, 1 + is_drawn.sum(axis=-1)

    def taught(self, trial: Trial, splits: "Splits") -> "Proposals":
        """Take in what a trial found."""
        columns = len(self.merits)
        tries = np.bincount(trial.columns[np.unique(trial.trees)].ravel(), minlength=columns)
        gained = np.bincount(trial.columns[trial.trees].ravel(), splits.gains_by_column.ravel(), columns)
        latest = _shares(np.sqrt(gained / np.maximum(tries, 1))) * np.count_nonzero(tries)
        merits = np.where(tries > 0, MEMORY * self.merits + (1 - MEMORY) * latest, self.merits)

        split, cut = np.nonzero(np.diff(splits.turns, axis=1) & self.is_ordered[splits.columns, None])
        near = np.clip(cut[:, None] + 1 + np.arange(-2, 3), 0, self.gains.shape[1] - 1)
        gains = MEMORY * self.gains
        np.add.at(gains, (splits.columns[split, None], near), splits.gains[split, None] * NEARBY)
        return replace(self, gains=gains * (self.chances > 0), merits=merits)


@dataclass(frozen=True)
class Splits:
    """The splits that a trial found.

    Attributes
    ----------
    parents, columns, turns
        The leaves to split, the column of each, and which of its bins go right.
    gains
        About each split's chi-squared statistic.
    weights
        The summed weights of each split's left and right rows.
    gains_by_column
        For each of the trial's leaves and columns, how far its best gain passed the least.
    """

    parents: Integers
    columns: Integers
    turns: Booleans
    gains: Floats
    weights: Floats
    gains_by_column: Floats


def least_weight(noise: float) -> float:
    """Give what each side of a split must weigh, if a tally has this noise."""
    return 2 + 0.3 * noise


def best_splits(trial: Trial, total: Floats, known: Proposals, noise: float, variance: float) -> Splits:
    """Choose each leaf's best split, if it has one that gains enough.

    Parameters
    ----------
    trial, total
        What was tried, and its tally over all sites, of shape (cells, 1 + outputs) with the weights first.
    known
        Says which columns are ordered.
    noise
        The standard deviation on each entry of the total.
    variance
        That of a residual of unit weight.
    """
    if not len(trial.leaves):
        none = np.zeros(0, np.int64)
        return Splits(
            none, none, np.zeros((0, trial.cells.shape[-1]), bool), np.zeros(0), np.zeros((0, 2)), np.zeros(0)
        )
    columns, widths = trial.columns[trial.trees], trial.widths[trial.trees]
    counts = np.arange(1, widths.max() + 1)
    is_cell = counts <= widths[..., None]
    weights, residuals, whole = _centred(total, is_cell)
    orders = _orders(weights, residuals, is_cell, known.has_gaps[columns], noise)

    # Each order, cut after each of its cells. The axes are orders, leaves, columns and cuts.
    cells = orders + len(counts) * np.arange(widths.size).reshape(*widths.shape, 1)
    left = weights.take(cells).cumsum(axis=-1)
    right = whole[:, None, None] - left
    squares = sum(np.square(own.take(cells).cumsum(axis=-1)) for own in residuals)
    added = noise**2 * np.maximum(counts * (1 - counts / widths[..., None]), 0)  # the noise's variance on a side's sum
    information = np.maximum(left * right, 0) / whole[:, None, None]
    gains = (squares - len(residuals) * added / 2) / (variance * (information + PENALTY) + added)
    gains[0] -= (np.where(known.is_ordered[columns], *SORTING_PRICES) * (widths - 2))[..., None]
    gains[1:, ~known.is_ordered[columns]] = -np.inf
    gains[(np.minimum(left, right) < least_weight(noise)) | (counts >= widths[..., None])] = -np.inf

    by_column = gains.max(axis=(0, 3))
    excess = np.maximum(by_column - LEAST_GAIN, 0)
    leaves = np.flatnonzero(by_column.max(axis=1) > np.where(trial.is_root, -np.inf, LEAST_GAIN))
    by_leaf = gains.swapaxes(0, 1)[leaves].reshape(len(leaves), gains[:, 0].size)
    order, column, cut = np.unravel_index(by_leaf.argmax(axis=1), gains[:, 0].shape)
    goes_right = orders[order, leaves, column].argsort(axis=1) > cut[:, None]
    turns = np.take_along_axis(goes_right, trial.cells[trial.trees[leaves], column].astype(np.intp), axis=1)
    best = order, leaves, column, cut
    sides = np.column_stack([left[best], right[best]])
    return Splits(trial.leaves[leaves], columns[leaves, column], turns, np.maximum(gains[best], 0), sides, excess)


def _centred(total: Floats, is_cell: Booleans) -> tuple[Floats, Floats, Floats]:
    """The cells' weights, their residuals beyond their leaf's mean with the outputs first, and the leaves' weights.

    Each column's cells add up to the same total of their leaf. Making them agree takes some of the noise out.
    """
    sums = np.zeros((total.shape[1], *is_cell.shape))
    sums[:, is_cell] = total.T
    by_column, precisions = sums.sum(axis=-1), 1 / is_cell.sum(axis=-1)
    whole = (by_column * _shares(precisions)).sum(axis=-1, keepdims=True)
    sums += ((whole - by_column) * precisions)[..., None] * is_cell
    weight = np.maximum(whole[0], TINY)
    return sums[0], sums[1:] - (whole[1:] / weight)[..., None] * sums[0], weight[:, 0]


def _orders(weights: Floats, residuals: Floats, is_cell: Booleans, has_gaps: Booleans, noise: float) -> Integers:
    """The orders in which cells may be parted, as (orders, leaves, columns, cells).

    The first sorts the cells by the step that each asks of the output in which they differ most. It suits categories,
    and finds a spike within a number. The others keep a number's order, with its missing cells first or last.
    """
    outputs = np.square(residuals).sum(axis=-1).argmax(axis=0)
    steps = np.take_along_axis(residuals, outputs[None, ..., None], axis=0)[0]
    keys = np.empty((2 + has_gaps.any(), *weights.shape))
    keys[0], keys[1:] = steps / (np.maximum(weights, 0) + PENALTY + noise), np.arange(weights.shape[-1])
    keys[2:, has_gaps, 0] = weights.shape[-1]
    return np.where(is_cell, keys, np.inf).argsort(axis=-1, kind="stable")


def _coarse_to_fine(spans: Floats) -> Integers:
    """Rank cuts so that the first few, however many, are spread evenly: the middle, then the quarters, and so on."""
    ends = spans.cumsum()
    first = np.full(len(spans), len(_HALVINGS))
    if len(spans):
        np.minimum.at(first, ends.searchsorted(ends[-1] * _HALVINGS), np.arange(len(_HALVINGS)))
    return first.argsort(kind="stable").argsort()


def _shares(weights: AnyArray) -> Floats:
    """Weights over their sum along the last axis, or zeros."""
    return np.asarray(weights / np.maximum(weights.sum(axis=-1, keepdims=True), TINY))


def _lots(chances: Floats, generator: np.random.Generator) -> Floats:
    """Random numbers whose least few, along the last axis, are a draw by these chances without replacement."""
    lots = np.full(chances.shape, np.inf)
    return np.asarray(np.divide(generator.standard_exponential(chances.shape), chances, out=lots, where=chances > 0))
