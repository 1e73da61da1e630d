"""Fits a method on every fold beside its baselines, and scores them all on the same held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.scores import printed
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import why_withheld
from hedgerow.jobs.results import BaselineFit, ScoreSheet, Validation
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.validation import importance, joining
from hedgerow.jobs.validation.acceptance import finish_with_bounds
from hedgerow.jobs.validation.at_home import fit_at_home, has_local_baseline
from hedgerow.jobs.validation.baselines import Baselines, agree_fair_counts, fit_baselines, labelled_task
from hedgerow.jobs.validation.by_subgroup import Subgroups, agree_subgroups, score_subgroups
from hedgerow.jobs.validation.folds import Folds, Split
from hedgerow.jobs.validation.learning_curve import learning_curves, measure_gaps
from hedgerow.jobs.validation.scored_rows import ScoredRows, take_census
from hedgerow.jobs.validation.scoring import JOINT, OWN, score_everywhere
from hedgerow.models.base import FinalFit, Fitting, Leader, Predict, learner_of
from hedgerow.numerics.threads import aside
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import CLEAR
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans, Floats

# Fits one predictor for each mask of training rows. Its third argument is the method's settings.
Fit = Callable[[Site, Task, Any, list[Booleans]], Fitting]

_LABELS = Release("labels at this site", "counts", per_row=1)


def fit_method(site: Site, task: Task, settings: Settings, trainings: list[Booleans]) -> Fitting:
    """Fit the run's method to the rows of each mask. It has nothing to add in the round of the scores."""
    predictors = learner_of(settings.method).fit(site, task, settings, trainings)
    return Fitting(predictors, lambda: FinalFit(predictors[0]))


def fit_and_score(
    site: Site, task: Task, settings: Settings, split: Split, limits: Limits = NO_LIMITS, fit: Fit = fit_method
) -> tuple[FinalFit, Validation]:
    """Fit a predictor on every label and one on each fold, and score the latter on the rows that they held out.

    Parameters
    ----------
    site, task, settings
        This site, its rows under the agreed schema, and the run's settings.
    split
        The fold of each of its rows.
    limits
        What the site's policy lets it count.
    fit
        The function that fits the predictors.

    Returns
    -------
    tuple
        What the fit's `finish` gives, which has the predictor to save, and the held-out scores.
    """
    every_row = np.ones(len(task.rows), dtype=bool)
    if not split.design.fits:
        return fit(site, task, settings, [every_row]).finish(), Validation(split.design.name, ScoreSheet({}))

    rows = split.folds.scored(task)
    (fitting, baselines), census, subgroups, fair = site.together(
        lambda: _fit_folds(site, task, settings, split.folds, fit),
        lambda: site.shared(take_census, site, task, settings, rows),
        lambda: site.shared(agree_subgroups, site, task, rows, limits) if settings.by else [],
        lambda: site.shared(agree_fair_counts, site, task) if split.has_chosen and settings.baselines else None,
    )
    models: list[Predict] = [partial(predictor.predict, task.schema) for predictor in fitting.predictors[1:]]
    scored = ScoredRows.of(replace(task, schema=fair) if fair else task, settings, rows, census)
    scoring = _Scoring(site, scored, settings, split, models, baselines, subgroups)
    answered = replace(scored, answers=site.once(scoring.answers))
    as_fitted = replace(answered, task=task)
    share = 1 / split.design.piles if split.design.name == "hold-out" else 1
    # More labels from the same sites would not close the gap to a site that is left out.
    has_curve = task.schema.rows > task.schema.labels and split.design.name != "leave-site-out"
    (finished, bounds), validation, gaps = site.together(
        lambda: finish_with_bounds(site, as_fitted, fitting.finish, share),
        lambda: site.shared(scoring.validate, answered),
        lambda: site.shared(measure_gaps, site, as_fitted, fitting.predictors[0]) if has_curve else [],
    )
    curves = learning_curves(task.schema, validation.overall.scores, gaps) if has_curve else {}
    curves = printed(curves, scored.floor, site.noise(_LABELS))
    return finished, replace(validation, bounds=bounds, learning_curves=curves)


