"""Deployed sites each work out the results that they have in common, on processors that differ."""

import numpy as np
import pytest

from hedgerow.engines import embedded
from hedgerow.exchange.replay import SharedResults
from tests.support import patients, shares


def unlike_machines(monkeypatch):
    """No site takes a result from another, and no two eigendecompositions agree in signs, ties or rounding."""
    eigh, rng = np.linalg.eigh, np.random.default_rng(0)

    def reordered_eigh(matrix):
        order = rng.permutation(len(matrix))
        values, vectors = eigh(matrix[np.ix_(order, order)])
        return values, vectors[np.argsort(order)] * rng.choice([-1, 1], len(matrix))

    monkeypatch.setattr(np.linalg, "eigh", reordered_eigh)
    monkeypatch.setattr(SharedResults, "begin", lambda self, stamp: SharedResults())


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param({"solver": "admm", "features": 16, "penalty": 1.0, "admm-steps": 20}, marks=pytest.mark.extended),
        {"method": "tabfedsl", "rounds": 2, "width": 8, "centres": 32},
        {"method": "boosting", "rounds": 5, "perturb": False},
        {"method": "smudc", "masking": True},
        pytest.param({"method": "smudc", "centres": 8, "steps": 30}, marks=pytest.mark.extended),
    ],
    ids=str,
)
def test_the_model_does_not_depend_on_a_sites_eigenvectors(monkeypatch, keys):
    table, new = patients(300, classes=3), patients(50, seed=1)
    table.loc[1::2, "y"] = None
    config = {"target": "y", "folds": 1, "baselines": not keys, **keys}
    alike = embedded.train(shares(table), config)
    unlike_machines(monkeypatch)
    unlike = embedded.train(shares(table), config)
    np.testing.assert_allclose(unlike.model.predict_proba(new), alike.model.predict_proba(new), atol=1e-3)
