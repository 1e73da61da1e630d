"""The three losses of TabFedSL (section 4.2), on tensors of shape (subsets, rows, units)."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss


def reconstruction_loss(rebuilt: Tensor, clean: Tensor) -> Tensor:
    """|x - rebuilt x|^2 over the whole clean row, averaged over subsets and rows (eq 3)."""
    subsets, rows, _ = rebuilt.shape
    return mse_loss(rebuilt, clean.expand_as(rebuilt), reduction="sum").float() / (subsets * rows)


def distance_loss(projections: Tensor) -> Tensor:
    """|z_a - z_b|^2 averaged over pairs of subsets and over rows (eq 5).

    Over K subsets the mean of the pairs equals 2 / (K - 1) times sum_a |z_a - mean z|^2. The
    deviations sum to zero, so no gradient passes through the mean.
    """
    subsets, rows, _ = projections.shape
    centre = projections.detach().mean(0).expand_as(projections)
    return mse_loss(projections, centre, reduction="sum").float() * (2 / ((subsets - 1) * rows))


def contrastive_loss(projections: Tensor, temperature: float) -> Tensor:
    """NT-Xent of unit-length projections, averaged over pairs of subsets (eq 4).

    For subsets a and b, row i costs -log(e(a_i, b_i) / sum_v e(a_i, v)), where
    e(u, v) = exp(u.v / temperature) and v is every projection of a and b but a_i itself. The paper
    leaves the positive pair out of that sum; this is the usual form, which keeps it. One product
    of all projections with all others serves every pair.
    """
    subsets, rows, _ = projections.shape
    stacked = projections.flatten(0, 1)
    without_itself = stacked.new_full([subsets * rows], -torch.inf).diag()
    similarity = torch.addmm(without_itself, stacked, stacked.T, alpha=1 / temperature)
    affinity = similarity.exp_().view(subsets, rows, subsets, rows)
    totals = affinity.sum(3).float().transpose(1, 2)
    positives = affinity.diagonal(dim1=1, dim2=3).float()
    first, second = (~torch.eye(subsets, dtype=torch.bool)).nonzero().T
    denominators = totals[first, first] + totals[first, second]
    return (denominators.log() - positives[first, second].log()).mean()


def unit_length(projections: Tensor) -> Tensor:
    """Like `normalize`, whose backward pass takes three times as long."""
    return projections * (projections.square().sum(2, keepdim=True) + 1e-12).rsqrt()
