"""dSMUDC's losses against quadrature, and the solvers against SciPy."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import logsumexp

from hedgerow.models.smudc import losses
from hedgerow.numerics import lbfgs
from hedgerow.numerics.newton import Loss, best_shift, minimise
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.families import Binomial, Poisson


@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        (losses.signed_margin, lambda gap: np.expm1(max(gap, 0) / 2) * 2),
        (losses.two_sided, lambda gap: np.exp(abs(gap) / 2)),
    ],
)
def test_a_gaussian_loss_is_the_average_of_the_plain_one(loss, plain):
    averages = [
        integrate.quad(lambda gap, mean: plain(gap) * stats.norm.pdf(gap, mean, 0.8), -9, 9, (mean,), points=[0])[0]
        for mean in (0.29, 0.3, 0.31)
    ]
    found = loss(np.array(0.3), 0.64, 0.5)
    expected = averages[1], (averages[2] - averages[0]) / 0.02, np.diff(averages, 2)[0] / 0.01**2
    assert (found.value, found.gradient, found.curvature) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        (Binomial().loss, lambda scores, labels: logsumexp([0 * scores, scores], axis=0) - labels * scores),
        (Poisson().loss, lambda scores, counts: -stats.poisson.logpmf(counts, np.exp(scores))),
    ],
)
def test_every_solver_finds_scipys_minimum(loss, plain):
    generator = np.random.default_rng(1)
    inputs = generator.normal(size=(200, 5)) @ (np.eye(5) + 0.3) / 2
    labels, penalties = (inputs[:, 0] + generator.normal(size=200) > 0).astype(int), np.linspace(0.5, 2, 5)
    expected = optimize.minimize(lambda w: plain(inputs @ w, labels).sum() + penalties @ w**2 / 2, np.zeros(5)).x

    local = minimise(inputs, lambda scores: loss(scores, labels), np.zeros(5), penalties)
    assert local.converged
    assert local.weights == pytest.approx(expected, abs=1e-5)

    descent = lbfgs.LBFGS.start(np.zeros((1, 1, 5)))
    for _ in range(40):
        rows = loss(descent.trial @ inputs.T, labels)
        summed = Loss(rows.value.sum().reshape(1), rows.gradient @ inputs, rows.curvature.sum(axis=2))
        descent = descent.step(summed, penalties, (inputs**2).mean(axis=0))
    assert descent.weights[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("start", [-1e6, 0.0, 700.0])
def test_the_best_shift_is_found_from_far_away(start):
    labels = np.array([0, 0, 0, 1])
    assert best_shift(lambda shift: Binomial().loss(np.full(4, shift), labels), start) == pytest.approx(np.log(1 / 3))


def test_payloads_add_up_through_records_and_containers():
    ((total, count),) = add_up([(Loss(*np.full((3, 2), float(part))), part)] for part in (1, 2, 4))
    assert (total.gradient.tolist(), count) == ([7, 7], 7)


def test_a_fit_that_no_step_improves_ends_at_once():
    calls = []

    def loss_at(scores):
        calls.append(scores)
        return Loss(np.abs(scores), np.ones(1), np.ones(1))  # a gradient that the loss does not follow

    found = minimise(np.ones((1, 1)), loss_at, np.zeros(1))
    assert not found.converged
    assert found.weights == [0]
    assert len(calls) < 50
