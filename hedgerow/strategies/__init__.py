"""Flower strategies for nodes that are linked in a graph, for a Flower app of your own: see docs/strategies.md."""

from hedgerow.strategies.admm import ADMM, admm_step
from hedgerow.strategies.consensus import Consensus, Mix
from hedgerow.strategies.diffusion import Diffusion, diffusion_step
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.places import place_mod
from hedgerow.strategies.tree import Gather, TreeSum

__all__ = [
    "ADMM",
    "Consensus",
    "Diffusion",
    "Gather",
    "Graph",
    "Mix",
    "TreeSum",
    "admm_step",
    "diffusion_step",
    "place_mod",
]
