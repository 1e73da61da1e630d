"""Ridge logistic regression across sites is as good as scikit-learn's on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from hedgerow.data.encoding import standardise
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from tests.support import QUICK, patients

RIDGE = {"target": "y", "method": "glm", "coefficients": False}
SPLITS = [{}, {"sites": 4, "split": "label-skew"}, {"sites": 3, "split": "dirichlet", "masking": True}]


@pytest.mark.parametrize(("classes", "cost_of_noise"), [pytest.param(2, 1.1, marks=pytest.mark.extended), (4, 1.35)])
def test_it_is_near_scikit_learn_and_the_same_however_the_rows_are_split(classes, cost_of_noise):
    frame = patients(classes=classes)
    frame.loc[::7, "age"], frame.loc[::5, "y"] = np.nan, None
    first, *others = (train([frame], QUICK | RIDGE | split).model for split in SPLITS)
    unseen, known = patients(2000, seed=1, classes=classes), frame["y"].notna()
    inputs, new = (standardise(first.schema, rows_of(first.schema, first.table(each))) for each in (frame, unseen))
    pooled = LogisticRegression().fit(inputs[known], frame["y"][known])
    exact = train([frame], QUICK | RIDGE | {"perturb": False}).model
    theirs = log_loss(unseen["y"], pooled.predict_proba(new))
    assert log_loss(unseen["y"], exact.predict_proba(unseen)) < 1.03 * theirs
    assert log_loss(unseen["y"], first.predict_proba(unseen)) < cost_of_noise * theirs
    for model in others:
        np.testing.assert_allclose(model.predict_proba(frame), first.predict_proba(frame), atol=1e-6)


@pytest.mark.slow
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
    assert "logistic regression" in train([patients(60)], QUICK | RIDGE).model.predictor.describe()
