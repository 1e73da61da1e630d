import numpy as np
import pytest

from hedgerow.coordinator.topology import graph_of
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from hedgerow.strategies.consensus import hops_needed
from hedgerow.strategies.graphs import Graph

NAMES = ["Basel", "Long Beach", "Zurich"]


@pytest.mark.parametrize(
    "graph", [Graph.ring(7), Graph.star(6), Graph.complete(4), Graph.random(10, 23), Graph.ring(1)]
)
def test_metropolis_weights_are_doubly_stochastic_and_follow_the_links(graph):
    weights = graph.weights.toarray()
    np.testing.assert_allclose(weights, weights.T)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert np.array_equal(weights > 0, graph.linked | np.eye(graph.size, dtype=bool))


def test_a_ring_contracts_as_its_closed_form_says():
    assert Graph.ring(10).contraction == pytest.approx((1 + 2 * np.cos(2 * np.pi / 10)) / 3)
    assert [hops_needed(Graph.ring(100), 1e-3, chebyshev) for chebyshev in (False, True)] == [5248, 149]


@pytest.mark.parametrize("links", [9, 23, 45])
def test_a_random_graph_is_connected_seeded_and_has_its_links(links):
    for seed in range(5):
        graph = Graph.random(10, links, seed)
        assert len(graph.links) == links
        assert not graph.unreachable()
        assert np.array_equal(graph.linked, Graph.random(10, links, seed).linked)


def test_too_few_links_are_refused():
    with pytest.raises(BadInput, match="9 to 45 links"):
        Graph.random(10, 8)


def test_the_spanning_tree_uses_links_and_puts_children_first():
    graph = Graph.random(30, 40)
    order, parents, _ = graph.tree
    assert sorted(order) == list(range(30))
    for node in order[:-1]:
        assert graph.linked[node, parents[node]]
        assert order.index(node) < order.index(parents[node])


def edge_file(tmp_path, text):
    (tmp_path / "edges").write_text(text)
    return graph_of(resolve({"topology": str(tmp_path / "edges")}), NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2",
        "1,2\r\n\r\n2,3\r\n",
        "\ufeffOur links\nfrom;to\nbasel; LONG BEACH\nZurich;Long Beach # new",
        "0\t1\n2\t1\n1\t0",
    ],
)
def test_an_edge_file_may_be_typed_in_many_ways(tmp_path, text):
    assert edge_file(tmp_path, text).links.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("text", "cause"), [("0 1", r"disconnected.*'Zurich'"), ("0 1\n1 7", "line 2"), ("Basel,Bern\n0 1", "line 1")]
)
def test_a_wrong_edge_file_is_refused(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        edge_file(tmp_path, text)
