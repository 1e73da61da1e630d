"""The search: small fits, one exchange each, that size the model, weight the columns and grow rules.

The first is linear. Each later one is a Newton step from the one before, on features drawn afresh.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.models.rvfl import likelihood
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features, FeatureSubset, Focus, draw_waves
from hedgerow.models.rvfl.fit.floors import (
    allowed_splits,
    floored_steps,
    rare_inputs,
    split_unit_counts,
    thin_in_sample,
)
from hedgerow.models.rvfl.fit.rows import TargetFit
from hedgerow.models.rvfl.likelihood import Working
from hedgerow.models.rvfl.plan import CANDIDATES, PARENTS, classes_and_minority, rounds_for
from hedgerow.models.rvfl.relevance import additive_error, focus_of, judge
from hedgerow.models.rvfl.ridge import GramSums, Moments
from hedgerow.models.rvfl.rules import NO_RULES, Trial, next_generation, plan_trial
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.families import output_count
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.storage.records import AnyArray, Floats, Integers, Singles, record

# A kept rule's promise rises by this many times the mean.
KEPT_BONUS = 5
FIRST_GROWTH, FIRST_SCARCE_GROWTH = 0.6, 0.1
# The model grows to its most if interactions remove this share of the error, in a fit that explains half the variance.
FULL_GAIN = 0.09
# A fit has learned some of its rows' noise, so the next step starts from it only by a share that grows with the labels.
LEAST_TRUST, HALF_TRUST_LABELS = 0.2, 60
# With scarce labels, the search ends early below this growth, unless it has kept a rule or found a candidate with a
# clear chi-squared statistic.
STALLED_GROWTH, CLEAR_SURPRISE = 0.3, 25.0
FIRST_REACH = 3.0
LEAST_WEIGHT = 0.1  # of the mean


@record
class Guess:
    """The latest small fit, at whose scores the next is linearised. It moves them from `null` by at most `reach`.

    `variance` is the mean of a row's squared residuals at `null`.
    """

    features: Features
    scores: Layer
    null: Floats
    trust: float
    reach: float | None
    least_weight: float
    variance: float
    family: GuardedFamily

    def __call__(self, bare: Backbone, inputs: Singles) -> Floats:
        moves = self.scores(self.features(bare, inputs)) - self.null[:, None]
        if self.reach is not None:
            moves = self.reach * np.tanh(moves / self.reach)
        return np.asarray(self.null[:, None] + self.trust * moves)

    def bolder(self, share: float) -> "Guess":
        """With this share of its caution dropped."""
        trust, reach = self.trust + share * (1 - self.trust), self.reach and self.reach * (1 + 2 * share)
        return replace(self, trust=trust, reach=reach, least_weight=(1 - share) * self.least_weight)

    def working(self, scores: Floats, labels: AnyArray) -> Working:
        """The least-squares problem of a Newton step from these scores."""
        return likelihood.linearise(self.family, scores, labels, self.least_weight, likelihood.step_lengths(self.null))

    def linearise(self, bare: Backbone, inputs: Singles, labels: AnyArray) -> Working:
        """The least-squares problem of a Newton step from its own scores for these rows."""
        return self.working(self(bare, inputs), labels)


@record
class FeatureSearch:
    """What the next round sums. `growth`, from 0 to 1, is how far features have paid.

    Once it is `done`, `features` are the full model's. The small fits leave out the `rare` inputs.
    """

    round: int
    features: Features
    trial: Trial | None
    guess: Guess | None
    growth: float
    steps: tuple[Singles, Singles]
    done: bool
    rare: Integers


@record
class _SearchSums:
    """The small fit's sums, the trial's tally, the rows that it does not count, and the family's tally."""

    sums: GramSums
    tally: Floats
    unit_counts: list[Floats]
    groups: int
    rest: Floats
    inputs: Floats  # where the search samples, its first round has each input's unweighted sum and sum of squares


