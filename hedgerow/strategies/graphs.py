"""Who is linked to whom, and what follows from that: Metropolis weights, the spectral gap and a spanning tree."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from hedgerow.errors import BadInput
from hedgerow.storage.records import Booleans, Integers

LINKS_PER_SITE = 2.3  # the dSMUDC paper's network has 10 sites and 23 links
_STREAM = 3  # keeps the graph's draws apart from the others that a run makes from its seed


class Graph:
    """An undirected graph on the nodes 0 to `size` - 1.

    Parameters
    ----------
    size
        The number of nodes.
    links
        Pairs of nodes, in either order. A repeated link counts once, and one from a node to itself is dropped.

    Attributes
    ----------
    linked
        A symmetric boolean array of shape (size, size).

    Examples
    --------
    >>> path = Graph(3, [(0, 1), (2, 1)])
    >>> path.links.tolist()
    [[0, 1], [1, 2]]
    >>> path.weights.toarray().round(2).tolist()
    [[0.67, 0.33, 0.0], [0.33, 0.33, 0.33], [0.0, 0.33, 0.67]]
    """

    def __init__(self, size: int, links: Iterable[tuple[int, int]] | Integers) -> None:
        ends = np.array(links if isinstance(links, np.ndarray) else list(links), dtype=np.int64).reshape(-1, 2)
        unknown = ends[(ends >= size) | (ends < -size)]
        if len(unknown):
            raise BadInput(f"A graph of {size} nodes numbers them 0 to {size - 1}, but a link names {unknown[0]}.")
        self.size = size
        self.linked: Booleans = np.zeros((size, size), dtype=bool)
        self.linked[ends[:, 0], ends[:, 1]] = self.linked[ends[:, 1], ends[:, 0]] = True
        np.fill_diagonal(self.linked, False)

    @classmethod
    def ring(cls, size: int) -> "Graph":
        """Link each node to the next, and the last to the first."""
        return cls(size, ((node, (node + 1) % size) for node in range(size)))

    @classmethod
    def star(cls, size: int) -> "Graph":
        """Link node 0 to every other."""
        return cls(size, ((0, node) for node in range(1, size)))

    @classmethod
    def complete(cls, size: int) -> "Graph":
        """Link every node to every other."""
        graph = cls(size, ())
        graph.linked = ~np.eye(size, dtype=bool)
        return graph

    @classmethod
    def random(cls, size: int, links: int | None = None, seed: int = 0) -> "Graph":
        """Draw a random tree, which keeps it connected, and further links drawn uniformly.

        `links` counts them all, and is 2.3 for each node by default. The same `seed` gives the same graph.
        """
        most = size * (size - 1) // 2
        links = min(most, round(LINKS_PER_SITE * size)) if links is None else links
        if not size - 1 <= links <= most:
            raise BadInput(f"A connected graph of {size} sites has {size - 1} to {most} links, but 'links' is {links}.")
        rng = np.random.default_rng([seed, _STREAM])
        order = rng.permutation(size)
        tree = cls(size, ((order[place], order[rng.integers(place)]) for place in range(1, size)))
        free = np.flatnonzero(np.triu(~tree.linked, 1))
        extra = np.divmod(rng.choice(free, links - size + 1, replace=False), size)
        return cls(size, np.vstack([tree.links, np.column_stack(extra)]))

    @property
    def links(self) -> Integers:
        """The links as an array of shape (links, 2), with the lower node first."""
        return np.argwhere(np.triu(self.linked))

    def unreachable(self) -> list[int]:
        """List the nodes that no path joins to the largest part of the graph."""
        _, parts = csgraph.connected_components(self.linked, directed=False)
        return [int(node) for node in np.flatnonzero(parts != np.bincount(parts).argmax())]

    @cached_property
    def weights(self) -> "csr_array[np.float64]":
        """Metropolis weights: 1 / (1 + the larger degree) on a link, and the rest on the node itself."""
        degrees = self.linked.sum(axis=1)
        weights = self.linked / (1.0 + np.maximum.outer(degrees, degrees))
        np.fill_diagonal(weights, 1 - weights.sum(axis=1))
        return csr_array(weights)

    @cached_property
    def contraction(self) -> float:
        """The most of a disagreement that survives one hop: 1 minus the spectral gap."""
        return float(np.abs(np.linalg.eigvalsh(self.weights.toarray() - 1 / self.size)).max())

    @cached_property
    def tree(self) -> tuple[list[int], list[int], int]:
        """A breadth-first spanning tree: the nodes with each subtree before its root, their parents, and its depth."""
        root = int(self.linked.sum(axis=1).argmax())
        outwards, parents = csgraph.breadth_first_order(self.linked, root, directed=False)
        children: list[list[int]] = [[] for _ in range(self.size)]
        depths = [0] * self.size
        for node in outwards[1:].tolist():
            children[parents[node]].append(node)
            depths[node] = depths[parents[node]] + 1
        order, stack = [], [root]
        while stack:
            order.append(stack.pop())
            stack += children[order[-1]]
        return order[::-1], [max(int(parent), -1) for parent in parents], max(depths)
