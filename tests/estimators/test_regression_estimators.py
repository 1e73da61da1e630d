import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from hedgerow import GLM, BadInput, RVFLRegressor, RVFLSurvival, load
from tests.outcomes.tables import table

FEATURES = ["dose", "age", "ward"]


@pytest.mark.slow
def test_scikit_learns_own_checks():
    results = check_estimator(RVFLRegressor(features=16), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@pytest.mark.parametrize("outcome", ["number", "count"])
def test_a_regressor_learns_from_the_labelled_rows_and_saves_its_model(outcome, tmp_path):
    frame = table(outcome, 120)
    X, y = frame[FEATURES], frame["y"].mask(frame.index >= 100)
    model = RVFLRegressor(outcome=outcome).fit(X, y)
    assert model.score(X, y) == pytest.approx(r2_score(y[:100], model.predict(X[:100])))
    assert model.score(X, y) > 0.4
    model.save(tmp_path / "run")
    saved = load(tmp_path / "run").predict_table(X)
    np.testing.assert_array_equal(model.predict_interval(X), saved[["y_lower", "y_upper"]])


def test_a_survival_model_takes_y_as_scikit_survival_does():
    frame = table("survival", 150).round({"y": -1})
    X, y = frame[FEATURES], Surv.from_arrays(frame["died"] == 1, frame["y"], "dead", "days")
    model = RVFLSurvival(horizon=200).fit(X, y, sites=2)
    assert model.score(X, y) == pytest.approx(concordance_index_censored(y["dead"], y["days"], model.predict(X))[0])
    curves = model.predict_survival(X, [0, 100, model.horizon_])
    np.testing.assert_allclose(1 - curves.T, [np.zeros(150), model.predict(X, horizon=100), model.predict(X)])
    with pytest.raises(BadInput, match="structured array"):
        clone(model).fit(X, frame["y"])


def test_a_survival_model_works_in_cross_validation():
    frame = table("survival", 150)
    X, y = pd.get_dummies(frame[FEATURES]).to_numpy(float), Surv.from_arrays(frame["died"] == 1, frame["y"])
    assert cross_val_score(RVFLSurvival(), X, y, cv=2).mean() > 0.62


@pytest.mark.parametrize("codes", [4, 9])
def test_a_status_of_many_codes_and_a_time_are_no_two_measurements(codes):
    y = pd.DataFrame({"status": np.arange(80) % codes, "days": np.arange(80) + 1})
    for unclear in (y, y.assign(start=y["days"] // 2)):
        with pytest.raises(BadInput, match="outcome='survival'"):
            GLM().fit(np.arange(80.0).reshape(-1, 1), unclear)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CNSR", pytest.param("censored", marks=pytest.mark.extended)])
def test_a_field_that_may_mark_censoring_is_not_taken_for_the_event(name):
    random = np.random.default_rng(0)
    X, flags, days = random.normal(size=(80, 1)), random.random(80) < 0.5, random.exponential(300, 80)
    y = np.rec.fromarrays([flags, days], names=[name, "days"])
    with pytest.raises(BadInput, match="censored rows"):
        GLM(folds=0).fit(X, y)
    expected = GLM(folds=0).fit(X, np.rec.fromarrays([flags, days], names=["died", "days"])).coef_
    np.testing.assert_allclose(GLM(folds=0, real=name).fit(X, y).coef_, expected)
    y[name] = ~flags
    model = GLM(folds=0, censored=name).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected)
    events = np.rec.fromarrays([flags, days], names=["died", "days"])
    assert model.score(X, y) == pytest.approx(GLM(folds=0).fit(X, events).score(X, events))


def test_an_event_and_a_time_as_two_columns_are_cox_regression_or_refused():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"arm": random.integers(0, 2, 80)})
    y = pd.DataFrame({"died": random.integers(0, 2, 80), "days": np.ceil(random.exponential(300, 80))})
    for unclear in (y, y.to_numpy(), y.assign(died=y["died"] + (y["days"] > 300))):
        with pytest.raises(BadInput, match="outcome='survival'"):
            GLM().fit(X, unclear)
    expected = GLM().fit(X, y.rename(columns={"died": "cens"}).to_records(index=False)).coef_
    for columns in (y, y[["days", "died"]].to_numpy()):
        np.testing.assert_allclose(GLM(outcome="survival").fit(X, columns).coef_, expected)
    with pytest.raises(BadInput, match="may mark the censored rows"):
        GLM(outcome="survival").fit(X, y.rename(columns={"died": "CNSR"}))


@pytest.mark.slow
def test_a_bare_glm_is_cross_validated_in_stratified_folds():
    y = np.repeat([0, 1], [90, 30])  # unstratified, one fold would train on a single class
    X = np.random.default_rng(0).normal(size=(120, 1)) + 2 * y[:, None]
    assert cross_val_score(GLM(), X, y, cv=3, scoring="roc_auc", error_score="raise").min() > 0.8
    assert cross_val_score(GLM(), X[::2], X[::2, 0] + y[::2], cv=2, error_score="raise").shape == (2,)


@pytest.mark.parametrize("kind", ["sampling", pytest.param("frequency", marks=pytest.mark.slow)])
def test_sample_weight_is_statsmodels(kind):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(120, 1)), random.integers(0, 4, 120)
    y = X[:, 0] * weights + random.normal(size=120)
    model = GLM(weights=kind).fit(X, y, sample_weight=weights)
    rows = np.repeat(np.arange(120), weights if kind == "frequency" else weights > 0)
    peer = sm.WLS(y[rows], sm.add_constant(X[rows]), weights[rows] if kind == "sampling" else 1.0)
    peer = peer.fit(cov_type="HC1" if kind == "sampling" else "nonrobust")
    np.testing.assert_allclose(model.coefficients_[["estimate", "std_error"]].T, [peer.params, peer.bse], rtol=1e-5)
    np.testing.assert_allclose(model.model_.predict(X[rows]), peer.fittedvalues, atol=1e-5)
