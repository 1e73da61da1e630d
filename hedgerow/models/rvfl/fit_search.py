"""The search for features: small fits, one exchange each, that learn which columns matter and grow rules."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features, Focus, draw_features, draw_waves
from hedgerow.models.rvfl.fit_floors import allowed_splits, count_features, count_splits, floored, too_rare_to_sample
from hedgerow.models.rvfl.fit_rows import Problem
from hedgerow.models.rvfl.relevance import focus_of, judge
from hedgerow.models.rvfl.ridge import Sums
from hedgerow.models.rvfl.rules import Trial, next_generation, plan_trial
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
    """What the next round tries. It sums `features`, and counts the holders of those that are `coming`.

    After the last round, `features` are the classifier's own.
    """

    round: int
    features: Features
    coming: Features | None
    trial: Trial | None
    guess: Guess | None


def search(problem: Problem, backbone: Backbone) -> Features:
    """The classifier's features."""
    site, plan, even = problem.site, problem.plan, Focus.even(problem.inputs)
    if not plan.search_rounds:
        drawn = site.shared(_draw, problem, 0, even)
        if not plan.features:
            return drawn
        release = Release("holders of the random features", "counts")
        return floored(problem, drawn, site.sum(release, lambda: count_features(problem, drawn)))

    def start() -> Search:
        nothing = draw_features(problem.inputs, 0, even, problem.draws, waves=False)
        return _propose(problem, 0, even, nothing, np.zeros(0), None)

    step = partial(_step, problem, backbone)
    return site.loop("feature search", step, site.shared(start), plan.search_rounds, shared=True).features


def _draw(problem: Problem, number: int, focus: Focus) -> Features:
    last = number == problem.plan.search_rounds
    count = problem.plan.features if last else problem.plan.search_features
    return draw_features(problem.inputs, count, focus, problem.draws / number, waves=last)


def _propose(
    problem: Problem, number: int, focus: Focus, features: Features, promise: Floats, guess: Guess | None
) -> Search:
    inputs, plan, draws = problem.inputs, problem.plan, problem.draws / number
    if number == plan.search_rounds:  # waves need no count, so they can follow the latest focus
        return Search(
            number, replace(features, waves=draw_waves(inputs, len(features.waves), focus, draws)), None, None, None
        )
    trial = plan_trial(inputs, features.rules, promise, focus.importance, sum(plan.classes), draws / "trial")
    return Search(number, features, _draw(problem, number + 1, focus), trial, guess)


def _step(problem: Problem, backbone: Backbone, state: Search) -> Search:
    features, coming, trial, plan = state.features, state.coming, state.trial, problem.plan
    assert coming is not None and trial is not None
    (sums, tally, groups, splits), holders = problem.site.together(
        lambda: problem.site.sum(
            problem.moments("feature search"), partial(_own_term, problem, backbone, state, trial)
        ),
        lambda: problem.site.sum(Release("feature search", "counts"), lambda: count_features(problem, coming)),
    )
    moments, draws = sums.centred(plan.classes), problem.draws / state.round
    judgement = judge(problem.inputs, backbone, features, moments, moments.rows / max(groups, 1), draws)
    weights = np.zeros_like(moments.cross)
    weights[judgement.kept] = judgement.fit.weights
    promise = judgement.promise.copy()
    promise[judgement.kept_rules] += KEPT_BONUS * promise.sum() / max(len(promise), 1)
    pool = plan.final_pool if state.round + 1 == plan.search_rounds else plan.pool
    children = trial.children(tally, allowed_splits(problem, tally, splits), moments.rows, draws / "children")
    rules, promise = next_generation(features.rules, promise, *children, pool, draws / "pool")
    guess = Guess(features, Layer.of(weights.T, moments.shares - moments.means @ weights))
    focus = focus_of(problem.inputs, backbone, features, moments, weights)
    return _propose(
        problem, state.round + 1, focus, replace(floored(problem, coming, holders), rules=rules), promise, guess
    )


def _own_term(
    problem: Problem, backbone: Backbone, state: Search, trial: Trial
) -> tuple[Sums, Floats, int, list[Floats]]:
    def residuals(inputs: Singles, labels: Integers) -> Floats:
        if (guess := state.guess) is None:
            return problem.one_hot(labels)
        scores = guess.scores(guess.features(backbone, inputs)).T
        return problem.wanted(labels, scores) - scores

    rows = problem.sampled()
    tally = add_up(trial.tally(inputs, residuals(inputs, labels)) for inputs, labels in problem.chunks(rows))
    sums = problem.sums(backbone, state.features, rows, too_rare_to_sample(problem))
    return sums, tally, problem.count_groups(rows), count_splits(problem, trial)
