"""The subset autoencoder and its training step, in PyTorch."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_
from torch.optim.adamw import adamw

from hedgerow.errors import BadInput
from hedgerow.models.tabfedsl.losses import contrastive_loss, distance_loss, reconstruction_loss, unit_length
from hedgerow.models.tabfedsl.noise import bernoulli, noisy_views
from hedgerow.models.tabfedsl.recipe import LEAK, Recipe, Singles
from hedgerow.records import Integers

WEIGHT_DECAY = 0.01


def choose_hardware(device: str, precision: str) -> tuple[torch.device, torch.dtype]:
    """CUDA if there is one, and bfloat16 where it is native: emulating it is slower than float32."""
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInput("The key device=cuda was set, but PyTorch finds no CUDA device. Leave device unset.")
    on_cuda = device == "cuda" or (device == "auto" and torch.cuda.is_available())
    if precision != "auto":
        halved = precision == "bfloat16"
    elif on_cuda:
        halved = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        halved = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.device("cuda" if on_cuda else "cpu"), torch.bfloat16 if halved else torch.float32


class Autoencoder:
    """One site's copy of the network for one round, with a fresh AdamW.

    The weights are one flat float32 vector, which is what FedAvg sends and what fused AdamW
    updates in a single pass. The layers are views of a working copy in the products' precision.
    """

    def __init__(
        self,
        recipe: Recipe,
        weights: Singles,
        generator: np.random.Generator,
        hardware: tuple[torch.device, torch.dtype],
        proximal_mu: float = 0.0,
    ) -> None:
        self.recipe, self.generator, self.proximal_mu = recipe, generator, proximal_mu
        self.weights = torch.tensor(weights, device=hardware[0])
        self.received = self.weights.clone() if proximal_mu else self.weights
        self.working = self.weights.to(hardware[1])
        self.gradient, self.momentum, self.variance = self.weights.new_zeros(3, len(weights))
        self.steps = self.weights.new_zeros(())
        self.parameters = [part.requires_grad_() for part in self._views(self.working.data)]
        self.gradients = self._views(self.gradient)
        layers = zip(self.parameters[::2], self.parameters[1::2], strict=True)
        self.parts = {part: list(islice(layers, len(own))) for part, own in recipe.layers.items()}

    def train(self, inputs: Callable[[Integers], Singles], rows: int) -> float:
        """Pass over every row `local_epochs` times, and return the mean loss.

        Batches are near-equal in size, so that no row is dropped and none is left on its own.
        """
        batches = -(-rows // self.recipe.batch_size)
        losses = [
            self.step(inputs(batch))
            for _ in range(self.recipe.local_epochs)
            for batch in np.array_split(self.generator.permutation(rows), batches)
        ]
        return float(torch.stack(losses).mean())

    def step(self, batch: Singles) -> Tensor:
        """One AdamW step. FedProx adds mu / 2 |w - received w|^2 to the loss (Li et al., 2020)."""
        loss = self.loss(batch, noisy_views(batch, self.recipe, self.generator))
        gradients = torch.autograd.grad(loss, self.parameters)
        for place, gradient in zip(self.gradients, gradients, strict=True):
            place.copy_(gradient)
        if self.proximal_mu:
            self.gradient.add_(self.weights - self.received, alpha=self.proximal_mu)
        # The function, because the optimiser class imports the compiler: seconds for each message.
        adamw(
            [self.weights],
            [self.gradient],
            [self.momentum],
            [self.variance],
            [],
            [self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.recipe.learning_rate,
            weight_decay=WEIGHT_DECAY,
            eps=1e-8,
            maximize=False,
        )
        self.working.copy_(self.weights)
        return loss.detach()

    def loss(self, batch: Singles, views: Singles) -> Tensor:
        """The sum of the losses that are switched on (eq 2), all subsets in one stacked batch."""
        recipe, by_subset = self.recipe, views.shape[:2]
        embedding = self.forward("encoder", self._tensor(views).flatten(0, 1))
        total = self.weights.new_zeros(())
        if recipe.reconstruction_loss:
            rebuilt = self.forward("decoder", embedding).unflatten(0, by_subset)
            total = total + reconstruction_loss(rebuilt, self._tensor(batch))
        if self.parts["projection"]:
            projections = self.forward("projection", embedding).unflatten(0, by_subset)
            if recipe.contrastive_loss:
                projections = unit_length(projections)
                total = total + contrastive_loss(projections, recipe.temperature)
            if recipe.distance_loss:
                total = total + distance_loss(projections)
        return total

    def forward(self, part: str, units: Tensor) -> Tensor:
        """LeakyReLU between a part's layers, and after an encoder that has only one."""
        layers = self.parts[part]
        for index, (matrix, bias) in enumerate(layers, start=1):
            units = torch.addmm(bias, units, matrix)
            if index < len(layers) or (part == "encoder" and index == 1):
                units = leaky_relu_(units, LEAK)
                if part == "encoder" and self.recipe.dropout:
                    units = units * self._dropout_scales(units)
        return units

    def _dropout_scales(self, units: Tensor) -> Tensor:
        share = 1 - self.recipe.dropout
        kept = torch.from_numpy(bernoulli(self.generator, share, units.numel()).view(np.uint8))
        return kept.view_as(units).to(units).div_(share)

    def _tensor(self, array: Singles) -> Tensor:
        return torch.from_numpy(array).to(self.working)

    def _views(self, flat: Tensor) -> list[Tensor]:
        shapes = [shape for layer in self.recipe.shapes for shape in (layer, layer[1:])]
        pieces = flat.split([int(np.prod(shape)) for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
