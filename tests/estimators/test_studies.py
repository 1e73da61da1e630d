"""`describe` and `evaluate` in Python, and `GLM` in scikit-learn's cross-validation."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score

from hedgerow import GLM, BadInput, describe, evaluate
from tests.support import patients

pytestmark = pytest.mark.slow


def test_describe_gives_the_pooled_figures():
    frame = patients()
    table = describe(frame, sites=frame.index % 3, by="old", derive={"old": "age>=55"}, use="dose")
    means = table[(table.column == "dose") & (table.statistic == "mean")].value.tolist()
    expected = [frame.dose.mean(), *frame.groupby(frame.age >= 55).dose.mean()]
    assert means == pytest.approx(expected, abs=0.006) and len(table.attrs["metrics"]["sites"]) == 3


def test_evaluate_scores_an_estimator_by_site_and_by_a_derived_subgroup():
    frame = patients(400)
    fitted = GLM(derive={"twice": "2*dose"}, use=["twice"]).fit(frame[["dose"]], frame.y)
    scores = evaluate(fitted, frame, sites="ward", derive="old=age>=55", by="old").set_index("group")
    parts = {"all": frame, "site=north": frame[frame.ward == "north"], "old=yes": frame[frame.age >= 55]}
    for group, rows in parts.items():
        assert scores.auc[group] == pytest.approx(roc_auc_score(rows.y == "yes", rows.dose), abs=0.005)
        assert scores.auc_lower[group] < scores.auc[group] < scores.auc_upper[group]
    with pytest.raises(BadInput, match="has been fitted"):
        evaluate(GLM(), frame)


@pytest.mark.extended
def test_glm_is_cross_validated_in_strata():
    frame = patients().sort_values("y")
    X, y, folds = frame[["dose", "age"]], frame.y, StratifiedKFold(2)
    peer = LogisticRegression(C=1e9, tol=1e-9, solver="newton-cholesky")
    expected = cross_val_score(peer, X, y, cv=folds, scoring="roc_auc")
    assert cross_val_score(GLM(), X, y, cv=folds, scoring="roc_auc") == pytest.approx(expected)
    assert cross_val_score(GLM(outcome="classes"), X, y, cv=2, scoring="roc_auc") == pytest.approx(expected)
    found, expected = (cross_val_predict(each, X, y, cv=folds, method="predict_proba") for each in (GLM(), peer))
    assert found == pytest.approx(expected, abs=1e-4)
