"""Principal components, along which a ridge regression's evidence falls apart into one term for each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.storage.records import Floats


@dataclass(frozen=True)
class Components:
    """Inputs of shape (rows, inputs). Their components are worked out once, for all the fits that ask for them."""

    inputs: Floats

    @cached_property
    def centre(self) -> Floats:
        """The mean of each input."""
        return np.asarray(self.inputs.mean(axis=0))

    @cached_property
    def axes(self) -> Floats:
        """The orthonormal axes, as (components, inputs). Directions in which no row varies are left out."""
        varying = (self.inputs != self.inputs[0]).any(axis=0)
        centred = self.inputs[:, varying] - self.centre[varying]
        wide = len(centred) < centred.shape[1]
        squares, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
        kept = squares > 1e-8 * squares.max(initial=0)
        axes = np.zeros((kept.sum(), len(varying)))
        axes[:, varying] = (vectors[:, kept] / np.sqrt(squares[kept])).T @ centred if wide else vectors[:, kept].T
        return axes

    @cached_property
    def scores(self) -> Floats:
        """Each row's place along each axis, as (components, rows)."""
        return np.asarray(self.axes @ (self.inputs - self.centre).T)


def settled(vectors: Floats, weights: Floats) -> Floats:
    """Weight eigenvectors, and turn them towards fixed random ones, so that their signs and ties do not matter."""
    left, _, right = np.linalg.svd(vectors.T @ np.random.default_rng(0).normal(size=vectors.shape))
    return np.asarray(vectors * weights @ left @ right)
