"""The event is the class that the file means, and a target of one class stops no method."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow import GLM
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.outcomes.classes.event_class import event_class
from tests.support import patients

slow = pytest.mark.slow
EXPOSED = pd.DataFrame({"exposed": [0.0] * 40 + [1.0] * 40})
ILL = np.array([1] * 10 + [0] * 30 + [1] * 20 + [0] * 20)  # an odds ratio of 3


@pytest.mark.parametrize(
    ("event", "other"),
    [
        *(("Case", "Control"), ("Checked", "Unchecked"), ("1_yes", "2_no"), ("Ja", "Nein"), ("+", "-")),
        *(("Died", "Survived"), ("Abnormal", "Normal"), ("Diabetes", "Healthy"), ("Cancer", "No cancer")),
        *(("Non-survivor", "Survivor"), ("Nonsurvivor", "Survivor"), ("Fracture", "Fracture-free")),
        *(("Disease", "Disease free"), ("Complication", "None"), ("Expired", "Home"), ("Cured", "Not cured")),
        *(("Detected", "Undetected"), ("Ruptured aneurysm", "Unruptured aneurysm"), ("Diagnosed", "Un-diagnosed")),
        *(
            ("Active", "Inactive"),
            ("Symptomatic", "Asymptomatic"),
            ("Unhealthy", "Healthy"),
            ("Abnormal", "Normal ECG"),
        ),
        *(("Uncensored", "Censored"), ("Complicated", "UNCOMPLICATED"), ("Eligible", "Ineligible")),
    ],
)
def test_the_words_decide_in_either_order(event, other):
    assert (event_class([event, other]), event_class([other, event])) == (0, 1)


@pytest.mark.parametrize(
    "labels", [{0: "Zero", 1: "One"}, pytest.param({2: "No", 1: "Yes"}, marks=slow), {0: "Control", 1: "Case"}]
)
def test_a_labelled_outcome_models_its_event(labels, tmp_path):
    rows = EXPOSED.assign(ill=np.array(list(labels), float)[ILL])
    pyreadstat.write_dta(rows, tmp_path / "a.dta", variable_value_labels={"ill": labels})
    entry = run_job([tmp_path / "a.dta"], {"target": "ill", "method": "glm", "folds": 0}).metrics["coefficients"]["ill"]
    assert entry["positive"] == labels[1] and entry["terms"][1]["ratio"] == pytest.approx(3)


def test_a_categoricals_order_gives_the_event_and_the_reference():
    X = pd.DataFrame({"dose": pd.Categorical.from_codes(EXPOSED["exposed"].astype(int), ["low", "high"])})
    model = GLM().fit(X, pd.Series(pd.Categorical.from_codes(ILL, ["good", "bad"])))
    assert model.coefficients_.set_index("term").loc["dose=high", "ratio"] == pytest.approx(3)
    assert model.classes_.tolist() == ["bad", "good"] and model.predict_proba(X)[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("method", ["rvfl", *(pytest.param(each, marks=slow) for each in ("glm", "smudc", "tabfedsl"))])
@pytest.mark.parametrize("folds", [0, pytest.param(2, marks=slow)])
def test_a_target_that_the_floor_leaves_one_class_is_predicted_as_that_class(method, folds):
    rows = patients(120).assign(z=["p", "q", *["none"] * 118])
    run = train([rows], {"target": ["y", "z"], "method": method, "sites": 2, "folds": folds})
    for model in (run.model, *run.site_models.values()):
        predicted = model.predict_table(rows)
        assert set(predicted["z_predicted"]) == {"none"} and (predicted["y_predicted"] == rows["y"]).mean() > 0.7


def test_the_only_labelled_site_cannot_be_left_out():
    with pytest.raises(BadInput, match="fewer than two sites have"):
        run_job([patients(60), patients(60, seed=1).assign(y=None)], {"target": "y", "leave-site-out": True})
