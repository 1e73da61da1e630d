"""What the sites learn without labels: the population, one codebook (Algorithm 1), and a basis of features."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import CHUNK_ROWS, input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput, suggestion
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.features import (
    Beliefs,
    CellCodebook,
    FeatureMap,
    cell_sums,
    memberships,
    nearest,
    raw_features,
    squeeze_tails,
)
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.models.smudc.uncertainty import Population, Readings, population_sums, read
from hedgerow.numerics.sums import add_up, gram_triangle, symmetric
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Integers, record

LLOYD_STEPS = 4  # each takes two rounds
FIRST_SPREAD = 0.5  # a cell's centre varies less than a row does
MOST_FEATURES = 512
MOST_HESSIAN_ENTRIES = 2**22  # in one fit, over all its pairs
NEGLIGIBLE = 1e-7  # of the largest eigenvalue


class CellRule(NamedTuple):
    """How many cells a codebook has, and how far their variances are trusted.

    Attributes
    ----------
    most
        The cells of a large table.
    rows_each
        The rows that a small table must have for each cell.
    pseudo_rows
        What the variances of all the cells together are worth, against a cell's own rows.
    roundness
        How far those are drawn towards one variance for all the inputs.
    """

    most: int
    rows_each: int
    pseudo_rows: float
    roundness: float


PAPER_CELLS = CellRule(most=30, rows_each=10, pseudo_rows=10, roundness=0.0)
DEFAULT_CELLS = CellRule(most=200, rows_each=6, pseudo_rows=30, roundness=0.5)  # smaller cells need more help


def column_deviations(schema: Schema, settings: SMUDCSettings) -> Floats:
    """Each numeric column's deviation, from `sd` or else from the noise level."""
    deviations = np.array([settings.noise_level * (column.high - column.low) / 4 for column in schema.numeric])
    places = {name_key(column.name): place for place, column in enumerate(schema.numeric)}
    left_out = set(map(name_key, schema.left_out))
    for name, deviation in settings.column_deviations:
        if name_key(name) in places:
            deviations[places[name_key(name)]] = deviation
        elif name_key(name) not in left_out:
            hint = suggestion(name, [column.name for column in schema.numeric]) or " Remove that entry."
            raise BadInput(f"The key 'sd' names {name!r}, which is not a column of numbers that the model reads.{hint}")
    return deviations


