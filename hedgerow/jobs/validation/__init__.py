"""Fit a method beside its baselines, then score them all on the same held-out rows in one more round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import agree_withheld
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.validation import importance, site_gain
from hedgerow.jobs.validation.at_home import fit_at_home, has_local_baseline
from hedgerow.jobs.validation.baselines import Baselines, fit_baselines
from hedgerow.jobs.validation.by_subgroup import Subgroups, SubgroupScorer
from hedgerow.jobs.validation.folds import NOT_SCORED, Design, Folds, Split
from hedgerow.jobs.validation.scoring import ScoredRows, extent, generator_for, own_totals, pool_totals, shared_metrics
from hedgerow.models.base import Fitting, Predict, Predictor, learner_of
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.base import ScoreTotals
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans

Fit = Callable[[Site, Task, Any, list[Booleans]], Fitting]


def fit_method(site: Site, task: Task, settings: Settings, trainings: list[Booleans]) -> Fitting:
    """Fit the run's method to the rows of each mask. It has nothing to add in the round of the scores."""
    predictors = learner_of(settings.method).fit(site, task, settings, trainings)
    return Fitting(predictors, lambda: (predictors[0], {}))


def fit_and_score(
    site: Site, task: Task, settings: Settings, split: Split, limits: Limits = NO_LIMITS, fit: Fit = fit_method
) -> tuple[Predictor, Json]:
    """The predictor fitted on every label, and the metrics of the fits that held labels out."""
    design, folds, local = split.design, split.folds, split.local
    everything = np.ones(len(task.rows), dtype=bool)
    if not design.fits:
        predictor, effects = fit(site, task, settings, [everything]).finish()
        return predictor, effects | {"scores": {}, "validation": {"design": design.name}}
    scorer, scored = SubgroupScorer(site, task, limits), folds.of_rows != NOT_SCORED

    def who_is_shown() -> tuple[dict[str, str], Subgroups | None]:
        withheld = site.shared(agree_withheld, site, task, scored, "scores")
        return withheld, site.shared(scorer.agree, scored, site.name in withheld) if settings.by else None

    (predictors, finish), baselines, (withheld, subgroups) = site.together(
        lambda: fit(site, task, settings, [everything, *folds.trainings]),
        lambda: fit_baselines(site, task, settings, folds) if settings.baselines else None,
        who_is_shown,
    )
    models: list[Predict] = [partial(predictor.predict, task.schema) for predictor in predictors[1:]]
    scoring = _ScoringRound(site, task, settings, design, folds, local, models, baselines, withheld, scorer, subgroups)
    (predictor, effects), metrics = site.together(finish, lambda: shared_metrics(site, scoring.metrics))
    return predictor, effects | metrics


@dataclass(frozen=True)
class _ScoringRound:
    """One site's part in it. `folds` are those of the joint `models`, and `local` those of what it fits at home."""

    site: Site
    task: Task
    settings: Settings
    design: Design
    folds: Folds
    local: Folds
    models: list[Predict]
    baselines: Baselines | None
    withheld: dict[str, str]
    scorer: SubgroupScorer
    subgroups: Subgroups | None

    def metrics(self) -> Json:
        site, schema, baselines = self.site, self.task.schema, self.baselines
        floor, shown = self.settings.min_category_count, site.name not in self.withheld
        columns = importance.choose_columns(schema, baselines.joint.values()) if baselines else []
        (total, metrics), shuffles, held, by = site.together(
            lambda: pool_totals(site, schema, self._own_totals, floor, shown),
            lambda: site.sum(Release("importance", "moments"), lambda: self._shuffle(columns)),
            lambda: site.gather(Release("strata held", "own figures"), self._levels_held if shown else None),
            self._by_subgroup,
        )
        metrics |= by | {"validation": self._describe(total), "withheld": self.withheld}
        if columns:
            metrics["importance"] = importance.rank_columns(schema, columns, shuffles, total.group_size, floor)
        if self._has_verdict:
            metrics["joining"] = site_gain.judge(schema, total, metrics, held)
        return dict(metrics)

    @cached_property
    def _has_verdict(self) -> bool:
        return self.baselines is not None and has_local_baseline(self.site, self.settings)

    @cached_property
    def _scored(self) -> ScoredRows:
        return ScoredRows.of(self.site, self.task, self.settings, np.flatnonzero(self.folds.of_rows != NOT_SCORED))

    def _sample(self, generator: np.random.Generator, rows: float) -> ScoredRows:
        """This site's share of a sample of about that many of the network's scored rows."""
        share = rows / self.design.scored_rows(self.task.schema)
        return self._scored[generator.random(len(self._scored.rows)) < share]

    def _own_totals(self) -> ScoreTotals:
        joint, at_home = self.folds.held_out(self.task, self.models), {}
        baselines = self.baselines.held_out(self.task, self.folds) if self.baselines else {}
        if self.baselines and self._has_verdict:
            # The joint fit that scores each local fold. Where sites are left out, it is the same for all of them.
            fits = [self.folds.of_rows[self.local.of_rows == fold].max(initial=0) for fold in range(self.local.count)]
            models, nulls = [self.models[fit] for fit in fits], [self.baselines.nulls[fit] for fit in fits]
            at_home = fit_at_home(self.site, self._scored, self.settings, self.local, models, nulls)
            baselines = {"own": at_home.pop("own")} | baselines
        return own_totals(self._scored, joint, baselines, at_home)

    def _by_subgroup(self) -> Json:
        if self.subgroups is None:
            return {}
        return {
            "subgroups": self.scorer.score(self.subgroups, self._scored, self.folds.held_out(self.task, self.models))
        }

    def _shuffle(self, columns: list[str]) -> importance.Shuffles | None:
        if not columns:
            return None
        generator = generator_for(self.site, self.task.seed, "importance")
        sample = self._sample(generator, min(importance.PREDICTIONS / (len(columns) + 1), 2000))
        return importance.shuffle_columns(sample, columns, self.folds, self.models, generator)

    def _levels_held(self) -> list[list[int]] | None:
        held = [np.unique(strata[strata >= 0]).tolist() for strata in self.task.strata.T]
        return held if self._has_verdict else None

    def _describe(self, total: ScoreTotals) -> Json:
        described = {"design": self.design.name, "fits": self.design.fits, **extent(total, self.settings)}
        for name, folds in self.baselines.joint.items() if self.baselines else ():
            described[name] = {"sums": folds[0].exchanges, "converged": all(fold.converged for fold in folds)}
        return described
