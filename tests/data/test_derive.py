"""`--derive`: what its expressions mean, what it refuses, and that its columns serve wherever the file's do."""

import numpy as np
import pandas as pd
import pytest

from hedgerow import GLM, load
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.settings import Settings, resolve
from tests.support import QUICK, patients, shares

N = np.nan
FRAME = pd.DataFrame(
    {
        "Weight (kg)": [80, 45, N, 100],
        "body.height": [2, 1.5, 1.8, 0],
        "age": [64, 65, 80, N],
        "class": ["A", "b ", None, "C"],
        "admitted": ["2020-02-27", "2021-01-01", None, "2019-12-31"],
        "left": ["2020-03-01", "2021-01-01", "2021-05-05", "2020-01-10"],
    }
)


def derived(*rules, **keys):
    column = load_table(FRAME, Settings(derive=rules, **keys))["x"]
    return column.astype(object).where(column.notna(), None).tolist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("`weight (KG)`/body.height**2", [20, 20, None, None]),
        ("-age + 2*3", [-58, -59, -74, None]),
        ("age**0", [1, 1, 1, None]),
        ("age>=65", ["no", "yes", "yes", None]),
        ("64 < age <= 65", ["no", "yes", "no", None]),
        ("age>=65 or `class`=='c'", ["no", "yes", "yes", "yes"]),
        ("age>=65 and `class`=='B'", ["no", "yes", None, "no"]),
        ("not `class` in ('a', 'b')", ["no", "no", None, "yes"]),
        ("2*(age>=65) + (body.height<2)", [0, 3, 3, None]),
        ("left - admitted", [3, 0, None, 10]),
        ("'2021-01-02' - admitted", [310, 1, None, 368]),
        ("admitted < '2020-02-27'", ["no", "no", None, "yes"]),
        ("cut(age, 65, 80)", ["under 65", "65 to under 80", "80 and over", None]),
        ("'tall' if body.height>1.7 else 'short'", ["tall", "short", "tall", "short"]),
        ("0 if missing(age) else age", [64, 65, 80, 0]),
        ("max(min(age, 70), 64.5)", [64.5, 65, 70, None]),
        ("log10(body.height*50) + sqrt(abs(-4)) + expit(0) + log(exp(1))", [5.5, 5.375061, 5.454243, None]),
        ("age * 9**9**9", [None] * 4),
    ],
)
def test_an_expression_means_what_it_says(expression, expected):
    assert derived(f"x={expression}") == pytest.approx(expected)


def test_it_follows_the_rules_and_reads_ignored_and_earlier_columns():
    rules = "old=age>=65", "band=cut(age, 65)", "x=10*old + (band=='under 65') + (left-admitted)"
    assert derived(*rules, ignore=("age", "left", "admitted"), recode=("age:65=60",)) == [4, 1, None, None]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("x=__import__('os').system('true')", "is not allowed"),
        ("x=eval('1')", "no function 'eval'"),
        ("x=[age for age in age]", "is not allowed"),
        ("x=(lambda: age)()", "is not allowed"),
        ("x=age[0]", "is not allowed"),
        ("x=age%2", "is not allowed"),
        ("x=f'{age}'", "is not allowed"),
        ("x=age+1j", "is not allowed"),
        ("x=age is None", "missing"),
        ("x=age=65", "cannot be parsed"),
        ("x=body height", "backticks"),
        ("x=age+" + "9" * 400, "cannot be parsed"),
        ("x=" + "(" * 400 + "age" + ")" * 400, "cannot be parsed"),
        ("x=" + "-" * 1900 + "age", "cannot be"),
        ("x=" + "age+" * 60 + "1", "nested"),
        ("x=" + " " * 2000 + "age", "characters"),
        ("age>=65", "NAME=EXPRESSION"),
        ("x=3", "reads no column"),
        ("x=x+1", "Its name"),
        ("x=age and left", "must be a condition"),
        ("x=age+'old'", "must be a number"),
        ("x=cut(age, 80, 65)", "rising order"),
        ("x=age=='NA'", "missing"),
        ("x=`class`+1", "cannot read the column 'class'"),
    ],
    ids=lambda text: text[:24],
)
def test_anything_else_is_refused(rule, cause):
    with pytest.raises(BadInput, match=cause):
        derived(rule)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"derive": "x=patient_id+0"}, "an identifier"),
        ({"derive": "x=ward=='north'", "group": "ward"}, "the --group"),
        ({"derive": "x=agee+1", "use": "x"}, "no column 'agee', which --derive.*Did you mean"),
        ({"derive": "dose=age+1"}, "has already"),
        ({"derive": "x=age+1", "missing": "x=30"}, "is derived"),
        ({"derive": "x=-age", "target": "x", "outcome": "count"}, "negative"),
    ],
)
def test_a_run_refuses_a_derived_column_that_cannot_serve(keys, cause):
    frame = patients(90).assign(patient_id=range(90))
    with pytest.raises(BadInput, match=cause):
        train(shares(frame), {"target": "y"} | QUICK | keys)