def _fit_folds(site: Site, task: Task, settings: Settings, folds: Folds, fit: Fit) -> tuple[Fitting, Baselines | None]:
    """Fit the method to every label and to each fold, and in the same rounds any baselines."""
    learner, trainings = learner_of(settings.method), [np.ones(len(task.rows), dtype=bool), *folds.trainings]
    if isinstance(learner, Leader) and site.cached("leads", lambda: learner.leads_baselines(task.schema, settings)):
        fitting = learner.fit_with_baselines(site, task, settings, trainings, labelled_task(site, task, settings))
        return fitting, Baselines.of(task.schema, fitting) if settings.baselines else None
    fitting, baselines = site.together(
        lambda: fit(site, task, settings, trainings),
        lambda: fit_baselines(site, task, settings, folds) if settings.baselines else None,
    )
    return fitting, baselines


@dataclass(frozen=True)
class _Scoring:
    """One site's part in the two rounds of the scores. `models` has the joint model of each fold."""

    site: Site
    scored: ScoredRows
    settings: Settings
    split: Split
    models: list[Predict]
    baselines: Baselines | None
    subgroups: list[Subgroups]

    def validate(self, scored: ScoredRows) -> Validation:
        """Score the network, the sites and the subgroups, and measure the columns' importance, side by side."""
        site, schema, census, design = self.site, self.scored.task.schema, self.scored.census, self.split.design
        columns = importance.choose_columns(schema, self.baselines.joint.values()) if self.baselines else []
        scores, ranked, held, subgroups = site.together(
            lambda: score_everywhere(site, scored, design.name, bool(self.settings.group)),
            lambda: importance.measure(site, scored, columns, self.split.folds, self.models) if columns else {},
            lambda: site.gather(Release("levels held", "own figures"), self._levels_held) if self._has_verdict else {},
            lambda: score_subgroups(site, scored, self.subgroups),
        )
        group_size = census.rows / max(census.units, 1)
        verdicts = joining.judge(schema, group_size, scores.overall, scores.sites, held) if self._has_verdict else {}
        ranked, verdicts = printed((ranked, verdicts), scored.floor, site.noise(_LABELS))
        joint = self.baselines.joint if self.baselines else {}
        fits = {name: BaselineFit(own[0].exchanges, all(fold.converged for fold in own)) for name, own in joint.items()}
        validation: Validation = replace(
            scores, fits=design.fits, subgroups=subgroups, baseline_fits=fits, importance=ranked, joining=verdicts
        )
        return validation

    @property
    def _has_verdict(self) -> bool:
        return self.baselines is not None and has_local_baseline(self.site, self.settings)

    def answers(self) -> dict[str, list[Floats]]:
        """Predict the held-out rows by every model, once for both rounds."""
        task, folds, local = self.scored.task, self.split.folds, self.split.local
        models = {JOINT: folds.held_out(task, self.models)}
        with aside():
            if self.baselines and self._has_verdict:
                # The joint fit that scores each local fold. Where sites are left out, it is the same for all of them.
                joint = [self.models[folds.of_rows[local.of_rows == at].max(initial=0)] for at in range(local.count)]
                at_home = fit_at_home(self.site, self.scored, self.settings, local, joint, self.baselines.null)
                models |= {OWN: at_home[OWN]} | self.baselines.held_out(task, folds) | at_home
            elif self.baselines:
                models |= self.baselines.held_out(task, folds)
            return {name: self.scored.predict(model) for name, model in models.items()}

    def _levels_held(self) -> list[list[int]] | None:
        """Name the levels of each target whose noisy counts at this site are clearly above zero."""
        site, task = self.site, self.scored.task
        if why_withheld(site, int(self.scored.sizes()[-1, 1])):
            return None
        counts = [
            count_units(strata, len(kind_of(task.schema).levels(target)), task.groups)
            for target, strata in zip(task.schema.targets, task.strata.T, strict=True)
        ]
        return [np.flatnonzero(own > CLEAR * site.noise(_LABELS)).tolist() for own in site.perturbed(_LABELS, counts)]
