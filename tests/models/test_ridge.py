"""The solver of the default and of the linear baseline, against scikit-learn and against what its sums declare."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import BayesianRidge, LogisticRegression

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema, Target
from hedgerow.exchange.site import Site, evaluated
from hedgerow.models.rvfl.fit.blend import choose_blend
from hedgerow.outcomes.guards import GuardedNumbers
from hedgerow.outcomes.task import Task
from hedgerow.regression import descent
from hedgerow.regression.descent import Descent
from hedgerow.regression.features import Design, agree_layout, agree_spectrum
from hedgerow.regression.gradients import Regression
from hedgerow.storage.records import split


def regression(features, labels, classes=2, site=None, groups=None):
    """A regression whose null model has even odds, with its spectrum."""
    target = Target("y", tuple(map(str, range(classes))), np.full(classes, len(labels) // classes), 1)
    rows = Rows(features, np.empty((len(labels), 0), np.int32))
    task = Task(Schema((), (), (target,), len(labels), {}), rows, labels[:, None], groups)
    site, design = site or Site.alone("a"), Design("test", lambda rows: rows.numbers, (features.shape[1],))
    layout, people = agree_layout(site, task, design)
    spectrum = agree_spectrum(site, task, design, layout, people)
    return Regression(site, task, design, layout, 0, np.ones(len(labels), bool), 1), spectrum


def signs(random, rows, columns):
    """Correlated features of about equal length, so that few rows are clipped."""
    return np.sign(random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1)))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_steps_end_at_the_logistic_regression_of_their_penalty(classes, monkeypatch):
    monkeypatch.setattr(descent, "SETTLED", 0)
    random = np.random.default_rng(0)
    features = signs(random, 500, 30)
    labels = (features @ random.normal(0, 0.3, (30, classes)) + random.gumbel(size=(500, classes))).argmax(axis=1)
    fit, spectrum = regression(features, labels, classes)
    state = fit.descend(fit.start(), spectrum, 30)
    centred = np.column_stack([features, np.ones(500)]) - fit.layout.means
    scaled = centred * np.sqrt(state.variances(fit.layout))
    weights = np.minimum(1, 1 / np.linalg.norm(centred * fit.scales(state).features, axis=1))
    pooled = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=2000).fit(scaled, labels, weights)
    np.testing.assert_allclose(state.guard.expected(fit.scores(state.weights)), pooled.predict_proba(scaled), atol=2e-3)


def test_the_evidence_finds_the_penalty_and_the_noise_of_bayesian_ridge(monkeypatch):
    monkeypatch.setattr(descent, "SETTLED", 0)
    random = np.random.default_rng(1)
    features = signs(random, 600, 60)
    labels = features @ random.normal(0, 0.05, 60) + 0.8 * random.normal(size=600) + 5  # no label is negative
    fit, spectrum = regression(features, labels)
    state = fit.descend(Descent.start(GuardedNumbers(0, 10, shift=5), fit.layout), spectrum, 20)
    expected = BayesianRidge().fit(features, labels)
    assert state.variances(fit.layout)[0] == pytest.approx(1 / expected.lambda_, rel=0.15)
    assert state.dispersion == pytest.approx(1 / expected.alpha_, rel=0.05)


def test_among_many_people_noise_far_under_the_sampling_error_is_not_averaged(monkeypatch):
    """Averaging it away would leave the fit of a long table short of its minimum."""
    random = np.random.default_rng(3)
    features = signs(random, 500, 30)
    fit, spectrum = regression(features, (features[:, 0] + random.logistic(size=500) > 0).astype(int))
    state = fit.descend(fit.start(), spectrum, 8)
    state = replace(state, mean=replace(state.mean, point=state.trial))
    totals, sampling = fit.totals(state), np.full(31, state.curvatures.item())
    among_few = fit.advance(state, totals._replace(gradient_noise=sampling * 0.1), spectrum)
    assert not np.allclose(among_few.mean.gradient, totals.gradient)
    monkeypatch.setattr(descent, "MANY_PEOPLE", 400)
    faint, loud = (fit.advance(state, totals._replace(gradient_noise=sampling * by), spectrum) for by in (0.1, 100))
    np.testing.assert_allclose(faint.mean.gradient, totals.gradient)
    np.testing.assert_allclose(loud.mean.gradient, state.mean.gradient, atol=0.05 * np.abs(totals.gradient).max())


def test_the_blend_finds_the_true_mixture():
    random = np.random.default_rng(4)
    scores = 1.5 * random.normal(size=(2, 1, 20_000))
    truth = softmax(np.column_stack([np.zeros(20_000), 0.3 * scores[0, 0] + 0.9 * scores[1, 0]]), axis=1)
    fit, _ = regression(np.zeros((20_000, 1)), (random.random(20_000) < truth[:, 1]).astype(int))
    np.testing.assert_allclose(choose_blend(fit, fit.start(), lambda: scores, True), [0.3, 0.9], atol=0.07)


class Listener(Site):
    """Keeps each sum's declaration and term."""

    def _exchange(self, route, release, payload):
        term = evaluated(payload)
        self.memo.setdefault("sent", []).append((release, np.hstack([each.ravel() for each in split(term)[1]])))
        return term


@pytest.mark.parametrize("visits", [1, 20])
def test_a_wild_person_adds_no_more_than_each_sum_declares(visits):
    random = np.random.default_rng(2)
    features, labels = random.normal(size=(200, 8)), random.integers(3, size=200)
    fit, spectrum = regression(features, labels, classes=3)
    state = fit.descend(fit.start(), spectrum, 3)

    wild, site = np.full((visits, 8), 1e3), Listener("b")
    person = replace(fit.task, rows=Rows(wild, np.empty((visits, 0), np.int32)), labels=np.ones((visits, 1), int))
    person = replace(person, groups=np.zeros(visits, np.uint64))
    agree_layout(site, person, fit.design)
    agree_spectrum(site, person, fit.design, fit.layout, 200)
    replace(fit, site=site, task=person, training=np.ones(visits, bool)).totals(state)
    assert len(site.memo["sent"]) == 3
    for release, term in site.memo["sent"]:
        assert 0.2 * release.per_row < np.sqrt(np.mean(term**2)) <= release.per_row * (1 + 1e-9)
