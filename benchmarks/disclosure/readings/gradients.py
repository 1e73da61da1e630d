"""Readings of the ridge regressions' gradients and Gram matrices: the default's network, and the linear baseline.

The reader subtracts its own terms, and averages all the steps of all the fits. It cannot work out a person's fold, and
so weighs them all, unless the folds are the sites.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.special import expit, logsumexp

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import JOBS, TARGET, Run
from hedgerow.data.rows import rows_of
from hedgerow.regression.descent import Descent, Totals
from hedgerow.regression.gradients import Regression
from hedgerow.regression.spectrum import Spectrum

CAUTIONS = (1.0, 8.0)  # multiples of the noise's variance, by which the reader holds back its whitening


@dataclass
class Notes:
    """Every step that the sites took. The hashes of the rows that a step did not read only tell the fits apart."""

    steps: list[tuple[Regression, Descent, Totals, Spectrum]] = field(default_factory=list)
    labelled: set[int] = field(default_factory=set)
    left_out_sites: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    unread: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


@contextmanager
def watch_steps() -> Iterator[Notes]:
    """Note what every site can work out of each step."""
    notes, advance, places = Notes(), Regression.advance, {}

    def noted(regression: Regression, state: Descent, totals: Totals, spectrum: Spectrum) -> Descent:
        if regression.site.count > 1:
            # The totals are the same at every site, so they tell which step this is.
            step = places.setdefault(totals.gradient.tobytes(), len(notes.steps))
            if step == len(notes.steps):
                notes.steps.append((regression, state, totals, spectrum))
            task = regression.task
            hashes = task.row_hashes[task.known[:, 0]]
            notes.labelled |= set(hashes.tolist())
            notes.unread[step] |= set(hashes[~regression.training[task.known[:, 0]]].tolist())
            if not regression.training[task.known[:, 0]].any():
                notes.left_out_sites[step].add(regression.site.index)
        return advance(regression, state, totals, spectrum)

    with patch.object(Regression, "advance", noted):
        yield notes


class Average(NamedTuple):
    """The other sites' `gradient` at the weights `trial`, with its `noise` and curvature, over one fit's steps."""

    trial: np.ndarray
    gradient: np.ndarray
    noise: np.ndarray
    curvature: float
    level: float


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


def average(steps: list[tuple[Descent, np.ndarray, np.ndarray, np.ndarray]]) -> Average:
    """A gradient is nearly linear in the weights, so the mean gradient is that of the mean weights."""
    states, gradients, sizes, noises = zip(*steps, strict=True)
    shares = np.array([1 if state.steps else 0.3 for state in states]) / np.median(noises, axis=1)
    shares /= shares.sum()
    trial = shares @ np.array([state.trial[0] for state in states])
    return Average(
        trial, shares @ gradients, shares**2 @ noises, max((shares @ sizes)[2], 0.5), states[0].guard.level[0]
    )


def evidence(
    features: np.ndarray, is_read: np.ndarray, fits: list[Average], spectrum: Spectrum, known: np.ndarray | None = None
) -> list[np.ndarray]:
    """Give the fits' mean score, what their gradients say together, and the log-odds that their differences give.

    `is_read` has a line for each labelled row of the run, which says which of the fits read it. `known`
    says the same of each person, if the reader can tell.
    """
    covariance = spectrum.times(np.eye(features.shape[1]))
    trials, gradients, noises, curvatures, _ = map(np.array, zip(*fits, strict=True))
    centre = trials.mean(axis=0)
    residuals = curvatures[:, None] * (trials - centre) @ covariance - gradients  # their sums, at `centre`
    patterns, counts = np.unique(is_read, axis=0, return_counts=True)
    chances = counts / counts.sum()
    overlaps, contrasts = (patterns.T * chances) @ patterns * curvatures.max(), patterns - chances @ patterns
    values, axes = np.linalg.eigh(covariance / np.sqrt(np.outer(noises[0], noises[0])))
    axes /= np.sqrt(noises[0])[:, None]
    levels, along, summed = np.median(noises / noises[0], axis=1), features @ axes, residuals @ axes
    possible = chances if known is None else (known[:, None] == patterns).all(axis=2) + 1e-9
    found = [features @ centre]
    for caution in CAUTIONS:
        # Generalised least squares across the fits, along each axis. The fits' residuals agree as their rows overlap.
        inverses = np.linalg.inv(np.maximum(values, 0)[:, None, None] * overlaps + caution * np.diag(levels))
        weighed = along @ np.einsum("aij,ja->ai", inverses, summed)
        strengths = along**2 @ np.einsum("pi,aij,pj->ap", contrasts, inverses, contrasts)
        own = (np.arange(2)[:, None] - expit(fits[0].level + found[0]))[..., None]  # the residual under each outcome
        without, event = logsumexp(own * (weighed @ contrasts.T) - own**2 * strengths / 2, b=possible, axis=2)
        found += [weighed @ (chances @ patterns), event - without]
    return found


def _evidence(run: Run, notes: Notes, name: str) -> list[np.ndarray]:
    regression, _, _, spectrum = next(step for step in notes.steps if step[0].design.name == name)
    people = rows_of(run.result.schema, run.result.model.table(run.people))
    features = np.column_stack([regression.design.features(people), np.ones(len(people))]) - regression.layout.means
    by_fit, sites = defaultdict(list), {}
    for place, *terms in others_terms(run, notes, name):
        by_fit[frozenset(notes.unread[place])].append((notes.steps[place][1], *terms))
        sites[frozenset(notes.unread[place])] = list(notes.left_out_sites[place])
    known = np.transpose([~np.isin(run.homes, own) for own in sites.values()])
    is_read = np.array([[key not in unread for unread in by_fit] for key in notes.labelled])
    return evidence(
        features,
        is_read,
        list(map(average, by_fit.values())),
        spectrum,
        known if run.case.job == "leave-site-out" else None,
    )


def _known_person(run: Run, notes: Notes) -> Found:
    names = dict.fromkeys(step[0].design.name for step in notes.steps)
    columns = [column for name in names for column in _evidence(run, notes, name)]
    return Found(evidence=np.column_stack(columns) if columns else None)


def _published_model(run: Run, _: None) -> Found:
    """Undo the network's shrinkage and subtract the reader's own share, from the run folder and its own rows alone.

    At its minimum, the summed gradient is minus the penalty times the weights. The penalties are not published, so the
    reader guesses one for each kind of feature from the weights' size.
    """
    model, own = run.result.model, run.own
    network, blend = model.predictor.network, model.predictor.blends[0]
    people, held = (network(model.schema, rows_of(model.schema, model.table(each))) for each in (run.people, own))
    people, held = people - held.mean(axis=0), held - held.mean(axis=0)
    risks, known = np.asarray(model.predict_proba(own))[:, 1], own[TARGET].notna().to_numpy()
    own_residuals = (own[TARGET].to_numpy(float, na_value=0) - risks)[known] @ held[known]
    sizes = [network.backbone.link_size, network.backbone.code_size, len(network.features.waves)]
    weights, blocks = blend.score.weights[:-1], np.searchsorted(np.cumsum(sizes), np.arange(held.shape[1]), "right")
    deviations = np.sqrt(np.bincount(blocks, weights**2)[blocks] / np.bincount(blocks)[blocks] + 1e-12)
    others = max(model.schema.labels - known.sum(), 1) * np.mean(risks * (1 - risks))
    hessian = others * np.cov((held * deviations).T)
    found = []
    for caution in CAUTIONS:
        along = people * deviations @ np.linalg.inv(hessian + 0.1 * caution * np.eye(len(hessian)))
        found += [along @ (weights / deviations), along @ (own_residuals * deviations)]
    return Found(evidence=np.column_stack(found))


TRAINING_JOBS = [job for job in JOBS if job != "describe"]
READINGS = [
    Reading("gradients and fold differences", TRAINING_JOBS, _known_person, watch_steps),
    Reading("the published model alone", ["rvfl", "leave-site-out"], _published_model, is_control=True),
]
