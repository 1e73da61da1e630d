"""The features of a ridge regression, and what the sites agree of them before any label is read.

One sum gives their means and variances. The next is one Gram matrix for all targets and folds. Its noise is so large
that it can only guide the steps, and it does not decide where they end.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import person_weights, within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.regression.penalties import Layout
from hedgerow.regression.spectrum import Spectrum
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

CHUNK_CELLS = 2**19  # of features that are computed at a time
GRAM_ROWS, NOISY_GRAM_ROWS = 12_000, 48_000  # so many tell the covariance well enough to guide a step
LARGEST_FEATURES = 1.5  # a row's root mean square, in the sum of means and variances
LONGEST_ROW = 1.5  # in the Gram matrix, where the usual row has a length of 1
GRAM_PER_ROW = 0.25  # far more than a row adds to one entry, because it adds to so many
SMALL_CROWD, LARGE_CROWD = 300, 3000  # people. Between these the noise falls, as the other rows hide a row better.
INTERCEPT_VARIANCE = 0.5  # beyond that of the scores
CLASS_SIGNAL, OTHER_SIGNAL = 1.5, 0.4  # the variance of the scores that a linear model is expected to have


@dataclass(frozen=True)
class Design:
    """The features of a regression.

    Attributes
    ----------
    name
        A word for the ledger, which no other design of the run has.
    features
        Gives the features of some rows, as (rows, features). Each should have a mean square of about 1, or less.
    blocks
        The widths of the runs into which the features fall. Each run has a penalty of its own.
    shares
        How much each run is expected to explain before any label is read, beside the inputs of a linear model.
    columns
        For each feature, the number of the table's column that it reads alone, or -1. Each column has a penalty too.
    """

    name: str
    features: Callable[[Rows], AnyArray]
    blocks: tuple[int, ...]
    shares: tuple[float, ...] | None = None
    columns: Integers | None = None

    @property
    def width(self) -> int:
        """How many features it has, without the intercept."""
        return sum(self.blocks)

    def chunks(self, rows: Rows, chosen: Integers) -> Iterator[tuple[slice, Floats]]:
        """Give the features of the chosen rows a part at a time, with its place among them. None give an empty part."""
        size = max(CHUNK_CELLS // (self.width + 1), 256)
        for start in range(0, max(len(chosen), 1), size):
            part = slice(start, start + size)
            yield part, np.asarray(self.features(rows[chosen[part]]), np.float64)


def sampled(task: Task, share: float) -> Booleans:
    """Choose about this share of the rows by their values, so that the split between the sites does not matter.

    In a table of a few coarse columns that would leave out whole kinds of row, so there it goes by their places.
    """
    if share >= 1:
        return np.ones(len(task.rows), bool)
    if is_coarse(task.schema) and task.groups is None:
        return np.random.default_rng(task.seed).random(len(task.rows)) < share
    return np.asarray(task.hashes < share * 2.0**64)


def is_coarse(schema: Schema) -> bool:
    """Say whether the columns allow so few different rows that many must be equal."""
    values = [len(column.knots) for column in schema.numeric] + [len(column.levels) for column in schema.categorical]
    return math.prod(max(count, 1) for count in values) < GRAM_ROWS


def agree_layout(site: Site, task: Task, design: Design) -> tuple[Layout, float]:
    """Sum the features and their squares over a sample of all rows. It also gives the people in that sample."""
    release = Release(f"{design.name}, means", "moments", per_row=LARGEST_FEATURES, bound=bound_of(task, design.width))

    def term(features: Floats, weights: Floats) -> Floats:
        terms = np.column_stack([features, features**2 / 2, np.ones(len(features))])
        return np.asarray(weights * within(np.sqrt((terms**2).mean(axis=1)), LARGEST_FEATURES) @ terms)

    total = site.sum(release, lambda: add_up(term(*chunk) for chunk in _label_free(site, task, design)))
    people = max(float(total[-1]), site.noise(release), 1)
    means, halves = np.split(total[:-1] / people, 2)
    variances = np.maximum(2 * halves - means**2, 2 * site.noise(release) / people + 1e-6)
    blocks = np.repeat(np.arange(len(design.blocks)), design.blocks)
    shares = np.ones(len(design.blocks)) if design.shares is None else np.array(design.shares)
    signal = CLASS_SIGNAL if kind_of(task.schema).has_levels else OTHER_SIGNAL
    priors = signal * shares[blocks] / np.maximum(np.bincount(blocks, variances), 0.25)[blocks]
    columns = np.full(design.width, -1) if design.columns is None else design.columns
    return Layout(
        means=np.append(means, 0),
        variances=np.append(variances, 1),
        blocks=np.append(blocks, len(design.blocks)),
        columns=np.append(columns, -1),
        priors=np.append(priors, INTERCEPT_VARIANCE),
    ), people


def gram_scales(layout: Layout) -> Floats:
    """Give the factors under which each block has an equal part in a row's length, which is then about 1."""
    blocks = layout.blocks[:-1]
    return np.asarray(1 / np.sqrt(np.bincount(blocks, layout.variances[:-1])[blocks] * len(np.unique(blocks))))


def agree_spectrum(site: Site, task: Task, design: Design, layout: Layout, people: float) -> Spectrum:
    """Sum the Gram matrix of the same sample."""
    means, variances, scales = layout.means[:-1], layout.variances[:-1], gram_scales(layout)
    crowd = np.clip(people / SMALL_CROWD, 1, LARGE_CROWD / SMALL_CROWD)
    per_row = max(GRAM_PER_ROW / math.sqrt(crowd), LONGEST_ROW**2 / max(design.width, 1))
    release = Release(f"{design.name}, Gram matrix", "moments", per_row=per_row, bound=bound_of(task, 1))

    def term(features: Floats, weights: Floats) -> Floats:
        scaled = (features - means) * scales
        scaled *= (np.sqrt(weights) * within(np.linalg.norm(scaled, axis=1), LONGEST_ROW))[:, None]
        return np.asarray(matmul(scaled.T, scaled))

    chunks = partial(_label_free, site, task, design)
    total = site.sum(release, lambda: triangle_of(np.asarray(sum(term(*chunk) for chunk in chunks()))))
    return Spectrum.of(symmetric(total), site.noise(release), people, scales, variances)


def _label_free(site: Site, task: Task, design: Design) -> Iterator[tuple[Floats, Floats]]:
    """The features and weights of a sample of all rows, labelled or not."""
    enough = NOISY_GRAM_ROWS if site.noise(Release("rows", "counts", per_row=1)) else GRAM_ROWS
    rows = sampled(task, 1 if is_coarse(task.schema) else enough / max(task.schema.rows, 1))
    weights = person_weights(task.people, rows)[rows]
    return ((features, weights[part]) for part, features in design.chunks(task.rows, np.flatnonzero(rows)))


def bound_of(task: Task, entries: int) -> float:
    """Give the most that a site can add to one of so many entries, if a row's root mean square is a few at most."""
    return 4 * math.sqrt(2 * entries + 1) * max(task.schema.rows, 100)
