"""Ridge regression across the sites on any features, under any family, from noisy sums of clipped rows.

It is the solver of the default method's network, of the linear baseline, and of any head that is linear in features.
`features.py` has the sums that read no label, `gradients.py` those that do, and `descent.py` the mathematics of a step.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hedgerow.data.encoding import Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedFamily, GuardedNumbers, GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.descent import RECENT_STEPS, Descent
from hedgerow.regression.features import Design, agree_layout, agree_spectrum
from hedgerow.regression.gradients import RATE_STEPS, Regression
from hedgerow.regression.intervals import LeftOutRows, Readout, fit_intervals, numbers_sent
from hedgerow.regression.spectrum import Spectrum
from hedgerow.storage.records import Booleans, Floats, record

NUMBER_BYTES = 8
BENDS = (RECENT_STEPS + 2) * (RECENT_STEPS + 3) // 2  # the curvatures between a step's directions
# All the folds together say no more of a label than the model's own fit does. Their differences isolate a fold, so even
# a single one gets this times the model's noise variance.
FOLD_SHARE, LEAST_FOLD_REPEATS = 0.8, 2.0
# A rare outcome stands out most, and the folds are not published. So they get up to so many times that variance, if the
# informative labels are few and under half of all. Elsewhere it would make the scores too gloomy.
INFORMATIVE_FOR_FOLDS, MOST_FOLD_CAUTION = 400, 3


@record(stored="LinearScore")
class LinearScore:
    """One target's scores, which are linear in some features.

    Attributes
    ----------
    weights
        One for each feature, and then the intercept. More than two classes have a column of them each.
    readout
        Turns the scores into predictions.
    sums, converged
        How many sums the fit took, and whether it converged in them.
    """

    weights: Floats
    readout: Readout
    sums: int
    converged: bool

    def scores(self, features: Floats) -> Floats:
        """Give the scores of features of shape (rows, features), as (outputs, rows)."""
        return np.atleast_2d((features @ self.weights[:-1] + self.weights[-1]).T)


class Fit(NamedTuple):
    """One regression at one site, with its features' spectrum and the state that it has reached."""

    regression: Regression
    spectrum: Spectrum
    state: Descent

    def descended(self, steps: int) -> "Fit":
        """Take up to so many further steps."""
        return self._replace(state=self.regression.descend(self.state, self.spectrum, steps))


def fit_ridge(
    site: Site,
    task: Task,
    trainings: Sequence[Booleans],
    design: Design,
    steps: int,
    with_intervals: bool = True,
) -> list[tuple[LinearScore, ...]]:
    """Fit each target's scores, linear in some features, across the sites.

    Parameters
    ----------
    site, task
        This site, and its rows.
    trainings
        For each fit, the mask of the rows whose labels it may use.
    design
        The features.
    steps
        The most gradients that a fit may sum.
    with_intervals
        Whether the first fit is a model to keep. A number or a count then gets prediction intervals in every fit.

    Returns
    -------
    list of tuple of LinearScore
        For each mask, the scores of each target. They are the same at every site.
    """
    repeats = repeats_of(task.schema, steps, len(trainings), with_intervals)

    def finish(fit: Fit) -> LinearScore:
        return read_out(fit.descended(steps - 1), with_intervals)

    starts = start_fits(site, task, design, trainings, repeats)
    fitted = site.together(*(partial(site.shared, finish, fit) for fit in starts))
    starts[0].regression.release_features()
    targets = len(task.schema.targets)
    return [tuple(fitted[first : first + targets]) for first in range(0, len(fitted), targets)]


def repeats_of(schema: Schema, steps: int, fits: int, first_is_kept: bool = True) -> list[float]:
    """Count, for each fit, the run's sums that say nearly the same of a label as each of its own."""
    folds, caution = fits - first_is_kept, 1.0
    for target in schema.targets:
        rarity = min(INFORMATIVE_FOR_FOLDS, target.labelled / 2) / max(kind_of(schema).informative(target), 1)
        caution = max(caution, min(rarity, MOST_FOLD_CAUTION))
    return [steps] * first_is_kept + [steps * max(FOLD_SHARE * folds, LEAST_FOLD_REPEATS) * caution] * folds


