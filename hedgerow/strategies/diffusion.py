"""Adapt-then-combine diffusion for a model of the user's own, on the steps that `smudc` takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord

from hedgerow.errors import BadInput
from hedgerow.numerics.diffusion import correct_and_combine
from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies import steps
from hedgerow.strategies.consensus import Mix
from hedgerow.strategies.gossip import Options
from hedgerow.strategies.graphs import Graph

_STEP_SIZE = "step-size"


class Diffusion(Mix):
    """Minimises the sum of the nodes' losses, by adapt-then-combine diffusion.

    In each round a node steps down the gradient of its own loss, for which `diffusion_step` is the helper, and then
    combines the result with its neighbours' in one hop. No step involves more than neighbours. A node's loss should be
    a sum over its rows and not a mean, so that all rows count equally, and should hold its share of any penalty.

    Parameters
    ----------
    graph
        The links. It must be connected.
    step_size
        It must be below 2 over the largest curvature of any node's loss. Nodes get it as "step-size" in the config.
    exact
        Whether each node also corrects for how its own gradient differs from the others' (Yuan et al., 2019). If the
        losses are convex, every node's model then converges to that of the pooled rows. Otherwise this is the plain
        diffusion of the dSMUDC paper, which stops short by an amount in proportion to `step_size`. The strategy keeps
        each node's correction, so the ClientApp needs no state.
    **options
        As for `Mix`, except `accept_failures`.

    Attributes
    ----------
    node_arrays
        Each node's model after the last round, by its Flower id, in the graph's order. `start` returns the first.

    Examples
    --------
    Three nodes have the losses `(w - reading)^2 / 2`, whose sum is least at the mean reading:

    >>> from flwr.clientapp import ClientApp
    >>> from hedgerow.engines.grid import EmbeddedGrid
    >>> client = ClientApp()
    >>> @client.train()
    ... def train(message, context):
    ...     reading = [1.0, 2.0, 6.0][context.node_config["partition-id"]]
    ...     return diffusion_step(message, context, lambda weights: [weights[0] - reading])
    >>> with EmbeddedGrid(client, [{"partition-id": node} for node in range(3)], {}) as grid:
    ...     result = Diffusion(Graph.star(3), step_size=0.5).start(grid, ArrayRecord([np.zeros(1)]), num_rounds=25)
    >>> result.arrays["0"].numpy().round(3).tolist()
    [3.0]
    """

    needs_every_node = True

    def __init__(self, graph: Graph, *, step_size: float, exact: bool = True, **options: Unpack[Options]) -> None:
        if not 0 < step_size < math.inf:
            raise BadInput(f"'step_size' must be positive, and cannot be {step_size}.")
        super().__init__(graph, **options)
        self.step_size, self.exact = step_size, exact

    def _begin(self, arrays: ArrayRecord) -> None:
        self._layout, weights = steps.starting_point(arrays)
        self._weights = self._previous = np.tile(weights, (self.graph.size, 1))

    def _to_train(self, config: ConfigRecord) -> Mapping[int, ArrayRecord]:
        config[_STEP_SIZE] = float(self.step_size)
        return self.node_arrays

    def _combine(self, vectors: dict[int, Floats], metrics: MetricRecord) -> dict[int, Floats]:
        if not self.exact:
            return super()._combine(vectors, metrics)
        self._weights, self._previous = correct_and_combine(
            np.stack(list(vectors.values())),
            self._weights,
            self._previous,
            lambda corrected: np.stack(self._exchange(corrected)),
            self.link_failure,
        )
        return dict(enumerate(self._weights))


def diffusion_step(
    message: Message,
    context: Context,
    gradient: Callable[[list[AnyArray]], Sequence[AnyArray]],
    metrics: steps.Metrics | None = None,
) -> Message:
    """Make a node's reply to a train message of `Diffusion`, which has an example.

    Parameters
    ----------
    message, context
        The arguments of the ClientApp's train function.
    gradient
        `gradient(weights)` returns the gradient of this node's loss. Both are lists of NumPy arrays in the order of
        the initial ones.
    metrics
        Metrics to send along, such as `{"num-examples": 120}`.
    """
    weights, step_size = steps.read(message, _STEP_SIZE, "Diffusion")
    slopes = steps.alike(gradient([array.copy() for array in weights]), weights, "gradient")
    adapted = [array - step_size * slope for array, slope in zip(weights, slopes, strict=True)]
    return steps.answer(message, context, adapted, metrics)