def test_sources_in_two_units_are_refused():
    frames = [
        part.assign(mass=part.age.astype(str) + unit)
        for part, unit in zip(shares(patients(), 2), (" kg", " lb"), strict=True)
    ]
    with pytest.raises(BadInput, match="'mass' is in 'kg' at site"):
        train(frames, {"target": "y", "derive": "heavy=mass>50", "use": "heavy"} | QUICK)


@pytest.mark.slow
def test_the_data_check_sees_a_code_in_a_source():
    frame = patients(300).assign(age=lambda own: own.age.where(own.index >= 30, 999))
    with pytest.raises(BadInput, match="--missing age=999"):
        train(shares(frame), {"target": "y", "method": "glm", "derive": "old=age>=65", "use": "old"} | QUICK)


def test_differential_privacy_refuses_it_by_name():
    with pytest.raises(BadInput, match="does not cover 'derive'"):
        resolve({"target": "y", "epsilon": 1, "codebook": "{}", "derive": "old=age>=65"})


@pytest.mark.slow
def test_derived_features_criteria_and_targets_give_the_estimates_of_an_edited_file():
    frame = patients(400)
    bands = pd.cut(frame.age, [0, 40, 60, 100], right=False, labels=["a", "b", "c"])
    edited = frame.assign(band=bands, high=frame.dose > 0)[frame.age >= 25]
    keys = {"method": "glm", "target": "high", "site-effects": "none"} | QUICK
    rules = ["band=cut(age, 40, 60)", "high=dose>0", "adult=age>=25"]
    run = train(shares(frame), keys | {"derive": rules, "where": "adult=yes", "ignore": ["age", "y", "adult"]})
    found = run.metrics["coefficients"]["high"]["terms"]
    expected = train(shares(edited), keys | {"use": ["band", "ward"]}).metrics["coefficients"]["high"]["terms"]
    # The target's source is no feature, and the bands keep their order.
    assert [each["term"] for each in found][1:] == [
        "band=40 to under 60",
        "band=60 and over",
        "ward=north",
        "ward=south",
    ]
    assert [each["estimate"] for each in found] == pytest.approx([each["estimate"] for each in expected], abs=1e-5)


@pytest.mark.slow
def test_a_saved_model_derives_its_columns_again(tmp_path):
    frame = patients()
    X, new = frame[["dose", "age"]], pd.DataFrame({"dose": [-1.0, 0.5], "age": [30, 80]})
    fitted = GLM(derive={"load": "dose*age"}, use=["load"]).fit(X, frame.y)
    expected = (
        GLM().fit(pd.DataFrame({"load": X.dose * X.age}), frame.y).predict_proba(pd.DataFrame({"load": [-30, 40]}))
    )
    fitted.save(tmp_path / "run")
    model = load(tmp_path / "run")
    for found in (fitted.predict_proba(new), model.predict_proba(new), model.predict_proba(new.assign(load=0))):
        assert found == pytest.approx(expected, abs=1e-5)
    with pytest.raises(BadInput, match="no column 'age', which --derive 'load' reads"):
        model.predict(new[["dose"]])
