"""Fits the default to few informative labels under noise, with its folds and their baselines following it.

`regression/following.py` says why. The baselines read the first of the network's features: the linear one its inputs,
and the one without unlabelled rows all but its factors. Each agrees the means and covariance of those by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.branch import Branch
from hedgerow.exchange.site import Site
from hedgerow.models.base import BaselinePredictor, FinalFit, Fitting, Predictor
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.fit import tuning
from hedgerow.models.rvfl.fit.factors import Factors
from hedgerow.models.rvfl.fit.network import SMALL_SHARES, SMALL_TUNED_SHARES, FittedNetwork, agree_features, design_of
from hedgerow.models.rvfl.fit.training import agree_plan, describe
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.rvfl.plan import FIRST_STEPS, MOST_FACTORS, Plan, code_count
from hedgerow.models.rvfl.predictor import Blend, BlendPredictor, Network
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.features import Design
from hedgerow.regression.following import Convoy, Source, start_convoys
from hedgerow.regression.gradients import MOST_CELLS
from hedgerow.regression.ridge import Fit, LinearScore, predict_scores, read_out, start_fits
from hedgerow.storage.records import Booleans, Floats

# A tuned fold has features of its own, and so follows nobody. Its noise has this times the model's variance.
TUNED_FOLD_NOISE = 2.0


@dataclass(frozen=True)
class InputsPredictor(BaselinePredictor):
    """The linear baseline on the network's inputs. It is never saved."""

    scaling: str
    scores: tuple[LinearScore, ...]
    exchanges: int
    converged: bool

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return predict_scores(schema, rows, self.scores, partial(_inputs, schema, self.scaling))

    def column_weights(self, schema: Schema) -> dict[str, float]:
        inputs, sources = inputs_of(schema, self.scaling), {column.name: column.column for column in schema.numeric}
        sizes = (np.column_stack([score.weights for score in self.scores])[:-1] ** 2).sum(axis=1)
        totals = dict.fromkeys(schema.columns, 0.0)
        for name, size in zip(inputs.column_names, np.bincount(inputs.column, sizes), strict=True):
            totals[sources.get(name, name)] += float(size)
        return totals


def leads_baselines(schema: Schema, settings: RVFLSettings) -> bool:
    """Say whether the noise matters so much that the folds and their baselines should follow the model."""
    if not (settings.uses_likelihood and settings.perturb):
        return False
    plan, inputs = Plan.of(schema, settings, is_noisy=True), len(inputs_of(schema, settings.inputs).names)
    width = inputs + code_count(plan.settings) + plan.waves + plan.ramps + MOST_FACTORS + 2
    keeps_every_row = schema.labels * width <= MOST_CELLS and not plan.last_steps
    return plan.is_small and inputs <= MOST_DIRECT and keeps_every_row


def fit_with_baselines(
    site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans], labelled_only: Task | None
) -> Fitting:
    """Fit the model, its folds and their baselines, as `Leader.fit_with_baselines` describes."""
    plan, schema, folds = agree_plan(site, task, settings), task.schema, trainings[1:]
    network, factors = agree_features(site, task, plan)
    with_factors, design = factors.added_to(network), design_of("network", schema, network, SMALL_SHARES)
    sources = [Source(site, task, factors.extended(design_of("network", schema, with_factors, SMALL_SHARES)))]
    masks, tunable = [trainings], [(with_factors, factors)] * len(trainings)
    if labelled_only:
        sources.append(Source(Branch(site, "labelled only"), labelled_only, design))
        masks.append([training[task.known.any(axis=1)] for training in folds])
        tunable += [(network, Factors())] * len(folds)
    if settings.baselines:
        inputs = inputs_of(schema, network.scaling)
        read = partial(_inputs, schema, network.scaling)
        sources.append(Source(site, task, Design("linear model", read, (len(inputs.names),), columns=inputs.column)))
        masks.append(folds)

    def descended(convoys: list[Convoy], steps: int) -> list[Convoy]:
        return site.together(*(partial(convoy.descended, steps) for convoy in convoys))

    first_steps = min(FIRST_STEPS, plan.steps)
    first = descended(start_convoys(sources, masks, plan.steps), first_steps - 1)
    last, *tuned = site.together(
        partial(descended, first, plan.steps - first_steps),
        *(partial(_tuned, plan, number, *own, _fits(first, number)) for number, own in enumerate(tunable)),
    )

    def finish(number: int) -> Predictor:
        fitted = tuned[number] or FittedNetwork(tunable[number][0], False, [(fit, fit) for fit in _fits(last, number)])
        scores = _read_out([fit for _, fit in fitted.fits], with_intervals=number < len(trainings))
        blends = tuple(Blend(score, None, 0.0) for score in scores)
        return BlendPredictor(fitted.network, blends, describe(plan, fitted, blends))

    def finish_linear(number: int) -> BaselinePredictor:
        scores = _read_out(_fits(last, number), with_intervals=False)
        sums, converged = max(score.sums for score in scores), all(score.converged for score in scores)
        return InputsPredictor(network.scaling, scores, sums, converged)

    found = site.together(
        *(partial(finish if at < len(tunable) else finish_linear, at) for at in range(len(last[0].fits)))
    )
    for fit in [*last[0].fits, *(each.fits[0][0] for each in tuned if each)]:
        fit.regression.release_features()
    predictors, without, linear = found[: len(trainings)], found[len(trainings) : len(tunable)], found[len(tunable) :]
    return Fitting(predictors, lambda: FinalFit(predictors[0]), linear, without)


def _inputs(schema: Schema, scaling: str, rows: Rows) -> Floats:
    return inputs_of(schema, scaling).encode(rows).T.astype(np.float64)


def _fits(convoys: Sequence[Convoy], number: int) -> list[Fit]:
    """One mask's fit of each target."""
    return [convoy.fits[number] for convoy in convoys]


def _tuned(plan: Plan, number: int, network: Network, factors: Factors, fits: list[Fit]) -> FittedNetwork | None:
    """Draw one mask's features again and fit it by itself, if its first steps say that this pays."""
    if not (plan.tuned_steps and tuning.pays(fits, [])):
        return None
    site, task, training = fits[0].regression.site, fits[0].regression.task, fits[0].regression.training
    own = site.shared(tuning.tuned, network, plan, fits, [])
    design = factors.extended(design_of(f"network {number + 1}, tuned", task.schema, own, SMALL_TUNED_SHARES))
    repeats = plan.tuned_steps * (TUNED_FOLD_NOISE if number else 1)
    starts = start_fits(site, task, design, [training], [repeats], [fit.state for fit in fits])
    finished = site.together(*(partial(fit.descended, plan.tuned_steps - 1) for fit in starts))
    return FittedNetwork(own, True, [(fit, fit) for fit in finished])


def _read_out(fits: list[Fit], with_intervals: bool) -> tuple[LinearScore, ...]:
    site = fits[0].regression.site
    return tuple(site.together(*(partial(site.shared, read_out, fit, with_intervals) for fit in fits)))
