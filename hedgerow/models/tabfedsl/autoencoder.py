"""The subset autoencoder and its training step, in PyTorch.

The three losses of TabFedSL (section 4.2) each come with their gradient, on tensors of shape (subsets, rows, units).
Each gives every row's part of the batch's mean loss.

The coordinator chooses the weights that a site starts a round from, and can craft them so that one row decides a whole
update. Clipping the update would not help, since that row would then have all of it. So under noise each row's gradient
is brought to one length in each layer, and every step gets noise before AdamW sees it, as in DP-SGD.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import leaky_relu_
from torch.optim.adamw import adamw

from hedgerow.errors import BadInput
from hedgerow.models.tabfedsl.encoder import bernoulli, noisy_views
from hedgerow.models.tabfedsl.recipe import LEAK, Recipe
from hedgerow.storage.records import Floats, Integers, Singles

WEIGHT_DECAY = 0.01
Hardware = tuple[torch.device, torch.dtype]
# The function, because the optimiser class imports the compiler: seconds for each message.
_adamw = partial(adamw, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False)
LossAndGradient = tuple[Tensor, Tensor]


def choose_hardware(device: str, precision: str) -> Hardware:
    """Chooses the device and the precision of the products.

    It takes CUDA if there is any, and bfloat16 where that is native, since emulating it is slower than float32.

    Raises
    ------
    BadInput
        If `device` asks for CUDA and there is none.
    """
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


@dataclass(frozen=True)
class GradientNoise:
    """What keeps single rows out of a site's weights and loss.

    Attributes
    ----------
    sd, generator
        The noise on each entry of a batch's summed gradient, and its secret source.
    shares
        The length of each row's gradient in each layer. It is 1, or less in a large group.
    largest_loss
        The most that a row adds to the loss that is reported.
    """

    sd: float
    generator: Generator
    shares: Floats
    largest_loss: float


@dataclass
class DenseLayer:
    """A linear map, then LeakyReLU and dropout if it has them. Its weights and gradients are views, the bias last."""

    weights: Tensor
    gradients: Tensor
    activated: bool
    dropout: float

    def forward(self, inputs: Tensor, generator: Generator) -> Tensor:
        """Gives the layer's outputs, and keeps what `backward` will need."""
        self.inputs, self.outputs = inputs, torch.addmm(self.weights[-1], inputs, self.weights[:-1])
        if self.activated:
            leaky_relu_(self.outputs, LEAK)
        if self.dropout:
            kept = bernoulli(generator, 1 - self.dropout, self.outputs.numel()).view(np.uint8)
            self.scales = torch.from_numpy(kept).view_as(self.outputs).to(self.outputs).div_(1 - self.dropout)
            self.outputs *= self.scales
        return self.outputs

    def backward(self, gradient: Tensor, onward: bool, lengths: Tensor | None) -> Tensor:
        """Write this layer's gradients from that of its outputs, and return that of its inputs if it goes `onward`.

        With `lengths`, each row's part of this layer's gradients is brought to at most that length.
        """
        if self.dropout:
            gradient *= self.scales
        if self.activated:
            gradient = torch.ops.aten.leaky_relu_backward(gradient, self.outputs, LEAK, True)
        inputs, own = (self.inputs, gradient) if lengths is None else _normalised(self.inputs, gradient, lengths)
        torch.mm(inputs.T, own, out=self.gradients[:-1])
        torch.sum(own, 0, out=self.gradients[-1])
        return torch.mm(gradient, self.weights[:-1].T) if onward else gradient


