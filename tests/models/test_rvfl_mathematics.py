"""The parts of D-sdRVFL against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import BayesianRidge, Lasso, Ridge, RidgeCV
from sklearn.metrics import log_loss

from hedgerow.engines.embedded import run_at_sites
from hedgerow.models import calibration
from hedgerow.models.rvfl import ridge, rules
from hedgerow.models.rvfl.fit_admm import LocalSquares, minimise
from hedgerow.models.rvfl.inputs import Draws


def regression(rows=90, columns=8):
    random = np.random.default_rng(0)
    design = random.normal(size=(rows, columns)) + np.linspace(-1, 1, rows)[:, None]
    weights = random.normal(size=(columns, 3)) * (random.random((columns, 3)) < 0.5)
    return design, design @ weights + random.normal(size=(rows, 3))


def moments_of(design, labels, classes):
    full = np.column_stack([design, np.ones(len(design))])
    sums = ridge.Sums((full.T @ full)[np.tril_indices(full.shape[1])], full.T @ np.eye(classes)[labels])
    return sums.centred([classes])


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


@pytest.mark.parametrize("shape", [(90, 8), (12, 30)])
def test_ridge_path_and_its_left_out_scores_match_scikit_learn(shape):
    design, wanted = regression(*shape)
    labels, penalties = wanted.argmax(axis=1), np.array([0.1, 10.0])
    one_hot, prior = np.eye(3)[labels], np.linspace(0.5, 2, shape[1])
    path, leverage = ridge.ridge_path(moments_of(design, labels, 3), prior, penalties)
    scaled = design * np.sqrt(prior)
    errors = RidgeCV(penalties, store_cv_results=True).fit(scaled, one_hot).cv_results_
    for number, (scores, own) in enumerate(zip(path.scores(design.T), leverage(design.T), strict=True)):
        np.testing.assert_allclose(scores, Ridge(penalties[number]).fit(scaled, one_hot).predict(scaled), atol=1e-8)
        np.testing.assert_allclose(((one_hot - scores) / (1 - own[:, None])) ** 2, errors[..., number], atol=1e-6)


def test_evidence_finds_the_penalty_of_bayesian_ridge():
    random = np.random.default_rng(1)
    design = random.normal(size=(600, 40))
    labels = (design @ random.normal(size=40) + 6 * random.normal(size=600) > 0).astype(int)
    fit = ridge.maximise_evidence(moments_of(design, labels, 2), np.ones(40), [ridge.Grouping(np.zeros(40, int), 1e-6)])
    expected = BayesianRidge().fit(design, labels)
    assert fit.prior == pytest.approx(expected.alpha_ / expected.lambda_, rel=0.03)


def test_rules_are_products_of_ramps():
    values = np.array([[0, 1.5, 3, 3], [1, 1, 1, 0]], np.float32)
    conditions = np.array([[0, 1, 2], [1, 0, 1]], np.float32)
    both = np.pad(conditions[None], [(0, 0), (0, rules.DEPTH - 2), (0, 0)])
    found = rules.evaluate(np.vstack([both, rules.as_rules(rules.negated(conditions)), 0 * both]), values)
    np.testing.assert_array_equal(found, [[0, 0.5, 1, 0], [1, 0.5, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1]])


def test_draws_belong_to_their_names_and_follow_their_laws():
    draws = Draws("0")
    normal = draws.normal(20_000, ["a", "b", "c"])
    np.testing.assert_array_equal(draws.normal(20_000, ["c", "a"]), normal[:, [2, 0]])
    np.testing.assert_allclose(normal.T @ normal / 20_000, np.eye(3), atol=0.04)
    chosen = draws.choice(20_000, ["a", "b"], np.array([1.0, 3.0]))
    assert chosen.mean() == pytest.approx(0.75, abs=0.015)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("already_probabilities", [False, True])
def test_calibration_recovers_the_true_probabilities(classes, already_probabilities):
    random = np.random.default_rng(2)
    scores = random.dirichlet(np.ones(classes), 8000)
    truth = scores if already_probabilities else softmax(8 * scores, axis=1)
    labels = (truth.cumsum(axis=1) < random.random((8000, 1))).sum(axis=1)
    counts = np.bincount(labels).astype(float)
    total = sum(calibration.tally(scores[part], labels[part], counts) for part in np.split(np.arange(8000), [0, 100]))
    curve, loss = calibration.calibrate(total, counts)
    assert np.abs(curve(scores) - truth).mean() < 0.02
    assert loss == pytest.approx(log_loss(labels, curve(scores), normalize=False), rel=0.01)
