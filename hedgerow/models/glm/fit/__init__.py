"""What the jobs `train` and `check` ask of `glm`. A run that estimates effects is fitted by `jobs/estimate.py`."""

from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.glm.formula import Formula, has_effects
from hedgerow.models.glm.predictor import RegressionPredictor
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.models.linear.fit import MOST_INPUTS, check_width, cost_of_linear, fit_linear
from hedgerow.outcomes.task import Task
from hedgerow.regression.equations import CYCLES
from hedgerow.storage.records import Booleans

# Loading a saved model imports this module, and so must make the predictor's records known.
__all__ = ["RegressionPredictor", "cost", "fit"]

USUAL_SUMS = 8  # three noisy steps, four exact ones, and the sum behind the errors


def fit(site: Site, task: Task, settings: GLMSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fit a model that only predicts to the rows of each mask. It is the ridge regression of `models/linear/`."""
    return fit_linear(site, task, trainings, settings.exchanges, as_baseline=False)


def cost(schema: Schema, settings: GLMSettings, fits: int) -> Cost:
    """Forecast the rounds and bytes of that many fits, with or without coefficients.

    Raises
    ------
    BadInput
        If the model is too wide, or if a key shapes the coefficients of a target that has none.
    """
    check_width(schema)
    if settings.coefficients and has_effects(schema):
        return _cost_of_estimates(Formula(schema, settings, {}), fits)
    if settings.effect_keys:
        raise BadInput(
            f"{settings.effect_keys[0]!r} shapes the coefficients, and only a target of two classes has any. Join its "
            "classes with --recode, or leave that out."
        )
    return cost_of_linear(schema, fits, settings.exchanges, as_baseline=False)


def _cost_of_estimates(formula: Formula, fits: int) -> Cost:
    terms = len(formula.terms)
    most_terms = min(formula.schema.most_features or MOST_INPUTS, MOST_INPUTS)
    if terms > most_terms:
        limit = "glm" if most_terms == MOST_INPUTS else "max-features-per-row"
        raise BadInput(
            f"The model has {terms:,} terms, and {limit} allows {most_terms:,}. Drop an interaction or a column."
        )
    # A trial is a loss, a gradient and the triangle of a Hessian, at 16 bytes a masked number. In one sum, the
    # exact fit sends up to 9, and each fit that predicts 1. In a usual run, they send 9 and 5 in all.
    trial = 8 * (terms + 1) * (terms + 2) * len(formula.schema.targets)
    rounds = min(formula.settings.exchanges, USUAL_SUMS) + (CYCLES + 2 if formula.settings.impute else 0)
    return Cost(rounds, bytes_per_site=trial * (9 + 5 * fits), largest_message=trial * (9 + fits))
