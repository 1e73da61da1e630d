"""Reweight some points so that their means come near noisy measurements, while the weights move as little as they can.

The weights minimise `strength` times their divergence from the prior, plus half the squared errors of their means in
deviations of the noise. They are an exponential tilt of the prior, which Newton's method finds. Whatever the noise did,
the means that result are those of one distribution.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from hedgerow.storage.records import Floats

Key = TypeVar("Key")

_MOST_STEPS, _MOST_HALVINGS, _SETTLED = 40, 30, 1e-9
_FURTHEST = 4.0  # deviations of its noise, by which a mean is moved at most. More would mean that the points are wrong.


class Measured(NamedTuple):
    """Some means that were measured.

    Attributes
    ----------
    features
        Each point's values, as (points, means).
    means, noise
        The measurements, and the standard deviation of the noise in each. It may be 0.
    slack
        How closely the points can stand for what was measured. A mean with much less noise is hardly moved.
    """

    features: Floats
    means: Floats
    noise: float
    slack: float


class Fitted(NamedTuple):
    """Some estimated means, and the standard deviation of the error that the noise leaves in each."""

    means: Floats
    noise: Floats


def tilt(prior: Floats, measured: Mapping[Key, Measured], strength: float) -> tuple[Floats, dict[Key, Fitted]]:
    """Find the weights, and estimate the means anew.

    Parameters
    ----------
    prior
        The points' weights before anything is measured, in any unit.
    measured
        The measurements, by name.
    strength
        How many observations the prior is worth.

    Returns
    -------
    weights, fitted
        The weights, which add up to 1, and the estimates by the same names.

    Examples
    --------
    A share that noise has taken above 1 is drawn back under it:

    >>> share = Measured(np.array([[0.0], [1.0]]), np.array([1.1]), noise=0.15, slack=0)
    >>> tilt(np.array([1.0, 1.0]), {"share": share}, strength=3)[0].round(2).tolist()
    [0.07, 0.93]
    """
    parts = list(measured.values())
    features, means = np.hstack([each.features for each in parts]), np.concatenate([each.means for each in parts])
    sizes = [len(each.means) for each in parts]
    noise, slack = (np.repeat([each[field] for each in parts], sizes) for field in (2, 3))
    ridge, log_prior = strength * (noise**2 + slack**2), np.log(np.maximum(prior, 1e-300))

    def objective(tilts: Floats) -> tuple[float, Floats]:
        scores = log_prior + features @ tilts
        weights = np.exp(scores - scores.max())
        return scores.max() + np.log(weights.sum()) - tilts @ means + ridge @ tilts**2 / 2, weights / weights.sum()

    tilts = np.zeros(len(means))
    value, weights = objective(tilts)
    for _ in range(_MOST_STEPS):
        expected = weights @ features
        spread = (features - expected) * np.sqrt(weights)[:, None]
        curvature, gradient = spread.T @ spread + np.diag(ridge), expected - means + ridge * tilts
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < _SETTLED:
            break
        for _ in range(_MOST_HALVINGS):
            trial = objective(tilts - step)
            if trial[0] < value:
                break
            step /= 2
        tilts, (value, weights) = tilts - step, trial

    shifts = np.clip(strength * noise**2 * tilts, -_FURTHEST * noise, _FURTHEST * noise)
    left = noise * np.sqrt(np.maximum(1 - strength * noise**2 * np.diag(np.linalg.inv(curvature)), 0))
    ends = np.cumsum(sizes)[:-1]
    return weights, dict(zip(measured, map(Fitted, np.split(means - shifts, ends), np.split(left, ends)), strict=True))
