"""The coordinates in which the head is solved: centred, balanced between its two blocks, and decorrelated."""

import numpy as np

from hedgerow.records import Floats, record


@record
class HeadBasis:
    """`axes @ u` turns weights `u` in this basis into weights on the features. `spectrum` is each axis's mean square.

    The last feature is the constant 1, and the last axis is the intercept at the features' mean.
    """

    axes: Floats
    spectrum: Floats

    @staticmethod
    def of(gram: Floats, embedding_width: int, embedding_share: float) -> "HeadBasis":
        """From the summed Gram matrix of features whose first `embedding_width` are the embedding.

        Each block is scaled as a whole, so that the total variance is 1 and the embedding has its share of that.
        Scaling each feature would blow up the ones that are nearly constant.
        """
        moments = gram / max(gram[-1, -1], 1)
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - np.outer(mean, mean)
        scales = np.zeros(len(mean))
        blocks = slice(embedding_width), slice(embedding_width, None)
        for block, share in zip(blocks, (embedding_share, 1 - embedding_share), strict=True):
            variance = covariance.diagonal()[block].sum()
            if variance > 1e-9 * np.square(mean[block]).sum():
                scales[block] = np.sqrt(share / variance)
        spectrum, vectors = np.linalg.eigh(covariance * np.outer(scales, scales))
        axes = np.eye(len(gram))
        axes[:-1, :-1] = scales[:, None] * vectors
        axes[-1, :-1] = -mean @ axes[:-1, :-1]
        return HeadBasis(axes, np.append(np.maximum(spectrum, 0), 1))
