"""A perceptron with one hidden layer, or logistic regression, under FedAvg or FedProx.

Written in NumPy because at these sizes a PyTorch step is mostly overhead, which would
count against the peer in every timing.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp.strategy import FedAvg, FedProx, Strategy

from benchmarks.peers.federated import Federated
from benchmarks.peers.learner import Floats, Integers, Labelled

BATCH = 64
MOMENTUM = 0.9
RATE_DECAY = 0.97
LONGEST_GRADIENT = 2.0


def forward(layers: list[Floats], inputs: Floats) -> list[Floats]:
    """Each layer's input, then the class probabilities. A layer's last row is its bias."""
    values = [inputs]
    for layer in layers[:-1]:
        values.append(np.maximum(values[-1] @ layer[:-1] + layer[-1], 0))
    scores = values[-1] @ layers[-1][:-1] + layers[-1][-1]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return [*values, odds / odds.sum(axis=1, keepdims=True)]


def gradients(layers: list[Floats], inputs: Floats, labels: Integers) -> list[Floats]:
    """The gradient of the mean cross-entropy, by backpropagation."""
    *values, error = forward(layers, inputs)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    slopes = [np.empty_like(layer) for layer in layers]
    for depth in reversed(range(len(layers))):
        np.matmul(values[depth].T, error, out=slopes[depth][:-1])
        slopes[depth][-1] = error.sum(axis=0)
        if depth:
            error = (error @ layers[depth][:-1].T) * (values[depth] > 0)
    return slopes


@dataclass(frozen=True, kw_only=True)
class Network(Federated):
    """Each site takes the same number of clipped momentum steps in a round."""

    rate: float
    weight_decay: float
    hidden: tuple[int, ...] = ()
    steps: int = 10
    proximal_mu: float = 0.0

    def strategy(self, sites: int) -> Strategy:
        if self.proximal_mu:
            return FedProx(fraction_evaluate=0, min_train_nodes=sites, proximal_mu=self.proximal_mu)
        return FedAvg(fraction_evaluate=0, min_train_nodes=sites)

    def start(self, width: int, classes: int, seed: int) -> ArrayRecord:
        generator = np.random.default_rng(seed)
        layers = [
            generator.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs)
            for inputs, outputs in pairwise((width, *self.hidden, classes))
        ]
        layers[-1][:] = 0
        return ArrayRecord([layer.astype(np.float32) for layer in layers])

    def train(self, model: ArrayRecord, site: Labelled, config: ConfigRecord) -> ArrayRecord:
        server_round, seed = config["server-round"], config["seed"]
        assert isinstance(server_round, int) and isinstance(seed, int)
        generator = np.random.default_rng([seed, server_round, len(site)])
        rate = self.rate * RATE_DECAY**server_round
        layers = model.to_numpy_ndarrays()
        anchors = [self.proximal_mu * layer for layer in layers]
        velocities = [np.zeros_like(layer) for layer in layers]
        for batch in generator.integers(len(site), size=(self.steps, BATCH)):
            slopes = gradients(layers, site.inputs[batch], site.labels[batch])
            length = sum(float(np.vdot(slope, slope)) for slope in slopes) ** 0.5
            clip = LONGEST_GRADIENT / max(length, LONGEST_GRADIENT)
            for layer, slope, anchor, velocity in zip(layers, slopes, anchors, velocities, strict=True):
                velocity *= MOMENTUM
                velocity += clip * slope + (self.weight_decay + self.proximal_mu) * layer - anchor
                layer -= rate * velocity
        return ArrayRecord(layers)

    def probabilities(self, model: ArrayRecord, inputs: Floats) -> Floats:
        return forward(model.to_numpy_ndarrays(), inputs)[-1]
