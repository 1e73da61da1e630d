"""Keep every feature that a sum reads to the floor. Its holders are counted one exchange before it is first summed."""

from dataclasses import replace

import numpy as np

from hedgerow.data.floors import is_thin, kept_by_folds
from hedgerow.models.rvfl.backbone import MOST_DIRECT, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.fit_rows import Problem
from hedgerow.models.rvfl.rules import Trial, evaluate
from hedgerow.numerics.leave_out import whole_groups
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.task import INNER_FOLDS
from hedgerow.storage.records import Booleans, Floats, Integers


def count_features(problem: Problem, features: Features) -> Integers:
    """The holders of each hinge, step and box, as (sets of rows, 2, features): where it is not 0, and where not 1.

    The sets are the fit's training rows and, for a fold's fit, the others and then each part. A hinge is "not 1" where
    it is off, since it is linear elsewhere. A group holds what any of its rows does.
    """
    (training, others), fold = problem.counted(), problem.task.fold
    sets = np.array([training] if fold is None else [training, others, *(fold.parts == np.arange(fold.count)[:, None])])

    def count(chosen: Integers) -> Floats:
        inputs = problem.inputs.encode(problem.task.rows[chosen])
        on, truth = features.hinges(inputs) > 0, evaluate(np.vstack([features.steps, features.boxes]), inputs)
        sides = np.array([np.vstack([on, truth > 0]), np.vstack([~on, truth < 1])])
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


def floored(problem: Problem, features: Features, counts: Integers) -> Features:
    """The features that pass, from the sum of `count_features`."""
    floor, fold = problem.task.schema.floor, problem.task.fold
    kept = ~is_thin(counts[:2], floor).any(axis=(0, 1)) & (counts[0, 0] > 0)
    if fold is not None:
        kept &= np.all([kept_by_folds(side, floor)[fold.number] for side in counts[2:].swapaxes(0, 1)], axis=0)
    hinges, steps, boxes = np.split(kept, np.cumsum([len(features.hinges), len(features.steps)]))
    layer = Layer(features.hinges.weights[hinges], features.hinges.biases[hinges])
    return replace(features, hinges=layer, steps=features.steps[steps], boxes=features.boxes[boxes])


def count_splits(problem: Problem, trial: Trial) -> list[Floats]:
    """The holders of a trial's rules in the sets of rows that its tally does not count.

    Those are the rows that a fold's fit leaves out and, where there are groups, one row of each group in either set.
    """
    sets = list(problem.counted()[: 1 + (problem.task.fold is not None)])
    sets = sets[1:] + ([] if problem.task.groups is None else list(map(problem.one_of_each_group, sets)))
    return [add_up(trial.holders(inputs) for inputs, _ in problem.chunks(rows)) for rows in sets]


def allowed_splits(problem: Problem, tally: Floats, counts: list[Floats]) -> Booleans:
    """Which (parent, condition) give two halves that both pass, from the sums of the tally and of `count_splits`."""
    sets = np.array([tally[0, :, :-1], *counts])
    halves = np.array([sets[..., :-1], sets[..., -1:] - sets[..., :-1]])
    rows, holders = (halves, halves) if problem.task.groups is None else np.split(halves, 2, axis=1)
    # A half may hold some rows, yet none of those that stand for their groups.
    least = np.where(rows > 1e-5, np.maximum(holders, 0.5 * (problem.task.groups is not None)), 0)
    return np.asarray(~is_thin(least, problem.task.schema.floor).any(axis=(0, 1)))


def too_rare_to_sample(problem: Problem) -> list[int]:
    """The inputs that the search's sums leave out, because a sample of a large table might hold too few of them.

    An input stays if a fold of the sample should hold so many that fewer than the floor is all but impossible.
    """
    schema, inputs, plan = problem.task.schema, problem.inputs, problem.plan
    if plan.sample >= 1 or schema.floor == 1 or len(inputs.names) > MOST_DIRECT:
        return []
    labels = min(schema.targets[target].labelled for target in plan.targets)
    least = (4 * schema.floor + 10) / (labels * plan.sample / INNER_FOLDS)  # as a share of the rows
    # No value is commoner than the gap between the ranks on either side of it.
    gaps = [np.concatenate([[0], column.ranks, [1]]) for column in schema.numeric]
    unusual = [
        (1 - (gap[2:] - gap[:-2]).max()) * (1 - c.missing / schema.rows)
        for gap, c in zip(gaps, schema.numeric, strict=True)
    ]
    shares = np.concatenate([unusual, inputs.shares])
    hidden = np.minimum(shares, 1 - shares) < least
    start = inputs.numbers + sum(column.missing > 0 for column in schema.numeric)
    for column in schema.categorical:  # what is hidden joins the remainder, which must pass too
        own = np.arange(start, start := start + len(column.levels) + (column.missing > 0))
        for place in own[np.argsort(shares[own], kind="stable")]:
            hidden[place] |= 1e-9 < 1 - shares[own] @ ~hidden[own] < least
    return np.flatnonzero(hidden).tolist()
