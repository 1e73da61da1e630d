"""Flower strategies. The gossip ones also serve in a Flower app of your own: see docs/extending.md."""

from hedgerow.strategies.consensus import Consensus, Mix
from hedgerow.strategies.gather import Gather
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.tree import TreeSum

__all__ = ["Consensus", "Gather", "Graph", "Mix", "TreeSum"]
