"""What the sites learn without labels: the population, and one codebook (Algorithm 1, on exact sums)."""

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import CHUNK_ROWS
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput, suggestion
from hedgerow.methods.site import Site
from hedgerow.methods.smudc.totals import add_up
from hedgerow.methods.task import Task
from hedgerow.models.smudc.codebook import Codebook, cell_sums, nearest
from hedgerow.models.smudc.features import Beliefs, squeeze_tails
from hedgerow.models.smudc.population import Population, population_sums
from hedgerow.models.smudc.readings import Readings, read
from hedgerow.records import Floats, Integers
from hedgerow.settings.smudc import SMUDCSettings

LLOYD_STEPS = 4
FIRST_SPREAD = 0.5  # a cell's centre varies less than a row does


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
    most, rows_each = (30, 10) if settings.preset == "paper" else (200, 6)
    return settings.centres or max(1, min(most, schema.rows // rows_each))


def agree_beliefs(site: Site, task: Task, settings: SMUDCSettings) -> Beliefs:
    """One sum gives the inputs' mean and noise-corrected covariance."""
    deviations = column_deviations(task.schema, settings)
    sums = site.sum(
        "population",
        lambda: add_up(population_sums(read(task.schema, part, deviations)) for _, part in task.rows.chunks()),
    )
    return Beliefs(deviations, Population.from_sums(*sums), published=settings.preset == "paper")


def local_readings(site: Site, task: Task, beliefs: Beliefs) -> list[tuple[slice, Readings]]:
    """This site's rows as Gaussians, chunk by chunk."""
    return site.cached(
        "smudc readings",
        lambda: [(place, beliefs.about(task.schema, part)) for place, part in task.rows.chunks(CHUNK_ROWS)],
    )


def agree_codebook(site: Site, task: Task, settings: SMUDCSettings, beliefs: Beliefs) -> Codebook:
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

    def step(number: int, previous: Codebook | None) -> Codebook:
        rng = np.random.default_rng([settings.seed, number])
        if previous is None:
            drawn = beliefs.population.draw(wanted, FIRST_SPREAD, rng)
            centres = drawn if beliefs.published else squeeze_tails(task.schema, Readings(drawn, 0 * drawn)).values
        else:
            centres = previous.split(wanted, least, rng)
        counts = site.sum("cell counts", lambda: count(centres))
        kept = centres[counts >= least] if counts.max() >= least else centres[:1]
        return Codebook.from_sums(*site.sum("cell sums", lambda: sums(kept)))

    codebook = site.shared(step, 0, None)
    for number in range(1, LLOYD_STEPS):
        codebook = site.shared(step, number, codebook)
    return codebook.shrunk(10, roundness=0.0) if beliefs.published else codebook.shrunk(30, roundness=0.5)
