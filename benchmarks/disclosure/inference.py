"""Read each person's outcome from some totals, by generalised least squares.

A total is the person's own term, plus the other rows' terms, plus noise. The reader takes the last two to be Gaussian,
with a mean and a covariance that it works out from the rows that it knows. That gives the odds of the two outcomes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp

from benchmarks.disclosure.reading import OUTCOMES, Fits, Sums, combined

# The share of each total's variance that the reader treats as noise, since its picture of the other rows is imperfect.
CAUTION_OF_SAMPLE, CAUTION_OF_ALL = 0.05, 1e-3
SHIFT = 16.0  # times the sampling variance of a sample's mean, since other sites' rows differ from the reader's
LEVEL_ERROR = 0.5  # of the risks at one site, in log odds
SOFTENING = 3.0  # larger log odds are drawn in, so that a few wild ones do not decide the marking's weights
SURE_DISTANCE, SURE_ODDS = 6.0, 12.0  # between the two outcomes' totals in deviations, and the log odds of the nearer


@dataclass(frozen=True)
class Reader:
    """What a reader assumes of the other sites' labelled rows.

    Attributes
    ----------
    weights
        How many of those rows each known row stands for.
    risks, homes
        Each known row's chance of the outcome before any total is read, and the place of its site.
    knows_everyone
        Whether the rows with a weight are the very rows of the run, and not a sample of others like them.
    """

    weights: np.ndarray
    risks: np.ndarray
    homes: np.ndarray
    knows_everyone: bool


class Found(NamedTuple):
    """For each known row: columns of `evidence` for the outcome, and the outcome where it is `certain`, or else -1."""

    evidence: np.ndarray
    certain: np.ndarray


def infer(found: Sequence[Sums | Fits], reader: Reader) -> Found:
    """Read one reading's totals together."""
    sums = [own if isinstance(own, Sums) else _pooled(own) for own in found]
    pulls, strengths = _weighed(sums, reader)
    odds = pulls - strengths * (0.5 - reader.risks)
    is_sure = (strengths > SURE_DISTANCE**2) & (np.abs(odds) > SURE_ODDS)
    certain = np.where(is_sure, odds > 0, _ruled_out(sums))
    by_folds = [_by_folds(own, reader) for own in found if isinstance(own, Fits) and len(own.sums) > 2]
    evidence = [odds, *([np.sum(by_folds, axis=0)] if by_folds else [])]
    return Found(np.arcsinh(np.column_stack(evidence) / SOFTENING), certain)


def _ruled_out(sums: Sequence[Sums]) -> np.ndarray:
    """An outcome is impossible if it would put a person into an exact count that holds nobody."""
    rows = len(sums[0].features)
    can = np.ones((2, rows), bool)
    for own in sums:
        if np.isin(own.factors, (0, 1)).all():
            is_empty = (own.noise == 0) & (own.totals == 0) & (own.features >= 0).all(axis=0)
            can &= own.factors * own.features[:, is_empty].sum(axis=1) == 0
    return np.where(can[0] ^ can[1], can[1], -1)


class _Spread:
    """The covariance `I + others.T @ others`, inverted on whichever side is smaller."""

    def __init__(self, others: np.ndarray) -> None:
        self._others = others if len(others) < others.shape[1] else None
        products = others.T @ others if self._others is None else others @ others.T
        self._factor = cho_factor(products + np.eye(len(products)), check_finite=False)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply each line by the inverse."""
        if self._others is None:
            return vectors @ cho_solve(self._factor, np.eye(vectors.shape[1]), check_finite=False)
        return vectors - cho_solve(self._factor, self._others @ vectors.T, check_finite=False).T @ self._others


def _terms(sums: Sequence[Sums], reader: Reader) -> tuple[np.ndarray, np.ndarray]:
    """What each row is expected to add to every entry, and what its outcome changes of that."""
    expected, swings = [], []
    for own in sums:
        without, with_event = np.broadcast_to(1.0 * own.factors, (2, len(own.features)))
        expected.append(own.features * (without + reader.risks * (with_event - without))[:, None])
        swings.append(own.features * (with_event - without)[:, None])
    return np.hstack(expected), np.hstack(swings)


def _scales(noise: np.ndarray, swings: np.ndarray, variances: np.ndarray, caution: float) -> np.ndarray:
    """One over each entry's noise. The caution also allows for a row unlike any that the reader knows to be there."""
    squares = swings**2
    doubt = variances @ squares + squares.max(axis=0) / 4
    return 1 / np.sqrt(noise + caution * doubt + 1e-12)


