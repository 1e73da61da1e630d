"""The ways to state a deviation, from the file to the prediction."""

import numpy as np
import pandas as pd
import pytest

from hedgerow import SMUDCClassifier
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.run_folder import load
from tests.support import QUICK, patients, shares

KEYS = QUICK | {"method": "smudc", "target": "y", "solver": "newton", "centres": 12}
SUFFIXED = KEYS | {"sd-suffix": "_sd"}
SENSORS = ["a", "b", "c"]


def sensors(rows, seed):
    """Three readings of one quantity, of which a stated third are far off."""
    rng = np.random.default_rng(seed)
    truth, deviations = rng.normal(size=rows), 3.0 * (rng.random((rows, 3)) < 1 / 3)
    readings = truth[:, None] + (0.2 + deviations) * rng.normal(size=(rows, 3))
    frame = pd.DataFrame(np.hstack([readings, deviations]), columns=[*SENSORS, "a_sd", "b_sd", "c_sd"])
    return frame.assign(y=np.digitize(truth, [-0.5, 0.5]))


def chances(model, frame):
    return model.probabilities(frame)["y"]


@pytest.fixture(scope="module", params=["default", "paper"])
def stated(request):
    return train(shares(sensors(240, 0), 2), SUFFIXED | {"preset": request.param}).model


def test_stated_deviations_help_in_training_and_in_prediction():
    training, test = sensors(300, 0), sensors(1500, 1)
    model = train([training], SUFFIXED).model
    blind = train([training[[*SENSORS, "y"]]], KEYS).model
    both, training_only, neither = (
        (found.argmax(axis=1) != test["y"]).mean()
        for found in (chances(model, test), chances(model, test[SENSORS]), chances(blind, test))
    )
    assert both < min(training_only, neither) - 0.04


def test_deviations_are_no_features(stated):
    assert stated.schema.columns == SENSORS


def test_a_missing_cell_is_an_infinitely_uncertain_one(stated):
    test = sensors(20, 1)
    missing = chances(stated, test.assign(a=np.nan))
    for deviation in (1e4, 1e300):
        np.testing.assert_allclose(chances(stated, test.assign(a=2.5, a_sd=deviation)), missing, atol=1e-5)
    assert np.abs(chances(stated, test.assign(a=2.5, a_sd=0)) - missing).max() > 0.1


def test_a_doubtful_row_gets_a_doubtful_answer(stated):
    sure, doubtful = chances(
        stated, pd.DataFrame(1.5, range(2), SENSORS).assign(**{f"{s}_sd": [0, 5] for s in SENSORS})
    )
    assert sure.argmax() == 2
    assert doubtful[2] < sure[2] - 0.2


def test_a_missing_category_is_inferred_from_the_other_cells():
    frame = patients().assign(north=lambda own: (own["ward"] == "north") + np.linspace(0, 0.01, len(own)))
    model = train([frame], KEYS | {"perturb": False}).model
    rows = frame[frame["ward"] == "north"]
    lost, unknown = (np.abs(chances(model, rows.assign(ward=ward)) - chances(model, rows)) for ward in (None, "west"))
    assert lost.mean() < 0.6 * unknown.mean()


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.extended)])
def test_a_setting_equals_the_same_deviation_in_every_cell_and_is_saved(tmp_path, preset):
    frame, keys = sensors(90, 0)[[*SENSORS, "y"]], {"preset": preset}
    train([frame], KEYS | keys | {"sd": " A = 0.7", "noise-level": 0.3}).save(tmp_path / "run")
    model = load(tmp_path / "run")
    by_level = {f"{column.name}_sd": 0.3 * (column.high - column.low) / 4 for column in model.schema.numeric}
    cells = frame.assign(**by_level | {"a_sd": 0.7})
    wanted = chances(train([cells], SUFFIXED | keys).model, cells)
    np.testing.assert_allclose(chances(model, frame), wanted, atol=1e-6)
    assert np.abs(chances(train([frame], KEYS | keys).model, frame) - wanted).max() > 0.01


@pytest.mark.extended
def test_a_cells_own_deviation_comes_before_its_columns():
    frame = sensors(90, 0).assign(a_sd=0.4)
    overridden, plain = (train([frame], SUFFIXED | keys).model for keys in ({"sd": "a=9"}, {}))
    np.testing.assert_allclose(chances(overridden, frame), chances(plain, frame))
    np.testing.assert_allclose(chances(overridden, frame.assign(a_sd=None)), chances(plain, frame.assign(a_sd=9)))


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.extended)])
def test_full_covariances_from_python(preset):
    frame, keys = sensors(90, 0), {"preset": preset, "centres": 8, "solver": "newton"}
    values = frame[SENSORS]
    diagonal = frame.filter(like="_sd").to_numpy()[:, :, None] ** 2 * np.eye(3)
    classifier = SMUDCClassifier(**keys).fit(values, frame["y"], covariances=diagonal)
    wanted = chances(train([frame], SUFFIXED | keys).model, frame)
    np.testing.assert_allclose(classifier.predict_proba(values, covariances=diagonal), wanted, atol=1e-6)

    # An error that the three sensors share cannot be averaged away.
    row, apart, shared = pd.DataFrame([[1.5] * 3], columns=SENSORS), 2 * np.eye(3), np.full((3, 3), 2.0)
    averaged, kept = (classifier.predict_proba(row, covariances=noise[None])[0, 2] for noise in (apart, shared))
    assert abs(averaged - kept) > 0.01
    assert preset == "paper" or kept < averaged
    refitted = SMUDCClassifier(**keys).fit(values, frame["y"], covariances=diagonal + shared / 10)
    assert (refitted.predict(values, covariances=diagonal) == frame["y"]).mean() > 0.6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a_sd": -0.1}, "'a_sd' holds a negative standard deviation"),
        ({"a_sd": "wide"}, "'a_sd' is read as numbers, but"),
        ({"d_sd": 0.1}, "'d_sd' ends in the --sd-suffix, but there is no column 'd'"),
    ],
)
def test_a_bad_deviation_column_is_named(change, message):
    with pytest.raises(BadInput, match=message):
        train(shares(sensors(30, 0).assign(**change), 2), SUFFIXED)


@pytest.mark.parametrize("deviation", [-1, "wide"])
def test_a_bad_deviation_is_named_at_prediction(stated, deviation):
    with pytest.raises(BadInput, match="'b_sd'"):
        chances(stated, sensors(5, 1).assign(b_sd=deviation))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(({"sd": entry}, "COL=SD") for entry in ("dose=-1", "dose=wide", "dose=nan", "dose=inf", "0.5")),
        ({"sd": "does=1"}, "Did you mean 'dose'"),
        ({"sd": "ward=1"}, "'ward', which is not a column of numbers"),
        ({"noise-level": -0.1}, "'noise-level' cannot be"),
    ],
)
def test_a_bad_deviation_setting_is_named(keys, message):
    with pytest.raises(BadInput, match=message):
        train([patients(30)], KEYS | keys)
