"""Decides which labels each fit may see, and which fit scores each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pandas.util import hash_array

from hedgerow.data.copies import Copies
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Groups
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.results import DesignName
from hedgerow.jobs.validation.scored_rows import PredictRows
from hedgerow.models.base import Predict
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings, method_named
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

NOT_SCORED = -1
USUAL_FOLDS = 5  # a hold-out is one of so many piles
FEWEST_IN_A_FOLD = 3  # labelled rows or groups, on average
# A larger run gets one hold-out by default, which scores rows enough at a fraction of the cost.
SMALL_LABELS = 5000
SMALL_SITES = 50
# Each site that is left out costs a fit, so more sites than the first are left out in as many groups as the second.
MOST_SITES_LEFT_OUT = 30
GROUPS_OF_SITES = 10


@dataclass(frozen=True)
class Folds:
    """The folds of one site's rows.

    Attributes
    ----------
    of_rows
        For each row, the fit that never saw its labels and scores it, or NOT_SCORED.
    count
        The number of such fits.
    """

    of_rows: Integers
    count: int

    @property
    def trainings(self) -> list[Booleans]:
        """The rows whose labels each fit may see."""
        return [self.of_rows != fold for fold in range(self.count)]

    def scored(self, task: Task) -> Integers:
        """Give the rows to score. A chosen row is not, but may have a fold, to stay with its group, copies or site."""
        return np.flatnonzero((self.of_rows != NOT_SCORED) & task.may_hold_out)

    def predict(self, schema: Schema, models: Sequence[Predict], rows: Rows, places: Integers) -> list[Floats]:
        """Predict each of `rows` by the model of its fold. `places` says which of the site's rows each stands for."""
        answers = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        folds = self.of_rows[places]
        for fold in np.unique(folds):
            for answer, given in zip(answers, models[fold](rows[folds == fold]), strict=True):
                answer[folds == fold] = given
        return answers

    def held_out(self, task: Task, models: Sequence[Predict]) -> PredictRows:
        """Join the folds' models into one that predicts each of the task's rows without having seen its labels."""
        return lambda places: self.predict(task.schema, models, task.rows[places], places)


@record
class ValidationPlan:
    """How a run holds labels out: by `folds`, a `hold-out`, `leave-site-out` or `none`, in so many scored `fits`."""

    name: DesignName
    fits: int

    @classmethod
    def choose(cls, labels: int, settings: Settings, sites: int, units: int | None = None) -> "ValidationPlan":
        """Choose the plan for so many labelled rows and sites.

        `units` is the number of those rows, or of their groups. There are no more folds than they can give a few
        each. Leaving out the only site is refused with `BadInput`.
        """
        if not settings.target:
            return cls("none", 0)
        if settings.leave_site_out:
            if sites < 2:
                raise BadInput("--leave-site-out takes 2 sites or more, but this run has 1. Use --folds instead.")
            return cls("leave-site-out", sites if sites <= MOST_SITES_LEFT_OUT else GROUPS_OF_SITES)
        folds = 0 if settings.unscorable else settings.folds
        if folds is None:
            is_small_run = labels <= SMALL_LABELS and sites <= SMALL_SITES
            folds = method_named(settings.method).default_folds if is_small_run else 1
        if units is not None:
            piles = USUAL_FOLDS if folds == 1 else folds
            most_piles = units // FEWEST_IN_A_FOLD
            if piles > most_piles:
                folds = most_piles if most_piles > 1 else 0
        if folds == 0:
            return cls("none", 0)
        return cls("hold-out" if folds == 1 else "folds", folds)

    @property
    def piles(self) -> int:
        """The shares into which the labelled rows are dealt. A hold-out scores only one of them."""
        return USUAL_FOLDS if self.name == "hold-out" else max(self.fits, 1)

    def site_folds(self, reach_floor: Booleans) -> Integers:
        """Give the fold in which each site is left out, given which of them have as many labels as the floor.

        Those that have not go with the first that has. Sites that outnumber the folds are dealt to them in turn.
        """
        if self.name != "leave-site-out":
            return np.zeros(0, np.int64)
        if np.count_nonzero(reach_floor) < 2:
            raise BadInput(
                "--leave-site-out scores each site with the labels of the others, but fewer than two sites have as "
                "many labels as min-category-count. Label rows at another site, or leave the option out to score by "
                "folds."
            )
        places = np.arange(self.fits) if len(reach_floor) == self.fits else (np.cumsum(reach_floor) - 1) % self.fits
        return np.where(reach_floor, places, places[np.argmax(reach_floor)])

    def deal(self, site: Site, strata: Integers, groups: Groups, seed: int, copies: Copies | None = None) -> Folds:
        """Deal a site's labelled rows to folds. Where sites are left out, these are the folds of its own model alone.

        The folds are balanced by `strata`, which has a column for each target. `groups`, or else the rows that may have
        `copies` elsewhere, go by their hashes, which are the same at any site.
        """
        scored = USUAL_FOLDS if self.name == "leave-site-out" else self.fits
        piles = USUAL_FOLDS if self.name == "hold-out" else max(scored, 1)
        labelled, dealt = np.flatnonzero((strata >= 0).any(axis=1)), np.full(len(strata), NOT_SCORED)
        if groups is None and copies is not None:
            hashed, labelled = labelled[copies.telling[labelled]], labelled[~copies.telling[labelled]]
            dealt[hashed] = deal_groups(copies.hashes[hashed], "folds", piles)
        if groups is not None:
            dealt[labelled] = deal_groups(groups, "folds", piles)[labelled]
        elif len(labelled):
            generator = generator_for(site, seed, "folds")
            shuffled = generator.permutation(labelled)
            ordered = shuffled[np.lexsort(strata[shuffled].T[::-1])]  # dealing in order stratifies
            # The rows go round the piles, and the row at a random `start` goes to pile 0. A hold-out scores only that
            # pile, so its start must be a row that exists: then even a site with two labels has one scored.
            is_hold_out = scored < piles and len(ordered) > 1
            start = generator.integers(min(piles, len(ordered)) if is_hold_out else piles)
            dealt[ordered] = (np.arange(len(ordered)) - start) % piles
        return Folds(np.where(dealt < scored, dealt, NOT_SCORED), scored)


@dataclass(frozen=True)
class Split:
    """A site's rows in the folds of the network's models, and in those of its own. Both score the same rows.

    `has_chosen` says whether any site has rows that are `--chosen`.
    """

    design: ValidationPlan
    folds: Folds
    local: Folds
    has_chosen: bool = False


def generator_for(site: Site, seed: int, purpose: str) -> np.random.Generator:
    """Make random numbers that follow from the seed, the site's place and what they are for."""
    return np.random.default_rng([seed, site.index, *purpose.encode()])


def deal_groups(groups: AnyArray, purpose: str, piles: int) -> Integers:
    """Deal each row's group to a pile that is the same at any site, and unrelated to the piles of another purpose."""
    salt = np.uint64(int.from_bytes(purpose.encode()[:8]))
    return (hash_array(groups ^ salt) % np.uint64(piles)).astype(np.int64)
