"""`ADMM` and `Diffusion` with a user's own model, against scikit-learn on the pooled rows."""

import logging

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from scipy.sparse.csgraph import shortest_path
from scipy.special import expit
from sklearn.linear_model import ElasticNet, LogisticRegression

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput
from hedgerow.strategies import ADMM, Diffusion, Graph, Mix, admm_step, diffusion_step

GRAPHS = {"ring": Graph.ring(5), "star": Graph.star(5), "random": Graph.random(5, 6)}
every_graph = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
RIDGE = 10.0


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.WARNING, "flwr")


def sites(count=5):
    """Sites that differ in their size, their columns' means and their outcomes."""
    rng, made = np.random.default_rng(0), []
    for site in range(count):
        rows = rng.normal(size=(8 + 3 * site, 4)) + 0.5 * rng.normal(size=4)
        made.append((rows, rows @ [2, -1, 0, 0] + 1 + rng.normal() + rng.normal(size=len(rows))))
    return made


def pooled(data):
    return (np.concatenate(part) for part in zip(*data, strict=True))


def with_ones(rows):
    return np.column_stack([rows, np.ones(len(rows))])


def least_squares(message, context, rows, outcomes):
    def solve(anchor, rho):
        design = with_ones(rows)
        found = np.linalg.solve(design.T @ design + rho * np.eye(5), design.T @ outcomes + rho * np.append(*anchor))
        return [found[:4], found[4]]

    return admm_step(message, context, solve, {"num-examples": len(rows), "rows": len(rows)})


def logistic(message, context, rows, outcomes):
    def gradient(weights):
        errors = expit(rows @ weights[0] + weights[1]) - (outcomes > 1)
        return [rows.T @ errors + RIDGE / 5 * weights[0], errors.sum()]

    return diffusion_step(message, context, gradient)


def fit(strategy, step, rounds, data=None, dtype=float, evaluate=None):
    """Each node's slopes and intercept, and Flower's result. The nodes connect in reverse order."""
    app, data = ClientApp(), data or sites()
    app.train()(lambda message, context: step(message, context, *data[context.node_config["partition-id"]]))
    if evaluate:
        app.evaluate()(evaluate)
    initial = ArrayRecord({"slopes": Array(np.zeros(4, dtype)), "intercept": Array(np.zeros((), dtype))})
    with EmbeddedGrid(app, [{"partition-id": node} for node in reversed(range(len(data)))], {}) as grid:
        result = strategy.start(grid, initial, num_rounds=rounds)
    return np.array([np.append(*own.to_numpy_ndarrays()) for own in strategy.node_arrays.values()]), result


def elastic_net(l1, l2):
    rows, outcomes = pooled(sites())
    model = ElasticNet((l1 + l2) / len(rows), l1_ratio=l1 / (l1 + l2), tol=1e-12).fit(rows, outcomes)
    return np.append(model.coef_, model.intercept_)


def logistic_regression():
    rows, outcomes = pooled(sites())
    model = LogisticRegression(C=1 / RIDGE, tol=1e-12, solver="newton-cholesky").fit(rows, outcomes > 1)
    return np.append(model.coef_, model.intercept_)


@pytest.mark.slow
@every_graph
@pytest.mark.parametrize(
    ("options", "rounds"),
    [({}, 40), ({"l2": 5, "link_failure": 0.5, "max_hops": 26}, 55), ({"max_hops": 2, "adaptive": False}, 70)],
    ids=["plain", "failing links", "two hops"],
)
def test_admm_finds_the_pooled_lasso_with_its_zeros(graph, options, rounds):
    found, result = fit(ADMM(graph, l1=25, unpenalised=["intercept"], rho=10, **options), least_squares, rounds)
    wanted = elastic_net(25, options.get("l2", 0))
    np.testing.assert_allclose(found, [wanted] * 5, atol=1e-4)
    assert (found[:, 2:4] == 0).all()
    assert result.train_metrics_clientapp[rounds]["residual"] < 1e-3 < result.train_metrics_clientapp[2]["residual"]


