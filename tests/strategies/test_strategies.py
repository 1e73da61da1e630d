"""The strategies as a Flower user meets them: `start` on a grid, with an app of their own."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput, RunFailed
from hedgerow.strategies import Consensus, Gather, Graph, Mix, TreeSum
from hedgerow.strategies.fedavg import CheckedFedAvg, CheckedFedProx
from hedgerow.strategies.replies import mean_metrics

NAMES = list("abcdefgh")
VALUES = np.random.default_rng(0).normal(size=(8, 3, 2))
GRAPHS = [Graph.ring(8), Graph.star(8), Graph.complete(8), Graph.random(8, 11)]
EVERY_STRATEGY = [TreeSum, Mix, Consensus, Gather]


def own_values(values):
    """A node starts from its own values, and later returns what it was sent."""
    app = ClientApp()

    @app.train()
    def reply(message, context):
        own = values[context.node_config["place"]]
        if own is None:
            return Message(Error(2, "out of memory"), reply_to=message)
        return Message(
            RecordDict({"arrays": message.content["arrays"] or ArrayRecord({"x": Array(own)})}), reply_to=message
        )

    return EmbeddedGrid(app, [{"place": place} for place in range(len(values))], {})


def play(strategy, values=VALUES, rounds=1):
    with own_values(values) as grid:
        strategy.start(grid, ArrayRecord(), num_rounds=rounds)
    return np.array([arrays["x"].numpy() for arrays in strategy.node_arrays.values()])


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_tree_gives_every_node_the_exact_sum(graph):
    np.testing.assert_allclose(play(TreeSum(graph)), [VALUES.sum(axis=0)] * 8, rtol=1e-13)


@pytest.mark.parametrize("graph", GRAPHS)
def test_gather_gives_every_node_every_record(graph):
    assert np.array_equal(play(Gather(graph)), [VALUES] * 8)


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_mean_is_preserved(graph):
    short = {"max_hops": 3, "average": True}
    for strategy in (
        TreeSum(graph, average=True),
        Mix(graph),
        Consensus(graph, **short),
        Consensus(graph, chebyshev=True, **short),
    ):
        np.testing.assert_allclose(play(strategy, rounds=2).mean(axis=0), VALUES.mean(axis=0), atol=1e-13)


@pytest.mark.parametrize("hops", [1, 4, 9])
def test_the_error_shrinks_at_the_rate_of_the_spectral_gap(hops):
    graph, rate = Graph.ring(8), (1 + 2 * np.cos(np.pi / 4)) / 3
    slowest = np.cos(np.arange(8) * np.pi / 4)[:, None]
    np.testing.assert_allclose(play(Mix(graph), slowest, hops), slowest * rate**hops, atol=1e-13)
    plain = Consensus(graph, max_hops=hops, average=True)
    np.testing.assert_allclose(play(plain, slowest), slowest * rate**hops, atol=1e-13)
    accelerated = Consensus(graph, chebyshev=True, max_hops=hops, average=True)
    np.testing.assert_allclose(play(accelerated, slowest), slowest / np.cosh(hops * np.arccosh(1 / rate)), atol=1e-13)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("chebyshev", [False, True])
def test_consensus_reaches_its_tolerance(graph, chebyshev):
    error = play(Consensus(graph, chebyshev=chebyshev, tolerance=1e-4)) / 8 - VALUES.mean(axis=0)
    assert np.linalg.norm(error) <= 1e-4 * np.linalg.norm(VALUES - VALUES.mean(axis=0))


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_a_value_moves_one_link_a_hop(hops):
    graph, pulse = Graph.ring(8), np.eye(8)[:, :1]
    within_reach = [min(node, 8 - node) <= hops for node in range(8)]
    assert (play(Mix(graph), pulse, hops)[:, 0] != 0).tolist() == within_reach
    for chebyshev in False, True:
        assert (play(Consensus(graph, chebyshev=chebyshev, max_hops=hops), pulse)[:, 0] != 0).tolist() == within_reach
    assert TreeSum(graph).hops == Gather(graph).hops == 8  # to the far side of the ring and back


@pytest.mark.parametrize("kind", EVERY_STRATEGY)
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.full((3, 2), np.nan), "NaN"),
        (np.full((3, 2), np.inf), "infinite"),
        (np.zeros((2, 3)), "shape"),
        (None, "out of memory"),
    ],
)
def test_a_bad_reply_stops_the_run_and_names_the_site(kind, bad, cause):
    with pytest.raises(RunFailed, match=f"'f'.*{cause}"):
        play(kind(Graph.ring(8), names=NAMES), [*VALUES[:5], bad, *VALUES[6:]])


@pytest.mark.parametrize("kind", EVERY_STRATEGY)
def test_a_missing_reply_stops_the_run_and_names_the_site(kind):
    strategy = kind(Graph.ring(8), names=NAMES)
    with own_values(VALUES) as grid:
        replies = grid.send_and_receive(strategy.configure_train(1, ArrayRecord(), ConfigRecord(), grid))
    with pytest.raises(RunFailed, match=r"No reply.*'c'"):
        strategy.aggregate_train(1, replies[:2] + replies[3:])


@pytest.mark.parametrize("kind", EVERY_STRATEGY)
def test_the_order_of_replies_changes_no_bit(kind):
    strategy, results = kind(Graph.random(8, 11)), []
    for seed in range(4):
        for node in np.random.default_rng(seed).permutation(8):
            strategy.take(node, VALUES[node].ravel() * 10.0**node)
        results.append(np.array(strategy.results()).tobytes())
    assert len(set(results)) == 1


def test_a_sum_that_accepts_failures_is_that_of_the_other_nodes():
    found = play(TreeSum(Graph.ring(8), accept_failures=True), [*VALUES[:7], None])
    np.testing.assert_allclose(found, [VALUES[:7].sum(axis=0)] * 8)


def test_a_failed_node_gets_its_neighbours_mean_or_else_keeps_its_arrays():
    strategy = Mix(Graph.ring(8), accept_failures=True)
    with own_values([*VALUES[:5], None, None, None]) as grid:
        strategy.start(grid, ArrayRecord(), num_rounds=1)
    *_, beside, between, _ = strategy.node_arrays.values()
    np.testing.assert_allclose(beside["x"].numpy(), VALUES[4])
    assert not between


def test_a_node_that_has_left_is_not_waited_for():
    strategy = TreeSum(Graph.ring(8), accept_failures=True)
    with own_values(VALUES) as grid:
        strategy.configure_train(1, ArrayRecord(), ConfigRecord(), grid)
        del grid.contexts[2]
        replies = grid.send_and_receive(strategy.configure_train(2, ArrayRecord(), ConfigRecord(), grid))
    np.testing.assert_allclose(strategy.aggregate_train(2, replies)[0]["x"].numpy(), VALUES[1:].sum(axis=0))


@pytest.mark.parametrize(
    "sent",
    [
        [{"loss": 1.0}, {"loss": 3.0}],
        [{"loss": 1.0, "num-examples": 0}, {"loss": 3.0, "num-examples": 0}],
        [{"loss": 1.0, "by-batch": [1.0], "odd": 1}, {"loss": 3.0, "by-batch": [1.0, 2.0]}],
    ],
)
def test_metrics_that_fedavg_would_refuse_do_not_stop_a_run(sent):
    assert dict(mean_metrics([RecordDict({"m": MetricRecord(own)}) for own in sent], "num-examples")) == {"loss": 2}


def test_arrays_that_a_wrapper_replaces_are_not_dropped_in_silence(caplog):
    class Replacing(Mix):
        def aggregate_train(self, server_round, replies):
            return ArrayRecord([np.zeros(1)]), super().aggregate_train(server_round, replies)[1]

    plain = play(Mix(Graph.ring(8)), rounds=3)
    assert "replaced" not in caplog.text
    assert np.array_equal(play(Replacing(Graph.ring(8)), rounds=3), plain)
    assert caplog.text.count("were replaced") == 1


def test_a_disconnected_graph_is_refused():
    with pytest.raises(BadInput, match="disconnected"):
        Mix(Graph(3, [(0, 1)]))


def averaged(updates, strategy=None, reverse=False):
    app, strategy = ClientApp(), strategy or CheckedFedAvg()

    @app.train("fedavg")
    def reply(message, context):
        weights, rows = updates[context.node_id - 2]
        arrays = ArrayRecord({"weights": Array(np.array(weights, float))})
        metrics = MetricRecord({"num-examples": rows, "loss": message.content["config"].get("proximal-mu", 0.0)})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    with EmbeddedGrid(app, [{}] * len(updates), {}) as grid:
        strategy.enrol(dict(zip(grid.get_node_ids(), NAMES, strict=False)), length=2, seed=0, masked=False)
        replies = grid.send_and_receive(strategy.configure_train(1, ArrayRecord(), ConfigRecord(), grid))
    arrays, metrics = strategy.aggregate_train(1, replies[::-1] if reverse else replies)
    return arrays["weights"].numpy().tolist(), metrics["loss"]


def test_fedavg_weights_sites_by_their_rows_and_fedprox_sends_its_term():
    assert averaged([([0, 4], 3), ([4, 0], 1)]) == ([1, 3], 0)
    assert averaged([([0, 4], 3), ([4, 0], 1)], CheckedFedProx(proximal_mu=0.5)) == ([1, 3], 0.5)


def test_fedavg_samples_by_its_seed_and_ignores_the_order_of_replies():
    updates = [(values.ravel()[:2] * 10.0**place, 7) for place, values in enumerate(VALUES)]
    halves = [averaged(updates, CheckedFedAvg(fraction_train=0.5), reverse) for reverse in (False, True)]
    assert halves[0] == halves[1] != averaged(updates)


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (([np.nan, 0], 1), r"'b'.*NaN"),
        (([1], 1), r"'b'.*shape"),
        (([1, 1], -1), r"'b'.*-1 rows"),
        (([1, 1], 0), "any row"),
    ],
)
def test_fedavg_refuses_what_the_stock_strategy_accepts(update, cause):
    with pytest.raises(RunFailed, match=cause):
        averaged([([0, 0], 0), update])
