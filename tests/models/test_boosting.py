"""Boosted trees as a method: whole runs, under the default noise unless a test says otherwise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.disclosure.wire import recorded
from hedgerow import load
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.models.boosting.fit import cost
from tests.support import QUICK, patients, shares, site_configs

BOOSTING = QUICK | {"target": "y", "method": "boosting"}


def sharp(rows, seed=0):
    """A threshold, a category and a missing cell each matter, and `risk` is the truth."""
    generator = np.random.default_rng(seed)
    dose, marker, idle = generator.lognormal(size=(3, rows)).round(2)
    ward = generator.choice(list("abcdef"), rows)
    is_measured = generator.random(rows) < 0.8
    risk = expit(4 * ((dose > 1) & np.isin(ward, list("ace"))) + 3 * ~is_measured - 3)
    frame = pd.DataFrame({"dose": dose, "marker": np.where(is_measured, marker, np.nan), "idle": idle, "ward": ward})
    return frame.assign(y=(generator.random(rows) < risk).astype(int)), risk


@pytest.fixture(scope="module")
def model():
    return train(shares(sharp(3000)[0], 2), BOOSTING).model


def test_it_finds_thresholds_categories_and_missing_cells(model):
    new, risk = sharp(3000, seed=1)
    assert log_loss(new["y"], model.predict_proba(new)) < 1.15 * log_loss(new["y"], risk)


@pytest.mark.parametrize("seed", [1, pytest.param(3, marks=pytest.mark.extended)])
def test_rival_classes_do_not_swing_apart_where_every_column_says_the_same(seed):
    """All the trees then ask for one step, and each class for the whole of it."""
    generator = np.random.default_rng(seed)
    cause = generator.normal(size=3000)
    frame = pd.DataFrame(cause[:, None] + 0.7 * generator.normal(size=(3000, 30))).add_prefix("x")
    frame["y"] = np.digitize(cause + 0.4 * generator.normal(size=3000), [0, 1.3])
    assert log_loss(frame["y"][2000:], train([frame[:2000]], BOOSTING).model.predict_proba(frame[2000:])) < 0.6


def test_the_model_is_the_same_however_the_rows_are_split(model):
    frame = sharp(3000)[0].sort_values("y")
    other = train([frame[:900], frame[900:2400], frame[2400:]], BOOSTING | {"masking": True}).model
    np.testing.assert_allclose(other.predict_proba(frame), model.predict_proba(frame), atol=1e-4)


def test_a_stored_model_predicts_alike_and_takes_unseen_values(tmp_path):
    frame = sharp(400)[0]
    model = run_job(shares(frame, 2), BOOSTING | {"out": str(tmp_path / "run"), "rounds": 4}).model
    new = frame.assign(ward="z", dose=np.where(frame.index % 2, np.nan, 1e9))
    assert np.isfinite(model.predict_proba(new)).all()
    np.testing.assert_array_equal(load(tmp_path / "run").predict_proba(frame), model.predict_proba(frame))


def test_several_targets_each_learn_from_their_own_labels():
    frame = sharp(1200)[0]
    level = np.digitize(frame["idle"], [0.6, 1.6])
    frame = frame.assign(level=pd.Series(level, dtype="Int64").where(frame.index % 4 > 0))
    model = train(shares(frame, 2), BOOSTING | {"target": ["y", "level"], "rounds": 10}).model
    first, second = model.predict_proba(frame)
    assert roc_auc_score(frame["y"], first[:, 1]) > 0.8
    assert np.mean(second.argmax(axis=1) == level) > 0.85


@pytest.mark.parametrize("outcome", ["number", "count"])
def test_means_and_intervals_follow_a_step(outcome):
    generator = np.random.default_rng(0)
    dose, idle = generator.random((2, 4000))
    means = np.where(dose > 0.5, 9.0, 3.0)
    labels = generator.poisson(means) if outcome == "count" else generator.normal(means)
    frame = pd.DataFrame({"dose": dose, "idle": idle, "y": labels})
    model = train(shares(frame[:2000], 2), BOOSTING | {"outcome": outcome, "rounds": 12}).model
    found = model.predict_table(frame[2000:])
    assert np.median(np.abs(found["y_predicted"] / means[2000:] - 1)) < 0.08
    assert 0.85 < frame["y"][2000:].between(found["y_lower"], found["y_upper"]).mean() < 0.98


def test_risks_by_the_horizon_are_those_of_the_hazards():
    generator = np.random.default_rng(0)
    dose = generator.random(2500)
    hazards = np.where(dose > 0.5, 0.1, 0.01)
    times, ends = generator.exponential(1 / hazards), generator.uniform(5, 60, len(dose))
    frame = pd.DataFrame({"dose": dose, "y": np.minimum(times, ends), "died": (times < ends).astype(int)})
    model = train(shares(frame, 2), BOOSTING | {"event": "died", "horizon": 15, "rounds": 12}).model
    assert np.median(np.abs(model.predict(frame) - (1 - np.exp(-15 * hazards)))) < 0.04


def test_copies_of_the_rows_do_not_make_it_sure_of_noise():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(1120, 8)).round(2)).add_prefix("x")
    frame["y"] = generator.integers(2, size=len(frame))
    model = train([pd.concat([own] * 3) for own in shares(frame[:120], 2)], BOOSTING).model
    assert log_loss(frame["y"][120:], model.predict_proba(frame[120:])) < 0.78


def test_twenty_rows_give_a_cautious_model():
    model = train(shares(patients(20), 2), BOOSTING).model
    assert model.predict_proba(patients(200, seed=1)).min() > 0.1


def test_deployed_sites_send_only_noisy_tallies_within_the_forecast(tmp_path):
    config = {"target": "y", "method": "boosting", "baselines": False, "rounds": 3}
    with recorded() as wire:
        result = run_as_deployed(site_configs(tmp_path, shares(patients(90), 2)), config)
    ours = [each for tag in ("split tallies", "leaf tallies", "progress of the trees") for each in wire.tagged(tag)]
    assert len(ours) == 3 * 3 * 2
    assert all(each.route == "sum" and each.release.noise >= 2 for each in ours)
    # Exact weights are never negative.
    assert any((each.terms[0][:, 0] < 0).any() for each in wire.tagged("split tallies"))
    assert 8 * sum(each.numbers for each in ours) <= cost(result.schema, result.model.settings, 2).bytes_per_site
