"""One contract for Flower's FedAvg and the strategies that stand in for it, on one ordinary ClientApp."""

from functools import partial

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.strategies import Consensus, Graph, Mix, TreeSum, place_mod

NODES = 4
GOSSIP = {
    "Mix": partial(Mix, Graph.complete(NODES)),
    "Consensus": partial(Consensus, Graph.ring(NODES), average=True, tolerance=1e-14),
    "Chebyshev": partial(Consensus, Graph.ring(NODES), average=True, tolerance=1e-14, chebyshev=True),
    "TreeSum": partial(TreeSum, Graph.star(NODES), average=True),
}
STRATEGIES = {"FedAvg": FedAvg} | {name: partial(kind, accept_failures=True) for name, kind in GOSSIP.items()}
TWELVE = {str(number): np.full((number % 3 + 1, 2), number, np.float32) for number in range(12)}


@pytest.fixture(params=STRATEGIES)
def strategy(request):
    return STRATEGIES[request.param]


def record(arrays):
    return ArrayRecord({key: Array(np.asarray(array)) for key, array in arrays.items()})


def add_place(arrays, place):
    return {key: array + place for key, array in arrays.items()}


def run(strategy, initial=TWELVE, *, change=add_place, rows=lambda place: 10, failing=(), seen=None, **start):
    """`failing` has pairs of a message type and a place. The replies' keys are not the strategy's."""
    app = ClientApp(mods=[place_mod])

    def handle(message, context):
        kind, place = message.metadata.message_type, context.node_config["partition-id"]
        if seen is not None:
            seen.append((kind, message.content))
        if (kind, place) in failing:
            return Message(Error(2, "out of memory"), reply_to=message)
        (sent,) = message.content.array_records.values()
        arrays = {key: array.numpy() for key, array in sent.items()}
        first = float(next(iter(arrays.values())).real.mean())
        metrics = {"loss": place, "by-class": [1.0, 2.0 * place], "first": first, "num-examples": rows(place)}
        trained = {"model": record(change(arrays, place))} if kind == "train" else {}
        return Message(RecordDict({"figures": MetricRecord(metrics), **trained}), reply_to=message)

    app.train()(handle)
    app.evaluate()(handle)
    with EmbeddedGrid(app, [{"partition-id": place} for place in range(NODES)], {}) as grid:
        return strategy.start(grid, record(initial), **{"num_rounds": 2} | start)


def test_twelve_arrays_keep_their_order_and_shapes(strategy):
    arrays = run(strategy()).arrays
    assert list(arrays) == list(TWELVE)
    for found, initial in zip(arrays.to_numpy_ndarrays(), TWELVE.values(), strict=True):
        np.testing.assert_allclose(found, initial + 3, rtol=1e-6, strict=True)


def test_arrays_are_matched_by_name_whatever_order_a_node_sends(strategy):
    arrays = run(strategy(), change=lambda arrays, place: dict(list(arrays.items())[:: -1 if place % 2 else 1])).arrays
    np.testing.assert_equal({key: array.numpy() for key, array in arrays.items()}, TWELVE)


def test_floats_keep_their_type_and_integers_come_back_as_float64(strategy):
    kinds = ["float16", "float32", "float64", "complex64", "int64", "uint8", "bool"]
    initial = {kind: np.ones(3, kind) for kind in kinds} | {"counter": np.array(7), "empty": np.ones((0, 2), "float32")}
    initial["complex64"] *= 1 + 2j
    arrays = run(strategy(), initial, change=lambda arrays, place: arrays, num_rounds=1).arrays
    for key, array in initial.items():
        wanted = array if array.dtype.kind in "fc" else array.astype(np.float64)
        np.testing.assert_allclose(arrays[key].numpy(), wanted, rtol=1e-12, strict=True)
    assert int(arrays["counter"].numpy()) == 7


def test_counters_that_differ_are_averaged(strategy):
    assert run(strategy(), {"counter": np.array(7)}, num_rounds=1).arrays["counter"].numpy() == pytest.approx(8.5)


def test_an_attention_mask_stays_infinite(strategy):
    arrays = run(strategy(), {"weights": np.zeros(2), "mask": np.array([0, -np.inf], np.float32)}).arrays
    np.testing.assert_allclose(arrays["mask"].numpy(), [3, -np.inf])


def test_metrics_are_weighted_by_the_nodes_rows(strategy):
    result = run(strategy(), rows=lambda place: place + 1)
    for by_round in result.train_metrics_clientapp, result.evaluate_metrics_clientapp:
        assert list(by_round) == [1, 2]
        assert set(by_round[2]) - {"hops"} == {"loss", "by-class", "first"}
        assert [by_round[2]["loss"], *by_round[2]["by-class"]] == pytest.approx([2, 1, 4])


