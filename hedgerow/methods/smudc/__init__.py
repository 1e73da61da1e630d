"""dSMUDC at one site: several targets, uncertain readings and partial labels."""

from functools import partial

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.default import fit_default
from hedgerow.methods.smudc.limits import check_limits, forecast
from hedgerow.methods.smudc.newton import Solution
from hedgerow.methods.smudc.published import fit_published
from hedgerow.methods.smudc.space import Space, agree_space
from hedgerow.methods.task import Task
from hedgerow.models.predictor import Predictor
from hedgerow.models.smudc import SMUDCPredictor
from hedgerow.records import Booleans
from hedgerow.settings.smudc import SMUDCSettings

__all__ = ["fit", "forecast"]


def fit(site: Site, task: Task, settings: SMUDCSettings, trainings: list[Booleans]) -> list[Predictor]:
    """One predictor for each mask. They share the features, which need no labels."""
    check_limits(task.schema)
    space = site.shared(agree_space, site, task, settings)

    def fit_one(training: Booleans) -> SMUDCPredictor:
        if settings.preset == "paper":
            solution, slopes, offsets = fit_published(site, task, settings, space.feature_map, training)
        else:
            solution, slopes, offsets = fit_default(site, task, settings, space, training)
        description = _describe(settings, settings.solver_for(site.masked), space, solution)
        return SMUDCPredictor(space.feature_map, solution.weights, slopes, offsets, description)

    return site.together(*(partial(site.shared, fit_one, training) for training in trainings))


def _describe(settings: SMUDCSettings, solver: str, space: Space, solution: Solution) -> str:
    paper = settings.preset == "paper"
    sentences = [
        "dSMUDC treated each row as a Gaussian, "
        + ("with its stated deviations." if paper else "inferred from its stated deviations and its other cells."),
        f"A network-wide codebook of {len(space.feature_map.codebook.counts)} cells gave Gaussian features at four "
        + ("scales." if paper else "scales, which were read beside the columns."),
        f"The one-vs-one classifiers ({solution.weights.shape[1]} in all) minimised an expected exponential loss, by "
        + (f"{solution.steps} Newton steps." if solver == "newton" else f"{solution.steps} hops of diffusion."),
        "Probabilities were calibrated on " + ("held-out labels." if paper else "approximate leave-one-out scores."),
    ]
    if solution.residual >= settings.tolerance:
        sentences.append("The solver stopped short of its tolerance: a larger `steps` would bring it closer.")
    return " ".join(sentences)
