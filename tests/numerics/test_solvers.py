"""The shared losses against autograd and quadrature, and the solvers against SciPy."""

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, stats
from scipy.special import logsumexp

from hedgerow.numerics import lbfgs, losses
from hedgerow.numerics.newton import Newton
from hedgerow.numerics.sums import add_up, triangle_of


@pytest.mark.parametrize("classes", [2, 4])
def test_the_logistic_loss_and_its_derivatives_are_autograds(classes):
    generator = np.random.default_rng(0)
    scores, labels = 3 * generator.normal(size=(losses.output_count(classes), 7)), generator.integers(classes, size=7)
    counted = np.arange(7) != 2

    def by_row(free):
        logits = torch.cat([torch.zeros_like(free), free]) if classes == 2 else free
        each = torch.nn.functional.cross_entropy(logits.T, torch.tensor(labels), reduction="none")
        return each * torch.tensor(counted)

    at, loss = torch.tensor(scores), losses.logistic(scores, labels, counted)
    gradient = torch.autograd.functional.jacobian(lambda free: by_row(free).sum(), at)
    hessian = torch.autograd.functional.hessian(lambda free: by_row(free).sum(), at)
    assert loss.value == pytest.approx(by_row(at).numpy())
    assert loss.gradient == pytest.approx(gradient.numpy())
    assert loss.curvature == pytest.approx(np.einsum("orOR,oO,rR->or", hessian, np.eye(len(scores)), np.eye(7)))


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


def poisson(scores, counts):
    """A loss that the solvers have never met."""
    return losses.Loss(np.exp(scores) - counts * scores, np.exp(scores) - counts, np.exp(scores))


@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        (losses.logistic, lambda scores, labels: logsumexp([0 * scores, scores], axis=0) - labels * scores),
        (poisson, lambda scores, counts: -stats.poisson.logpmf(counts, np.exp(scores))),
    ],
)
def test_both_solvers_find_scipys_minimum(loss, plain):
    generator = np.random.default_rng(1)
    inputs = generator.normal(size=(200, 5)) @ (np.eye(5) + 0.3) / 2
    labels, penalties = (inputs[:, 0] + generator.normal(size=200) > 0).astype(int), np.linspace(0.5, 2, 5)
    expected = optimize.minimize(lambda w: plain(inputs @ w, labels).sum() + penalties @ w**2 / 2, np.zeros(5)).x

    newton = Newton.start(np.zeros((5, 1)), 1e-12)
    while not newton.done and newton.steps < 20:
        rows, pull = loss(newton.trial.T @ inputs.T, labels), penalties[:, None] * newton.trial
        value = rows.value.sum() + (pull * newton.trial).sum(axis=0) / 2
        triangle = triangle_of((inputs.T * rows.curvature) @ inputs)
        newton = newton.step(value, (rows.gradient @ inputs).T + pull, triangle[None], penalties[:, None])
    assert newton.done
    assert newton.trial[:, 0] == pytest.approx(expected, abs=1e-5)

    descent = lbfgs.LBFGS.start(np.zeros((1, 1, 5)))
    for _ in range(40):
        rows = loss(descent.trial @ inputs.T, labels)
        summed = losses.Loss(rows.value.sum().reshape(1), rows.gradient @ inputs, rows.curvature.sum(axis=2))
        descent = descent.step(summed, penalties, (inputs**2).mean(axis=0))
    assert descent.weights[0, 0] == pytest.approx(expected, abs=1e-5)


def test_payloads_add_up_through_records_and_containers():
    ((total, count),) = add_up([(losses.Loss(*np.full((3, 2), float(part))), part)] for part in (1, 2, 4))
    assert (total.gradient.tolist(), count) == ([7, 7], 7)
