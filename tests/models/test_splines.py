"""Splines, joint tests, effects within subgroups and covariances are those of statsmodels on the pooled rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from benchmarks.disclosure.wire import recorded
from benchmarks.study.regression import federated, worst_errors, worst_joint_errors
from hedgerow import GLM, load
from hedgerow.errors import BadInput
from hedgerow.regression.splines import usual_knots, usual_values
from tests.models.studies import FAMILIES, keys_of, study
from tests.node.test_memory import SINGLES_OUT, Network

slow, extended = pytest.mark.slow, pytest.mark.extended


@pytest.mark.parametrize(
    "family", [pytest.param(each, marks=slow if each in ("classes", "survival") else extended) for each in FAMILIES]
)
def test_estimates_covariances_and_joint_tests_are_the_pooled_rows(family):
    frame = study(family, 400)
    keys = keys_of(family) | {"spline": ["age", "dose=-1,0,1"], "interaction": "dose:ward"}
    keys |= {"group": "pair"} if family in ("number", "survival") else {}
    metrics = federated(frame, keys)
    entry = metrics["coefficients"]["y"]
    assert [term["term"] for term in entry["terms"]][:5] == ["dose", "dose'", "age", "age'", "age''"]
    assert {test["term"]: test["df"] for test in entry["tests"]} == {"dose": 2, "age": 3, "ward": 2, "dose:ward": 4}
    assert all(test["p_value"] is not None for test in entry["tests"])
    assert entry["splines"]["age"]["knots"] == pytest.approx(frame.age.quantile([0.05, 0.35, 0.65, 0.95]), abs=4)
    assert max(*worst_errors(frame, keys, metrics), *worst_joint_errors(frame, keys, metrics)) < 1e-3
    assert metrics["rounds"] <= (18 if "group" in keys else 16)  # two sums agree how much a group counts


def test_curves_subgroups_and_predictions_are_those_of_another_basis(tmp_path):
    frame = study("number").assign(y=lambda own: own.y + (own.age - 50) ** 2 / 100)
    X = frame[["dose", "age", "ward"]]
    fitted = GLM(spline=["age=30,45,60,80"], interaction=["dose:ward"]).fit(X, frame.y)
    spline = "cr(age, knots=(45, 60), lower_bound=30, upper_bound=80, constraints='center')"
    peer = smf.ols(f"y ~ {spline} + dose * ward", frame).fit()

    tests = peer.wald_test_terms(scalar=True).table.rename({spline: "age"}).drop("Intercept")
    assert fitted.tests_.set_index("term").p_value[tests.index].tolist() == pytest.approx(tests.pvalue.tolist())
    (_, nonlinear, _), entry = peer.compare_f_test(smf.ols("y ~ age + dose * ward", frame).fit()), fitted.metrics_
    about = entry["coefficients"]["y"]["splines"]["age"]
    assert about["nonlinear"]["p_value"] == pytest.approx(nonlinear, rel=1e-5, abs=0)
    assert fitted.covariance_.loc["dose", "ward=North"] == pytest.approx(peer.cov_params().loc["dose", "ward[T.North]"])

    def effect(after, before):
        rows = pd.DataFrame([{"dose": 0, "age": 50, "ward": "East"} | each for each in (after, before)])
        design = np.asarray(peer._transform_predict_exog(rows)[0])
        test = peer.t_test(design[0] - design[1])
        return pytest.approx([test.effect.item(), *test.conf_int()[0]], rel=1e-5)

    found = fitted.contrasts_[["estimate", "lower", "upper"]].to_numpy()
    for figures, each in zip(found, fitted.contrasts_.itertuples(), strict=True):
        if each.term == "age" and each.at != about["reference"]:
            assert figures == effect({"age": each.at}, {"age": about["reference"]})
        elif each.term == "dose":
            assert figures == effect({"dose": 1, "ward": each.within[5:]}, {"ward": each.within[5:]})
        elif each.term != "age":
            held = {"dose": float(each.within[5:])}
            assert figures == effect(held | {"ward": each.term[5:]}, held)
    assert fitted.contrasts_.term.value_counts()[["dose", "ward=North"]].tolist() == [3, 3]

    fitted.save(tmp_path / "run")
    assert load(tmp_path / "run").predict(X) == pytest.approx(peer.fittedvalues)
    assert pd.read_csv(tmp_path / "run/tests.csv").columns.tolist() == ["target", "term", "statistic", "df", "p_value"]
    assert "The effect of age" in (tmp_path / "run/report.html").read_text("utf-8")
    fitted.save(tmp_path / "run", overwrite=True)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"spline": "age=2"}, "3 to 7 knots"),
        ({"spline": "age=50,40,60"}, "rising order"),
        ({"spline": ["age", "AGE=3"]}, "twice"),
        ({"spline": "age", "coefficients": False}, "shapes the coefficients"),
        pytest.param({"spline": "ward"}, "holds categories", marks=extended),
        pytest.param({"spline": "age=100,200,300"}, "among its usual values", marks=extended),
        pytest.param(
            {"spline": "old", "derive": "old=1*(age>50)", "use": "old"}, "too few common values", marks=extended
        ),
        pytest.param({"spline": "age", "term": "age"}, "part of a spline", marks=extended),
        pytest.param({"spline": "age=30,49.9,50.1,70"}, "up to its knot at 50.1' rests on fewer", marks=extended),
    ],
)
def test_a_spline_that_cannot_be_fitted_is_refused(keys, cause):
    frame = study("number", 120).assign(age=lambda own: own.age.replace(50, 51).where(own.index != 60, 50))
    with pytest.raises(BadInput, match=cause):
        federated(frame, keys_of("number") | keys)


@pytest.mark.privacy
@pytest.mark.parametrize("errors", [pytest.param("model", marks=extended), pytest.param("robust", marks=slow)])
def test_no_covariance_shows_a_rare_pair_of_levels(errors):
    frame = study("classes").assign(smokes=lambda own: np.where((own.pair % 2 == 0) & (own.ward != "East"), "y", "n"))
    frame.loc[frame.index[frame.ward == "East"][-1], "smokes"] = "y"
    with recorded() as messages:
        metrics = federated(frame, keys_of("classes") | {"use": ["dose", "ward", "smokes"], "errors": errors})
    entry = metrics["coefficients"]["y"]
    ward = next(test for test in entry["tests"] if test["term"] == "ward")
    if errors == "model":
        assert set(entry["covariance"]["smokes=y"]) == {"dose", "smokes=y"} and ward["p_value"] > 0
    else:  # only the four variances were summed
        assert {part.size for part in messages.totals("robust errors")[0]} == {4} and ward["p_value"] is None
        assert any("no joint test of 'ward'" in each for each in metrics["warnings"])


@extended
@pytest.mark.privacy
def test_two_runs_whose_knots_have_one_person_between_them_are_stopped(tmp_path):
    network = Network(tmp_path)
    keys = {"job": "train", "method": "glm", "target": "pulse", "outcome": "number", "use": "chol", "folds": 0}
    network.run(**keys, spline="chol=200,300.5,360")
    with pytest.raises(BadInput, match=SINGLES_OUT):
        network.run(**keys, spline="chol=200,301.5,360")


@pytest.mark.parametrize(
    ("counts", "knots", "median"), [([40, 25, 15, 10, 6, 4], (0, 1, 3, 4), 1), ([80, 5, 4, 4, 4, 3], (0, 1, 3, 4), 0)]
)
def test_the_knots_and_the_reference_of_a_count_are_values_that_it_holds(counts, knots, median):
    ranks = (np.cumsum(counts) - np.divide(counts, 2)) / 100
    column = SimpleNamespace(knots=np.arange(6.0), ranks=ranks, scale=1.0)
    assert (usual_knots(column, 4), usual_values(column, [0.5])) == (knots, [median])
