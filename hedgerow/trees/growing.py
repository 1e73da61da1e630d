"""Grows one target's trees across the sites, in one loop of sums."""

from dataclasses import replace
from functools import cache

from hedgerow.exchange.releases import NOISE_PER_ROW, Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.regression.ridge import FOLD_SHARE
from hedgerow.storage.records import Booleans
from hedgerow.trees.boosting import Booster, Growth, Noises
from hedgerow.trees.forest import Forest
from hedgerow.trees.plan import CELL_NOISE, LEAF_NOISE, LEAST_EXPOSURE, ROUNDS, Plan
from hedgerow.trees.tallies import OwnRows, Tallies

OVERALL_NOISE = 4.0  # in rows. These few sums over all rows say little of any one.


def grow(
    site: Site,
    task: Task,
    target: int,
    training: Booleans,
    held_out: Booleans,
    *,
    fit: int,
    fits: int,
    rounds: int | None = None,
) -> Forest:
    """Boost trees for one target, and stop when held-out rows no longer gain.

    Parameters
    ----------
    site, task
        This site, and its rows under the agreed schema.
    target
        The target's place in the schema.
    training
        The rows whose labels this fit may see.
    held_out
        The rows that it does not learn from, unless many others are just like them. Those of them in `training`
        decide when it stops.
    fit, fits
        The number of this fit, and how many the run makes of this target. All but the first are folds, which
        together may say no more of a row than the first does, and so get more noise.
    rounds
        The most rounds to take. A small table takes fewer.

    Returns
    -------
    Forest
        The same at every site.
    """
    plan, key = Plan.of(task.schema, target, rounds), ("trees", target, fit)
    repeats = (max(FOLD_SHARE * (fits - 1), 1) if fit else 1) * max(plan.rounds / ROUNDS, 1)

    def release(tag: str, noise: float) -> Release:
        """Declare a sum whose entries repeat one another so much that a usual run needs this noise on each."""
        within = noise / NOISE_PER_ROW
        return Release(tag, "moments", per_row=1, repeats=repeats * within * within, bound=2 * task.schema.rows)

    of_all = release("progress of the trees", OVERALL_NOISE)
    booster = Booster(task.schema, target, replace(plan, caution=site.noise(of_all) / OVERALL_NOISE), task.seed)

    def own_rows() -> OwnRows:
        return OwnRows(task, target, training, held_out, plan.searched)

    def step(growth: Growth) -> Growth:
        own = cache(lambda: site.cached(key, own_rows).tallies(growth.question))
        exposure = growth.scale.exposure(growth.question.guard)
        of_cells = release("split tallies", exposure * CELL_NOISE)
        of_leaves = release("leaf tallies", max(exposure * plan.leaf_noise, LEAST_EXPOSURE * LEAF_NOISE))
        cells, leaves, (overall, rates) = site.together(
            lambda: site.sum(of_cells, lambda: own().cells),
            lambda: site.sum(of_leaves, lambda: own().leaves),
            lambda: site.sum(of_all, lambda: (own().overall, own().rates)),
        )
        noises = Noises(site.noise(of_cells), site.noise(of_leaves), site.noise(of_all))
        return booster.advance(growth, Tallies(cells, leaves, overall, rates), noises)

    def boost() -> Forest:
        return site.loop("trees", step, site.shared(booster.start), plan.rounds, shared=True).forest()

    forest = site.shared(boost)
    site.memo.pop(key, None)
    return forest