def count_centres(schema: Schema, settings: SMUDCSettings) -> int:
    """The most cells that the codebook will have."""
    usual = PAPER_CELLS if settings.preset == "paper" else DEFAULT_CELLS
    centres = settings.centres or min(usual.most, schema.rows // usual.rows_each)
    if schema.most_features is not None:
        centres = min(centres, (schema.most_features - len(input_names(schema)) - 1) // settings.scales)
    return max(centres, 1)


def agree_beliefs(site: Site, task: Task, settings: SMUDCSettings) -> Beliefs:
    """Finds the inputs' mean and their covariance without noise, in one sum."""
    deviations = column_deviations(task.schema, settings)
    sums = site.sum(
        Release("population", "moments"),
        lambda: add_up(population_sums(read(task.schema, part, deviations)) for _, part in task.rows.chunks()),
    )
    return Beliefs(deviations, Population.from_sums(*sums), published=settings.preset == "paper")


def local_readings(site: Site, task: Task, beliefs: Beliefs) -> list[tuple[slice, Readings]]:
    """This site's rows as Gaussians, chunk by chunk."""
    return site.cached(
        ("smudc readings", task.variant),
        lambda: [(place, beliefs.about(task.schema, part)) for place, part in task.rows.chunks(CHUNK_ROWS)],
    )


def agree_codebook(site: Site, task: Task, settings: SMUDCSettings, beliefs: Beliefs) -> CellCodebook:
    """Lloyd's algorithm from synthetic centres.

    Each step first counts the cells and drops the thin ones, since the sum over a cell of one row would be that row.
    """
    wanted, least = count_centres(task.schema, settings), settings.min_category_count

    def count(centres: Floats) -> Integers:
        cells = np.concatenate([nearest(centres, part.values) for _, part in local_readings(site, task, beliefs)])
        if task.groups is not None:
            cells = np.unique(np.column_stack([task.groups.view(np.int64), cells]), axis=0)[:, 1]
        return np.bincount(cells, minlength=len(centres))

    def sums(centres: Floats) -> tuple[Floats, Floats, Floats]:
        parts = (part for _, part in local_readings(site, task, beliefs))
        # The paper's cells hold their rows' noise (eq 14). The default's kernels add it row by row instead.
        return add_up(
            cell_sums(centres, part if beliefs.published else Readings(part.values, np.zeros(part.values.shape)))
            for part in parts
        )

    def step(number: int, previous: CellCodebook | None) -> CellCodebook:
        rng = np.random.default_rng([settings.seed, number])
        if previous is None:
            drawn = beliefs.population.draw(wanted, FIRST_SPREAD, rng)
            centres = drawn if beliefs.published else squeeze_tails(task.schema, Readings(drawn, 0 * drawn)).values
        else:
            centres = previous.split(wanted, least, rng)
        counts = site.sum(Release("cell counts", "counts"), lambda: count(centres))
        kept = centres[counts >= least] if counts.max() >= least else centres[:1]
        return CellCodebook.from_sums(*site.sum(Release("cell sums", "moments"), lambda: sums(kept)))

    codebook = site.shared(step, 0, None)
    for number in range(1, LLOYD_STEPS):
        codebook = site.shared(step, number, codebook)
    usual = PAPER_CELLS if beliefs.published else DEFAULT_CELLS
    return codebook.shrunk(usual.pseudo_rows, usual.roundness)


@record
class FeatureSpace:
    """The features that all the fits share. The default's are uncorrelated within cells.

    Attributes
    ----------
    feature_map
        What makes them.
    variances
        Each one's variance.
    within_cells
        The part of that variance that lies within cells.
    """

    feature_map: FeatureMap
    variances: Floats
    within_cells: Floats


def most_features(schema: Schema) -> int:
    """How many features the default keeps, so that the pairs' matrices fit their budget.

    Each class has a Gram matrix of its own, so a cap on features for each row applies to the rarest class's rows.
    """
    most = min(MOST_FEATURES, math.isqrt(2 * MOST_HESSIAN_ENTRIES // max(Pairs.of(schema).count, 1)))
    if schema.most_features is None:
        return most
    rarest = min(target.counts.min() / target.labelled for target in schema.targets)
    return max(min(most, int(rarest * schema.most_features) - 1), 1)


def most_kernel_axes(cells: int) -> int:
    """How many of the kernels' principal axes are kept. They overlap so much that the others hardly vary."""
    return 64 + cells // 2


def agree_space(site: Site, task: Task, settings: SMUDCSettings) -> FeatureSpace:
    """Agrees the population, the codebook, and a basis for the codebook's features."""
    beliefs = site.shared(agree_beliefs, site, task, settings)
    codebook = site.shared(agree_codebook, site, task, settings, beliefs)

    def moments(readings: Readings) -> tuple[Floats, Floats]:
        raw = raw_features(codebook, settings.scales, readings)
        return gram_triangle(raw), memberships(codebook, readings, beliefs.published).T @ raw

    triangle, by_cell = site.sum(
        Release("feature moments", "moments"),
        lambda: add_up(moments(part) for _, part in local_readings(site, task, beliefs)),
    )
    gram = symmetric(triangle)
    rows, kernels = gram[-1, -1], settings.scales * len(codebook.counts)
    mean = gram[-1, :-1] / rows
    covariance = gram[:-1, :-1] / rows - np.outer(mean, mean)
    within = (gram - by_cell.T @ (by_cell / np.maximum(by_cell[:, -1:], 1e-6)))[:-1, :-1] / rows
    if beliefs.published:
        axes = np.eye(len(mean), kernels)
    else:
        axes = _balanced_axes(covariance, kernels, len(codebook.counts), most_features(task.schema))
        axes = _diagonalising(axes, within)
    basis = block_diag(axes, [1.0])
    basis[-1, :-1] = -mean @ axes
    variances, within_cells = (np.maximum((axes * (matrix @ axes)).sum(axis=0), 0) for matrix in (covariance, within))
    return FeatureSpace(FeatureMap(beliefs, codebook, basis), variances, within_cells)


def _balanced_axes(covariance: Floats, kernels: int, cells: int, most: int) -> Floats:
    """Give the kernels and the inputs equal variance, and keep the principal axes of the two together.

    A penalty on the weights of overlapping kernels squares the spectrum of a kernel machine, and so smooths too much.
    Dividing each of their axes by the fourth root of its variance undoes that.
    """
    spectrum, kernel_axes = _principal(covariance[:kernels, :kernels], most_kernel_axes(cells))
    kernel_axes = kernel_axes / np.sqrt(np.sqrt(spectrum) * np.sqrt(spectrum).sum())
    inputs = covariance[kernels:, kernels:]
    axes: Floats = block_diag(kernel_axes, np.eye(len(inputs)) / np.sqrt(max(np.trace(inputs), 1e-6)))
    return axes @ _principal(axes.T @ covariance @ axes, most)[1]


def _diagonalising(axes: Floats, within: Floats) -> Floats:
    """Rotate the axes so that `within` is diagonal.

    Every site must find the same ones, whatever its LAPACK. So a fixed pattern breaks ties and settles the signs.
    """
    pattern = np.cos(np.arange(len(axes)))
    tie_break = (axes.T * pattern) @ axes / max((axes**2).sum(), 1.0)
    rotated = axes @ np.linalg.eigh(axes.T @ within @ axes + 1e-6 * tie_break)[1]
    signed: Floats = rotated * np.where(pattern @ rotated < 0, -1, 1)
    return signed


def _principal(covariance: Floats, most: int) -> tuple[Floats, Floats]:
    spectrum, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(spectrum > max(NEGLIGIBLE * spectrum[-1], 1e-10))[-most:]
    return spectrum[kept], axes[:, kept]
