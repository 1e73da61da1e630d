"""Finds the centres of the head's neighbourhoods by Lloyd's algorithm, from noisy sums that read no label."""

from functools import partial

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import Clipping, within
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.tabfedsl.head import made_up_rows
from hedgerow.models.tabfedsl.neighbourhoods import (
    MOST_AXES,
    Neighbourhoods,
    closeness,
    clustered_inputs,
    graph_coordinates,
    principal_axes,
)
from hedgerow.outcomes.task import Task
from hedgerow.regression.covariance import agree_covariance
from hedgerow.storage.records import Floats

MOVING_STEPS, SETTLING_STEPS = 4, 2  # after each of the first kind, the centres of thin cells move to crowded ones
FIRST_SPREAD, SPLIT_SPREAD = 0.5, 0.05  # of a new centre, in the length of a typical row
THIN_SHARE = 1 / 3  # of the average cell's rows
DAMPING_ROWS = 10  # a cell with fewer moves its centre only part of the way, so that no centre is one row
POINTS_AT_A_TIME = 256


def agree_neighbourhoods(
    site: Site, task: Task, clipping: Clipping, count: int, width: int, seed: int
) -> Neighbourhoods:
    """Agrees so many centres, and at most `width` coordinates for them."""
    mean, axes = site.shared(_agree_axes, site, task, clipping, seed)
    steps, entry = MOVING_STEPS + SETTLING_STEPS, axes.shape[1] ** -0.5
    release = clipping.of_entries("cell sums", entry, steps)

    def points() -> Floats:
        return np.vstack([(clustered_inputs(task.schema, rows) - mean) @ axes for _, rows in task.rows.chunks()])

    def step(number: int, centres: Floats) -> Floats:
        sums, sizes = site.sum(
            release, lambda: _cell_sums(site.cached("tabfedsl points", points), centres, clipping.shares, entry)
        )
        sizes = np.maximum(sizes / entry, 0).round(6)
        centres = centres + sums / np.maximum(sizes, max(DAMPING_ROWS, 2 * site.noise(release) / entry))[:, None]
        thin = np.flatnonzero(sizes < THIN_SHARE * sizes.mean())
        if number < MOVING_STEPS and len(thin):
            generator = np.random.default_rng([seed, number])
            crowded = generator.choice(count, len(thin), p=sizes**2 / (sizes**2).sum())
            centres[thin] = centres[crowded] + generator.normal(0, SPLIT_SPREAD * entry, centres[thin].shape)
        return np.asarray(centres)

    centres = np.random.default_rng([seed, steps]).normal(0, FIRST_SPREAD * entry, (count, axes.shape[1]))
    for number in range(steps):
        centres = site.shared(step, number, centres)
    return Neighbourhoods(mean, axes, centres, graph_coordinates(centres, width))


def cost_of_neighbourhoods(schema: Schema, count: int) -> Cost:
    """Gives an upper bound of what `agree_neighbourhoods` takes."""
    inputs = clustered_inputs(schema, made_up_rows(schema, 0)).shape[1]
    messages = [(inputs + 1) * (inputs + 2) // 2]
    messages += [count * (min(inputs, MOST_AXES) + 1)] * (MOVING_STEPS + SETTLING_STEPS)
    return Cost(len(messages), 8 * sum(messages), 8 * max(messages))


def _agree_axes(site: Site, task: Task, clipping: Clipping, seed: int) -> tuple[Floats, Floats]:
    """The inputs' mean and principal axes."""
    read = partial(clustered_inputs, task.schema)
    found = agree_covariance(site, task, clipping, read, read(made_up_rows(task.schema, seed)).astype(np.float64))
    return found.mean, principal_axes(found.matrix, found.edge)


def _cell_sums(points: Floats, centres: Floats, shares: Floats, entry: float) -> tuple[Floats, Floats]:
    """For each centre, the summed gaps of the points that are nearest to it, and `entry` for each of those."""
    parts = np.array_split(points, 1 + len(points) // POINTS_AT_A_TIME)
    cells = np.concatenate([closeness(part, centres).argmax(axis=1) for part in parts])
    gaps, sums = points - centres[cells], np.zeros_like(centres)
    np.add.at(sums, cells, gaps * (shares * within(np.linalg.norm(gaps, axis=1), 1))[:, None])
    return sums, np.asarray(entry * np.bincount(cells, shares, len(centres)), np.float64)
