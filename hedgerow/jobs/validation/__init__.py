"""Fit a method beside its baselines, then score them all on the same held-out rows in one more round."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation import importance
from hedgerow.jobs.validation import site_gain as joining
from hedgerow.jobs.validation.baselines import Baselines, fit_baselines
from hedgerow.jobs.validation.folds import NOT_SCORED, Design, Folds
from hedgerow.jobs.validation.scoring import (
    ScoredRows,
    ScoreTotals,
    fill_sheet,
    generator_for,
    pool_sheets,
    shared_metrics,
)
from hedgerow.models.base import Predict, Predictor
from hedgerow.outcomes.classes.scores import Json
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans

__all__ = ["count_fits", "fit_and_score"]

Fit = Callable[[Site, Task, Any, list[Booleans]], list[Predictor]]


def count_fits(schema: Schema, settings: Settings, sites: int) -> int:
    """The saved model's fit, and those that are scored."""
    return 1 + Design.choose(schema, settings, sites).fits


def fit_and_score(site: Site, task: Task, settings: Settings, fit: Fit) -> tuple[Predictor, Json]:
    """The predictor fitted on every label, and the metrics of its held-out twins."""
    design = Design.choose(task.schema, settings, site.count)
    everything = np.ones(len(task.rows), dtype=bool)
    if not design.fits:
        return fit(site, task, settings, [everything])[0], {"scores": {}, "validation": {"design": design.name}}
    folds, local = site.cached("validation folds", lambda: design.split(site, task))
    predictors, baselines = site.together(
        lambda: fit(site, task, settings, [everything, *folds.trainings]),
        lambda: fit_baselines(site, task, settings, folds, local) if settings.baselines else None,
    )
    models: list[Predict] = [partial(predictor.probabilities, task.schema) for predictor in predictors[1:]]
    trial = _Trial(site, task, settings, design, folds, local, models, baselines)
    return predictors[0], shared_metrics(site, trial.metrics)


@dataclass(frozen=True)
class _Trial:
    """The scoring round at one site."""

    site: Site
    task: Task
    settings: Settings
    design: Design
    folds: Folds
    local: Folds
    models: list[Predict]
    baselines: Baselines | None

    def metrics(self) -> Json:
        site, schema, baselines = self.site, self.task.schema, self.baselines
        columns = importance.choose_columns(schema, baselines.logistic) if baselines else []
        (total, metrics), (shuffles, visits), held = site.together(
            lambda: pool_sheets(site, schema, self._fill),
            lambda: site.sum("importance and visiting models", lambda: (self._shuffle(columns), self._visit())),
            lambda: site.gather("classes held", self._classes_held),
        )
        metrics["validation"] = self._describe(total)
        if columns:
            metrics["importance"] = importance.rank_columns(schema, columns, shuffles, total.group_size)
        if baselines and baselines.own:
            metrics["joining"] = joining.judge(schema, total, metrics, visits, held)
        return dict(metrics)

    @cached_property
    def _examination(self) -> ScoredRows:
        return ScoredRows.of(self.site, self.task, self.settings, np.flatnonzero(self.folds.of_rows != NOT_SCORED))

    def _sample(self, generator: np.random.Generator, rows: float) -> ScoredRows:
        """This site's share of a sample of about that many of the network's scored rows."""
        share = rows / self.design.scored_rows(self.task.schema)
        return self._examination[generator.random(len(self._examination.rows)) < share]

    def _fill(self) -> ScoreTotals:
        baselines = self.baselines.forecasters(self.task, self.folds, self.local) if self.baselines else {}
        return fill_sheet(self._examination, self.folds.forecaster(self.task, self.models), baselines)

    def _shuffle(self, columns: list[str]) -> importance.Shuffles | None:
        if not columns:
            return None
        generator = generator_for(self.site, self.task, "importance")
        sample = self._sample(generator, min(importance.PREDICTIONS / (len(columns) + 1), 2000))
        return importance.shuffle_columns(sample, columns, self.folds, self.models, generator)

    def _visit(self) -> joining.Visits | None:
        if not (self.baselines and self.baselines.visitors):
            return None
        sample = self._sample(generator_for(self.site, self.task, "visits"), joining.VISITED_ROWS)
        joint = self.folds.forecaster(self.task, self.models)
        return joining.receive_visitors(self.site, sample, joint, self.baselines, self.local)

    def _classes_held(self) -> list[list[int]] | None:
        if not (self.site.shown and self.baselines and self.baselines.own):
            return None
        return [np.flatnonzero(counts).tolist() for counts in self.baselines.own.counts]

    def _describe(self, total: ScoreTotals) -> Json:
        described = {"design": self.design.name, "fits": self.design.fits, **total.extent(self.settings)}
        logistic = self.baselines and self.baselines.logistic
        return described | ({"logistic": {"sums": logistic.sums, "converged": logistic.settled}} if logistic else {})
