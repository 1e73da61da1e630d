"""The search for features: small fits, one exchange each, that learn which columns matter and grow rules."""

from functools import partial

import numpy as np

from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features, Focus, draw_features
from hedgerow.models.rvfl.fit_rows import Problem
from hedgerow.models.rvfl.plan import FINAL_POOL, POOL
from hedgerow.models.rvfl.relevance import focus_of, judge
from hedgerow.models.rvfl.ridge import Sums
from hedgerow.models.rvfl.rules import NO_RULES, Trial, next_generation, plan_trial
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import Floats, Integers, Singles, record

# A kept rule's promise rises by this many times the mean.
KEPT_BONUS = 5


@record
class Guess:
    """The latest small fit, whose residuals the rules are grown on."""

    features: Features
    scores: Layer


@record
class Search:
    """What the next round tries. After the last, `features` are the classifier's own."""

    round: int
    features: Features
    trial: Trial | None
    guess: Guess | None


def search(problem: Problem, backbone: Backbone) -> Features:
    """The classifier's features."""
    start = problem.site.shared(_start, problem)
    step = partial(_step, problem, backbone)
    return problem.site.loop("feature search", step, start, problem.plan.search_rounds, shared=True).features


def _start(problem: Problem) -> Search:
    return _propose(problem, 0, Focus.even(problem.inputs), NO_RULES, np.zeros(0), None)


def _propose(
    problem: Problem, number: int, focus: Focus, rules: Singles, promise: Floats, guess: Guess | None
) -> Search:
    inputs, plan, draws = problem.inputs, problem.plan, problem.draws / number
    if number == plan.search_rounds:
        return Search(number, draw_features(inputs, plan.features, focus, rules, draws, waves=True), None, None)
    features = draw_features(inputs, plan.search_features, focus, rules, draws, waves=False)
    trial = plan_trial(inputs, rules, promise, focus.importance, sum(plan.classes), draws / "trial")
    return Search(number, features, trial, guess)


def _step(problem: Problem, backbone: Backbone, state: Search) -> Search:
    features, trial, draws = state.features, state.trial, problem.draws / state.round
    assert trial is not None
    own_term = partial(_own_term, problem, backbone, features, trial, state.guess)
    sums, tally, groups = problem.site.sum(problem.moments("feature search"), own_term)
    moments = sums.centred(problem.plan.classes)
    judgement = judge(problem.inputs, backbone, features, moments, moments.rows / max(groups, 1), draws)
    weights = np.zeros_like(moments.cross)
    weights[judgement.kept] = judgement.fit.weights
    promise = judgement.promise.copy()
    promise[judgement.kept_rules] += KEPT_BONUS * promise.sum() / max(len(promise), 1)
    pool = FINAL_POOL if state.round + 1 == problem.plan.search_rounds else POOL
    children = trial.children(tally, moments.rows, draws / "children")
    rules, promise = next_generation(features.rules, promise, *children, pool, draws / "pool")
    guess = Guess(features, Layer.of(weights.T, moments.shares - moments.means @ weights))
    focus = focus_of(problem.inputs, backbone, features, moments, weights)
    return _propose(problem, state.round + 1, focus, rules, promise, guess)


def _own_term(
    problem: Problem, backbone: Backbone, features: Features, trial: Trial, guess: Guess | None
) -> tuple[Sums, Floats, int]:
    def residuals(inputs: Singles, labels: Integers) -> Floats:
        if guess is None:
            return problem.one_hot(labels)
        scores = guess.scores(guess.features(backbone, inputs)).T
        return problem.wanted(labels, scores) - scores

    rows = problem.sampled()
    tally = add_up(trial.tally(inputs, residuals(inputs, labels)) for inputs, labels in problem.chunks(rows))
    return problem.sums(backbone, features, rows), tally, problem.count_groups(rows)
