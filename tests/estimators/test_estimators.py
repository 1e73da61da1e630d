import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from hedgerow import GLM, BadInput, RVFLClassifier, SMUDCClassifier, TabFedSLClassifier, load
from tests.support import patients

ROWS = patients(150)
X, Y = ROWS.drop(columns="y"), ROWS["y"]
NUMBERS = X[["dose", "age"]].to_numpy()
SITES = np.repeat(["a", "b", "c"], 50)
SMALL = {"rounds": 1, "local_epochs": 1, "width": 16}

every_estimator = pytest.mark.parametrize(
    "estimator",
    [
        RVFLClassifier(features=32),
        SMUDCClassifier(steps=60),
        pytest.param(TabFedSLClassifier(**SMALL), marks=pytest.mark.slow),
    ],
    ids=lambda estimator: type(estimator).__name__,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        RVFLClassifier(features=32),
        pytest.param(SMUDCClassifier(steps=60), marks=pytest.mark.extended),
        pytest.param(TabFedSLClassifier(**SMALL), marks=pytest.mark.extended),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    assert skipped <= {"check_array_api_input", "check_classifiers_multilabel_output_format_decision_function"}


@pytest.mark.slow
@every_estimator
def test_an_estimator_trains_the_model_of_the_command(command, estimator):
    rows = ROWS.assign(y=Y.mask(Y.index % 3 == 0))
    for name, share in rows.groupby(SITES):
        share.to_csv(f"{name}.csv", index=False)
    keys = [f"--set={key}={value}" for key, value in estimator.get_params().items() if value is not None]
    method = type(estimator).__name__.removesuffix("Classifier").lower()
    assert (
        command("train", "a.csv", "b.csv", "c.csv", "--target", "y", "--method", method, "--out", "run", *keys)[0] == 0
    )
    fitted = clone(estimator).fit(X, rows["y"], sites=SITES)
    assert fitted.model_.model_id == load("run").model_id
    fitted.save("saved")
    assert command("predict", "saved", "a.csv", "--out", "out.csv")[0] == 0
    assert pd.read_csv("out.csv")["y_predicted"].tolist() == fitted.predict(X[:50]).tolist()


@every_estimator
def test_several_targets_labelled_on_different_rows(estimator):
    truth = pd.DataFrame({"grade": patients(150, classes=3)["y"], "old": (X["age"] > 50) * 1})
    partly = truth.assign(grade=truth["grade"].mask(X.index % 3 == 0), old=truth["old"].mask(X.index % 3 == 1))
    fitted = clone(estimator).fit(X, partly, sites=3)
    assert [classes.tolist() for classes in fitted.classes_] == [["grade 0", "grade 1", "grade 2"], [0, 1]]
    assert [values.shape for values in fitted.predict_proba(X)] == [(150, 3), (150, 2)]
    assert len(fitted.metrics_["sites"]) == 3
    right = truth == fitted.predict(X)
    assert (right.mean() > 0.7).all()
    assert fitted.score(X, partly) == pytest.approx(right.where(partly.notna()).mean().mean())


@pytest.mark.parametrize("names", [("a", "B"), ("9", "10"), (True, False), (7, -1), (1.0, 0.0)])
def test_classes_come_back_as_given_and_in_scikit_learns_order(names):
    y = np.where(Y == "yes", *names)
    fitted = RVFLClassifier(features=16).fit(X, y)
    assert fitted.classes_.tolist() == sorted(names)
    assert {type(label) for label in fitted.predict(X).tolist()} == {type(names[0])}
    assert (fitted.classes_[fitted.predict_proba(X).argmax(axis=1)] == y).mean() > 0.8


def test_booleans_with_gaps_stay_booleans_and_may_be_the_positive_class():
    y = [None if place % 3 == 0 else label == "yes" for place, label in enumerate(Y)]
    fitted = RVFLClassifier(features=16, positive=False, threshold=0.1).fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X), fitted.predict_proba(X)[:, 0] < 0.1, strict=True)


def test_columns_are_found_by_name_and_arrays_by_place(tmp_path):
    fitted = RVFLClassifier(features=16).fit(X, Y)
    np.testing.assert_array_equal(fitted.predict_proba(ROWS[["ward", "y", "age", "dose"]]), fitted.predict_proba(X))
    np.testing.assert_array_equal(fitted.predict_proba(X.to_numpy()), fitted.predict_proba(X))
    fitted.fit(NUMBERS, (Y == "yes").to_numpy(int)).save(tmp_path / "run")
    np.testing.assert_array_equal(load(tmp_path / "run").predict(NUMBERS), fitted.predict(NUMBERS), strict=True)


