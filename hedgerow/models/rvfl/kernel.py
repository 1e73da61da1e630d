"""Smooth, label-free features: a row's nearness to landmarks drawn where the rows lie. No row is ever a landmark."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hedgerow.records import Floats, Singles, record

# The metric whitens, so that correlated columns count as one, but it does not blow up what hardly varies.
VARIANCE_FLOOR = 0.1
LANDMARK_SPREAD = 0.6
JITTER = 1e-4


@record(stored="Kernel")
class Kernel:
    """Nyström features of `(1 + d^2)^-2`, where `d` is a distance under `metric`, one on average between two rows."""

    centre: Singles
    metric: Singles
    landmarks: Singles

    @staticmethod
    def drawn(mean: Floats, covariance: Floats, normals: Floats) -> "Kernel":
        """A landmark for each row of `normals`. Symmetric roots do not depend on how eigenvalues tie."""
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances, 0) + 1e-4
        shrinking = (variances + VARIANCE_FLOOR * variances.mean()) ** -0.5
        shrinking /= np.sqrt(2 * shrinking**2 @ variances)
        landmarks = LANDMARK_SPREAD * (normals @ axes * shrinking * np.sqrt(variances)) @ axes.T
        return Kernel(*(each.astype(np.float32) for each in (mean, axes * shrinking @ axes.T, landmarks)))

    def __len__(self) -> int:
        return len(self.landmarks)

    def __call__(self, link: Floats) -> Floats:
        """A (landmarks, rows) matrix. A row's features have a norm of at most one."""
        return np.asarray(self._whitener @ self._nearness(self.metric @ (link - self.centre[:, None])))

    @cached_property
    def _whitener(self) -> Floats:
        among = self._nearness(self.landmarks.T.astype(np.float64)) + JITTER * np.eye(len(self))
        return np.asarray(lapack.dtrtri(np.linalg.cholesky(among), lower=1)[0])

    def _nearness(self, points: Floats) -> Floats:
        landmarks = self.landmarks.astype(np.float64)
        nearness: Floats = -2 * landmarks @ points
        nearness += 1 + (points**2).sum(axis=0)
        nearness += (landmarks**2).sum(axis=1)[:, None]
        np.reciprocal(nearness, out=nearness)
        nearness *= nearness
        return nearness
