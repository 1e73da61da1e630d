"""From probabilities to a class."""

import numpy as np

from hedgerow.data.schema import Target
from hedgerow.records import Floats, Integers


def decide(target: Target, probabilities: Floats, threshold: float | None) -> Integers:
    """Of two classes, the positive one from the threshold up. Of more, the likeliest."""
    if len(target.classes) != 2:
        return np.asarray(probabilities.argmax(axis=1), dtype=np.int64)
    return np.where(probabilities[:, target.positive] >= (threshold or 0.5), target.positive, 1 - target.positive)
