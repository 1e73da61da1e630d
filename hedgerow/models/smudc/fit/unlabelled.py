"""What the sites learn without labels: the population, one codebook (Algorithm 1), and a basis of features."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import CHUNK_ROWS, Rows, input_names
from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.errors import BadInput, suggestion
from hedgerow.exchange.clipping import Clipping, Units, flattened
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.features import (
    Beliefs,
    CellCodebook,
    FeatureMap,
    cell_terms,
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
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

LLOYD_STEPS = 4  # each takes two rounds
FIRST_SPREAD = 0.5  # a cell's centre varies less than a row does
LEAST_ENTRY = 0.3  # that the noise is scaled to, in a table whose inputs hardly vary
PSEUDO_ROWS_PER_NOISE = 5.0  # a noisy cell's variances need more help from the others'
MADE_UP_ROWS = 256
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


def agree_beliefs(site: Site, task: Task, clipping: Clipping, settings: SMUDCSettings) -> Beliefs:
    """Finds the inputs' mean and their covariance without the readings' errors, in one sum."""
    schema, deviations = task.schema, column_deviations(task.schema, settings)
    typical = math.sqrt(len(schema.numeric) + len(schema.categorical))

    def sums(place: slice, rows: Rows) -> tuple[Floats, Floats, Floats, Floats]:
        readings = read(schema, rows, deviations)
        return population_sums(readings, clipping.weights(np.linalg.norm(readings.values, axis=1) / typical, place))

    release = clipping.of_products("population", typical, len(input_names(schema)))
    totals = site.sum(release, lambda: add_up(sums(*chunk) for chunk in task.rows.chunks()))
    return Beliefs(deviations, Population.from_sums(*totals, site.noise(release)), published=settings.preset == "paper")


def local_readings(site: Site, task: Task, beliefs: Beliefs) -> list[tuple[slice, Readings]]:
    """This site's rows as Gaussians, chunk by chunk."""
    return site.cached(
        "smudc readings",
        lambda: [(place, beliefs.about(task.schema, part)) for place, part in task.rows.chunks(CHUNK_ROWS)],
    )


def agree_codebook(
    site: Site, task: Task, clipping: Clipping, settings: SMUDCSettings, beliefs: Beliefs
) -> CellCodebook:
    """Lloyd's algorithm from synthetic centres.

    Each step first counts the cells and drops the thin ones, whose sums would be little but noise.
    """
    wanted, variances = count_centres(task.schema, settings), np.diag(np.linalg.inv(beliefs.population.precision))
    entry = math.sqrt(max(variances.mean(), LEAST_ENTRY**2))
    typical = entry * math.sqrt(len(variances) * (1 + 3 * entry**2))  # of the gaps, and of their squares
    of_counts = Release("cell counts", "counts", per_row=1, repeats=LLOYD_STEPS)
    of_sums = clipping.of_entries("cell sums", entry, LLOYD_STEPS)

    def is_large(counts: AnyArray) -> Booleans:
        return Floor(settings.min_category_count).is_large(counts, site.noise(of_counts))

    def count(centres: Floats) -> Integers:
        cells = np.concatenate([nearest(centres, part.values) for _, part in local_readings(site, task, beliefs)])
        return count_units(cells, len(centres), task.groups)

    def sums(centres: Floats, place: slice, part: Readings) -> tuple[Floats, Floats]:
        # The paper's cells hold their rows' errors (eq 14). The default's kernels add them row by row instead.
        members, terms = cell_terms(centres, part if beliefs.published else Readings(part.values, 0 * part.values))
        members *= clipping.weights(np.linalg.norm(terms, axis=1) / typical, place)
        return entry * members.sum(axis=1), members @ terms

    def step(number: int, previous: CellCodebook | None) -> CellCodebook:
        rng = np.random.default_rng([settings.seed, number])
        if previous is None:
            drawn = beliefs.population.draw(wanted, FIRST_SPREAD, rng)
            centres = drawn if beliefs.published else squeeze_tails(task.schema, Readings(drawn, 0 * drawn)).values
        else:
            centres = previous.split(wanted, is_large, rng)
        large = is_large(site.sum(of_counts, lambda: count(centres)))
        kept = centres[large] if large.any() else centres[:1]
        counts, totals = site.sum(
            of_sums, lambda: add_up(sums(kept, *chunk) for chunk in local_readings(site, task, beliefs))
        )
        return CellCodebook.from_sums(kept, np.round(counts / entry, 6), totals, site.noise(of_sums) / entry)

    codebook = site.shared(step, 0, None)
    for number in range(1, LLOYD_STEPS):
        codebook = site.shared(step, number, codebook)
    usual = PAPER_CELLS if beliefs.published else DEFAULT_CELLS
    return codebook.shrunk(usual.pseudo_rows + PSEUDO_ROWS_PER_NOISE * site.noise(of_sums) / entry, usual.roundness)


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

    @property
    def length(self) -> float:
        """The length of a typical row's features."""
        return math.sqrt(max(self.variances.sum(), LEAST_ENTRY**2))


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


