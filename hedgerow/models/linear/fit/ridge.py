"""Ridge regression of any outcome on the standardised columns, and what it costs.

As a baseline it rides on the rounds that another method spends, so it saves bytes: it fits no prediction intervals, and
sends large Hessians only where it cannot do without them. As a run's own model it saves rounds instead.
"""

from functools import partial

from hedgerow.data.encoding import input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.linear.fit.classes import cost_of_classes, fit_classes
from hedgerow.models.linear.fit.scores import cost_of_scores, fit_scores
from hedgerow.models.linear.predictor import LinearPredictor
from hedgerow.models.linear.settings import LinearSettings
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans

MOST_INPUTS = 2048  # a Gram matrix of this width is a message of 17 MB, for each fit that needs its own


def fit(site: Site, task: Task, settings: LinearSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fit the baseline to the rows of each mask."""
    return fit_ridge(site, task, trainings, settings.exchanges, as_baseline=True)


def cost(schema: Schema, settings: LinearSettings, fits: int) -> Cost:
    """Forecast the cost of that many fits of the baseline."""
    return cost_of_ridge(schema, fits, settings.exchanges, as_baseline=True)


def fit_ridge(site: Site, task: Task, trainings: list[Booleans], most_sums: int, as_baseline: bool) -> list[Predictor]:
    """Fit a ridge regression of each target across the sites.

    Parameters
    ----------
    site, task
        This site, and its rows.
    trainings
        For each fit, the mask of the rows whose labels it may use.
    most_sums
        The most sums that the fits may take, one after another.
    as_baseline
        Whether the fits are only compared with another method's, and never saved.

    Returns
    -------
    list of Predictor
        One for each mask, which is the same at every site.
    """
    if kind_of(task.schema).has_levels:
        return list(fit_classes(site, task, trainings, most_sums, as_baseline))
    features, blocks = partial(standardise, task.schema), (len(input_names(task.schema)),)
    fits = fit_scores(site, task, trainings, features, most_sums, blocks, with_intervals=not as_baseline)
    return [
        LinearPredictor(scores, max(score.sums for score in scores), all(score.converged for score in scores))
        for scores in fits
    ]


def cost_of_ridge(schema: Schema, fits: int, most_sums: int, as_baseline: bool) -> Cost:
    """Forecast the most rounds that `fit_ridge` takes for that many fits, and the bytes of a usual run.

    Raises
    ------
    BadInput
        If the table is too wide.
    """
    inputs = check_width(schema)
    if kind_of(schema).has_levels:
        return cost_of_classes(schema, fits, most_sums, as_baseline)
    return cost_of_scores(schema, inputs, fits, most_sums)


def check_width(schema: Schema) -> int:
    """Count a schema's standardised inputs, and refuse more than a linear model takes with its intercept."""
    inputs = len(input_names(schema))
    if inputs + 1 > MOST_INPUTS:
        raise BadInput(
            f"The columns and their categories make {inputs + 1:,} inputs, and glm takes at most {MOST_INPUTS:,}. "
            "Leave some out with --ignore, or use another method."
        )
    return inputs