def search(problem: TargetFit, bare: Backbone) -> FeatureSearch:
    """Runs the small fits of one target, at one exchange each, and returns the state after the last."""
    site, plan = problem.site, problem.plan

    def start() -> FeatureSearch:
        even, growth = Focus.even(problem.inputs), FIRST_SCARCE_GROWTH if plan.scarce else FIRST_GROWTH
        linear = Features.of(draw_waves(problem.inputs, 0, even, problem.draws))
        trial = _plan_trial(problem, 0, NO_RULES, np.zeros(0), even, growth)
        return FeatureSearch(
            0, linear, trial, None, growth, (NO_RULES, NO_RULES), False, np.flatnonzero(rare_inputs(problem))
        )

    step = partial(_step, problem, bare)
    return site.loop("feature search", step, site.shared(start), max(plan.search_rounds.most, 1), shared=True)


def _plan_trial(
    problem: TargetFit, number: int, rules: Singles, promise: Floats, focus: Focus, growth: float
) -> Trial | None:
    if not problem.plan.rules.most:
        return None
    size, outputs = (PARENTS.at(growth), CANDIDATES.at(growth)), output_count(problem.plan.classes)
    return plan_trial(problem.inputs, rules, promise, focus.importance, size, outputs, problem.draws / number / "trial")


def _step(problem: TargetFit, bare: Backbone, state: FeatureSearch) -> FeatureSearch:
    site, plan, inputs, draws = problem.site, problem.plan, problem.inputs, problem.draws / state.round
    design = FeatureSubset(bare, state.features, np.delete(np.arange(len(state.features.kinds(bare))), state.rare))
    totals, *steps = site.together(
        lambda: site.sum(problem.moments("feature search"), partial(_own_term, problem, design, state)),
        lambda: state.steps[0] if state.round else floored_steps(problem, plan.search_steps, sampled=True),
        lambda: state.steps[1] if state.round else floored_steps(problem, plan.steps),
    )
    rare = state.rare
    if state.guess is None and plan.sample < 1:
        rare = np.flatnonzero(thin_in_sample(problem, rare_inputs(problem), totals.inputs / max(totals.sums.rows, 1)))
        totals = replace(totals, sums=totals.sums.scaled(plan.sample))
    moments, family = moments_of(problem, totals.sums), (state.guess or problem).family
    if state.guess is not None:
        null, variance = state.guess.null, state.guess.variance
    elif not problem.has_classes:
        null, variance = np.zeros(1), max(totals.sums.residuals / moments.rows, 1e-9)
    else:  # the indicators, over the null model's curvature, are its Newton step
        null, weight = likelihood.null_model(totals.sums.cross[-1], totals.sums.rows)
        moments, variance = moments.rescaled(null, weight), likelihood.null_variance(null)
    group_size = moments.rows / max(totals.groups, 1)
    judgement = judge(inputs, design, moments, group_size, state.growth, draws)
    weights = np.zeros_like(moments.cross)
    weights[judgement.kept] = judgement.fit.weights

    minority_rows = _minority_share(problem, null) * moments.rows / plan.sample
    growth, minority = state.growth, minority_rows / max(group_size, 1)
    if state.guess is not None:
        gain = max(1 - judgement.error / additive_error(inputs, design, moments), 0)
        explained = 1 - totals.sums.residuals / (moments.rows * variance)
        if family.is_linear:  # what it would explain of the two halves of a normal label
            explained = float(np.arcsin(max(explained, 0)) / (np.pi / 2))
        growth = min(gain / FULL_GAIN * (2 * max(explained, gain, 0.25 * (state.round == 1))) ** 2, 1)
    trust = LEAST_TRUST + (1 - LEAST_TRUST) * minority / (minority + HALF_TRUST_LABELS)
    scores = Layer.of(design.widened(weights).T, moments.centre - moments.means @ weights)
    reach = FIRST_REACH if state.guess is None else None
    family = family.advanced(totals.rest[0], judgement.fit.noise)
    guess = Guess(state.features, scores, null, trust, reach, LEAST_WEIGHT * moments.weight, variance, family)
    if family.is_linear:  # its steps are exact, and cannot overshoot
        guess = replace(guess, trust=1.0, reach=None, least_weight=0.0)
    elif not problem.has_classes:  # nor can a fit that leaves next to no noise have learned much of it
        guess = guess.bolder(max(1 - judgement.error / moments.spread, 0) ** 4)

    focus, rules, promise = Focus.even(inputs), NO_RULES, judgement.promise.copy()
    found_rule = len(judgement.kept_rules) > 0
    if plan.search_rounds.most:
        focus = focus_of(inputs, design, moments, weights, minority / (minority + HALF_TRUST_LABELS))
    if state.trial is not None:
        promise[judgement.kept_rules] += KEPT_BONUS * promise.sum() / max(len(promise), 1)
        allowed = allowed_splits(problem, totals.tally, totals.unit_counts)
        children = state.trial.children(totals.tally, allowed, moments.rows, draws / "children")
        found_rule |= bool(children[1].max(initial=0) > CLEAR_SURPRISE * group_size)
        rules, promise = next_generation(
            state.features.rules, promise, *children, plan.rules.at(growth), draws / "pool"
        )
    number = state.round + 1
    last = number >= min(max(rounds_for(minority_rows), plan.search_rounds.least), plan.search_rounds.most)
    if plan.scarce and number >= max(2, plan.search_rounds.least) and growth < STALLED_GROWTH and not found_rule:
        last, growth = True, 0.0
    waves = draw_waves(inputs, (plan.waves if last else plan.search_waves).at(growth), focus, problem.draws / number)
    trial = None if last else _plan_trial(problem, number, rules, promise, focus, growth)
    return FeatureSearch(number, Features.of(waves, steps[last], rules), trial, guess, growth, tuple(steps), last, rare)


