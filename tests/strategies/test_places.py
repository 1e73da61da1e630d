"""A node's place in the graph."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.proto.node_pb2 import NodeInfo

from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput, RunFailed
from hedgerow.strategies import Graph, Mix, place_mod

PATH = Graph(4, [(0, 1), (1, 2), (2, 3)])
NAMES = ["north", "east", "south", "west"]
SHUFFLED = [2, 0, 3, 1]
IDS_IN_ORDER = [3, 5, 2, 4]


def grid_of(configs, mods=(place_mod,), failing_first=()):
    """A node sends a pulse at its place in `SHUFFLED`."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        place = SHUFFLED[context.node_id - 2]
        if place in failing_first and message.content["config"]["server-round"] == 1:
            return Message(Error(2, "not ready"), reply_to=message)
        return Message(RecordDict({"arrays": ArrayRecord([np.eye(4)[place]])}), reply_to=message)

    return EmbeddedGrid(app, configs, {})


def assert_placed(strategy, grid, rounds=1):
    with grid:
        strategy.start(grid, ArrayRecord([np.zeros(4)]), num_rounds=rounds)
    assert list(strategy.node_arrays) == strategy.node_ids == IDS_IN_ORDER
    np.testing.assert_allclose([own["0"].numpy() for own in strategy.node_arrays.values()], PATH.weights.toarray())


def test_a_place_follows_the_partition_id(caplog):
    assert_placed(Mix(PATH), grid_of([{"partition-id": place} for place in SHUFFLED]))
    assert "random ids" not in caplog.text


def test_a_name_counts_before_a_partition_id():
    configs = [{"name": NAMES[place], "partition-id": number} for number, place in enumerate(SHUFFLED)]
    assert_placed(Mix(PATH, names=NAMES), grid_of(configs))


def test_the_names_under_which_nodes_were_registered_need_no_mod():
    grid = grid_of([{}] * 4, mods=())
    grid.get_nodes = lambda: [NodeInfo(node_id=at, name=NAMES[place]) for at, place in enumerate(SHUFFLED, start=2)]
    assert_placed(Mix(PATH, names=NAMES), grid)


def test_given_node_ids_count_before_all_else():
    assert_placed(Mix(PATH, node_ids=IDS_IN_ORDER), grid_of([{"partition-id": place} for place in range(4)]))


def test_nodes_that_fail_at_first_take_their_places_later():
    grid = grid_of([{"partition-id": place} for place in SHUFFLED], failing_first=(1, 2))
    assert_placed(Mix(PATH, accept_failures=True), grid, rounds=2)


def test_nodes_that_say_nothing_stand_in_the_order_of_their_ids_with_a_warning(caplog):
    with grid_of([{"partition-id": place} for place in SHUFFLED], mods=()) as grid:
        (strategy := Mix(PATH)).start(grid, ArrayRecord(), num_rounds=2)
    assert strategy.node_ids == [2, 3, 4, 5]
    assert caplog.text.count("place_mod") == 1


def test_the_mod_sends_nothing_else_of_the_node_config():
    with grid_of([{"partition-id": 0, "name": "north", "data": "/patients.csv"}]) as grid:
        (reply,) = grid.send_and_receive([Message(RecordDict(), 2, "train")])
    assert [dict(own) for own in reply.content.config_records.values()] == [{"partition-id": 0, "name": "north"}]


@pytest.mark.parametrize(
    ("configs", "cause"),
    [
        ([{"partition-id": place} for place in (0, 1, 1, 2)], "3 and 4 both claim place 1"),
        ([{"partition-id": place} for place in (1, 2, 3, 4)], "partition-id 4.*0 to 3"),
        ([{"name": name} for name in ("north", "east", "South", "west")], "named 'South'"),
        ([{}] * 5, "5 are connected.*num-supernodes=4"),
    ],
)
def test_nodes_that_do_not_fit_the_graph_stop_the_run(configs, cause):
    with grid_of(configs) as grid, pytest.raises(RunFailed, match=cause):
        Mix(PATH, names=NAMES).start(grid, ArrayRecord(), num_rounds=1)


def test_a_name_beyond_the_graph_has_no_place():
    with grid_of([{"name": name} for name in NAMES[1:]]) as grid, pytest.raises(RunFailed, match="named 'west'"):
        Mix(Graph.ring(3), names=NAMES).start(grid, ArrayRecord(), num_rounds=1)


def test_too_few_names_and_a_link_to_no_node_are_refused():
    with pytest.raises(BadInput, match="'names' has only 3"):
        Mix(PATH, names=NAMES[:3])
    with pytest.raises(BadInput, match="0 to 2, but a link names 3"):
        Graph(3, [(1, 2), (2, 3)])
