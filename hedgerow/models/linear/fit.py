"""Ridge regression of any outcome on the standardised columns, and what it costs.

As a baseline it rides on the rounds that another method spends, and fits no prediction intervals.
"""

from functools import partial

import numpy as np

from hedgerow.data.encoding import input_columns, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.linear.predictor import LinearPredictor
from hedgerow.models.linear.settings import LinearSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.features import Design
from hedgerow.regression.ridge import cost_of_ridge, fit_ridge
from hedgerow.storage.records import Booleans

MOST_INPUTS = 2048  # a Gram matrix of this width is a message of 17 MB
MOST_STEPS = 10  # more would each need more noise, and a linear model has settled by then


def fit(site: Site, task: Task, settings: LinearSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fit the baseline to the rows of each mask."""
    return fit_linear(site, task, trainings, settings.exchanges, as_baseline=True)


def cost(schema: Schema, settings: LinearSettings, fits: int) -> Cost:
    """Forecast the cost of that many fits of the baseline."""
    return cost_of_linear(schema, fits, settings.exchanges, as_baseline=True)


def fit_linear(site: Site, task: Task, trainings: list[Booleans], most_sums: int, as_baseline: bool) -> list[Predictor]:
    """Fit a ridge regression of each target across the sites.

    Parameters
    ----------
    site, task
        This site, and its rows.
    trainings
        For each fit, the mask of the rows whose labels it may use.
    most_sums
        The most sums that the fits may take, one after another. They always take a first step.
    as_baseline
        Whether the fits are only compared with another method's, and never saved.

    Returns
    -------
    list of Predictor
        One for each mask, which is the same at every site.
    """
    design = site.cached("linear design", partial(_design, task.schema))
    fits = fit_ridge(site, task, trainings, design, _steps(task.schema, most_sums, as_baseline), not as_baseline)
    return [
        LinearPredictor(scores, max(score.sums for score in scores), all(score.converged for score in scores))
        for scores in fits
    ]


def cost_of_linear(schema: Schema, fits: int, most_sums: int, as_baseline: bool) -> Cost:
    """Forecast the most that `fit_linear` takes for that many fits.

    Raises
    ------
    BadInput
        If the table is too wide.
    """
    return cost_of_ridge(schema, check_width(schema), fits, _steps(schema, most_sums, as_baseline), not as_baseline)


def check_width(schema: Schema) -> int:
    """Count a schema's standardised inputs, and refuse more than a linear model takes with its intercept."""
    inputs = len(input_names(schema))
    if inputs + 1 > MOST_INPUTS:
        raise BadInput(
            f"The columns and their categories make {inputs + 1:,} inputs, and glm takes at most {MOST_INPUTS:,}. "
            "Leave some out with --ignore, or use another method."
        )
    return inputs


def _design(schema: Schema) -> Design:
    columns = np.unique(input_columns(schema), return_inverse=True)[1]
    return Design("linear model", partial(standardise, schema), (len(columns),), columns=columns)


def _steps(schema: Schema, most_sums: int, as_baseline: bool) -> int:
    """The sums that are left for the gradients."""
    others = cost_of_ridge(schema, 0, 1, steps=1, with_intervals=not as_baseline).rounds - 1
    return min(max(most_sums - others, 1), MOST_STEPS)
