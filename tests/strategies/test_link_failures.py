"""Links that fail at random in each hop."""

import itertools
from functools import partial

import numpy as np
import pytest

from hedgerow.engines.embedded import run_at_sites, train
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.numerics.diffusion import correct_and_combine
from hedgerow.settings import resolve
from hedgerow.strategies import Consensus, Gather, Graph, Mix, TreeSum
from hedgerow.strategies.failures import contraction
from tests.support import QUICK, patients, shares

VALUES = np.random.default_rng(0).normal(size=(6, 3))
GRAPHS = [Graph.ring(6), Graph.star(6), Graph.complete(6), Graph.random(6, 8)]


def exchange(strategy, values=VALUES):
    for node, own in enumerate(values):
        strategy.take(node, own)
    return np.array(strategy.results())


def test_a_link_fails_both_ways_as_often_as_asked_and_anew_in_each_hop():
    graph = Graph.random(6, 8)
    strategy = Mix(graph, link_failure=0.3)
    weights = np.array([exchange(strategy, np.eye(6)) for _ in range(200)])
    np.testing.assert_allclose(weights, weights.transpose(0, 2, 1))
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert not weights[:, ~graph.linked & ~np.eye(6, dtype=bool)].any()
    np.testing.assert_allclose((weights[:, graph.linked] == 0).mean(axis=0), 0.3, atol=0.1)


def test_the_seed_decides_which_links_fail():
    first, again, other = (exchange(Mix(Graph.complete(6), link_failure=0.5, seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_contraction_is_that_of_every_pattern_of_failures_weighted_by_its_chance():
    graph, chance, square = Graph.random(5, 6), 0.3, 0
    for down in itertools.product([False, True], repeat=6):
        weights = graph.weights.toarray()
        for a, b in graph.links[list(down)]:
            weights[[a, b], [a, b]] += weights[a, b]
            weights[a, b] = weights[b, a] = 0
        square += chance ** sum(down) * (1 - chance) ** (6 - sum(down)) * weights @ weights
    assert contraction(graph, chance) ** 2 == pytest.approx(np.linalg.eigvalsh(square)[-2])


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("chance", [0.2, 0.7])
def test_consensus_takes_more_hops_and_still_reaches_its_tolerance(graph, chance):
    strategy = Consensus(graph, average=True, link_failure=chance)
    assert strategy.hops > Consensus(graph).hops
    errors = np.array([exchange(strategy) - VALUES.mean(axis=0) for _ in range(3)])
    np.testing.assert_allclose(errors.mean(axis=1), 0, atol=1e-13)
    assert np.linalg.norm(errors) / 3**0.5 <= 1e-3 * np.linalg.norm(VALUES - VALUES.mean(axis=0))


@pytest.mark.parametrize("kind", [TreeSum, Gather])
def test_the_tree_waits_for_its_links_and_changes_no_bit(kind):
    assert np.array_equal(exchange(kind(Graph.ring(6), link_failure=0.5)), exchange(kind(Graph.ring(6))))
    hops = [kind(Graph.ring(2), link_failure=0.75, seed=seed).hops for seed in range(400)]
    assert min(hops) == 2
    assert np.mean(hops) == pytest.approx(2 * 4, rel=0.1)


def test_exact_diffusion_converges_over_seldom_links_because_it_slows_its_correction():
    def error(assumed_failure):
        strategy, weights = Mix(Graph.complete(2), link_failure=0.9), np.zeros((2, 3))
        previous = weights
        for _ in range(400):
            adapted = weights - 0.05 * (weights - VALUES[:2])
            mix = partial(exchange, strategy)
            weights, previous = correct_and_combine(adapted, weights, previous, mix, assumed_failure)
        return np.abs(weights - VALUES[:2].mean(axis=0)).max()

    assert error(0.9) < 1e-3 < 1 < error(0.0)


def test_what_cannot_converge_is_refused():
    with pytest.raises(BadInput, match="Chebyshev"):
        Consensus(Graph.ring(6), chebyshev=True, link_failure=0.1)
    with pytest.raises(BadInput, match="sum=dac"):
        resolve({"sum": "chebyshev", "solver": "admm", "link-failure": 0.1})
    with pytest.raises(BadInput, match="below 1"):
        Mix(Graph.ring(6), link_failure=1)


def test_the_key_reaches_a_methods_exchanges():
    def pulse(site):
        return site.mix(Release("pulse", "moments"), np.eye(6)[site.index])

    weights = np.array(run_at_sites(pulse, 6, link_failure=0.5))
    assert 0 < (weights == 0).sum() < 30
    np.testing.assert_allclose(weights.sum(axis=0), 1)


def test_the_admm_of_rvfl_finds_the_pooled_ridge_solution_over_failing_links():
    design, wanted = np.split(np.random.default_rng(0).normal(size=(40, 5)), [4], axis=1)

    def at_site(site):
        rows, labels = design[site.index :: 4], wanted[site.index :: 4]
        local = LocalSquares.of(rows.T @ rows, rows.T @ labels)
        return minimise(site, "weights", local, l2=9.0, steps=100, tolerance=1e-4)

    found = run_at_sites(at_site, 4, topology="ring", sum="dac", solver="admm", link_failure=0.4)[0]
    np.testing.assert_allclose(found, np.linalg.solve(design.T @ design + 9 * np.eye(4), design.T @ wanted), atol=1e-3)


@pytest.mark.slow
def test_smudc_learns_the_same_model_over_failing_links():
    frame = patients()
    keys = QUICK | {"target": "y", "topology": "ring", "method": "smudc", "steps": 60, "centres": 6}
    keys |= {"solver": "diffusion", "perturb": False}
    sound, failing = (train(shares(frame, 4), keys | {"link-failure": chance}) for chance in (0, 0.4))
    assert failing.model.model_id != sound.model.model_id
    found, wanted = (run.model.probabilities(frame)["y"] for run in (failing, sound))
    np.testing.assert_allclose(found, wanted, atol=0.01)


@pytest.mark.slow
def test_a_resumed_run_meets_the_same_failures(tmp_path, wire):
    keys = QUICK | {"target": "y", "method": "smudc", "steps": 14, "link-failure": 0.4, "checkpoint-seconds": 0}
    unbroken = train(shares(patients()), keys)
    messages = itertools.count()

    def tap(message, context, answer):
        if next(messages) == 3 * (unbroken.metrics["rounds"] - 10):
            raise RunFailed("The power failed.")
        return answer(message, context)

    wire(tap)
    with pytest.raises(RunFailed, match="power"):
        train(shares(patients()), keys | {"out": str(tmp_path / "run")})
    resumed = train(shares(patients()), keys | {"out": str(tmp_path / "run"), "resume": True})
    assert resumed.model.model_id == unbroken.model.model_id
