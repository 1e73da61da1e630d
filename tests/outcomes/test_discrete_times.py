"""Follow-up in a few whole steps gives Kaplan-Meier's risks and Harrell's C-index."""

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator

from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput

KEYS = {"target": "time", "event": "died", "method": "glm", "baselines": False, "folds": 0}
slow = pytest.mark.slow


def study(recorded):
    random = np.random.default_rng(0)
    age = random.normal(size=900)
    event, leaving = random.exponential(1.2 * np.exp(-0.6 * age)), random.uniform(0.1, 4, 900)
    return pd.DataFrame({"age": age, "time": recorded(np.minimum(event, leaving)), "died": event <= leaving})


@pytest.mark.parametrize(
    ("recorded", "horizon"),
    [
        (np.ceil, 2),
        (lambda years: np.round(365.25 * np.ceil(years)), 731),
        pytest.param(lambda years: 365 * np.ceil(years) + (years > 1) * (np.arange(900) % 2), 730, marks=slow),
        pytest.param(lambda years: np.round(91.31 * np.ceil(4 * years)), 365, marks=slow),
        pytest.param(lambda years: np.round(np.ceil(3 * years) / 3, 2), 1, marks=slow),
        pytest.param(np.floor, 1, marks=slow),
        pytest.param(lambda years: 365 * np.ceil(years), 500, marks=slow),
        pytest.param(lambda years: np.ceil(2 * years) / 2, None, marks=slow),
        pytest.param(
            lambda years: np.array([3, 6, 12, 24, 48])[np.searchsorted([0.25, 0.5, 1, 2], years)], 12, marks=slow
        ),
    ],
)
def test_the_predicted_and_the_observed_risk_are_kaplan_meiers(recorded, horizon):
    frame = study(recorded)
    scores = train([frame[::2], frame[1::2]], KEYS | {"horizon": horizon, "folds": 5, "perturb": False}).metrics[
        "scores"
    ]["time"]
    times, survival = kaplan_meier_estimator(frame["died"], frame["time"])
    risk = 1 - survival[times <= scores["horizon"]][-1]
    assert scores["observed_risk"] == pytest.approx(risk, abs=6e-4)  # it is given to three digits
    assert scores["mean_risk"] == pytest.approx(risk, abs=0.015)
    exact = concordance_index_censored(frame["died"], frame["time"], frame["age"])[0]
    assert scores["c_index"] == pytest.approx(exact, abs=0.01)


@slow
def test_a_year_with_hardly_any_events_takes_none_of_its_neighbours_risk():
    rows = [(1, 0, 30), (1, 1, 1), (2, 1, 100), (3, 1, 2), (3, 0, 50), (6, 0, 117)]
    times, died, counts = np.transpose(rows)
    frame = pd.DataFrame({"time": times.repeat(counts), "died": died.repeat(counts), "age": np.arange(300) % 7})
    model = train([frame], KEYS).model
    risks = [model.at_horizon(year).predict_table(frame)["time_risk"].mean() for year in (1, 2, 6)]
    assert risks == pytest.approx(1 - kaplan_meier_estimator(frame["died"] > 0, frame["time"])[1][[0, 1, 3]], abs=0.01)
    with pytest.raises(BadInput, match="Choose 2 or later"):
        train([frame], KEYS | {"horizon": 1})
