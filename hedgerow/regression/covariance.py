"""The mean and covariance of some inputs over every site's rows, labelled or not, from one noisy sum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import add_up, gram_triangle, symmetric
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Floats


class Covariance(NamedTuple):
    """The inputs' `mean` and covariance `matrix`, about how many `people` they rest on, and the noise's `edge`.

    The edge is the largest eigenvalue that the noise alone would give the matrix.
    """

    mean: Floats
    matrix: Floats
    people: float
    edge: float


def agree_covariance(
    site: Site, task: Task, clipping: Clipping, inputs_of: Callable[[Rows], AnyArray], made_up: Floats
) -> Covariance:
    """Sum the products of some inputs, in one round. No label is read.

    Parameters
    ----------
    site, task, clipping
        This site, its rows, and how much each may add.
    inputs_of
        Gives the inputs of some rows, as (rows, inputs).
    made_up
        The inputs of rows that follow from the schema alone. They say how long a typical row is.
    """
    guess, length = made_up.mean(axis=0), math.sqrt(made_up.var(axis=0).sum() + 1e-9)
    constant = len(guess) ** -0.5  # as large as a typical entry

    def term(place: slice, rows: Rows) -> Floats:
        inputs = (inputs_of(rows) - guess) / length
        roots = np.sqrt(clipping.weights(np.linalg.norm(inputs, axis=1), place))[:, None]
        return gram_triangle(np.hstack([inputs * roots, constant * roots]))

    release = clipping.of_products("input moments", 1.0, len(guess) + 1)
    gram = symmetric(site.sum(release, lambda: add_up(term(*chunk) for chunk in task.rows.chunks())))
    rows = max(gram[-1, -1], site.noise(release), 1e-9) / constant**2
    shift = length * gram[-1, :-1] / constant / rows
    matrix = length**2 * gram[:-1, :-1] / rows - np.outer(shift, shift)
    edge = 2 * length**2 * site.noise(release) / rows * math.sqrt(len(guess))
    return Covariance(guess + shift, matrix, rows / clipping.person_rows, edge)
