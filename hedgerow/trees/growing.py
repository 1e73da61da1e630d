"""Grows one target's trees across the sites, in one loop of sums."""

from functools import cache, partial

from hedgerow.exchange.releases import NOISE_PER_ROW, Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans
from hedgerow.trees.boosting import Booster, Growth
from hedgerow.trees.forest import Forest
from hedgerow.trees.plan import Plan, forecast
from hedgerow.trees.tallies import OwnRows, Tallies

__all__ = ["forecast", "grow"]

USUAL_FITS = 6  # the fit on all rows and five folds, for which the plan's noise is meant
OVERALL_REPEATS = 4  # the overall sums say little of any one row, and the gains say something else in each round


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
        The rows that it does not learn from. Those of them in `training` decide when it stops.
    fit, fits
        The number of this fit, and how many the run makes of this target. More fits repeat more of a row's terms, and
        so need more noise.
    rounds
        The most rounds to take. A small table takes fewer.

    Returns
    -------
    Forest
        The same at every site.
    """
    plan = Plan.of(task.schema, target, rounds)
    booster, key = Booster(task.schema, target, plan, task.seed), ("trees", target, fit)

    def own_rows() -> OwnRows:
        labelled = training & task.known[:, target]
        return OwnRows(task, target, labelled & ~held_out, labelled & held_out, plan.searched)

    def step(growth: Growth) -> Growth:
        own = cache(lambda: site.cached(key, own_rows).tallies(growth.question))
        repeats = max(fits / USUAL_FITS, 1)
        cell_repeats, leaf_repeats = (
            (growth.noise_share * sd / NOISE_PER_ROW) ** 2 for sd in (plan.cell_noise, plan.leaf_noise)
        )
        release = partial(Release, kind="moments", per_row=1, bound=2 * task.schema.rows)
        of_cells = release("split tallies", repeats=repeats * cell_repeats)
        of_leaves = release("leaf tallies", repeats=repeats * leaf_repeats)
        of_all = release("progress of the trees", repeats=repeats * OVERALL_REPEATS)
        cells, leaves, (overall, rates) = site.together(
            lambda: site.sum(of_cells, lambda: own().cells),
            lambda: site.sum(of_leaves, lambda: own().leaves),
            lambda: site.sum(of_all, lambda: (own().overall, own().rates)),
        )
        noises = site.noise(of_cells), site.noise(of_leaves), site.noise(of_all)
        return booster.advance(growth, Tallies(cells, leaves, overall, rates), noises)

    def boost() -> Forest:
        return site.loop("trees", step, site.shared(booster.start), plan.rounds, shared=True).forest()

    forest = site.shared(boost)
    site.memo.pop(key, None)
    return forest
