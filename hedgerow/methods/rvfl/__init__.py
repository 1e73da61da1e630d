"""D-sdRVFL at one site: the label-free layers and the feature search side by side, then the classifier."""

from dataclasses import replace
from functools import partial

from hedgerow.methods.rvfl.account import describe, forecast
from hedgerow.methods.rvfl.autoencoders import stack
from hedgerow.methods.rvfl.head import fit_head
from hedgerow.methods.rvfl.landmarks import place_landmarks
from hedgerow.methods.rvfl.plan import plans
from hedgerow.methods.rvfl.problem import Problem
from hedgerow.methods.rvfl.search import search
from hedgerow.methods.site import Site
from hedgerow.methods.task import Task
from hedgerow.models.predictor import Predictor
from hedgerow.models.rvfl import RVFLPredictor
from hedgerow.models.rvfl.backbone import bare_backbone
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.records import Booleans
from hedgerow.settings.rvfl import RVFLSettings

__all__ = ["fit", "forecast"]


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """One predictor for each mask. They share the backbone, which reads no label."""
    inputs, draws = inputs_of(task.schema, settings.inputs), Draws(str(settings.seed))
    budgets = plans(task.schema, settings)
    problems = [Problem(site, task, inputs, plan, training, draws) for training in trainings for plan in budgets]
    bare = site.shared(bare_backbone, inputs, draws, settings.connections == "dense")
    landmarks = max(plan.landmarks for plan in budgets)
    stacked, kernel, *found = site.together(
        partial(site.shared, stack, site, task.rows, inputs, bare, settings, draws / "autoencoders"),
        partial(site.shared, place_landmarks, site, task.rows, inputs, bare, landmarks, draws / "landmarks"),
        *(partial(site.shared, search, problem, bare) for problem in problems),
    )
    backbone = replace(stacked, kernel=kernel)
    pairs = zip(problems, found, strict=True)
    heads = site.together(*(partial(site.shared, fit_head, each, backbone, own, settings) for each, own in pairs))
    by_fit = [tuple(heads[start : start + len(budgets)]) for start in range(0, len(heads), len(budgets))]
    return [RVFLPredictor(settings.inputs, backbone, own, describe(settings, budgets, own)) for own in by_fit]
