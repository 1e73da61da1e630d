"""Closed forms against Monte Carlo, derivatives against autograd, and the coding against the paper's examples."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from hedgerow.models.smudc.features import (
    CellCodebook,
    ExpectedFeatures,
    cell_terms,
    kernel_bank,
    kernel_variances,
    log_expected_kernels,
    memberships,
)
from hedgerow.models.smudc.fit import objective as fit_objective
from hedgerow.models.smudc.fit import paper
from hedgerow.models.smudc.fit.objective import Batch
from hedgerow.models.smudc.losses import signed_margin, two_sided
from hedgerow.models.smudc.pairs import Pairs, coding, couple, pairs_of, votes
from hedgerow.models.smudc.uncertainty import UNKNOWN, Population, Readings, population_sums
from hedgerow.numerics.leave_out import leave_out_shift

DRAWS = 200_000
CORRELATED = np.array([[0.8, 0.5, 0.0], [0.5, 0.6, 0.0], [0.0, 0.0, 0.0]])
NOISES = {"diagonal": np.diag([0.7, 0.0, 1.5]), "full": CORRELATED, "singular": np.ones((3, 3)) / 2}
COVARIANCE = np.array([[1.0, 0.7, 0.4], [0.7, 1.2, -0.1], [0.4, -0.1, 0.9]])


def readings_of(values, noise):
    beside = noise - np.diag(np.diag(noise))
    covariances = np.broadcast_to(beside, (len(values), 3, 3)) if beside.any() else None
    return Readings(values, np.tile(np.diag(noise), (len(values), 1)), covariances)


def assert_is_mean(found, samples):
    """Within five standard errors."""
    assert np.all(np.abs(found - samples.mean(axis=0)) <= 5 * samples.std(axis=0) / np.sqrt(len(samples)) + 1e-12)


def test_the_coding_is_the_papers_first_example():
    wanted = [[1, 1, 1, 0, 0, 0], [-1, 0, 0, 1, 1, 0], [0, -1, 0, -1, 0, 1], [0, 0, -1, 0, -1, -1]]
    assert Pairs([4]).encode(np.arange(4)[:, None]).tolist() == wanted


def test_the_vote_is_the_papers_second_example():
    tally = votes(np.array([[1.0, 1, 1, -1, -1, -1], [1, 1, -1, 1, -1, -1]]), 4)
    assert tally.round().tolist() == [[3, 0, 1, 2], [2, 1, 0, 3]]


def test_summed_scores_break_a_tied_vote_but_never_overturn_one():
    assert votes(np.array([[0.1, -2.0, 0.3]]), 3).argmax() == 2
    assert votes(np.array([[0.1, 0.1, 1e9]]), 3).argmax() == 0


def test_targets_are_coded_side_by_side_and_labelled_apart():
    pairs = Pairs([2, 1, 3])
    assert pairs.encode(np.array([[1, 0, -1], [-1, 0, 2]])).tolist() == [[-1, 0, 0, 0], [0, 0, -1, -1]]
    assert (pairs.first.tolist(), pairs.second.tolist()) == ([0, 3, 3, 4], [1, 4, 5, 5])


@pytest.mark.parametrize("classes", [1, 2, 3, 7])
def test_coupling_recovers_probabilities_from_their_log_odds(classes):
    wanted = np.random.default_rng(0).dirichlet(np.ones(classes), 5)
    first, second = pairs_of(classes)
    np.testing.assert_allclose(couple(np.log(wanted[:, first] / wanted[:, second]), classes), wanted)
    assert coding(classes).shape == (classes, len(first))


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_kernel_means_and_variances_match_monte_carlo(noise):
    rng = np.random.default_rng(1)
    centres, widths, row = rng.normal(size=(4, 3)), rng.uniform(0.5, 3, (4, 3)), rng.normal(size=(1, 3))
    drawn = rng.multivariate_normal(row[0], noise, DRAWS)
    kernels = np.exp(-((drawn[:, None] - centres) ** 2 / widths).sum(axis=2) / 2)
    readings = readings_of(row, noise)
    means = np.exp(log_expected_kernels(centres, widths, readings))
    assert_is_mean(means[0], kernels)
    assert_is_mean(kernel_variances(centres, widths, readings, means)[0], (kernels - means) ** 2)


def test_rows_with_different_noise_do_not_affect_each_other():
    rng = np.random.default_rng(2)
    centres, widths = rng.normal(size=(4, 3)), rng.uniform(0.5, 3, (4, 3))
    readings = Readings(rng.normal(size=(30, 3)), rng.choice([0, 0.5], (30, 3)))
    alone = [log_expected_kernels(centres, widths, readings[one])[0] for one in np.eye(30, dtype=bool)]
    np.testing.assert_allclose(log_expected_kernels(centres, widths, readings), alone)


def mixed_readings(rng, inputs, share, correlated):
    """Rows that each have their own deviations in a `share` of their cells, ten that agree, and a certain one."""
    deviations = np.exp(rng.uniform(-5, 2.3, (30, inputs))) * (rng.random((30, inputs)) < share)
    deviations[5:15], deviations[-1] = deviations[5], 0
    beside = 0.4 * correlated * deviations[:, :, None] * deviations[:, None] * (1 - np.eye(inputs))
    beside[:, -1] = beside[:, :, -1] = 0  # the last input is no number
    readings = Readings(rng.normal(size=(30, inputs)), deviations**2, beside[:, :-1, :-1] if correlated else None)
    return readings, beside + deviations[:, None] ** 2 * np.eye(inputs)


MIXED = pytest.mark.parametrize(
    ("inputs", "share", "correlated"),
    [(4, 1, False), (5, 0.5, False), (60, 0.6, False), (60, 1, False), (5, 0.6, True)],
)


@MIXED
def test_each_rows_kernels_are_a_gaussian_density_whatever_its_pattern_of_noise(inputs, share, correlated):
    rng = np.random.default_rng(11)
    centres, widths = rng.normal(size=(2, inputs)), rng.uniform(0.5, 3, (2, inputs))
    readings, noises = mixed_readings(rng, inputs, share, correlated)
    wanted = [
        [
            multivariate_normal.logpdf(row, centre, np.diag(own) + noise)
            for centre, own in zip(centres, widths, strict=True)
        ]
        for row, noise in zip(readings.values, noises, strict=True)
    ]
    found = log_expected_kernels(centres, widths, readings) - np.log(2 * np.pi * widths).sum(axis=1) / 2
    np.testing.assert_allclose(found, wanted, rtol=1e-10)


@MIXED
def test_each_rows_posterior_is_the_textbook_one_whatever_its_pattern_of_noise(inputs, share, correlated):
    rng = np.random.default_rng(12)
    mean, covariance = rng.normal(size=inputs), np.cov(rng.normal(size=(inputs, 3 * inputs)))
    readings, noises = mixed_readings(rng, inputs, share, correlated)
    gains = covariance @ np.linalg.inv(covariance + noises)
    found = Population(mean, np.linalg.inv(covariance)).posterior(readings)
    np.testing.assert_allclose(found.values, mean + np.einsum("nij,nj->ni", gains, readings.values - mean))
    np.testing.assert_allclose(found.variances, np.einsum("nii->ni", covariance - gains @ covariance), atol=1e-12)


@pytest.mark.parametrize(("scales", "wanted"), [(4, [0.25, 0.5, 1, 2]), (2, [0.5, 1]), (1, [0.5**0.5])])
def test_each_scale_is_twice_the_last(scales, wanted):
    _, widths = kernel_bank(CellCodebook(np.zeros((1, 3)), np.ones((1, 3)), np.ones(1)), scales)
    np.testing.assert_allclose(widths[:, 0] / 3, wanted)


def test_the_papers_memberships_follow_each_cells_density():
    rng = np.random.default_rng(3)
    codebook, row = (
        CellCodebook(rng.normal(size=(4, 3)), rng.uniform(0.5, 3, (4, 3)), np.ones(4)),
        rng.normal(size=(1, 3)),
    )
    cells = zip(codebook.centres, codebook.variances, strict=True)
    densities = np.array([multivariate_normal(centre, np.diag(own) + CORRELATED).pdf(row) for centre, own in cells])
    np.testing.assert_allclose(memberships(codebook, readings_of(row, CORRELATED), True)[0], densities / sum(densities))


def test_a_cells_variance_includes_its_rows_noise():
    rng = np.random.default_rng(4)
    readings = Readings(rng.normal(size=(5, 3)), rng.uniform(size=(5, 3)))
    members, terms = cell_terms(np.ones((1, 3)), readings)
    cell = CellCodebook.from_sums(np.ones((1, 3)), members.sum(axis=1), members @ terms)
    drawn = readings.values + np.sqrt(readings.variances) * rng.normal(size=(DRAWS // 5, 5, 3))
    assert_is_mean(cell.variances[0], (drawn.reshape(-1, 3) - cell.centres) ** 2)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_the_posterior_matches_monte_carlo(noise):
    rng, mean = np.random.default_rng(5), np.array([0.5, -1, 0])
    truth = rng.multivariate_normal(mean, COVARIANCE, 20_000)
    observed = truth + rng.multivariate_normal(np.zeros(3), noise, len(truth))
    posterior = Population(mean, np.linalg.inv(COVARIANCE)).posterior(readings_of(observed, noise))
    errors = truth - posterior.values
    assert_is_mean(0, errors)
    assert_is_mean(0, errors[:, :, None] * observed[:, None, :])  # the reading has nothing more to say
    assert_is_mean(posterior.variances[0], errors**2)


def test_a_missing_cell_is_regressed_on_the_others():
    row = np.array([[4.0, 0.3, -1.0]])
    posterior = Population(np.zeros(3), np.linalg.inv(COVARIANCE)).posterior(readings_of(row, np.diag([UNKNOWN, 0, 0])))
    slopes = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[1:, 0])
    np.testing.assert_allclose(posterior.values[0], [slopes @ row[0, 1:], 0.3, -1.0], atol=1e-7)
    np.testing.assert_allclose(posterior.variances[0], [1 - slopes @ COVARIANCE[1:, 0], 0, 0], atol=1e-7)


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_the_population_is_recovered_through_noise_and_missing_cells(noise):
    rng = np.random.default_rng(6)
    observed = rng.multivariate_normal([0.5, -1, 0], COVARIANCE + noise, DRAWS)
    readings = readings_of(observed, noise)
    lost = rng.random(observed.shape) < 0.2
    readings = replace(readings, values=np.where(lost, 5, observed), variances=readings.variances + lost * UNKNOWN)
    population = Population.from_sums(*population_sums(readings))
    np.testing.assert_allclose(population.mean, [0.5, -1, 0], atol=0.02)
    np.testing.assert_allclose(np.linalg.inv(population.precision), COVARIANCE, atol=0.04)


@pytest.mark.parametrize(("gap", "deviation", "steepness"), [(0, 0.5, 1), (1.3, 0.1, 1), (-0.8, 1.2, 0.5), (2, 0.5, 2)])
def test_the_expected_losses_match_monte_carlo(gap, deviation, steepness):
    drawn = np.random.default_rng(7).normal(gap, deviation, DRAWS)
    arguments = np.array(float(gap)), deviation**2, steepness
    assert_is_mean(signed_margin(*arguments).value, np.expm1(steepness * np.maximum(drawn, 0)) / steepness)
    assert_is_mean(two_sided(*arguments).value, np.exp(steepness * np.abs(drawn)))


def active(gap, variance, steepness):
    tail = torch.special.ndtr((gap + steepness * variance) / variance.sqrt())
    return torch.exp(steepness * gap + steepness**2 * variance / 2) * tail


def torch_margin(gap, variance, steepness):
    return (active(gap, variance, steepness) - torch.special.ndtr(gap / variance.sqrt())) / steepness


def torch_two_sided(gap, variance, steepness):
    return active(gap, variance, steepness) + active(-gap, variance, steepness)


@pytest.mark.parametrize(("loss", "reference"), [(signed_margin, torch_margin), (two_sided, torch_two_sided)])
@pytest.mark.parametrize("steepness", [0.5, 1.0])
def test_the_losses_derivatives_match_autograd(loss, reference, steepness):
    gaps, variances = np.linspace(-3, 3, 25), np.resize([0.01, 0.3, 2.0], 25)
    gap, variance = (torch.tensor(array, requires_grad=True) for array in (gaps, variances))
    value = reference(gap, variance, steepness)
    slope, by_variance = torch.autograd.grad(value.sum(), (gap, variance), create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), gap)
    found = loss(gaps, variances, steepness)
    derived = found.value, found.gradient, found.curvature, found.curvature / 2
    for ours, theirs in zip(derived, (value, slope, curvature, by_variance), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-9)


@pytest.fixture
def problem():
    """Twenty uncertain rows with two partly labelled targets, and some weights."""
    rng, pairs = np.random.default_rng(8), Pairs([2, 3])
    labels = np.column_stack([rng.integers(-1, 2, 20), rng.integers(-1, 3, 20)])
    features = ExpectedFeatures(rng.normal(size=(20, 5)), rng.uniform(0, 0.2, (20, 5)))
    batch = Batch(slice(None), features, labels, pairs.encode(labels), None, *np.ones((2, len(labels))))
    return pairs, batch, 0.3 * rng.normal(size=(5, 4)), rng.uniform(0.5, 2, (5, 4))


def objective_of(batch, losses, penalties):
    return fit_objective.Objective(
        SimpleNamespace(batches=lambda: [batch], clipping=SimpleNamespace(longest=np.inf)), losses, penalties, sites=2
    )


def torch_scores(batch, weights, least_variance):
    means, variances = torch.tensor(batch.features.means), torch.tensor(batch.features.variances)
    return means @ weights, variances @ weights**2 + least_variance


def torch_default(batch, penalties, weights):
    signs = torch.tensor(batch.signs)
    scores, variances = torch_scores(batch, weights, fit_objective.LEAST_VARIANCE)
    losses = signs.abs() * torch_margin(1 - signs * scores, variances, fit_objective.STEEPNESS)
    return losses.sum() + (torch.tensor(penalties) * weights**2).sum() / 4


MARGINS = partial(fit_objective.margin_losses, contested=np.ones(4, dtype=bool))


def test_the_defaults_gradient_matches_autograd(problem):
    _, batch, weights, penalties = problem
    variable = torch.tensor(weights, requires_grad=True)
    torch_default(batch, penalties, variable).backward()
    gradient = objective_of(batch, MARGINS, penalties).gradient(weights)
    np.testing.assert_allclose(gradient, variable.grad)


@pytest.mark.parametrize("steepness", [1.0, 0.6])
def test_the_papers_gradients_match_autograd(problem, steepness):
    pairs, batch, weights, penalties = problem
    rng = np.random.default_rng(9)
    shares, of_cells = rng.dirichlet(np.ones(3), 20), rng.uniform(-1, 1, (3, 4))
    pulls = paper.Confidences(lambda: shares, of_cells, np.array([2.0, 3, 3, 3]), 0.7, pairs.target, steepness)

    def reference(confidences):
        """Eq 22, times the number of rows, with its gradients."""
        z, variable = (torch.tensor(array, requires_grad=True) for array in (confidences, weights))
        scores, variances = torch_scores(batch, variable, paper.LEAST_VARIANCE)
        by_label = torch.tensor(pulls.label_weights * (batch.labels >= 0)[:, pairs.target])
        squares = by_label * (z - torch.tensor(batch.signs)) ** 2 + 0.7 * (z - torch.tensor(shares @ of_cells)) ** 2
        losses = torch_two_sided(z - scores, variances, steepness)
        ((squares / 2 + losses).sum() + (torch.tensor(penalties) * variable**2).sum() / 4).backward()
        bound = by_label.numpy() + 0.7 + steepness**2 * losses.detach().numpy()
        return z.grad.numpy(), variable.grad.numpy(), bound

    confidences = np.zeros((20, 4))
    by_confidence, _, bound = reference(confidences)
    bound += 0.8 * steepness / np.sqrt(batch.features.score_variances(weights) + paper.LEAST_VARIANCE)
    np.testing.assert_allclose(pulls.stepped(batch, weights, confidences), -by_confidence / bound)

    for _ in range(200):
        confidences = pulls.stepped(batch, weights, confidences)
    by_confidence, by_weights, _ = reference(confidences)
    gradient = objective_of(batch, pulls.settled_losses, penalties).gradient(weights)
    np.testing.assert_allclose(by_confidence, 0, atol=1e-8)
    np.testing.assert_allclose(gradient, by_weights, atol=1e-7)


@pytest.mark.parametrize("groups", [None, np.repeat([5, 2, 9, 1, 3], [1, 3, 3, 9, 14])], ids=["rows", "groups"])
def test_leaving_out_matches_fitting_again(groups):
    rng = np.random.default_rng(10)
    features, wanted = rng.normal(size=(30, 4)), rng.normal(size=(30, 2))

    def ridge(rows):
        return np.linalg.solve(features[rows].T @ features[rows] + np.eye(4), features[rows].T @ wanted[rows])

    units = np.arange(30) if groups is None else rng.permutation(groups)
    whitened = features @ np.linalg.cholesky(np.linalg.inv(features.T @ features + np.eye(4)))
    fitted = features @ ridge(slice(None))
    found = fitted - leave_out_shift(whitened, wanted - fitted, None if groups is None else units)
    np.testing.assert_allclose(found, [features[row] @ ridge(units != units[row]) for row in range(30)], atol=1e-6)
