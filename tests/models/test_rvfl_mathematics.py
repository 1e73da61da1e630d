"""The parts of D-sdRVFL against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import BayesianRidge, Lasso, LogisticRegression, Ridge
from sklearn.metrics import log_loss

from hedgerow.engines.embedded import run_at_sites
from hedgerow.models.rvfl import blending, calibration, likelihood, ridge, rules
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.inputs import Draws
from hedgerow.outcomes.families import log_probabilities, output_count
from hedgerow.outcomes.guards import GuardedClasses


def regression(rows=90, columns=8):
    random = np.random.default_rng(0)
    design = random.normal(size=(rows, columns)) + np.linspace(-1, 1, rows)[:, None]
    weights = random.normal(size=(columns, 3)) * (random.random((columns, 3)) < 0.5)
    return design, design @ weights + random.normal(size=(rows, 3))


def moments_of(design, working):
    return ridge.GramSums.over([(design.T.copy(), working)]).moments()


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
@pytest.mark.parametrize("group_size", [1, 3])
def test_ridge_path_and_its_left_out_scores_match_refitting(shape, group_size):
    design, wanted = regression(*shape)
    penalties, prior = np.array([0.1, 10.0]), np.linspace(0.5, 2, shape[1])
    working = likelihood.Working(np.linspace(0.05, 0.25, len(design)), wanted.T, wanted.T)
    path, leverage = ridge.ridge_path(moments_of(design, working), prior, penalties)
    scaled, weights = design * np.sqrt(prior), working.weights / working.weights.mean()
    groups = np.arange(len(design)) // group_size
    unseen = ridge.left_out_scores(path, [leverage], design.T, working, groups if group_size > 1 else None)
    for number, penalty in enumerate(penalties):
        whole = Ridge(penalty).fit(scaled, wanted, weights)
        np.testing.assert_allclose(path.scores(design.T)[number].T, whole.predict(scaled), atol=1e-7)
        for out in (groups == 0, groups == 3):
            without = Ridge(penalty).fit(scaled[~out], wanted[~out], weights[~out])
            np.testing.assert_allclose(unseen[number].T[out], without.predict(scaled[out]), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_repeated_steps_reach_penalised_logistic_regression(classes):
    random = np.random.default_rng(3)
    design = random.normal(size=(300, 5))
    labels = (design @ random.normal(size=(5, classes)) + random.gumbel(size=(300, classes))).argmax(axis=1)
    family = GuardedClasses(classes, np.zeros(output_count(classes)))
    scores = np.zeros((family.outputs, 300))
    for _ in range(150):
        moments = moments_of(design, likelihood.linearise(family, scores, labels, 0.02))
        path, _ = ridge.ridge_path(moments, np.ones(5), np.array([2 / moments.weight]))
        scores = path.scores(design.T)[0]
    expected = LogisticRegression(C=1 / 2, tol=1e-10, max_iter=1000).fit(design, labels).predict_proba(design)
    np.testing.assert_allclose(np.exp(log_probabilities(scores)).T, expected, atol=1e-4)


def test_evidence_finds_the_penalty_of_bayesian_ridge():
    random = np.random.default_rng(1)
    design = random.normal(size=(600, 40))
    wanted = design @ random.normal(size=40) + 8 * random.normal(size=600)
    moments = moments_of(design, likelihood.unweighted(wanted[None]))
    fit = ridge.maximise_evidence(moments, np.ones(40), [ridge.Grouping(np.zeros(40, int), 1e-6)])
    expected = BayesianRidge().fit(design, wanted)
    assert fit.prior == pytest.approx(expected.alpha_ / expected.lambda_, rel=0.03)


def test_the_blend_finds_the_true_mixture_and_its_intercept():
    random = np.random.default_rng(4)
    scores = 1.5 * random.normal(size=(2, 1, 20_000))
    truth = 0.2 * scores[0, 0] + 0.8 * scores[1, 0] - 0.2
    labels = (random.logistic(size=20_000) < truth).astype(int)
    factors, costs = blending.grid(2, 1)
    family = GuardedClasses(2, np.zeros(1))
    totals = blending.tally(family, scores, np.zeros(1), labels, factors)
    shares = blending.posterior(family, totals, costs, 1.0)
    chosen, shift = shares @ factors, family.fitted(shares @ totals).level
    np.testing.assert_allclose([*chosen, *shift], [0.2, 0.8, -0.2], atol=0.04)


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
