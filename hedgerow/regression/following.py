"""Fits a model, its folds and their baselines in step, so that the labels are summed once and not once for each.

With few labels the noise matters. Folds with sums of their own would need far more of it than the model, or a partner
could average it away, and their scores would then be those of worse models. So every fit but the model *follows* a
*leader*. It sums only how its gradient differs from its leader's, and adds its leader's total back:

- A fold follows the model. Its total bears the model's own noise, and the held-out rows cancel exactly.
- A baseline follows the fold with the same rows. The labels cancel in the difference, which so needs little noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hedgerow.exchange.clipping import within
from hedgerow.exchange.site import Site
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.outcomes.task import Task
from hedgerow.regression.descent import Descent, Totals
from hedgerow.regression.features import Design, agree_layout, agree_spectrum
from hedgerow.regression.gradients import SIZES_SHARE, Regression, Scales
from hedgerow.regression.ridge import Fit, repeats_of
from hedgerow.regression.spectrum import Spectrum
from hedgerow.storage.records import Booleans, Floats, Integers, record

# The variance of the noise on a difference, in that of the model's gradient. A fold's difference singles out its rows.
FOLD_NOISE, BASELINE_NOISE = 0.6, 0.15
HOLD_OUT_SHARE = 0.8  # of the labels, which the only fold learns from

Measured = list[tuple[Totals, GuardedFamily]]  # what `Regression.measure` gives, for each fit


class Source(NamedTuple):
    """What some fits read: a `design` of the rows of a `task`, whose sums go through this `site`."""

    site: Site
    task: Task
    design: Design


class Lead(NamedTuple):
    """A `regression` at the `state` at which it sums."""

    regression: Regression
    state: Descent


@dataclass(frozen=True, kw_only=True)
class Follower(Regression):
    """A regression, in one step, that sums its gradient less a share of its leader's.

    It keeps the same labelled rows as the model, and its features are the first of the model's.

    Attributes
    ----------
    model, leader
        The fit to all the labels, and the fit that this one follows.
    share
        The share of its leader's gradient that it leaves out.
    noise_share
        The variance of the noise on the difference, in that of the model's gradient.
    """

    model: Lead
    leader: Lead
    share: float
    noise_share: float

    @property
    def shared_features(self) -> Integers:
        """The places of its features among its leader's, and among the model's. The intercept is last in each."""
        return np.append(np.arange(self.design.width), -1)

    def repeats_at(self, state: Descent) -> float:
        return max(self.model.regression.repeats * self.model.state.doubt * self.noise_share, 1)

    def scales(self, state: Descent) -> Scales:
        """Give the model's factors on the gradient. The sizes and curvatures keep the noise of a fit by itself."""
        model, of_model = self.model
        led, repeats = model.scales(of_model), self.repeats_at(state)
        features = led.features[self.shared_features]
        as_model = led.gradient[self.shared_features] * math.sqrt(
            repeats / model.repeats_at(of_model) / self.noise_share
        )
        by_length = features * math.sqrt((1 - SIZES_SHARE) * (state.trial.size + len(state.sizes))) / self._limit(state)
        quieter = min(math.sqrt(repeats / super().repeats_at(state)), 1)
        return Scales(features, np.minimum(as_model, by_length), super().scales(state).sizes * quieter, quieter)

    def completed(self, difference: Totals, of_leader: Totals) -> Totals:
        """Add its leader's total back, as that of features with this fit's means."""
        places = self.shared_features
        shift = self.leader.regression.layout.means[places] - self.layout.means
        gradient = of_leader.gradient[:, places] + shift * of_leader.gradient[:, -1:]
        noise = of_leader.gradient_noise[places] + shift**2 * of_leader.gradient_noise[-1]
        return difference._replace(
            gradient=difference.gradient + self.share * gradient,
            gradient_noise=difference.gradient_noise + self.share**2 * noise,
        )

    def slopes(self, regression: Regression, state: Descent) -> Floats:
        """Give a fit's gradient in each labelled row's scores, as (outputs, rows), or 0 where it reads no label."""
        rows = regression.read()
        own = state.guard.loss(regression.scores(state.trial), rows.labels).gradient
        slopes = np.zeros((len(own), len(rows.among_kept)))
        slopes[:, rows.among_kept] = own * rows.weights * within(np.linalg.norm(own, axis=0), state.limits()[0])
        return slopes * self._shortening

    @cached_property
    def _shortening(self) -> Floats:
        """Every fit weighs a long row as the model does. Otherwise that row's label would not cancel."""
        model, of_model = self.model
        return within(model.lengths(model.scales(of_model).features), 1)

    def _limit(self, state: Descent) -> float:
        """A held-out row is never clipped to this, and so cancels exactly."""
        return max(state.limits()[0], self.leader.state.limits()[0])

    def _sums(self, state: Descent, exposures: Floats, bend_limit: float) -> tuple[Floats, Floats, Floats]:
        slopes, rows = self.slopes(self, state) - self.share * self.slopes(*self.leader), self.model.regression.read()
        lengths = np.linalg.norm(slopes, axis=0) * self.lengths(exposures)
        lengths[rows.among_kept] /= rows.weights  # a person's rows share the limit
        _, sizes, bends = super()._sums(state, exposures, bend_limit)
        return self.gradient(slopes * within(lengths, self._limit(state))), sizes, bends


