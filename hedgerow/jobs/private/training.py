"""The job `train` under differential privacy, from the first noisy count to the scores.

It spends the run's budget on the schema (`schema.py`) and on the weights (`models/private/fit.py`). The calibration and
the scores (`scores.py`) cost nothing more, since they read only people who were held out of the fit.
"""

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.private import scores
from hedgerow.jobs.private.guarantee import guarantee
from hedgerow.jobs.private.schema import COUNTS_SHARE, agree
from hedgerow.jobs.results import JobResult, ScoreSheet, Validation
from hedgerow.models.model import Model
from hedgerow.models.private import fit
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.task import task_of

# A 95% interval that is wider than this says next to nothing about the model.
_WIDEST_USEFUL = {"auc": 0.25, "r2": 0.5, "accuracy": 0.25}


def train_privately(site: Site, inputs: Inputs) -> JobResult:
    """Do the job `train` under differential privacy."""
    return train(site, inputs.table)


def train(site: Site, table: Table) -> JobResult:
    """Fit and score the model. Both follow from the noisy totals and the settings alone."""
    settings, agreed = table.settings, site.shared(agree, site, table)
    schema, task = agreed.schema, site.cached("task", lambda: task_of(agreed.schema, table))
    fitting = 1 - COUNTS_SHARE - agreed.ranges_share
    most_steps = fit.MOST_STEPS - 1 if agreed.ranges_share else fit.MOST_STEPS  # finding ranges took a round
    predictor, spread = site.shared(fit.fit, site, task, agreed.basis, fitting, most_steps)
    predictor, found = site.shared(
        scores.calibrate_and_score, site, task, predictor, spread, agreed.noise, fitting, settings.threshold
    )
    shares = {
        "magnitudes": agreed.ranges_share,
        "histograms": COUNTS_SHARE,
        "Gram matrix": fit.GRAM_SHARE,
        "gradients": fitting - fit.GRAM_SHARE,
    }
    return JobResult(
        schema,
        model=site.shared(Model.fitted, schema, predictor, settings),
        validation=Validation("private hold-out", ScoreSheet({schema.targets[0].name: found})),
        privacy=guarantee(settings, site.count, agreed.honest_sites, shares),
        warnings=(*agreed.warnings, *_drowned(found)),
    )


def _drowned(found: Json) -> list[str]:
    """Warn if the noise has left the main score uncertain."""
    score = next(key for key in _WIDEST_USEFUL if key in found)
    low, high = found["intervals"][score]
    if high - low <= _WIDEST_USEFUL[score]:
        return []
    return [
        "The noise leaves it unclear how good the model is. `hedgerow check` forecasts how many rows this epsilon "
        "needs, and `hedgerow evaluate` scores the model exactly on rows that need no protection."
    ]