def agree_space(site: Site, task: Task, clipping: Clipping, settings: SMUDCSettings) -> FeatureSpace:
    """Agrees the population, the codebook, and a basis for the codebook's features."""
    beliefs = site.shared(agree_beliefs, site, task, clipping, settings)
    codebook = site.shared(agree_codebook, site, task, clipping, settings, beliefs)
    mean, covariance, within = _feature_moments(site, task, clipping, settings, beliefs, codebook)
    kernels = settings.scales * len(codebook.counts)
    if beliefs.published:
        axes = np.eye(len(mean), kernels)
    else:
        axes = _balanced_axes(covariance, kernels, len(codebook.counts), most_features(task.schema))
        axes = _diagonalising(axes, within)
    basis = block_diag(axes, [1.0])
    basis[-1, :-1] = -mean @ axes
    variances, within_cells = (np.maximum((axes * (matrix @ axes)).sum(axis=0), 0) for matrix in (covariance, within))
    return FeatureSpace(FeatureMap(beliefs, codebook, basis), variances, within_cells)


def _feature_moments(
    site: Site, task: Task, clipping: Clipping, settings: SMUDCSettings, beliefs: Beliefs, codebook: CellCodebook
) -> tuple[Floats, Floats, Floats]:
    """The raw features' mean, their covariance, and the part of it that lies within cells."""

    def made_up_units() -> tuple[Floats, Floats]:
        rows = codebook.draw(MADE_UP_ROWS, np.random.default_rng(settings.seed))
        units = Units.of(
            raw_features(codebook, settings.scales, rows)[:, :-1].T, settings.scales * len(codebook.counts)
        )
        return units.centres, units.spreads

    units = Units(*site.shared(made_up_units))
    constant = len(units.centres) ** -0.5  # as large as a typical entry

    def moments(place: slice, readings: Readings) -> tuple[Floats, Floats]:
        features = units(raw_features(codebook, settings.scales, readings)[:, :-1].T).T
        roots = np.sqrt(clipping.weights(np.linalg.norm(features, axis=1), place))[:, None]
        weighted = np.hstack([features * roots, constant * roots])
        return gram_triangle(weighted), (memberships(codebook, readings, beliefs.published) * roots).T @ weighted / 2

    release = clipping.of_products("feature moments", 1.0, len(units.centres) + 1)
    triangle, halves = site.sum(release, lambda: add_up(moments(*part) for part in local_readings(site, task, beliefs)))
    gram, noise = symmetric(triangle), site.noise(release)
    sums, counts = 2 * halves[:, :-1], np.maximum(2 * halves[:, -1:] / constant, 1e-6 + 6 * noise / constant)
    # The constant's own square is too small to be read through the noise.
    rows = max(counts.sum(), 1.0) if noise else gram[-1, -1] / constant**2
    mean, scales = gram[-1, :-1] / constant / rows, np.outer(units.spreads, units.spreads) / rows
    covariance, within = (
        scales * flattened(gram[:-1, :-1] - between, noise)
        for between in (rows * np.outer(mean, mean), sums.T @ (sums / counts))
    )
    return units.centres + units.spreads * mean, covariance, within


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