def test_nodes_and_server_evaluate_each_rounds_result(strategy):
    result = run(strategy(), evaluate_fn=lambda _, arrays: MetricRecord({"first": float(arrays["0"].numpy().mean())}))
    assert [own["first"] for own in result.evaluate_metrics_clientapp.values()] == pytest.approx([1.5, 3])
    assert [own["first"] for own in result.evaluate_metrics_serverapp.values()] == pytest.approx([0, 1.5, 3])


@pytest.mark.parametrize(("fraction", "count"), [(0.0, 0), (0.1, 2), (0.8, 3), (1.0, 4)])
def test_a_fraction_of_the_nodes_evaluates(strategy, fraction, count):
    run(strategy(fraction_evaluate=fraction), seen=(seen := []), num_rounds=1)
    assert [kind for kind, _ in seen] == ["train"] * NODES + ["evaluate"] * count


def test_configs_and_the_round_arrive_under_the_chosen_keys(strategy):
    configs = {"train_config": ConfigRecord({"lr": 0.1}), "evaluate_config": ConfigRecord({"cut": 0.5})}
    run(strategy(arrayrecord_key="w", configrecord_key="c"), seen=(seen := []), **configs)
    last = dict(seen)
    assert set(last["train"]) == set(last["evaluate"]) == {"w", "c"}
    assert dict(last["train"]["c"]) == {"lr": 0.1, "server-round": 2}
    assert dict(last["evaluate"]["c"]) == {"cut": 0.5, "server-round": 2}


def test_the_users_functions_and_weight_aggregate_the_metrics(strategy):
    def worst(contents, key):
        return MetricRecord({"worst": max(content["figures"][key] for content in contents)})

    result = run(strategy(weighted_by_key="loss", train_metrics_aggr_fn=worst))
    assert result.train_metrics_clientapp[1]["worst"] == 3
    assert result.evaluate_metrics_clientapp[1]["by-class"] == pytest.approx([1, 2 * 14 / 6])
    assert dict(run(strategy(evaluate_metrics_aggr_fn=worst)).evaluate_metrics_clientapp[1]) == {"worst": 10}


@pytest.mark.parametrize(("place", "mean"), [(0, 2), (3, 1)])
def test_a_round_goes_on_without_a_node_that_fails(strategy, place, mean):
    result = run(strategy(), failing=[("train", place), ("evaluate", place)])
    np.testing.assert_allclose(result.arrays["5"].numpy(), 5 + 2 * mean, rtol=1e-6)
    assert result.train_metrics_clientapp[2]["loss"] == pytest.approx(mean)
    assert result.evaluate_metrics_clientapp[2]["loss"] == pytest.approx(mean)


def test_a_round_in_which_every_node_fails_changes_nothing(strategy):
    result = run(strategy(), failing=[("train", place) for place in range(NODES)])
    assert not result.arrays
    assert not result.train_metrics_clientapp
    assert result.evaluate_metrics_clientapp[2]["first"] == 0


def test_an_app_without_an_evaluate_function_trains(strategy):
    app = ClientApp()

    @app.train()
    def train(message, context):
        content = RecordDict({"arrays": record({"x": np.ones(1)}), "metrics": MetricRecord({"num-examples": 1})})
        return Message(content, reply_to=message)

    with EmbeddedGrid(app, [{}] * NODES, {}) as grid:
        result = strategy().start(grid, ArrayRecord(), num_rounds=2)
    assert result.arrays["x"].numpy() == pytest.approx(1)
    assert not result.evaluate_metrics_clientapp


@pytest.mark.parametrize("kind", [Mix, Consensus, TreeSum])
def test_sums_and_sparse_graphs_keep_order_types_and_metrics_at_every_node(kind):
    strategy = kind(Graph.ring(NODES))
    result = run(strategy, failing=[("evaluate", 0)])
    for arrays in strategy.node_arrays.values():
        assert [(key, a.dtype, a.shape) for key, a in arrays.items()] == [
            (key, "float32", array.shape) for key, array in TWELVE.items()
        ]
    assert result.train_metrics_clientapp[2]["hops"] == strategy.hops
    own = [arrays["0"].numpy().mean() for arrays in strategy.node_arrays.values()]
    assert result.evaluate_metrics_clientapp[2]["first"] == pytest.approx(np.mean(own[1:]))