def start_fits(
    site: Site,
    task: Task,
    design: Design,
    trainings: Sequence[Booleans],
    repeats: Sequence[float],
    earlier: Sequence[Descent] = (),
) -> list[Fit]:
    """Agree the features' covariance and take every fit's first step, in two rounds.

    It gives a fit for each mask and target, with the targets innermost. They start from the null model, with the
    penalties of any `earlier` states.
    """
    layout, people = site.shared(agree_layout, site, task, design)
    regressions = [
        Regression(site, task, design, layout, target, training, own)
        for training, own in zip(trainings, repeats, strict=True)
        for target in range(len(task.schema.targets))
    ]

    def first_steps() -> tuple[Spectrum, list[Descent]]:
        starts = [(each, each.start()) for each in regressions]
        if earlier:
            starts = [(each, own.with_penalties_of(other)) for (each, own), other in zip(starts, earlier, strict=True)]
        spectrum, *totals = site.together(
            partial(site.shared, agree_spectrum, site, task, design, layout, people),
            *(partial(each.totals, start) for each, start in starts),
        )
        return spectrum, [each.advance(start, own, spectrum) for (each, start), own in zip(starts, totals, strict=True)]

    spectrum, states = site.shared(first_steps)
    return [Fit(each, spectrum, state) for each, state in zip(regressions, states, strict=True)]


def read_out(fit: Fit, with_intervals: bool = True) -> LinearScore:
    """Finish a fit that held no row out. Its intervals come from about the scores that rows would have if left out."""
    regression, spectrum, state = fit
    guard = regression.refit_rates(state.guard, partial(regression.scores, state.weights))

    def left_out() -> Iterator[LeftOutRows]:
        return left_out_rows(regression, regression.left_out_scores(state, spectrum))

    readout = fit_readout(regression, state, guard, left_out) if with_intervals else Readout(guard, None)
    return linear_score(regression, state, readout)


def left_out_rows(regression: Regression, scores: Floats) -> Iterator[LeftOutRows]:
    """Give the rows that a regression reads, with their left-out scores, as the intervals take them."""
    task, read = regression.task, regression.read()
    weights = read.weights * task.may_hold_out[read.places]
    for part, rows in task.rows[read.places].chunks():
        yield LeftOutRows(standardise(task.schema, rows).T, scores[part], read.labels[part], weights[part])


def fit_readout(
    regression: Regression, state: Descent, guard: GuardedFamily, left_out: Callable[[], Iterator[LeftOutRows]]
) -> Readout:
    """Add prediction intervals to a number or a count, in two sums. Any other outcome takes none."""
    if not isinstance(guard, GuardedQuantity):
        return Readout(guard, None)
    if isinstance(guard, GuardedNumbers):
        guard = replace(guard, deviation=state.dispersion**0.5)
    return Readout(guard, fit_intervals(regression.site, regression.task.schema, guard, left_out))


def linear_score(regression: Regression, state: Descent, readout: Readout, factor: float = 1.0) -> LinearScore:
    """Give a finished regression's weights, times a factor, as those of features that are not centred."""
    weights = factor * state.weights
    weights[:, -1] -= weights @ regression.layout.means
    return LinearScore(weights[0] if len(weights) == 1 else weights.T, readout, state.steps, state.converged)


def predict_scores(
    schema: Schema, rows: Rows, scores: Sequence[LinearScore], features: Callable[[Rows], Floats] | None = None
) -> list[Floats]:
    """Predict each target from its scores, which read the rows' `features` or else their standardised inputs."""
    results = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
    for place, chunk in rows.chunks():
        inputs = standardise(schema, chunk)
        read = inputs if features is None else features(chunk)
        for result, score in zip(results, scores, strict=True):
            result[place] = score.readout(schema, inputs.T, score.scores(read))
    return results


def cost_of_ridge(schema: Schema, width: int, fits: int, steps: int, with_intervals: bool = True) -> Cost:
    """Forecast the most that `fit_ridge` takes for so many features and fits."""
    kind = kind_of(schema)
    guards = [kind.guarded(target) for target in schema.targets]
    step = fits * sum(guard.outputs * (width + 2) + 2 + BENDS for guard in guards)
    messages = [2 * width + 1, width * (width + 1) // 2 + step, *[step] * (steps - 1)]
    rates = fits * sum(2 * guard.rates for guard in guards)
    if rates:
        for number in RATE_STEPS:  # a step's message follows those of the means and of the earlier steps
            if number < steps:
                messages[1 + number] += rates
        messages.append(rates)
    if with_intervals and any(guard.has_intervals for guard in guards):
        messages += [fits * len(guards) * numbers for numbers in numbers_sent(schema)]
    return Cost(len(messages), NUMBER_BYTES * sum(messages), NUMBER_BYTES * max(messages))