def test_a_categorical_dtype_makes_numbers_codes():
    fitted = RVFLClassifier(features=16).fit(X.assign(clinic=pd.Categorical(X.index % 3)), Y)
    assert [column.name for column in fitted.model_.schema.categorical] == ["clinic", "ward"]


@pytest.mark.slow
def test_a_search_over_a_pipeline_with_sites_and_unlabelled_rows():
    pipeline = make_pipeline(StandardScaler(), RVFLClassifier(random_state=1))
    search = GridSearchCV(
        pipeline, {"rvflclassifier__features": np.array([8, 16])}, cv=KFold(2, shuffle=True, random_state=0)
    )
    search.fit(NUMBERS, (Y == "yes").astype(float).mask(Y.index % 4 == 0), rvflclassifier__sites=SITES)
    assert search.best_score_ > 0.7
    assert len(search.best_estimator_[-1].metrics_["sites"]) == 3


@pytest.mark.slow
def test_the_encoder_learns_without_labels_and_feeds_another_model():
    encoder = TabFedSLClassifier(**SMALL).set_output(transform="pandas").fit(X)
    embedding = encoder.transform(X)
    assert list(embedding) == [f"tabfedslclassifier{unit}" for unit in range(16)]
    assert make_pipeline(StandardScaler(), LogisticRegression()).fit(embedding, Y).score(embedding, Y) > 0.75
    with pytest.raises(BadInput, match="without a target"):
        encoder.predict(X)


@pytest.mark.extended
def test_diagonal_covariances_equal_deviation_columns_and_correlation_matters():
    deviations = np.random.default_rng(0).uniform(0, 1, (150, 2)) * [1, 20]
    diagonal = deviations[:, :, None] ** 2 * np.eye(2)
    correlated = deviations[:, :, None] * deviations[:, None, :] * [[1, 0.9], [0.9, 1]]
    stated = X.assign(dose_sd=deviations[:, 0], age_sd=deviations[:, 1])
    by_columns = SMUDCClassifier(sd_suffix="_sd", solver="newton").fit(stated, Y, SITES).predict_proba(stated)
    fitted = SMUDCClassifier(solver="newton").fit(X, Y, SITES, covariances=diagonal)
    np.testing.assert_allclose(fitted.predict_proba(X, diagonal), by_columns, atol=1e-3)
    assert np.abs(fitted.predict_proba(X, correlated) - by_columns).max() > 0.02


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": ROWS}, "X holds the target 'y'"),
        ({"y": X["dose"].to_numpy()}, "continuous"),
        ({"sites": SITES[1:]}, "each of the 150 rows"),
        ({"sites": [None, *SITES[1:]]}, "missing for 1 rows"),
        ({"covariances": np.ones((150, 2))}, r"must have \(150, 2, 2\)"),
        ({"covariances": np.tile([[1, 0], [1, 1]], (150, 1, 1))}, "not symmetric"),
        ({"covariances": np.tile([[1e-8, 2], [2, 1e8]], (150, 1, 1))}, "negative variance"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(arguments, cause):
    with pytest.raises(BadInput, match=cause):
        SMUDCClassifier().fit(**{"X": X, "y": Y} | arguments)


def test_parameters_are_the_settings():
    assert {"features", "min_category_count", "preset"} <= set(inspect.signature(RVFLClassifier).parameters)
    with pytest.raises(TypeError, match="Did you mean 'features'"):
        RVFLClassifier(feature=8)
    with pytest.raises(BadInput, match="'features' cannot be -1"):
        RVFLClassifier(features=-1).fit(X, Y)


def test_warnings_reach_the_log(caplog):
    fitted = RVFLClassifier(features=16).fit(X, np.where(Y.index % 3 == 0, -1, Y == "yes"))
    fitted.predict(X.assign(ward="west"))
    assert "If it means unlabelled, replace it with NaN" in caplog.text
    assert "150 of 150 rows hold a category" in caplog.text


def test_a_refusal_that_names_an_option_says_how_python_spells_it():
    X, y = np.arange(40.0).reshape(-1, 1), [0, 1] * 20
    with pytest.raises(BadInput, match="--exposure") as refusal:
        GLM(exposure="x0").fit(X, y)
    assert "missing=['chol=0']" in refusal.value.__notes__[0]