@record
class _States:
    """The states of a convoy's fits, which stop when the model does."""

    states: list[Descent]

    @property
    def done(self) -> bool:
        return self.states[0].done


@dataclass(frozen=True)
class Convoy:
    """One target's `fits`: the model, so many `folds`, and then as many fits of each baseline."""

    fits: Sequence[Fit]
    folds: int

    def at(self, states: Sequence[Descent]) -> "Convoy":
        """Give its fits these states."""
        return Convoy([fit._replace(state=state) for fit, state in zip(self.fits, states, strict=True)], self.folds)

    def descended(self, steps: int) -> "Convoy":
        """Take up to so many further steps."""
        model, start = self.fits[0].regression, _States([fit.state for fit in self.fits])

        def step(last: _States) -> _States:
            fits = self.at(last.states).fits
            return _States(_advanced(fits, _measure([Lead(fit.regression, fit.state) for fit in fits], self.folds)))

        return self.at(model.site.loop(model.design.name, step, start, steps, shared=True).states)


def start_convoys(sources: Sequence[Source], trainings: Sequence[Sequence[Booleans]], steps: int) -> list[Convoy]:
    """Agree each design's covariance and take every fit's first step, in two rounds.

    Parameters
    ----------
    sources
        The model's, and then each baseline's. All have the same labelled rows, and a baseline's features are the
        first of the model's.
    trainings
        For each source, the masks of its fits. The model's first has every row, and the others are the folds'.
    steps
        The most gradients that a fit may sum.

    Returns
    -------
    list of Convoy
        One for each target.
    """
    site, schema, folds = sources[0].site, sources[0].task.schema, len(trainings[0]) - 1
    of_model, of_fold, *_ = repeats_of(schema, steps, folds + 1)
    agreed = site.together(*(partial(site.shared, agree_layout, *source) for source in sources))
    masks = [(place, mask) for place, own in enumerate(trainings) for mask in own]

    def starts(target: int) -> list[Lead]:
        regressions = (
            Regression(*sources[place], agreed[place][0], target, mask, of_fold if number else of_model)
            for number, (place, mask) in enumerate(masks)
        )
        return [Lead(each, each.start()) for each in regressions]

    by_target = [starts(target) for target in range(len(schema.targets))]

    def first_steps() -> tuple[list[Spectrum], list[list[Descent]]]:
        found = site.together(
            *(partial(site.shared, agree_spectrum, *source, *own) for source, own in zip(sources, agreed, strict=True)),
            *(partial(_measure, leads, folds) for leads in by_target),
        )
        spectra, measured = found[: len(sources)], found[len(sources) :]
        return spectra, [_advanced(fits(own, spectra), sums) for own, sums in zip(by_target, measured, strict=True)]

    def fits(leads: list[Lead], spectra: list[Spectrum]) -> list[Fit]:
        return [Fit(each, spectra[place], state) for (each, state), (place, _) in zip(leads, masks, strict=True)]

    spectra, states = site.shared(first_steps)
    return [Convoy(fits(leads, spectra), folds).at(own) for leads, own in zip(by_target, states, strict=True)]


def _advanced(fits: Sequence[Fit], measured: Measured) -> list[Descent]:
    return [
        replace(regression.advance(state, totals, spectrum), guard=guard)
        for (regression, spectrum, state), (totals, guard) in zip(fits, measured, strict=True)
    ]


def _measure(leads: Sequence[Lead], folds: int) -> Measured:
    """Sum one step of a convoy's fits, in one round."""
    model, share = leads[0], 1 - 1 / folds if folds > 1 else HOLD_OUT_SHARE
    leaders = [0] * folds + [1 + number % folds for number in range(len(leads) - 1 - folds)]
    followers = [
        Follower(
            **{each.name: getattr(regression, each.name) for each in fields(Regression)},
            model=model,
            leader=leads[leader],
            share=1 if leader else share,
            noise_share=BASELINE_NOISE if leader else FOLD_NOISE,
        )
        for (regression, _), leader in zip(leads[1:], leaders, strict=True)
    ]
    summing = zip([model.regression, *followers], leads, strict=True)
    found = model.regression.site.together(*(partial(each.measure, lead.state) for each, lead in summing))
    for number, (follower, leader) in enumerate(zip(followers, leaders, strict=True), start=1):
        difference, guard = found[number]
        found[number] = follower.completed(difference, found[leader][0]), guard
    return found
