"""The parts of D-sdRVFL against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Lasso, Ridge

from hedgerow.engines.embedded import run_at_sites
from hedgerow.models.rvfl import calibration
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.inputs import Draws


def regression(rows=90, columns=8):
    random = np.random.default_rng(0)
    design = random.normal(size=(rows, columns)) + np.linspace(-1, 1, rows)[:, None]
    weights = random.normal(size=(columns, 3)) * (random.random((columns, 3)) < 0.5)
    return design, design @ weights + random.normal(size=(rows, 3))


@pytest.mark.parametrize("way", ["tree", "dac"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_admm_reaches_the_pooled_solution(penalty, way):
    design, wanted = regression()

    def at_site(site):
        own = np.array_split(np.arange(len(design)), [2, 30, 50])[site.index]
        local = LocalSquares.of(design[own].T @ design[own], design[own].T @ wanted[own])
        return minimise(site, "weights", local, **{penalty: 20.0}, steps=300, tolerance=1e-5)

    found = run_at_sites(at_site, 4, topology="ring", sum=way, solver="admm", sum_tolerance=1e-7)
    pooled = Lasso(20 / len(design), tol=1e-12) if penalty == "l1" else Ridge(20)
    expected = pooled.set_params(fit_intercept=False).fit(design, wanted).coef_.T
    assert (expected == 0).any() == (penalty == "l1")
    np.testing.assert_allclose(found[0], expected, atol=1e-3)
    assert all(np.array_equal(found[0], other) for other in found)


def test_draws_belong_to_their_names_and_follow_their_laws():
    draws = Draws("0")
    normal = draws.normal(20_000, ["a", "b", "c"])
    np.testing.assert_array_equal(draws.normal(20_000, ["c", "a"]), normal[:, [2, 0]])
    np.testing.assert_allclose(normal.T @ normal / 20_000, np.eye(3), atol=0.04)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("slope", [1.4, 5.6])
def test_calibration_recovers_the_true_probabilities(classes, slope):
    random = np.random.default_rng(2)
    scores, useless = random.dirichlet(np.ones(classes), (2, 8000))
    truth = softmax(slope * scores + np.log(scores + 0.02) / 2, axis=1)
    labels = (truth.cumsum(axis=1) < random.random((8000, 1))).sum(axis=1)
    even = np.full(classes, 1 / classes)
    totals = calibration.losses(np.stack([useless, scores]), labels, even).sum(axis=2)
    shares, curve = calibration.blend(totals, 0, even)
    assert shares[1] > 0.99
    assert np.abs(curve(scores) - truth).mean() < 0.01