def _normalised(inputs: Tensor, gradient: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """A row's gradient is an outer product for each subset, so their lengths bound its own. One that overflows is 0."""
    of_inputs, of_gradient = (torch.linalg.vector_norm(each, dim=1).float() for each in (inputs, gradient))
    bounds = ((of_inputs.square() + 1).sqrt() * of_gradient).view(-1, len(lengths))
    factors = (lengths / (bounds.sum(0) + 1e-12)).expand_as(bounds).reshape(-1, 1).to(gradient.dtype)
    return inputs.nan_to_num(0, 0, 0), (gradient * factors).nan_to_num_(0, 0, 0)


class Autoencoder:
    """One site's copy of the network for one round, with a fresh AdamW.

    The weights are one flat float32 vector, which is what FedAvg sends and what fused AdamW updates in a single pass.
    The layers are views of a working copy in the products' precision. The backward pass is written out, because on a
    narrow network autograd's copies cost more than the products do.
    """

    def __init__(
        self,
        recipe: Recipe,
        weights: Singles,
        generator: Generator,
        hardware: Hardware,
        proximal_mu: float = 0.0,
        noise: GradientNoise | None = None,
    ) -> None:
        self.recipe, self.generator, self.proximal_mu, self.noise = recipe, generator, proximal_mu, noise
        self.weights = torch.tensor(weights, device=hardware[0])
        self.received = self.weights.clone() if proximal_mu else self.weights
        self.gradient, self.momentum, self.variance = self.weights.new_zeros(3, len(weights))
        self.steps = self.weights.new_zeros(())
        self.working, self.working_gradient = self.weights.to(hardware[1]), self.gradient.to(hardware[1])
        self.parts = self._build_layers()

    def train(self, inputs: Callable[[Integers], Singles], rows: int) -> float:
        """Pass over every row `local_epochs` times, and return the mean loss.

        Batches are near-equal in size, so that no row is dropped and none is left on its own.
        """
        batches = math.ceil(rows / self.recipe.batch_size)
        losses = [
            self.step(inputs(batch), batch)
            for _ in range(self.recipe.local_epochs)
            for batch in np.array_split(self.generator.permutation(rows), batches)
        ]
        return float(torch.stack(losses).mean())

    def step(self, batch: Singles, rows: Integers | slice = slice(None)) -> Tensor:
        """One AdamW step on these rows. FedProx adds mu / 2 |w - received w|^2 to the loss (Li et al., 2020)."""
        views, noise = noisy_views(batch, self.recipe, self.generator), self.noise
        shares = None if noise is None else torch.from_numpy(noise.shares[rows]).to(self.weights) / len(batch)
        losses = self.differentiate(batch, views, shares)
        self.gradient.copy_(self.working_gradient)
        if noise is not None:
            assert shares is not None  # they clip the rows, without which the noise would hide nothing
            draws = torch.from_numpy(noise.generator.standard_normal(len(self.gradient), np.float32))
            self.gradient.add_(draws.to(self.gradient), alpha=noise.sd / len(batch))
            losses = (losses * len(batch)).nan_to_num(noise.largest_loss).clamp(0, noise.largest_loss) * shares
        if self.proximal_mu:
            self.gradient.add_(self.weights - self.received, alpha=self.proximal_mu)
        moments, rate = ([self.momentum], [self.variance]), self.recipe.learning_rate
        _adamw([self.weights], [self.gradient], *moments, [], [self.steps], lr=rate, weight_decay=WEIGHT_DECAY)
        self.working.copy_(self.weights)
        return losses.sum()

    def differentiate(self, batch: Singles, views: Singles, lengths: Tensor | None = None) -> Tensor:
        """The sum of the losses that are on (eq 2), with all subsets in one stacked batch. Writes its gradient."""
        recipe, by_subset = self.recipe, views.shape[:2]
        embedding = self.forward("encoder", self._tensor(views).flatten(0, 1))
        temperature = recipe.temperature if recipe.contrastive_loss else None
        criteria = {
            "decoder": partial(reconstruction_loss, clean=self._tensor(batch)),
            "projection": partial(projection_losses, temperature=temperature, distance=recipe.distance_loss),
        }
        losses, gradients = [], []
        for part, criterion in criteria.items():
            if self.parts[part]:
                loss, gradient = criterion(self.forward(part, embedding).view(*by_subset, -1))
                losses.append(loss)
                gradients.append(self._backward(part, gradient.flatten(0, 1), lengths))
        self._backward("encoder", reduce(Tensor.add_, gradients), lengths)
        return reduce(Tensor.add, losses)

    def forward(self, part: str, units: Tensor) -> Tensor:
        """Passes a batch through one part: the encoder, the decoder or the projection."""
        for layer in self.parts[part]:
            units = layer.forward(units, self.generator)
        return units

    def _backward(self, part: str, gradient: Tensor, lengths: Tensor | None) -> Tensor:
        for layer in reversed(self.parts[part]):
            gradient = layer.backward(gradient, layer is not self.parts["encoder"][0], lengths)
        return gradient

    def _tensor(self, array: Singles) -> Tensor:
        return torch.from_numpy(array).to(self.working)

    def _build_layers(self) -> dict[str, list[DenseLayer]]:
        """LeakyReLU goes between a part's layers, and after an encoder that has only one. Dropout is the encoder's."""
        parts: dict[str, list[DenseLayer]] = {part: [] for part in self.recipe.layers}
        start = 0
        for part, shapes in self.recipe.layers.items():
            for number, (inputs, outputs) in enumerate(shapes, start=1):
                place = slice(start, start + (inputs + 1) * outputs)
                start = place.stop
                weights, gradients = (flat[place].view(-1, outputs) for flat in (self.working, self.working_gradient))
                activated = number < len(shapes) or (part, number) == ("encoder", 1)
                dropout = self.recipe.dropout if activated and part == "encoder" else 0.0
                parts[part].append(DenseLayer(weights, gradients, activated, dropout))
        return parts


def reconstruction_loss(rebuilt: Tensor, clean: Tensor) -> LossAndGradient:
    """|x - rebuilt x|^2 over the whole clean row, averaged over subsets and rows (eq 3)."""
    subsets, rows, _ = rebuilt.shape
    return _squares(rebuilt - clean, 1 / (subsets * rows))


def distance_loss(projections: Tensor) -> LossAndGradient:
    """|z_a - z_b|^2 averaged over pairs of subsets and over rows (eq 5).

    Over K subsets the mean of the pairs equals 2 / (K - 1) times sum_a |z_a - mean z|^2. The deviations sum to zero,
    so no gradient passes through the mean.
    """
    subsets, rows, _ = projections.shape
    return _squares(projections.sub(projections.sum(0), alpha=1 / subsets), 2 / ((subsets - 1) * rows))


def contrastive_loss(projections: Tensor, temperature: float) -> LossAndGradient:
    """NT-Xent of unit-length projections, averaged over pairs of subsets (eq 4).

    For subsets a and b, row i costs -log(e(a_i, b_i) / sum_v e(a_i, v)), where e(u, v) = exp(u.v / temperature) and v
    is every projection of a and b but a_i itself. The paper leaves the positive pair out of that sum; this is the
    usual form, which keeps it. One product of all projections with all others serves every pair.
    """
    subsets, rows, _ = projections.shape
    stacked, terms = projections.flatten(0, 1), subsets * (subsets - 1) * rows
    affinity = torch.mm(stacked / temperature, stacked.T).exp_().fill_diagonal_(0).view(subsets, rows, subsets, rows)
    # The small tensors are indexed [a, b, i], and `pairs` is 0 where a = b.
    pairs = 1 - torch.eye(subsets, device=stacked.device)[:, :, None]
    totals, positives = affinity.sum(3).float().transpose(1, 2), affinity.diagonal(dim1=1, dim2=3)
    denominators = totals + totals.diagonal().T[:, None] + (1 - pairs)
    loss = (pairs * (denominators.log() - (positives + (1 - pairs)).log())).sum((0, 1)) / terms

    # An affinity within a subset is in the denominator of each of its pairs, and every affinity has two anchors.
    shares = pairs / denominators
    shares.diagonal().copy_(shares.sum(1).T)
    shares = shares.to(stacked.dtype)
    affinity *= shares.transpose(1, 2).contiguous()[..., None] + shares.transpose(0, 1)[:, None]
    positives -= 2 * pairs
    gradient = torch.mm(affinity.view(len(stacked), -1), stacked).div_(terms * temperature)
    return loss, gradient.view_as(projections)


def projection_losses(projections: Tensor, temperature: float | None, distance: bool) -> LossAndGradient:
    """With a temperature, the contrastive loss is on, and both losses read the projections at unit length."""
    if temperature is None:
        return distance_loss(projections)
    inverse_lengths = projections.square().sum(2, keepdim=True).add_(1e-12).rsqrt_()
    units = projections * inverse_lengths
    loss, gradient = contrastive_loss(units, temperature)
    if distance:
        apart, pull = distance_loss(units)
        loss, gradient = loss + apart, gradient.add_(pull)
    radial = (gradient * units).sum(2, keepdim=True)
    return loss, gradient.addcmul_(units, radial, value=-1).mul_(inverse_lengths)


def _squares(errors: Tensor, weight: float) -> LossAndGradient:
    return weight * (errors * errors).sum((0, 2)).float(), errors.mul_(2 * weight)
