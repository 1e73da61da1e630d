"""The three losses of TabFedSL (section 4.2), each with its gradient, on tensors of shape (subsets, rows, units)."""

import torch
from torch import Tensor

Loss = tuple[Tensor, Tensor]


def reconstruction_loss(rebuilt: Tensor, clean: Tensor) -> Loss:
    """|x - rebuilt x|^2 over the whole clean row, averaged over subsets and rows (eq 3)."""
    subsets, rows, _ = rebuilt.shape
    return _squares(rebuilt - clean, 1 / (subsets * rows))


def distance_loss(projections: Tensor) -> Loss:
    """|z_a - z_b|^2 averaged over pairs of subsets and over rows (eq 5).

    Over K subsets the mean of the pairs equals 2 / (K - 1) times sum_a |z_a - mean z|^2. The deviations sum to zero,
    so no gradient passes through the mean.
    """
    subsets, rows, _ = projections.shape
    return _squares(projections.sub(projections.sum(0), alpha=1 / subsets), 2 / ((subsets - 1) * rows))


def contrastive_loss(projections: Tensor, temperature: float) -> Loss:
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
    loss = (pairs * (denominators.log() - (positives + (1 - pairs)).log())).sum() / terms

    # An affinity within a subset is in the denominator of each of its pairs, and every affinity has two anchors.
    shares = pairs / denominators
    shares.diagonal().copy_(shares.sum(1).T)
    shares = shares.to(stacked.dtype)
    affinity *= shares.transpose(1, 2).contiguous()[..., None] + shares.transpose(0, 1)[:, None]
    positives -= 2 * pairs
    gradient = torch.mm(affinity.view(len(stacked), -1), stacked).div_(terms * temperature)
    return loss, gradient.view_as(projections)


def projection_losses(projections: Tensor, temperature: float | None, distance: bool) -> Loss:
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


def _squares(errors: Tensor, weight: float) -> Loss:
    return weight * (errors * errors).sum().float(), errors.mul_(2 * weight)
