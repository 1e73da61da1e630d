"""The curves of a model's response to each column, and the choice of those columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from hedgerow.data.schema import Categorical, Numeric, Schema, Target
from hedgerow.engines.embedded import train
from hedgerow.jobs.validation import importance
from hedgerow.models.base import Predictor
from hedgerow.models.response_curves import made_up_rows, response_curves

DOSE = Numeric("dose", 0, 1, -2, 2, np.linspace(-2, 2, 41), np.linspace(0.01, 0.99, 41), missing=0)
GAIN = Numeric("gain", 0, 1, 0, 9, np.arange(10.0), np.append(0.45, np.linspace(0.905, 0.995, 9)), missing=200)
WARD = Categorical("ward", ("east", "west"), np.array([750, 250]), 0, 0)
SCHEMA = Schema((DOSE, GAIN), (WARD,), (Target("y", ("no", "yes"), np.array([5, 5]), 1),), 1000, {})


class Bowl(Predictor):
    def probabilities(self, schema, rows):
        risks = 0.1 + 0.1 * rows.numbers[:, 0] ** 2 + 0.2 * (rows.codes[:, 0] == 1)
        return [np.column_stack([1 - risks, risks])]


def test_a_curve_is_the_models_mean_over_the_other_columns():
    dose, ward = response_curves(SCHEMA, Bowl(), {"y": ["dose", "ward"]})["y"]
    assert dose["class"] == "yes"
    assert dose["predicted"] == pytest.approx(0.15 + 0.1 * np.array(dose["values"]) ** 2, abs=1e-5)
    assert ward["levels"] == ["east", "west"]
    assert np.diff(ward["predicted"]) == pytest.approx(0.2, abs=1e-5)


def test_made_up_rows_keep_the_shares_of_a_frequent_value_and_of_gaps():
    gains = made_up_rows(SCHEMA).numbers[:, 1]
    assert np.isnan(gains).mean() == 0.2
    assert (gains == 0).mean() == pytest.approx(0.8 * 0.9, abs=0.03)


@pytest.mark.slow
def test_a_trial_finds_the_columns_that_the_rest_of_the_rows_then_tell_apart(monkeypatch):
    monkeypatch.setattr(importance, "MOST_PREDICTIONS", 8000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2500, 20))).add_prefix("x")
    frame["y"] = rng.random(len(frame)) < expit(2 * frame["x17"] + 1.3 * frame["x4"] + 0.7 * frame["x9"])
    metrics = train([frame], {"target": "y", "sites": 3, "method": "glm", "coefficients": False}).metrics
    ranked = metrics["importance"]["y"]
    assert ranked["rows"] > 1900
    assert [each["column"] for each in ranked["columns"]][:3] == ["x17", "x4", "x9"]
    intervals = np.array([each["interval"] for each in ranked["columns"]])
    assert intervals.shape == (4, 2)
    assert (intervals[:-1, 0] > intervals[1:, 1]).all()
    assert (np.diff(metrics["response_curves"]["y"][0]["predicted"]) > 0).all()
