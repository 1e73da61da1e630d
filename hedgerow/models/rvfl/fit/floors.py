"""Keeps every feature that a sum reads to the floor. Its rows are counted an exchange before it is first summed."""

from functools import partial

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.merges import kept_by_folds
from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl.backbone import MOST_DIRECT
from hedgerow.models.rvfl.features import steps_of
from hedgerow.models.rvfl.fit.rows import TargetFit
from hedgerow.models.rvfl.rules import Trial, evaluate
from hedgerow.numerics.leave_out import whole_groups
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.task import INNER_FOLDS
from hedgerow.storage.records import Booleans, Floats, Integers, Singles


def floored_steps(problem: TargetFit, count: int, sampled: bool = False) -> Singles:
    """Those of this many steps that pass the floor, in the labelled rows or in the search's sample of them."""
    steps = steps_of(problem.inputs, count)
    if not len(steps):
        return steps
    own_term = partial(_count_units, problem, steps, sampled)
    unit_counts = problem.site.sum(Release("holders of the steps", "counts"), own_term)
    floor, fold = problem.task.schema.floor, problem.task.fold
    kept = ~Floor(floor).is_small(unit_counts[:2]).any(axis=(0, 1)) & (unit_counts[0, 0] > 0)
    if fold is not None:
        kept &= np.all([kept_by_folds(side, floor)[fold.number] for side in unit_counts[2:].swapaxes(0, 1)], axis=0)
    return np.asarray(steps[kept])


def _count_units(problem: TargetFit, steps: Singles, sampled: bool) -> Integers:
    """As (sets of rows, 2, steps): where each step is not 0, and where it is not 1.

    The sets are the fit's training rows and, for a fold's fit, the others and then each part. A group holds what any of
    its rows does.
    """
    (training, others), fold = problem.counted(sampled), problem.task.fold
    sets = np.array([training] if fold is None else [training, others, *(fold.parts == np.arange(fold.count)[:, None])])

    def count(chosen: Integers) -> Floats:
        truth = evaluate(steps, problem.inputs.encode(problem.task.rows[chosen]))
        sides = np.array([truth > 0, truth < 1])
        if groups is not None and len(chosen):
            order = np.lexsort([training[chosen], groups[chosen]])
            chosen = chosen[order]
            firsts = np.flatnonzero(np.append(True, (np.diff(groups[chosen]) != 0) | np.diff(training[chosen])))
            sides, chosen = np.logical_or.reduceat(sides[..., order], firsts, axis=2), chosen[firsts]
        counts = sides.astype(np.float32) @ sets[:, chosen].T.astype(np.float32)
        return np.asarray(counts.transpose(2, 0, 1), np.float64)

    rows, groups = np.flatnonzero(training | others), problem.task.groups
    batches = whole_groups(len(rows), None if groups is None else groups[rows], problem.inputs.chunk_rows)
    return add_up(count(rows[batch]) for batch in batches).astype(np.int64)


def split_unit_counts(problem: TargetFit, trial: Trial) -> list[Floats]:
    """The rows or groups under a trial's rules, in the sets of rows that its tally does not count.

    Those are the rows that a fold's fit leaves out and, where there are groups, one row of each group in either set.
    """
    training, others = problem.counted(sampled=True)
    sets = [training] if problem.task.fold is None else [training, others]
    sets = sets[1:] + ([] if problem.task.groups is None else list(map(problem.one_of_each_group, sets)))
    return [add_up(trial.unit_counts(inputs) for inputs, _ in problem.chunks(rows)) for rows in sets]


def allowed_splits(problem: TargetFit, tally: Floats, counts: list[Floats]) -> Booleans:
    """Which (parent, condition) give halves that both pass, from the sums of the tally and of `split_unit_counts`."""
    sets = np.array([tally[0, :, :-1], *counts])
    halves = np.array([sets[..., :-1], sets[..., -1:] - sets[..., :-1]])
    rows, unit_counts = (halves, halves) if problem.task.groups is None else np.split(halves, 2, axis=1)
    # A half may hold some rows, yet none of those that stand for their groups.
    least = np.where(rows > 1e-5, np.maximum(unit_counts, 0.5 * (problem.task.groups is not None)), 0)
    floor, altered = problem.task.schema.floor, problem.task.variant != 0
    # Whatever the floor, a rule says nothing about a half that holds only a part of one group.
    failing = Floor(floor).is_small(least) | ((least > 1e-5) & (least < 1 - 1e-5))
    if floor > 1 and (problem.plan.sample < 1 or altered):
        # A half that a sample lacks may have a row or two outside it, and a fold's merges move a few rows in or out.
        held_out = np.arange(least.shape[1])[:, None, None] == 1
        failing = least < np.where(held_out & altered, 2 * floor, floor) - 1e-5
    return np.asarray(~failing.any(axis=(0, 1)))


def rare_inputs(problem: TargetFit) -> Booleans:
    """The inputs that a small fit leaves out, since they cost many bytes and say little."""
    schema, inputs = problem.task.schema, problem.inputs
    if len(inputs.names) > MOST_DIRECT:
        return np.zeros(len(inputs.names), dtype=bool)
    # No value is commoner than the gap between the ranks on either side of it.
    gaps = [np.concatenate([[0], column.ranks, [1]]) for column in schema.numeric]
    unusual = [
        (1 - (gap[2:] - gap[:-2]).max()) * (1 - c.missing / schema.rows)
        for gap, c in zip(gaps, schema.numeric, strict=True)
    ]
    return _with_flags(problem, np.array(unusual) < problem.plan.least_share, inputs.shares)


def thin_in_sample(problem: TargetFit, rare: Booleans, moments: Floats) -> Booleans:
    """Those, and the inputs of which the sample might hold too few, from the others' moments over a fit's own rows.

    The `moments` are the mean and the mean square of each, unweighted.
    """
    inputs, (means, variances) = problem.inputs, np.zeros((2, len(rare)))
    means[~rare], variances[~rare] = moments[0], moments[1] - moments[0] ** 2
    means, variances, rare = means[: inputs.first_line], variances[: inputs.first_line], rare[: inputs.first_line]
    low, high = np.array([inputs.knots(place)[0][[0, -1]] for place in range(len(rare))]).T
    span = np.maximum(high - low, 1e-9)
    # At least this share of the rows differ from a number's usual value.
    seldom = (variances / span**2 < problem.plan.least_share / INNER_FOLDS)[: inputs.numbers]
    return _with_flags(problem, seldom, np.where(rare, 0, (means - low) / span)[inputs.numbers :])


def _with_flags(problem: TargetFit, numbers: Booleans, shares: Floats) -> Booleans:
    """Add the flags that are rare at these shares. They join their column's remainder, which must pass too."""
    schema, least = problem.task.schema, problem.plan.least_share
    rare = np.minimum(shares, 1 - shares) < least
    start = sum(column.missing > 0 for column in schema.numeric)
    for column in schema.categorical:
        own = start + np.arange(len(column.levels) + (column.missing > 0))
        start += len(own)
        for place in own[np.argsort(shares[own], kind="stable")]:
            rare[place] |= 1e-6 < 1 - shares[own] @ ~rare[own] < least
    return np.concatenate([numbers, rare, numbers[problem.inputs.lines]])
