"""The parts of the tree grower, against plain loops and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

from hedgerow.data.encoding import MISSING, OTHER, Rows
from hedgerow.data.schema import Categorical, Numeric, Schema, Target
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.trees.boosting import Booster, Noises
from hedgerow.trees.forest import bins_of
from hedgerow.trees.growing import grow
from hedgerow.trees.plan import Plan
from hedgerow.trees.splits import Proposals, Trial, best_splits
from hedgerow.trees.tallies import OwnRows, by_lot


def numeric(name, values):
    knots, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / counts.sum()
    return Numeric(name, float(np.nanmean(values)), 1.0, knots[0], knots[-1], knots, ranks, int(np.isnan(values).sum()))


def task_of(numbers, labels, groups=None):
    counts = np.bincount(labels)
    target = Target("y", tuple(map(str, range(len(counts)))), counts, positive=1)
    schema = Schema(tuple(numeric(f"x{at}", own) for at, own in enumerate(numbers.T)), (), (target,), len(labels), {})
    return Task(schema, Rows(numbers, np.zeros((len(labels), 0), np.int32)), labels[:, None], groups)


def curved(rows=600, seed=0):
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(rows, 3)).round(1)
    labels = (generator.random(rows) < expit(3 * numbers[:, 0] * numbers[:, 1] + numbers[:, 2])).astype(int)
    numbers[::7, 2] = np.nan
    return numbers, labels


def forest_of(task, site=None, training=None, **options):
    training = np.ones(len(task.rows), bool) if training is None else training
    return grow(
        site or Site.alone("a"), task, 0, training, by_lot(task, "test", 0.15), **{"fit": 0, "fits": 1} | options
    )


def chances(forest, task):
    scores = forest.scores(task.schema, task.rows)
    return forest.guard.expected(scores)


def rounds_of(task, count):
    """The states of a fit without noise, and the rows that followed them."""
    booster, every = Booster(task.schema, 0, Plan.of(task.schema, 0), 0), np.ones(len(task.rows), bool)
    own, states = OwnRows(task, 0, every, by_lot(task, "test", 0.2), 1.0), [booster.start()]
    for _ in range(count):
        states.append(booster.advance(states[-1], own.tallies(states[-1].question), Noises(0, 0, 0)))
    return states, own


def leaf_of(trees, root, row):
    node = root
    while trees.children[node] != node:
        node = trees.children[node] + np.unpackbits(trees.turns[node])[row[trees.columns[node]]]
    return node


def test_the_bins_are_those_that_stored_trees_name():
    knots = np.array([0.0, 10.0, 30.0])
    with_gaps, without = (Numeric("dose", 12, 1, 0, 30, knots, knots / 40, missing) for missing in (9, 0))
    schema = Schema((with_gaps, without), (Categorical("ward", ("a", "b"), np.array([5, 5]), 5, 5),), (), 20, {})
    numbers = np.array([-1e9, 6, 21, np.nan])[:, None].repeat(2, axis=1)
    bins = bins_of(schema, Rows(numbers, np.array([[OTHER], [MISSING], [0], [1]])))
    assert bins.T.tolist() == [[1, 2, 3, 0], [1, 2, 3, 2], [0, 1, 2, 3]]


def test_scores_and_tallies_are_those_of_a_walk_down_each_tree():
    task = task_of(*curved(200))
    question = rounds_of(task, 4)[0][-1].question
    trees, trial, bins = question.trees, question.trial, bins_of(task.schema, task.rows)
    leaves = np.array([[leaf_of(trees, root, row) for root in trees.roots] for row in bins])
    risks = expit(trees.values[leaves, 0].sum(axis=1) + question.guard.level[0])
    terms = np.column_stack([4 * risks * (1 - risks), task.labels[:, 0] - risks])
    cells = [
        terms[(leaves == leaf).any(axis=1) & (table[bins[:, column]] == cell)].sum(axis=0)
        for leaf, tree in zip(trial.leaves, trial.trees, strict=True)
        for column, table, width in zip(trial.columns[tree], trial.cells[tree], trial.widths[tree], strict=True)
        for cell in range(width)
    ]
    every = np.ones(len(bins), bool)
    found = OwnRows(task, 0, every, ~every, 1.0).tallies(question)
    assert not trial.is_root.all()
    np.testing.assert_allclose(found.cells, cells, atol=1e-4)
    np.testing.assert_allclose(
        found.leaves, [terms[(leaves == at).any(axis=1)].sum(0) for at in question.leaves], atol=1e-4
    )


def test_a_new_process_sends_the_very_terms_that_an_old_one_would():
    task = task_of(*curved())
    (*_, last), followed = rounds_of(task, 10)
    fresh = OwnRows(task, 0, np.ones(len(task.rows), bool), by_lot(task, "test", 0.2), 1.0)
    for old, new in zip(followed.tallies(last.question), fresh.tallies(last.question), strict=True):
        np.testing.assert_array_equal(old, new)


def test_earlier_trees_score_as_they_did_then():
    task = task_of(*curved())
    states, _ = rounds_of(task, 6)
    then = states[3].forest()
    undone = replace(then, trees=states[-1].question.trees.earlier(states[3].question.trees.values))
    assert len(undone.trees) < len(states[-1].question.trees)
    np.testing.assert_array_equal(chances(undone, task), chances(then, task))


@pytest.mark.parametrize("gaps_go_with", [0, 9])
def test_the_best_split_is_scikit_learns(gaps_go_with):
    generator = np.random.default_rng(gaps_go_with)
    values = generator.integers(10, size=2000).astype(float)
    values[:200] = gaps_go_with
    residuals = 0.1 * values + generator.normal(size=len(values))
    values[:200] = np.nan
    task = task_of(values[:, None], np.arange(len(values)) % 2)
    bins, first = bins_of(task.schema, task.rows)[:, 0], np.zeros(1, np.int64)
    trial = Trial(first, first, first == 0, first[None], np.arange(11, dtype=np.uint8)[None, None], np.array([[11]]))
    total = np.column_stack([np.bincount(bins), np.bincount(bins, residuals)])
    goes_right = best_splits(trial, total, Proposals.of(task.schema), 0.0, 1.0).turns[0, bins]
    expected = DecisionTreeRegressor(max_depth=1).fit(values[:, None], residuals).apply(values[:, None])
    np.testing.assert_array_equal(goes_right, expected == 2)


def test_no_group_adds_more_than_a_row_could():
    numbers, labels = curved(300)
    groups = np.where(np.arange(300) < 100, 0, np.arange(300)).astype(np.uint64)
    task, every = task_of(numbers, labels, groups), np.ones(300, bool)
    question = rounds_of(task, 3)[0][-1].question
    whole, rest = (OwnRows(task, 0, rows, ~every, 1.0).tallies(question) for rows in (every, groups > 0))
    assert 0.9 < max(np.abs(a - b).max(initial=0) for a, b in zip(whole, rest, strict=True)) < 1.001


def test_a_fit_ignores_the_labels_outside_its_training_rows():
    task = task_of(*curved(300))
    training = np.arange(300) >= 60
    flipped = replace(task, labels=np.where(training[:, None], task.labels, 1 - task.labels))
    first, second = (forest_of(each, training=training, rounds=5) for each in (task, flipped))
    np.testing.assert_array_equal(chances(first, task), chances(second, task))


def test_held_out_rows_stop_trees_that_mislead():
    numbers, _ = curved(2000)
    task = task_of(numbers, (numbers[:, 0] > 0).astype(int))
    held_out = by_lot(task, "test", 0.15)
    forest = forest_of(replace(task, labels=np.where(held_out[:, None], 1 - task.labels, task.labels)))
    assert forest.rounds <= 6
    assert forest.size == (0, 0)


def test_a_spike_in_a_long_tail_is_found():
    generator = np.random.default_rng(0)
    gains = np.where(generator.random(5000) < 0.85, 0, generator.integers(1, 21, 5000) ** 3).astype(float)
    is_spike = np.isin(gains, [7**3, 15**3])
    task = task_of(gains[:, None], (generator.random(5000) < np.where(is_spike, 0.95, 0.2)).astype(int))
    risks = chances(forest_of(task, rounds=12), task)[:, 1]
    assert risks[is_spike].min() > 0.7 > 0.45 > risks[~is_spike].max()


def test_a_kind_of_row_is_learned_even_if_all_of_it_is_held_out():
    numbers = np.column_stack(np.divmod(np.arange(800) % 4, 2)).astype(float)
    task = task_of(numbers, numbers.all(axis=1).astype(int))
    forest = grow(Site.alone("a"), task, 0, np.ones(800, bool), numbers.all(axis=1), fit=0, fits=1, rounds=8)
    np.testing.assert_array_equal(chances(forest, task).argmax(axis=1), task.labels[:, 0])


def test_many_classes_and_a_rare_one_are_told_apart():
    generator = np.random.default_rng(0)
    labels = generator.choice(26, 1500, p=np.array([1] + [4] * 25) / 101)
    task = task_of((np.column_stack(np.divmod(labels, 5)) + generator.random((1500, 2)) / 2).round(1), labels)
    is_right = chances(forest_of(task, rounds=12), task).argmax(axis=1) == labels
    assert is_right.mean() > 0.97
    assert is_right[labels == 0].mean() > 0.8


def test_more_folds_get_more_noise_and_a_small_table_gets_stumps():
    task, noises = task_of(*curved(400)), {}

    class Noting(Site):
        def sum(self, release, payload):
            noises.setdefault((release.tag, fits), release.noise)
            return self.perturbed(release, payload(), str(len(noises)))

    for fits in (2, 6):
        trees, leaves = forest_of(
            task, Noting("a", perturbation=Perturbation(b"seed")), fit=1, fits=fits, rounds=5
        ).size
        assert leaves == 2 * trees > 0
    assert noises["split tallies", 6] == 2 * noises["split tallies", 2]


def test_a_table_without_columns_gives_the_null_model():
    task = task_of(np.zeros((40, 0)), np.arange(40) % 2)
    forest = forest_of(task)
    assert forest.rounds == 0
    assert log_loss(task.labels, chances(forest, task)) == pytest.approx(np.log(2))
