"""Links that fail at random: in every hop each link is down with the same chance, in both directions."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from hedgerow.strategies.graphs import Graph


def weights_by_hop(graph: Graph, link_failure: float, rng: np.random.Generator) -> Iterator["csr_array[np.float64]"]:
    """Yield each hop's weights. Both ends of a failed link keep its weight for themselves, so the mean is kept."""
    while not link_failure:
        yield graph.weights
    entries = graph.weights.tocoo()
    rows, columns = entries.coords
    pairs, link_of = np.unique(np.sort([rows, columns], axis=0), axis=1, return_inverse=True)
    while True:
        down = rng.random((pairs.shape[1],))[link_of.ravel()] < link_failure
        weights = graph.weights.copy()
        weights.data[down] = 0
        weights.data[rows == columns] += np.bincount(rows, entries.data * down)
        yield weights


def contraction(graph: Graph, link_failure: float) -> float:
    """Work out the most of a disagreement that survives one hop, as a root mean square over the failures.

    Its square is the second eigenvalue of the expected square of a hop's weights (Boyd et al., 2006).
    """
    if not link_failure:
        return graph.contraction
    weights = graph.weights.toarray()
    mean = (1 - link_failure) * weights + link_failure * np.eye(graph.size)
    squares = graph.linked * weights**2
    variance = 2 * link_failure * (1 - link_failure) * (np.diag(squares.sum(axis=1)) - squares)
    return float(np.sqrt(np.abs(np.linalg.eigvalsh(mean @ mean + variance - 1 / graph.size)).max()))


def tree_hops(graph: Graph, link_failure: float, rng: np.random.Generator) -> int:
    """Count the hops up the spanning tree and down again, where a node repeats its message until the link is up."""
    order, parents, depth = graph.tree
    if not link_failure:
        return 2 * depth
    tries_up, tries_down = rng.geometric(1 - link_failure, (2, graph.size))
    done = np.zeros(graph.size, dtype=int)
    for node in order[:-1]:
        done[parents[node]] = max(done[parents[node]], done[node] + tries_up[node])
    for node in reversed(order[:-1]):
        done[node] = done[parents[node]] + tries_down[node]
    return int(done.max())
