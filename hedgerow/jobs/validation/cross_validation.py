"""Fits a method on every fold beside its baselines, and scores them all on the same held-out rows in one more round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import agree_withheld
from hedgerow.jobs.results import BaselineFit, ScoreSheet, Validation
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.validation import importance, joining
from hedgerow.jobs.validation.at_home import fit_at_home, has_local_baseline
from hedgerow.jobs.validation.baselines import Baselines, fit_baselines
from hedgerow.jobs.validation.by_subgroup import Subgroups, SubgroupScorer
from hedgerow.jobs.validation.folds import NOT_SCORED, Split
from hedgerow.jobs.validation.scoring import PredictRows, ScoredRows, generator_for, own_totals, pool_scores
from hedgerow.models.base import FinalFit, Fitting, Predict, learner_of
from hedgerow.outcomes.base import ScoreTotals
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans

# Fits one predictor for each mask of training rows. Its third argument is the method's settings.
Fit = Callable[[Site, Task, Any, list[Booleans]], Fitting]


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

    scorer = SubgroupScorer(site, task, limits)
    is_scored = split.folds.of_rows != NOT_SCORED

    def agree_who_is_shown() -> tuple[dict[str, str], Subgroups | None]:
        withheld = site.shared(agree_withheld, site, task, is_scored, "scores")
        subgroups = site.shared(scorer.agree, is_scored, site.name in withheld) if settings.by else None
        return withheld, subgroups

    fitting, baselines, (withheld, subgroups) = site.together(
        lambda: fit(site, task, settings, [every_row, *split.folds.trainings]),
        lambda: fit_baselines(site, task, settings, split.folds) if settings.baselines else None,
        agree_who_is_shown,
    )
    models: list[Predict] = [partial(predictor.predict, task.schema) for predictor in fitting.predictors[1:]]
    scoring = _ScoringRound(site, task, settings, split, models, baselines, withheld, scorer, subgroups)
    finished, validation = site.together(fitting.finish, lambda: site.shared(scoring.validate))
    return finished, validation


@dataclass(frozen=True)
class _ScoringRound:
    """One site's part in the round of the scores. `models` has the joint model of each fold."""

    site: Site
    task: Task
    settings: Settings
    split: Split
    models: list[Predict]
    baselines: Baselines | None
    withheld: dict[str, str]
    scorer: SubgroupScorer
    subgroups: Subgroups | None

    def validate(self) -> Validation:
        """Sum the tallies, the shuffled losses and the subgroups' tallies side by side, and read the totals."""
        site, schema, settings, design = self.site, self.task.schema, self.settings, self.split.design
        is_shown = site.name not in self.withheld
        columns = importance.choose_columns(schema, self.baselines.joint.values()) if self.baselines else []
        (total, scores), shuffles, held, subgroups = site.together(
            lambda: pool_scores(site, schema, settings, design.name, self._own_totals, is_shown),
            lambda: site.sum(Release("importance", "moments"), lambda: self._shuffle(columns)),
            lambda: site.gather(Release("strata held", "own figures"), self._levels_held if is_shown else None),
            lambda: self.scorer.score(self.subgroups, self._scored, self._joint) if self.subgroups else {},
        )
        floor = settings.min_category_count
        validation: Validation = replace(
            scores,
            fits=design.fits,
            withheld=self.withheld,
            subgroups=subgroups,
            baseline_fits=self._baseline_fits(),
            importance=importance.rank_columns(schema, columns, shuffles, total.group_size, floor) if columns else {},
            joining=joining.judge(schema, total, scores.overall, scores.sites, held) if self._has_verdict else {},
        )
        return validation

    @cached_property
    def _has_verdict(self) -> bool:
        return self.baselines is not None and has_local_baseline(self.site, self.settings)

    @cached_property
    def _scored(self) -> ScoredRows:
        rows = np.flatnonzero(self.split.folds.of_rows != NOT_SCORED)
        return ScoredRows.of(self.site, self.task, self.settings, rows)

    @cached_property
    def _joint(self) -> PredictRows:
        return self.split.folds.held_out(self.task, self.models)

    def _own_totals(self) -> ScoreTotals:
        if self.baselines is None:
            return own_totals(self._scored, self._joint, {})
        folds, local = self.split.folds, self.split.local
        baselines = self.baselines.held_out(self.task, folds)
        if not self._has_verdict:
            return own_totals(self._scored, self._joint, baselines)
        # The joint fit that scores each local fold. Where sites are left out, it is the same for all of them.
        fits = [folds.of_rows[local.of_rows == fold].max(initial=0) for fold in range(local.count)]
        models = [self.models[fit] for fit in fits]
        nulls = [self.baselines.nulls[fit] for fit in fits]
        at_home = fit_at_home(self.site, self._scored, self.settings, local, models, nulls)
        own = at_home.pop("own")
        return own_totals(self._scored, self._joint, {"own": own} | baselines, at_home)

    def _shuffle(self, columns: list[str]) -> importance.Shuffles | None:
        """Shuffle the columns in this site's share of a sample of the network's scored rows."""
        if not columns:
            return None
        generator = generator_for(self.site, self.task.seed, "importance")
        share = importance.sample_size(columns) / self.split.design.scored_rows(self.task.schema)
        sample = self._scored[generator.random(len(self._scored.rows)) < share]
        return importance.shuffle_columns(sample, columns, self.split.folds, self.models, generator)

    def _levels_held(self) -> list[list[int]] | None:
        if not self._has_verdict:
            return None
        return [np.unique(strata[strata >= 0]).tolist() for strata in self.task.strata.T]

    def _baseline_fits(self) -> dict[str, BaselineFit]:
        joint = self.baselines.joint if self.baselines else {}
        return {
            name: BaselineFit(folds[0].exchanges, all(fold.converged for fold in folds))
            for name, folds in joint.items()
        }
