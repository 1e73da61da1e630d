"""Consensus ADMM for a model of the user's own, on the steps that `rvfl` takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord

from hedgerow.errors import BadInput, listing
from hedgerow.numerics.admm import Admm, residual
from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies import steps
from hedgerow.strategies.consensus import Consensus, hops_needed
from hedgerow.strategies.failures import tree_hops
from hedgerow.strategies.gossip import Options
from hedgerow.strategies.graphs import Graph

_RHO = "proximal-mu"  # as Flower's FedProx calls it, so that its clients work unchanged
_LOOSEST_TOLERANCE = 0.1  # of a consensus over failing links. With more left undone, ADMM can diverge


class ADMM(Consensus):
    """Minimises the sum of the nodes' losses plus `l1 |w|_1 + l2 |w|^2 / 2`, by consensus ADMM.

    In each round a node minimises its own loss plus `rho |w - anchor|^2 / 2`, for which `admm_step` is the helper. The
    nodes then average their proposals by consensus along the links, and each applies the penalty (Boyd et al., 2011,
    section 7.1). If the losses are convex, every node's model converges to that of the pooled rows. A node's loss
    should be a sum over its rows and not a mean, so that all rows count equally.

    Each consensus goes on from the last one's result, so the little that it leaves undone causes no bias. The strategy
    keeps each node's dual variable, so the ClientApp needs no state.

    Parameters
    ----------
    graph
        The links. It must be connected.
    l1, l2
        The weights of the two penalties, which count once for the whole network.
    unpenalised
        The names of the arrays that have no penalty, such as an intercept.
    rho
        How firmly a node is held to its anchor at first.
    adaptive
        Whether rho is rescaled now and then to balance the residuals, so that its first value matters little. That
        takes a sum of four numbers over the whole network. Without it, a node hears only from its neighbours.
    max_hops
        The most hops in a round's consensus, from 2. If that cuts it short, an even number is taken, since an odd one
        can oscillate. Links that fail need enough hops to remove nine tenths of a disagreement.
    **options
        As for `Mix`, except `accept_failures`.

    Attributes
    ----------
    node_arrays
        Each node's model after the last round, by its Flower id, in the graph's order. `start` returns the first.
        The train metric "residual" falls towards zero as they converge, and "rho" is the next round's.

    Examples
    --------
    Three nodes have the losses `(w - reading)^2 / 2`. With `l1=3`, their mean reading of 3 shrinks to 2:

    >>> from flwr.clientapp import ClientApp
    >>> from hedgerow.engines.grid import EmbeddedGrid
    >>> client = ClientApp()
    >>> @client.train()
    ... def train(message, context):
    ...     reading = [1.0, 2.0, 6.0][context.node_config["partition-id"]]
    ...     return admm_step(message, context, lambda anchor, rho: [(reading + rho * anchor[0]) / (1 + rho)])
    >>> with EmbeddedGrid(client, [{"partition-id": node} for node in range(3)], {}) as grid:
    ...     result = ADMM(Graph.star(3), l1=3).start(grid, ArrayRecord([np.zeros(1)]), num_rounds=15)
    >>> result.arrays["0"].numpy().round(3).tolist()
    [2.0]
    """

    needs_every_node = True

    def __init__(
        self,
        graph: Graph,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        unpenalised: Sequence[str] = (),
        rho: float = 1.0,
        adaptive: bool = True,
        max_hops: int = 500,
        **options: Unpack[Options],
    ) -> None:
        if not (0 <= l1 < math.inf and 0 <= l2 < math.inf and 0 < rho < math.inf):
            raise BadInput(
                f"'l1' and 'l2' may not be negative, and 'rho' must be positive, but they are {l1, l2, rho}."
            )
        super().__init__(graph, average=True, max_hops=max_hops, **options)
        if max_hops < self.hops_needed:
            self.max_hops -= max_hops % 2
            least = hops_needed(graph, _LOOSEST_TOLERANCE, False, self.link_failure) if self.link_failure else 2
            if self.max_hops < least:
                raise BadInput(f"ADMM can diverge with so few hops. Raise 'max_hops' to {least + least % 2} or more.")
        self.l1, self.l2, self.rho, self.adaptive = l1, l2, rho, adaptive
        self.unpenalised = [unpenalised] if isinstance(unpenalised, str) else list(unpenalised)

    def _begin(self, arrays: ArrayRecord) -> None:
        layout, weights = steps.starting_point(arrays)
        unknown = [key for key in self.unpenalised if key not in arrays]
        if unknown:
            raise BadInput(f"'unpenalised' names {listing(unknown)}, but the arrays are {listing(arrays)}.")
        self._layout = layout
        self._penalised = np.repeat([key not in self.unpenalised for key in arrays], layout.lengths)[:, None] * 1.0
        self._states = [Admm.start(weights[:, None], np.array([float(self.rho)]))] * self.graph.size
        self._shifts = np.zeros((self.graph.size, len(weights)))

    def _to_train(self, config: ConfigRecord) -> Mapping[int, ArrayRecord]:
        assert self._layout is not None
        config[_RHO] = self._states[0].rho.item()
        anchors = [self._layout.record(state.anchor[:, 0]) for state in self._states]
        return dict(zip(self.node_ids, anchors, strict=True))

    def _combine(self, vectors: dict[int, Floats], metrics: MetricRecord) -> dict[int, Floats]:
        squares, sites = None, self.graph.size
        if self.adaptive:
            squares = np.sum([state.squares for state in self._states], axis=0)
            metrics["hops"] = max(self.hops, tree_hops(self.graph, self.link_failure, self._rng()))
        own = [vectors[node][:, None] for node in range(sites)]
        proposals = np.stack([state.proposal(own[node])[:, 0] for node, state in enumerate(self._states)])
        # A node starts where the last consensus moved it. Those shifts sum to zero, so the mean is unchanged.
        means = np.stack(self._exchange(proposals + self._shifts))
        l1, l2, rho = self.l1 * self._penalised, self.l2 * self._penalised, self._states[0].rho
        self._states = [
            state.step(own[node], sites * means[node][:, None], squares, sites=sites, l1=l1, l2=l2)
            for node, state in enumerate(self._states)
        ]
        # The shifts come to offset the duals, so they follow them when rho changes.
        self._shifts = (means - proposals) * (rho / self._states[0].rho)
        metrics["residual"] = residual(np.sum([state.squares for state in self._states], axis=0))
        metrics["rho"] = self._states[0].rho.item()
        return {node: state.agreed[:, 0] for node, state in enumerate(self._states)}


def admm_step(
    message: Message,
    context: Context,
    solve: Callable[[list[AnyArray], float], Sequence[AnyArray]],
    metrics: steps.Metrics | None = None,
) -> Message:
    """Make a node's reply to a train message of `ADMM`, which has an example.

    The arrays of that message are the anchor and not the model. An evaluate message brings the model.

    Parameters
    ----------
    message, context
        The arguments of the ClientApp's train function.
    solve
        `solve(anchor, rho)` returns the arrays that minimise this node's loss plus `rho |w - anchor|^2 / 2`. Both are
        lists of NumPy arrays in the order of the initial ones. The loss leaves out the strategy's penalties.
    metrics
        Metrics to send along, such as `{"num-examples": 120}`.
    """
    anchor, rho = steps.read(message, _RHO, "ADMM")
    return steps.answer(message, context, steps.alike(solve(anchor, rho), anchor, "solve"), metrics)