def test_a_change_of_rho_does_not_unsettle_admm_that_has_converged():
    """A consensus that is cut short leaves a share of any disturbance. Rho changes in round 50."""
    strategy = ADMM(Graph.ring(5), l1=25, unpenalised=["intercept"], rho=10, max_hops=4)
    found, result = fit(strategy, least_squares, 51)
    assert result.train_metrics_clientapp[50]["rho"] != pytest.approx(result.train_metrics_clientapp[49]["rho"], 0.05)
    np.testing.assert_allclose(found, [elastic_net(25, 0)] * 5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rho", [0.01, pytest.param(1000, marks=pytest.mark.extended)])
def test_admm_recovers_from_a_poor_rho(rho):
    def error(adaptive):
        strategy = ADMM(Graph.complete(5), l1=25, unpenalised="intercept", rho=rho, adaptive=adaptive)
        return np.abs(fit(strategy, least_squares, 60)[0] - elastic_net(25, 0)).max()

    assert error(adaptive=True) < 1e-3 < 0.1 < error(adaptive=False)


def test_under_admm_nodes_evaluate_the_model_in_its_own_type_and_their_metrics_arrive():
    def evaluate(message, context):
        slopes = message.content["arrays"]["slopes"].numpy()
        assert slopes.dtype == np.float32
        return Message(RecordDict({"m": MetricRecord({"zeros": int((slopes == 0).sum())})}), reply_to=message)

    _, result = fit(ADMM(Graph.ring(5), l1=25, rho=10), least_squares, 8, dtype=np.float32, evaluate=evaluate)
    rows = [len(own) for own, _ in sites()]
    assert result.evaluate_metrics_clientapp[8]["zeros"] == pytest.approx(2)
    assert result.train_metrics_clientapp[8]["rows"] == pytest.approx(np.average(rows, weights=rows))


@every_graph
@pytest.mark.parametrize(("chance", "rounds"), [(0, 80), pytest.param(0.4, 200, marks=pytest.mark.slow)])
def test_exact_diffusion_finds_the_pooled_logistic_regression(graph, chance, rounds):
    found, _ = fit(Diffusion(graph, step_size=0.1, link_failure=chance), logistic, rounds)
    np.testing.assert_allclose(found, [logistic_regression()] * 5, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [each if each == "ring" else pytest.param(each, marks=pytest.mark.extended) for each in GRAPHS]
)
def test_plain_diffusion_comes_closer_with_a_shorter_step(name):
    graph = GRAPHS[name]
    long, short = (
        np.abs(fit(Diffusion(graph, step_size=size, exact=False), logistic, rounds)[0] - logistic_regression()).max()
        for size, rounds in ((0.1, 25), (0.02, 100))
    )
    assert 1e-3 < short < 0.5 * long


@pytest.mark.parametrize("graph", [Graph.ring(9), Graph.star(9), Graph.random(9, 8, seed=1)], ids=GRAPHS)
@pytest.mark.parametrize(
    ("strategy", "step", "hops_a_round"),
    [
        (lambda graph: ADMM(graph, l2=1, adaptive=False, max_hops=2), least_squares, 2),
        (lambda graph: Diffusion(graph, step_size=0.02), logistic, 1),
        (lambda graph: Diffusion(graph, step_size=0.02, exact=False), logistic, 1),
    ],
    ids=["ADMM", "exact", "plain"],
)
def test_after_k_hops_a_node_depends_on_the_nodes_within_k_links_and_no_others(graph, strategy, step, hops_a_round):
    data, distances = sites(9), shortest_path(graph.linked, unweighted=True)
    source = int(distances.max(axis=1).argmax())
    changed = [(rows, -outcomes if node == source else outcomes) for node, (rows, outcomes) in enumerate(data)]
    for rounds in 1, 2, 3:
        before, after = (fit(strategy(graph), step, rounds, own)[0] for own in (data, changed))
        assert (before != after).any(axis=1).tolist() == (distances[source] <= rounds * hops_a_round).tolist()


@pytest.mark.parametrize(
    ("strategy", "step"), [(ADMM(Graph.ring(5)), least_squares), (Diffusion(Graph.ring(5), step_size=0.1), logistic)]
)
def test_a_second_run_starts_afresh(strategy, step):
    assert np.array_equal(fit(strategy, step, 3)[0], fit(strategy, step, 3)[0])


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda ring: ADMM(ring, rho=0), "'rho' must be positive"),
        (lambda ring: ADMM(ring, max_hops=1), "'max_hops' to 2"),
        (lambda ring: ADMM(ring, max_hops=2, link_failure=0.5), "Raise 'max_hops'"),
        (lambda ring: ADMM(ring, accept_failures=True), "every node"),
        (lambda ring: Diffusion(ring, step_size=-1), "positive"),
        (lambda ring: fit(ADMM(ring, unpenalised=["bias"]), least_squares, 1), "'bias'.*'slopes', 'intercept'"),
        (lambda ring: fit(Mix(ring), least_squares, 1), "the server must run"),
        (
            lambda ring: fit(Diffusion(ring, step_size=1), lambda *at: diffusion_step(*at[:2], lambda w: w[0]), 1),
            r"list of arrays with the shapes \[\(4,\), \(\)\], and not ndarray",
        ),
    ],
)
def test_mistakes_are_named(attempt, cause):
    with pytest.raises(BadInput, match=cause):
        attempt(Graph.ring(5))