def moments_of(problem: TargetFit, sums: GramSums) -> Moments:
    """Centres the network's sums, and notes whether the responses' noise is known or must be estimated."""
    return replace(sums.moments(), known_noise=problem.family.noise.is_known)


def _minority_share(problem: TargetFit, null: Floats) -> float:
    """The share of the labels that the model's size follows. Classes are counted in this fit's own rows."""
    if problem.has_classes:
        return likelihood.minority_share(null)
    schema, target = problem.task.schema, problem.plan.target
    return classes_and_minority(schema, target)[1] / max(schema.targets[target].labelled, 1)


def _own_term(problem: TargetFit, design: FeatureSubset, state: FeatureSearch) -> _SearchSums:
    family = (state.guess or problem).family

    def linearise(inputs: Singles, labels: AnyArray) -> tuple[Floats, Working]:
        if state.guess is not None:
            scores = state.guess(design.backbone, inputs)
            return scores, state.guess.working(scores, labels)
        scores = np.zeros((1, len(labels)))
        if problem.has_classes:  # the null model is not known until this sum has counted the fit's own classes
            return scores, likelihood.unweighted(likelihood.indicators(labels, problem.plan.classes))
        first = likelihood.linearise(family, family.start(labels)[None], labels)
        return scores, replace(first, residuals=likelihood.linearise(family, scores, labels).residuals)

    def term(inputs: Singles, labels: AnyArray) -> tuple[list[GramSums], Floats, Floats]:
        scores, working = linearise(inputs, labels)
        residuals = _coarse(working.residuals) if family.has_intervals else working.residuals
        tally = np.zeros(0) if state.trial is None else state.trial.tally(inputs, residuals)
        rest = np.zeros((1, 0)) if problem.has_classes else family.tally(scores, labels)
        return [] if whole else [GramSums.over([(design(inputs), working)])], tally, rest

    def every_row() -> Iterator[tuple[Floats, Working]]:
        for inputs, labels in problem.chunks(problem.labelled()):
            values = design(inputs)
            plain[:] += values.sum(axis=1), np.einsum("ij,ij->i", values, values)
            yield values, linearise(inputs, labels)[1]

    # The first fit reads every row, since only the whole is known to keep the floor. It shows what a sample can.
    rows, whole = problem.sampled(), state.guess is None and problem.plan.sample < 1
    sums, tally, rest = add_up(term(*chunk) for chunk in problem.chunks(rows))
    unit_counts = [] if state.trial is None else split_unit_counts(problem, state.trial)
    plain = np.zeros((2, len(design.read) * whole))
    total = GramSums.over(every_row()) if whole else sums[0]
    return _SearchSums(total, tally, unit_counts, problem.count_groups(rows), rest, plain)


def _coarse(residuals: Floats) -> Floats:
    """To the nearest power of two. A candidate rule may cover one row, whose residual would give its label."""
    return np.asarray(np.sign(residuals) * np.exp2(np.round(np.log2(np.abs(residuals) + 1e-30))))
