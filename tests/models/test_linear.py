"""Ridge logistic regression across sites is scikit-learn's on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from hedgerow.data.encoding import standardise
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from tests.support import QUICK, patients

RIDGE = {"target": "y", "method": "glm", "coefficients": False}
SPLITS = [{}, {"sites": 4, "split": "label-skew"}, {"sites": 3, "split": "dirichlet", "masking": True}]


@pytest.mark.parametrize("classes", [2, 4])
def test_it_equals_scikit_learn_however_the_rows_are_split(classes):
    frame = patients(classes=classes)
    frame.loc[::7, "age"], frame.loc[::5, "y"] = np.nan, None
    first, *others = (train([frame], QUICK | RIDGE | split).model for split in SPLITS)
    inputs, known = standardise(first.schema, rows_of(first.schema, first.table(frame))), frame["y"].notna()
    pooled = LogisticRegression(tol=1e-10, max_iter=1000).fit(inputs[known], frame["y"][known])
    assert first.predictor.converged
    np.testing.assert_allclose(first.predict_proba(frame), pooled.predict_proba(inputs), atol=5e-3)
    for model in others:
        np.testing.assert_allclose(model.predict_proba(frame), first.predict_proba(frame), atol=1e-6)


def test_the_command_trains_saves_and_predicts(command):
    patients(120).to_csv("rows.csv", index=False)
    ridge = "--method", "glm", "--set", "coefficients=false"
    assert command("train", "rows.csv", "--target", "y", "--sites", 2, *ridge, "--out", "run")[0] == 0
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert list(metrics["baselines"]["y"]) == ["own", "majority"]
    assert "logistic regression on the standardised columns" in Path("run/report.html").read_text()
    assert command("predict", "run", "rows.csv", "--out", "out.csv")[0] == 0
    predicted = pd.read_csv("out.csv")
    assert (predicted["y_predicted"] == predicted["y"]).mean() > 0.85


def test_the_baseline_is_no_method_of_a_run_and_the_way_out_works():
    with pytest.raises(BadInput, match="--method glm --set coefficients=false"):
        train([patients(60)], {"target": "y", "method": "linear"})
    assert train([patients(60)], QUICK | RIDGE).model.predictor.converged
