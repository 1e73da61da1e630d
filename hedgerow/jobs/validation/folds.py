"""Which labels each fit may see, and which fit scores each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.scoring import PredictRows, deal_groups, generator_for
from hedgerow.models.base import Predict
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings, method_named
from hedgerow.storage.records import Booleans, Floats, Integers

NOT_SCORED = -1
USUAL_FOLDS = 5
SMALL_LABELS = 5000
SMALL_SITES = 50
MOST_SITES_LEFT_OUT = 30


@dataclass(frozen=True)
class Folds:
    """For each row, the one of `count` fits that never saw its labels and scores it, or NOT_SCORED."""

    of_rows: Integers
    count: int

    @property
    def trainings(self) -> list[Booleans]:
        return [self.of_rows != fold for fold in range(self.count)]

    def predict(self, schema: Schema, models: Sequence[Predict], rows: Rows, places: Integers) -> list[Floats]:
        """Each of `rows`, by the model of the fold that holds the site's row at the same one of `places`."""
        answers = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        folds = self.of_rows[places]
        for fold in np.unique(folds):
            for answer, given in zip(answers, models[fold](rows[folds == fold]), strict=True):
                answer[folds == fold] = given
        return answers

    def held_out(self, task: Task, models: Sequence[Predict]) -> PredictRows:
        return lambda places: self.predict(task.schema, models, task.rows[places], places)


@dataclass(frozen=True)
class Design:
    """`name` is `folds`, `hold-out`, `leave-site-out` or `none`. `fits` counts the fits that are scored."""

    name: str
    fits: int

    @classmethod
    def choose(cls, schema: Schema, settings: Settings, sites: int) -> "Design":
        if not schema.targets:
            return cls("none", 0)
        if settings.leave_site_out:
            if not 2 <= sites <= MOST_SITES_LEFT_OUT:
                raise BadInput(
                    f"--leave-site-out fits one model for each site and takes 2 to {MOST_SITES_LEFT_OUT} sites, "
                    f"but this run has {sites}. Use --folds instead."
                )
            return cls("leave-site-out", sites)
        small = schema.labels <= SMALL_LABELS and sites <= SMALL_SITES
        folds = (
            (method_named(settings.method).default_folds if small else 1) if settings.folds is None else settings.folds
        )
        return cls({0: "none", 1: "hold-out"}.get(folds, "folds"), folds)

    def scored_rows(self, schema: Schema) -> float:
        """About how many rows the whole network scores."""
        return schema.labels / (USUAL_FOLDS if self.name == "hold-out" else 1)

    def split(self, site: Site, task: Task) -> tuple[Folds, Folds]:
        """The folds of the network's models, and those of the site's own. Both score the same rows."""
        if self.name == "leave-site-out":
            local = _deal(site, task, USUAL_FOLDS, USUAL_FOLDS)
            return Folds(np.where(local.of_rows == NOT_SCORED, NOT_SCORED, site.index), self.fits), local
        folds = _deal(site, task, USUAL_FOLDS if self.name == "hold-out" else self.fits, self.fits)
        return folds, folds


def _deal(site: Site, task: Task, piles: int, scored: int) -> Folds:
    """Deal the labelled rows into piles, of which the first `scored` are folds."""
    labelled = np.flatnonzero(task.known.any(axis=1))
    dealt = np.full(len(task.labels), NOT_SCORED)
    if task.groups is not None:
        dealt[labelled] = deal_groups(task, "folds", piles)[labelled]
    elif len(labelled):
        generator = generator_for(site, task, "folds")
        shuffled = generator.permutation(labelled)
        ordered = shuffled[np.lexsort(task.strata[shuffled].T[::-1])]  # dealing in order stratifies
        # The first pile gets one of the first rows, so that even a site with two labels gives the hold-out one.
        first = -generator.integers(min(piles, len(ordered)) if scored < piles and len(ordered) > 1 else piles)
        dealt[ordered] = (first + np.arange(len(ordered))) % piles
    return Folds(np.where(dealt < scored, dealt, NOT_SCORED), scored)
