"""The model and the data: scikit-learn's 1,797 images of digits, each of 8 by 8 pixels."""

from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

BATCH = 32


def network(arrays=None):
    """It has twelve arrays, one of which is the integer counter of the batch norm."""
    model = nn.Sequential(
        nn.Linear(64, 64, bias=False),
        nn.BatchNorm1d(64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.ReLU(),
        nn.Linear(64, 32),
        nn.ReLU(),
        nn.Linear(32, 10),
    )
    if arrays is not None:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


@cache
def images(seed):
    """The training rows, and a fifth of all rows for testing."""
    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
    test, train = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 5])
    return (pixels[train], labels[train]), (pixels[test], labels[test])


def share(pixels, labels, node, nodes, split):
    """One node's rows. Under label skew they are two runs of the rows sorted by their labels."""
    order = labels.argsort(stable=True) if split == "label-skew" else torch.arange(len(labels))
    own = torch.cat(order.tensor_split(2 * nodes)[node::nodes])
    return pixels[own], labels[own]


def train_epoch(model, pixels, labels):
    """Returns the mean loss."""
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5), []
    for batch in torch.randperm(len(labels)).tensor_split(max(len(labels) // BATCH, 1)):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(pixels[batch]), labels[batch])
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return sum(losses) / len(losses)


@torch.no_grad()
def accuracy(model, pixels, labels):
    return (model.eval()(pixels).argmax(dim=1) == labels).float().mean().item()
