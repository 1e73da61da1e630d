"""One ridge regression at one site: its clipped gradients, their noise, and the loop that sums them.

A label leaves a site only in these gradients. A reader who knows a person's features can add up all the entries that
the person touches, so the noise on a weight's gradient follows the root of its penalty, and not the size of one entry.
The totals then hold about as much of a person as the fitted weights do.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import person_weights, within
from hedgerow.exchange.releases import NOISE_PER_ROW, Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import symmetric, triangle_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedClasses, GuardedFamily
from hedgerow.outcomes.task import Task
from hedgerow.regression.descent import Descent, Totals
from hedgerow.regression.features import Design, bound_of, sampled
from hedgerow.regression.penalties import Layout
from hedgerow.regression.spectrum import Spectrum
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

CHUNK_CELLS = 2**18  # of features at a time, which stay in the processor's cache
MOST_CELLS = 8 * 10**7  # of features that are kept between steps. A longer table starts on a sample.
MOST_DOUBLE_CELLS, GRAIN = 10**7, 2**9  # more are kept in 16 bits, as multiples of the grain's inverse

LONGEST_ROW = 1.15  # times the usual length of a row's features. A longer row weighs less, whatever its label.
# The noise on a fit's gradient, averaged over its steps, in roots of the penalty. It falls with the doubt that the
# model leaves, since a reader gains little on a person whom the published model already predicts.
PRIOR_NOISE, DOUBT_POWER = 1.0, 1.5
MOST_EXPOSURE = 0.5  # the most variance in the scores, of one feature, that lowers the noise on its gradient
SIZES_SHARE = 0.2  # of a row's squared length in a step's sum, which the sizes get beside the gradient
LONGEST_BEND = 8.0  # of a row's curvature between the directions, in those of a usual row whose curvature is the most
MISFIT = 0.5  # of a row's squared gradient, which is added to its curvature as classes separate
RATE_DEVIATION = 0.3  # of the logarithm of a rate's correction, before its sum is read
RATE_STEPS = (2, 4)  # after which baseline hazards are fitted again
MOST_LEVERAGE = 0.7


class ReadRows(NamedTuple):
    """The rows that a fit reads: their `places` in the task, `labels` and `weights`, and a mask over the kept rows."""

    places: Integers
    labels: AnyArray
    weights: Floats
    among_kept: Booleans


class Scales(NamedTuple):
    """Factors on a row's `features`, under which their length is clipped to 1, and on the parts of a step's sum."""

    features: Floats
    gradient: Floats
    sizes: Floats
    bends: float = 1.0


@dataclass(frozen=True)
class Regression:
    """One regression at one site.

    Attributes
    ----------
    site, task, design, layout
        This site, its rows, their features, and what the sites agreed of those.
    target, training
        The target's place, and the rows whose labels it may read.
    repeats
        How many of the run's gradients say nearly the same of a label as each of its own.
    is_sampled
        Whether it reads only as many rows as their features can be kept for. Otherwise a long table's features are
        computed in every step.
    """

    site: Site
    task: Task
    design: Design
    layout: Layout
    target: int
    training: Booleans
    repeats: float
    is_sampled: bool = True

    @property
    def kept_share(self) -> float:
        """The share of the labelled rows whose features can be kept."""
        return min(MOST_CELLS / (self.design.width + 1) / max(self.task.schema.labels, 1), 1)

    def start(self) -> Descent:
        """Give the state before any sum."""
        return Descent.start(null_guard(self.task.schema, self.target), self.layout)

    def scales(self, state: Descent) -> Scales:
        """Give the factors that bring a row's term to a root mean square of at most 1."""
        entries = state.trial.size + len(state.sizes)
        gradient_limit, curvature_limit = state.limits()
        exposures = np.sqrt(np.minimum(state.variances(self.layout), MOST_EXPOSURE / self.layout.variances))
        length = LONGEST_ROW * math.sqrt(exposures**2 @ self.layout.variances)
        noise = PRIOR_NOISE * state.dispersion * state.doubt**DOUBT_POWER
        by_penalty = NOISE_PER_ROW * math.sqrt(self.repeats_at(state) / self.repeats) / noise
        by_length = math.sqrt((1 - SIZES_SHARE) * entries) / (length * gradient_limit)
        limits = np.array([1, gradient_limit**2, *[curvature_limit] * len(state.trial)])
        for_sizes = math.sqrt(SIZES_SHARE * entries / 3) / limits
        return Scales(exposures / length, exposures * min(by_penalty, by_length), for_sizes)

    def repeats_at(self, state: Descent) -> float:
        """Count the repeats that the gate allows for. They fall with the doubt, as the model tells the label."""
        return max(self.repeats * state.doubt, 1)

    def totals(self, state: Descent) -> Totals:
        """Sum the gradient at the state's trial, with the sizes and the curvatures that go with it."""
        scales, bound = self.scales(state), bound_of(self.task, state.trial.size + len(state.sizes))
        name, repeats = self.design.name, self.repeats_at(state)
        release = Release(f"{name}, gradient", "moments", per_row=1, repeats=repeats, bound=bound)
        unit = LONGEST_BEND * math.sqrt(state.excess) * state.limits()[1] / state.sizes[2:].sum()

        def own_term() -> tuple[Floats, Floats, Floats]:
            gradient, sizes, bends = self._sums(state, scales.features, unit)
            return gradient * scales.gradient, sizes * scales.sizes, triangle_of(bends) * scales.bends / unit

        gradient, sizes, bends = self.site.sum(release, own_term)
        noise = self.site.noise(release)
        return Totals(
            gradient / scales.gradient,
            (noise / scales.gradient) ** 2,
            sizes / scales.sizes,
            (noise / scales.sizes) ** 2,
            symmetric(bends) * unit / scales.bends,
            (noise * unit / scales.bends) ** 2,
        )

    def measure(self, state: Descent) -> tuple[Totals, GuardedFamily]:
        """Give one step's totals, and the guard for the next. In a few steps, baseline hazards are fitted again."""
        if state.steps not in RATE_STEPS or state.guard.rates < 2:
            return self.totals(state), state.guard
        scores = partial(self.scores, state.trial)
        totals, guard = self.site.together(
            partial(self.totals, state), partial(self.refit_rates, state.guard, scores, keep_level=True)
        )
        return totals, guard

    def descend(self, state: Descent, spectrum: Spectrum, steps: int) -> Descent:
        """Take up to so many further steps."""

        def step(state: Descent) -> Descent:
            totals, guard = self.measure(state)
            return replace(self.advance(state, totals, spectrum), guard=guard)

        return self.site.loop(self.design.name, step, state, steps, shared=True)

    def advance(self, state: Descent, totals: Totals, spectrum: Spectrum) -> Descent:
        """Take one step."""
        return state.advance(totals, self.layout, spectrum, grouped=self.task.groups is not None)

    def refit_rates(
        self, guard: GuardedFamily, scores: Callable[[], Floats], keep_level: bool = False
    ) -> GuardedFamily:
        """Correct a count's rate, or the baseline hazards, so that rows with these scores expect the events seen.

        Any other family is returned as it is, without a sum. With `keep_level`, only the hazards' shape changes.
        """
        if not guard.rates:
            return guard
        release = Release(f"{self.design.name}, rates", "moments", per_row=1, repeats=len(RATE_STEPS) + 1)

        def own_term() -> Floats:
            rows = self.read()
            terms = guard.rate_terms(scores(), rows.labels)
            assert terms is not None
            observed, expected = terms @ rows.weights
            return np.stack([observed - expected, expected])

        excess, expected = self.site.sum(release, own_term)
        noise = self.site.noise(release)
        expected = np.maximum(expected, noise + 1e-9)
        shrunk = excess / (expected + (noise / RATE_DEVIATION) ** 2 / expected)
        factors = np.clip(1 + shrunk, 0.2, 5)
        return guard.with_rates(factors * expected.sum() / (factors @ expected) if keep_level else factors)

    def read(self) -> ReadRows:
        """Give the rows whose labels this fit reads."""
        weights = person_weights(self.task.people, self.training & self.task.known[:, self.target])[self._kept_rows()]
        among_kept = weights > 0
        places = self._kept_rows()[among_kept]
        return ReadRows(places, self.task.labels[places, self.target], weights[among_kept], among_kept)

    def lengths(self, exposures: Floats) -> Floats:
        """Give the length of each kept row's features, times these `exposures`."""
        return np.sqrt(np.hstack([_times(exposures**2, np.square(own).T) for own, _, _ in self._chunks(self.read())]))

    def gradient(self, slopes: Floats) -> Floats:
        """Sum the kept rows' features times their `slopes`, which are of shape (outputs, rows)."""
        total, first = np.zeros((len(slopes), self.design.width + 1)), 0
        for features, _, _ in self._chunks(self.read()):
            total += _times(slopes[:, first : first + len(features)], features)
            first += len(features)
        return total

    def scores(self, weights: Floats) -> Floats:
        """Give the scores of the rows that it reads, as (outputs, rows)."""
        return np.hstack([_times(weights, features.T)[:, read] for features, read, _ in self._chunks(self.read())])

    def left_out_scores(self, state: Descent, spectrum: Spectrum) -> Floats:
        """Give each of those rows about the score that it would have from a fit without it. It has one output."""
        solver, rows, scores = state.posterior(self.layout, spectrum).solver, self.read(), []
        for features, read, part in self._chunks(rows):
            features = features[read]
            own = state.weights @ features.T
            loss = state.guard.loss(own, rows.labels[part])
            variances = (solver(features[:, None])[:, 0] * features).sum(axis=1) / state.dispersion
            variances *= within(variances * loss.curvature[0], MOST_LEVERAGE)
            scores.append((own + variances * loss.gradient / (1 - variances * loss.curvature))[0])
        return np.concatenate(scores)

    def release_features(self) -> None:
        """Free the features that all the fits of this design have kept. A further step would compute them again."""
        self.site.memo.pop((self.design.name, "features"), None)

    def _kept_rows(self) -> Integers:
        """The labelled rows, or the sample of them, that all such fits choose from."""
        share = self.kept_share if self.is_sampled else 1

        def choose() -> Integers:
            return np.flatnonzero(self.task.known.any(axis=1) & sampled(self.task, share))

        return self.site.cached((self.design.name, "rows", share), choose)

    def _chunks(self, rows: ReadRows) -> Iterator[tuple[AnyArray, Booleans, slice]]:
        """The kept features a part at a time, with which of them are read, and where those are among `rows`."""
        if self.kept_share < 1 and not self.is_sampled:
            self.release_features()
            for part, features in self.design.chunks(self.task.rows, rows.places):
                centred = np.ones((self.design.width + 1, len(features)), np.float32).T
                np.subtract(features, self.layout.means[:-1], out=centred[:, :-1])
                yield centred, np.ones(len(features), bool), slice(part.start, part.start + len(features))
            return
        kept = self.site.cached((self.design.name, "features"), self._features)
        size, first = max(CHUNK_CELLS // kept.shape[1], 64), 0
        for start in range(0, max(len(kept), 1), size):
            read = rows.among_kept[start : start + size]
            part = slice(first, first + int(np.count_nonzero(read)))
            first = part.stop
            features = kept[start : start + size]
            yield (features * np.float32(1 / GRAIN) if kept.dtype == np.int16 else features), read, part

    def _features(self) -> AnyArray:
        """The centred features of the kept rows, with a last column of ones."""
        width = self.design.width + 1
        is_long = self.task.schema.labels * width > MOST_DOUBLE_CELLS
        kept = np.full((len(self._kept_rows()), width), *((GRAIN, np.int16) if is_long else (1.0, np.float64)))
        for part, features in self.design.chunks(self.task.rows, self._kept_rows()):
            centred = features - self.layout.means[:-1]
            kept[part, :-1] = np.rint(centred * GRAIN).clip(-(2**15), 2**15 - 1) if is_long else centred
        return kept

    def _sums(self, state: Descent, exposures: Floats, bend_limit: float) -> tuple[Floats, Floats, Floats]:
        """This site's gradient, sizes and curvatures.

        A row weighs less if its features times `exposures` are longer than 1. Its curvatures between the directions
        are clipped to a root mean square of `bend_limit`.
        """
        (gradient_limit, curvature_limit), rows = state.limits(), self.read()
        gradient, curvature = np.zeros_like(state.trial), np.zeros(len(state.trial))
        bends = np.zeros((len(state.directions),) * 2)
        slopes = np.empty((len(state.trial), len(rows.places)))
        stacked = np.concatenate([state.trial, *state.directions])
        for features, read, part in self._chunks(rows):
            scores = _times(stacked, features.T)[:, read].reshape(
                len(bends) + 1, len(state.trial), part.stop - part.start
            )
            loss = state.guard.loss(scores[0], rows.labels[part])
            weights = rows.weights[part] * within(np.sqrt(_times(exposures**2, np.square(features).T))[read], 1)
            slopes[:, part] = loss.gradient * (weights * within(np.linalg.norm(loss.gradient, axis=0), gradient_limit))
            curvature += loss.curvature @ (weights * within(np.linalg.norm(loss.curvature, axis=0), curvature_limit))
            of_chunk = np.zeros((len(slopes), len(features)))
            of_chunk[:, read] = slopes[:, part]
            gradient += _times(of_chunk, features)
            if len(bends):
                of_rows = _bends(state, loss, scores[0], scores[1:], rows.labels[part])
                sent = of_rows[np.triu_indices(len(bends))]
                bends += of_rows @ (weights * within(np.sqrt((sent**2).mean(axis=0)), bend_limit))
        slopes = np.array([np.bincount(self.task.people[rows.places], each) for each in slopes])
        return gradient, np.array([rows.weights.sum(), (slopes**2).sum(), *curvature]), bends


def _times(left: Floats, features: AnyArray) -> Floats:
    """A product in the precision in which the features are kept."""
    return np.asarray(left.astype(features.dtype, copy=False) @ features, np.float64)


def _bends(state: Descent, loss: Loss, scores: Floats, moves: Floats, labels: AnyArray) -> Floats:
    """Each row's curvature between these moves of its scores, as (moves, moves, rows)."""
    bent = loss.curvature * moves
    if len(scores) > 1:
        chances = state.guard.expected(scores).T
        bent = chances * (moves - (chances * moves).sum(axis=1, keepdims=True))
    if isinstance(state.guard, GuardedClasses):  # a row that is far on the wrong side has a slope and no curvature
        bent += MISFIT * (1 - state.doubt) * loss.gradient * (loss.gradient * moves).sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("aor,bor->abr", moves, bent) / state.dispersion)


def null_guard(schema: Schema, target: int) -> GuardedFamily:
    """Give a target's guarded family, at the level at which scores of zero are the null model."""
    kind, described = kind_of(schema), schema.targets[target]
    guard = kind.guarded(described)
    if isinstance(guard, GuardedClasses) and guard.classes > 1:
        level = kind.link(kind.null_model(described.counts)[None])[:, 0]
        return replace(guard, level=np.rint(level * 2**20) / 2**20)  # on which all processors agree
    return guard