def _noise(sums: Sequence[Sums]) -> np.ndarray:
    return np.concatenate([np.broadcast_to(own.noise, own.totals.shape) for own in sums])


def _weighed(sums: Sequence[Sums], reader: Reader) -> tuple[np.ndarray, np.ndarray]:
    """Give how far the totals pull towards each row's event, and the variance of that, which is also its slope."""
    weights, (expected, swings) = reader.weights, _terms(sums, reader)
    variances, held = weights * reader.risks * (1 - reader.risks), weights > 0
    scales = _scales(_noise(sums), swings, variances, CAUTION_OF_ALL if reader.knows_everyone else CAUTION_OF_SAMPLE)
    left = (np.concatenate([own.totals for own in sums]) - weights @ expected) * scales
    expected, swings = (expected - weights @ expected / weights.sum()) * scales, swings * scales
    levels = LEVEL_ERROR * ((np.unique(reader.homes)[:, None] == reader.homes) * variances) @ swings
    others = [np.sqrt(variances[held, None]) * swings[held], levels]
    if not reader.knows_everyone:
        others.append(np.sqrt((1 + SHIFT * weights @ weights / weights.sum()) * weights[held, None]) * expected[held])
    solved = _Spread(np.vstack(others)).solve(swings)
    pulls, strengths = solved @ left, (solved * swings).sum(axis=1)
    if not reader.knows_everyone:
        return pulls - (solved * expected).sum(axis=1), strengths
    rest = np.maximum(1 - variances * strengths, 1e-9)  # which takes the person's own spread out of the covariance
    return pulls / rest, strengths / rest


def _pooled(fits: Fits) -> Sums:
    """Average the fits, in proportion to what they say of the sum over all the rows."""
    chances = fits.reads.mean(axis=0)
    precisions = chances / np.array([np.median(own.noise) + 1e-12 for own in fits.sums])
    return combined(
        [own.over(chance) for own, chance in zip(fits.sums, chances, strict=True)], precisions / precisions.sum()
    )


def _by_folds(fits: Fits, reader: Reader) -> np.ndarray:
    """Give the log odds from the fits' differences, each of which holds only one fold. Every fold is weighed."""
    patterns, counts = np.unique(fits.reads, axis=0, return_counts=True)
    chances, risks = counts / counts.sum(), reader.risks
    contrasts, variances = patterns - chances @ patterns, reader.weights * risks * (1 - risks)
    lefts = [
        own.totals - chance * reader.weights @ _terms([own], reader)[0]
        for own, chance in zip(fits.sums, chances @ patterns, strict=True)
    ]
    swings = _terms([combined(fits.sums, np.full(len(lefts), 1 / len(lefts)))], reader)[1]
    scales = _scales(_noise(fits.sums[:1]), swings, variances, CAUTION_OF_SAMPLE)
    noises = np.array([np.median(_noise([own]) * scales**2) for own in fits.sums])
    noises += max(1 - noises[0], 0) / 4
    values, axes = np.linalg.eigh((swings * scales).T * variances @ (swings * scales))
    along, summed = swings * scales @ axes, np.array(lefts) * scales @ axes
    # Least squares across the fits, along each axis. Their totals agree as far as their rows overlap.
    inverses = np.linalg.inv(values.clip(0)[:, None, None] * ((patterns.T * chances) @ patterns) + np.diag(noises))
    pulls = along @ np.einsum("aij,ja->ai", inverses, summed) @ contrasts.T
    strengths = along**2 @ np.einsum("pi,aij,pj->ap", contrasts, inverses, contrasts)
    residuals = (OUTCOMES - risks)[..., None]
    without, with_event = logsumexp(residuals * pulls - residuals**2 * strengths / 2, b=chances, axis=2)
    return np.asarray(with_event - without)
