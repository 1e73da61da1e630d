"""The directions that the default learns from unlabelled rows."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import train
from hedgerow.models.rvfl.fit.factors import factors_of
from hedgerow.models.rvfl.plan import MOST_FACTORS
from hedgerow.regression.covariance import Covariance

KEYS = {"target": "y", "folds": 0, "baselines": False}


def sensors(rows, labels, seed=0):
    """Thirty noisy columns measure the outcome's one cause, and thirty measure nothing."""
    rng = np.random.default_rng(seed)
    cause, cells = rng.normal(size=rows), rng.normal(size=(rows, 60))
    cells[:, :30] += 0.5 * cause[:, None] * np.resize([1, -1], 30)
    frame = pd.DataFrame(cells.round(2)).add_prefix("x")
    return frame.assign(y=pd.Series(np.where(cause > 0, "yes", "no"))[:labels])


def covariance_of(values):
    return Covariance(values.mean(axis=0), np.cov(values.T), len(values), 0.0)


def test_a_factor_is_the_cause_that_the_columns_share():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=2000)
    values = 3 + np.column_stack([0.7 * rng.normal(size=(2000, 8)) + 0.7 * cause[:, None], rng.normal(size=(2000, 8))])
    (found,) = factors_of(covariance_of(values)).layer(values.T)
    assert abs(np.corrcoef(found, cause)[0, 1]) > 0.93
    assert found.mean() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("rows", [100, 3000])
def test_independent_columns_have_no_factor(rows):
    assert factors_of(covariance_of(np.random.default_rng(1).normal(size=(rows, 40)))).layer is None


def test_the_factors_are_limited_and_do_not_depend_on_the_eigenvectors_signs(monkeypatch):
    variances, eigh = np.append(np.linspace(3, 4, 40), np.full(160, 0.1)), np.linalg.eigh
    covariance = Covariance(np.zeros(200), np.diag(variances), 1e6, 0.0)
    usual = factors_of(covariance).layer
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (eigh(matrix)[0], eigh(matrix)[1] * np.resize([1, -1], 200)))
    assert len(usual) == MOST_FACTORS
    np.testing.assert_allclose(factors_of(covariance).layer.weights, usual.weights, atol=1e-6)


@pytest.mark.slow
def test_unlabelled_rows_pay_and_cost_no_round():
    frame, new = sensors(1200, 40), sensors(2000, 2000, seed=1)
    runs = [train([rows], KEYS) for rows in (frame, frame[:40])]
    with_them, without = ((run.model.predict(new) == new["y"]).mean() for run in runs)
    assert with_them > max(without + 0.02, 0.85)  # no rule can pass 0.89
    assert [run.model.predictor.network.features.factors is None for run in runs] == [False, True]
    assert runs[0].metrics["rounds"] <= runs[1].metrics["rounds"]


@pytest.mark.slow
def test_a_class_of_unusual_rows_is_learned_from_few_labels():
    rng = np.random.default_rng(0)
    is_odd = rng.random(1600) < 0.4
    causes = rng.normal(size=(1600, 6)) * np.where(is_odd, 2, 0.7)[:, None]
    frame = pd.DataFrame((causes.repeat(4, axis=1) + 0.5 * rng.normal(size=(1600, 24))).round(2)).add_prefix("x")
    model = train([frame.assign(y=pd.Series(np.where(is_odd, "odd", "usual"))[:80])], KEYS).model
    assert ((model.predict(frame[80:]) == "odd") == is_odd[80:]).mean() > 0.85
