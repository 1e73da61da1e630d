"""Flower strategies. The gossip ones also serve in a Flower app of your own: see docs/extending.md."""

from hedgerow.strategies.consensus import Consensus, Mix
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.tree import Gather, TreeSum

__all__ = ["Consensus", "Gather", "Graph", "Mix", "TreeSum"]
