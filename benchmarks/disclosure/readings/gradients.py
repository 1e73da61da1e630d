"""Readings of the ridge regressions' gradients and Gram matrices: the default's network, and the linear baseline.

The reader subtracts its own terms, averages all the steps of all the fits, and is told each person's fold.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import JOBS, Run
from hedgerow.data.encoding import Rows
from hedgerow.data.rows import rows_of
from hedgerow.outcomes.task import hash_columns
from hedgerow.regression.descent import Descent, Totals
from hedgerow.regression.gradients import Regression
from hedgerow.regression.spectrum import Spectrum

CAUTIONS = (1.0, 8.0)  # multiples of the noise's variance, by which the reader holds back its whitening


@dataclass
class Notes:
    """Every step that the sites took, and for each fit the hashes of the labelled rows that it did not read."""

    steps: list[tuple[Regression, Descent, Totals, Spectrum]] = field(default_factory=list)
    unread: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


@contextmanager
def _watch() -> Iterator[Notes]:
    notes, advance, places = Notes(), Regression.advance, defaultdict(dict)

    def noted(regression: Regression, state: Descent, totals: Totals, spectrum: Spectrum) -> Descent:
        if regression.site.count > 1:
            # The totals are the same at every site, so they tell which step this is.
            step = places[None].setdefault(totals.gradient.tobytes(), len(notes.steps))
            if step == len(notes.steps):
                notes.steps.append((regression, state, totals, spectrum))
            task = regression.task
            notes.unread[step] |= set(_hashes(task.rows)[task.known[:, 0] & ~regression.training].tolist())
        return advance(regression, state, totals, spectrum)

    with patch.object(Regression, "advance", noted):
        yield notes


def _hashes(rows: Rows) -> np.ndarray:
    return hash_columns(rows.numbers.T, rows.codes.T.astype(np.uint32), len(rows), 0)


@dataclass(frozen=True)
class Average:
    """The other sites' `gradient` at the weights `trial`, with its `noise` and curvature, over one fit's steps."""

    trial: np.ndarray
    gradient: np.ndarray
    noise: np.ndarray
    curvature: float
    unread: frozenset[int]


def others_terms(run: Run, notes: Notes, name: str) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Give each step's place among the notes, the other sites' gradient and sizes, and the variance of the first."""
    exchanges = run.recording.tagged(f"{name}, gradient")
    sent = np.array([each.total[0][0] for each in exchanges])
    for place, (regression, state, totals, _) in enumerate(notes.steps):
        if regression.design.name == name:
            scales = regression.scales(state)
            own = exchanges[np.abs(sent - totals.gradient[0] * scales.gradient).sum(axis=1).argmin()].terms[run.reader]
            noise = totals.gradient_noise * (1 - 1 / run.case.sites) + 1e-4 * regression.layout.variances
            yield place, totals.gradient[0] - own[0][0] / scales.gradient, totals.sizes - own[1] / scales.sizes, noise


def _averages(run: Run, notes: Notes, name: str) -> list[Average]:
    """A gradient is nearly linear in the weights, so the mean gradient is that of the mean weights."""
    by_fit = defaultdict(list)
    for place, gradient, sizes, noise in others_terms(run, notes, name):
        state = notes.steps[place][1]
        by_fit[frozenset(notes.unread[place])].append((state.trial[0], gradient, noise, sizes[2], state.steps))
    averages = []
    for unread, steps in by_fit.items():
        trials, gradients, noises, curvatures, numbers = map(np.array, zip(*steps, strict=True))
        shares = np.where(numbers > 0, 1, 0.3) / np.median(noises, axis=1)
        shares /= shares.sum()
        averages.append(Average(shares @ trials, shares @ gradients, shares**2 @ noises, shares @ curvatures, unread))
    return averages


def _evidence(run: Run, notes: Notes, name: str) -> list[np.ndarray]:
    regression, _, _, spectrum = next(step for step in notes.steps if step[0].design.name == name)
    people = rows_of(run.result.schema, run.result.model.table(run.people))
    features = np.column_stack([regression.design.features(people), np.ones(len(people))]) - regression.layout.means
    covariance, fits = spectrum.times(np.eye(features.shape[1])), _averages(run, notes, name)
    # Those who were left out of the run get the fold of someone who was in it.
    is_read = np.array([[key not in fit.unread for fit in fits] for key in _hashes(people).tolist()])
    outside, inside = is_read.all(axis=1), is_read[~is_read.all(axis=1)]
    if len(inside):
        is_read[outside] = np.resize(inside, (outside.sum(), len(fits)))
    curvatures = np.array([max(fit.curvature, 0.5) for fit in fits])
    gradients, trials, noises = (
        np.array([getattr(fit, key) for fit in fits]) for key in ("gradient", "trial", "noise")
    )
    centre = np.mean(trials, axis=0)
    residuals = curvatures[:, None] * (trials - centre) @ covariance - gradients  # the sums of residuals at `centre`
    patterns, pattern_of, counts = np.unique(is_read, axis=0, return_inverse=True, return_counts=True)
    overlaps = (patterns.T * counts) @ patterns / counts.sum() * curvatures.max()
    values, axes = np.linalg.eigh(covariance / np.sqrt(np.outer(noises[0], noises[0])))
    axes /= np.sqrt(noises[0])[:, None]
    levels, along, summed = np.median(noises / noises[0], axis=1), features @ axes, residuals @ axes
    found = [features @ centre]
    for caution in CAUTIONS:
        # Generalised least squares across the fits, along each axis. The fits' residuals agree as their rows overlap.
        spreads = np.maximum(values, 0)[:, None, None] * overlaps + caution * np.diag(levels)
        weighed = np.linalg.solve(spreads, summed.T[..., None])[..., 0]
        shared = along @ weighed @ is_read.mean(axis=0)
        found += [shared, (along @ weighed * patterns[pattern_of]).sum(axis=1) - shared]
    return found


def _known_person(run: Run, notes: Notes) -> Found:
    names = dict.fromkeys(step[0].design.name for step in notes.steps)
    columns = [column for name in names for column in _evidence(run, notes, name)]
    return Found(evidence=np.column_stack(columns) if columns else None)


TRAINING_JOBS = [job for job in JOBS if job != "describe"]
READINGS = [Reading("gradients and fold differences", TRAINING_JOBS, _known_person, _watch)]
