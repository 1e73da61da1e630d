"""Copies of a row share a fold and count once in the intervals. Rows that agree by chance do neither."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.copies import find_copies
from hedgerow.engines.embedded import run_job, train
from tests.support import shares

TRAIN = {"target": "y", "method": "glm", "coefficients": False, "folds": 2, "baselines": False}


def noise(rows=100, columns=20):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").assign(y=rng.integers(2, size=rows))


def copies_in(frame):
    return find_copies([frame[name].astype(float).to_numpy for name in frame], len(frame), 0)


@pytest.mark.slow
def test_noise_scores_as_noise_and_gives_no_confident_model_wherever_its_copies_are():
    rows = noise()
    within = train([pd.concat([own] * 3) for own in shares(rows, 2)], TRAIN)
    across = train([rows.sample(frac=1, random_state=seed) for seed in range(3)], TRAIN)
    low, high = within.metrics["scores"]["y"]["intervals"]["auc"]
    assert low < 0.5 < high
    assert high - low > 0.18  # 300 independent rows would give 0.14
    assert across.metrics["scores"]["y"]["auc"] < 0.6
    assert "'site-1' (100 of 150 rows), 'site-2' (100 of 150 rows)" in within.metrics["warnings"][0]
    for run, most in ((within, 0.63), (across, 0.68)):  # copies at one site weigh as one row, and others cannot
        assert run.model.probabilities(rows)["y"].max(axis=1).mean() < most


def test_a_fresh_identifier_hides_no_copy_and_a_count_under_the_floor_stays_home():
    first, second = shares(noise(columns=3), 2)
    frames = [pd.concat([own, own[:count]]) for own, count in ((first, 20), (second, 2))]
    frames = [own.assign(patient_id=np.arange(len(own))) for own in frames]
    findings = run_job(frames, {"job": "check", "target": "y"}).findings
    assert [site.copies for site in findings.sites] == [20, 0]


@pytest.mark.parametrize("columns", [1, 2])
def test_copies_are_found_in_few_measurements(columns):
    rows = noise(columns=columns).drop(columns="y")
    assert copies_in(pd.concat([rows] * 3)).surplus.sum() == 200


def test_a_few_patterns_keep_stratified_folds():
    rows = pd.DataFrame(np.random.default_rng(0).random((1500, 5)) < [0.15, 0.9, 0.2, 0.25, 0.5])
    copies = copies_in(rows)
    assert not copies.found
    assert copies.telling.mean() < 0.01


def test_columns_that_follow_each_other_make_no_copies():
    rng = np.random.default_rng(0)
    rows = pd.get_dummies(pd.DataFrame(rng.integers(6, size=(600, 3))).astype(str)).assign(
        age=rng.integers(60, size=600)
    )
    assert rows.duplicated().sum() > 5
    assert not copies_in(rows).found


@pytest.mark.parametrize("spell_out", [pd.get_dummies, lambda codes: codes.join(codes.add_suffix(" again"))])
def test_indicators_and_labels_of_a_few_codes_make_no_copies(spell_out):
    codes = pd.DataFrame(np.random.default_rng(0).integers(6, size=(600, 3))).astype(str)
    assert not copies_in(spell_out(codes)).found


@pytest.mark.parametrize(("filler", "count"), [(np.nan, 4), (0, 30), (-1, 30)])
def test_rows_without_measurements_are_no_copies(filler, count):
    rows = noise().drop(columns="y")
    rows[:count] = filler
    assert not copies_in(rows).found


def test_a_few_rows_copied_many_times_share_their_folds():
    rows = noise()
    assert copies_in(pd.concat([rows, *[rows[:4]] * 25])).surplus.sum() == 100


def test_a_table_of_answers_that_is_there_three_times_is_copied_but_a_designed_experiment_is_not():
    answers = pd.DataFrame(np.random.default_rng(0).integers(2, size=(100, 8)))
    assert copies_in(pd.concat([answers] * 3)).repeated.all()
    design = pd.MultiIndex.from_product([range(4)] * 3).to_frame(index=False)
    assert not copies_in(pd.concat([design] * 3)).found
