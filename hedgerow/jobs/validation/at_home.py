"""Fits the two models that a site chooses between: the joint one adapted to it, and what it could fit alone.

They are fitted at the site, in no round. Only their scores on its held-out rows leave it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.baselines import count_labels, defaults_of, null_predictions
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scored_rows import PredictRows, ScoredRows
from hedgerow.models.adaptation import Adaptation, AdaptationData, inputs_of
from hedgerow.models.base import Predict, learner_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings, method_named
from hedgerow.storage.records import AnyArray, Floats

# A site with fewer labels than the first never fits the local baseline method, and one with the second always does.
FEW_LABELS, MANY_LABELS = 40, 1000


def has_local_baseline(site: Site, settings: Settings) -> bool:
    """Say whether there are sites to join, and a method by which each could predict this outcome alone."""
    local_method = method_named(method_named(settings.method).local_baseline)
    return site.count > 1 and settings.outcome in local_method.outcomes


@dataclass(frozen=True)
class _Fold:
    """What the labels outside one fold give. `frequencies` and `average` are each target's constant prediction."""

    adapted: Adaptation
    linear: Adaptation
    frequencies: list[Floats]
    average: list[Floats]

    @classmethod
    def fitted(cls, data: AdaptationData, counts: list[AnyArray], joint: Predict, network: list[Floats]) -> "_Fold":
        frequencies = [kind_of(data.schema).null_model(own) for own in counts]
        if not len(data.rows):
            unchanged = data.fit([])
            return cls(unchanged, unchanged, frequencies, network)
        joint_values = joint(data.rows)
        adapted = data.fit(joint_values, network)
        average = [values.mean(axis=0) for values in adapted.correct(joint_values, data.inputs)]
        linear = data.fit(null_predictions(frequencies, data.rows))  # a correction of a constant is a linear model
        return cls(adapted, linear, frequencies, average)


def fit_at_home(
    site: Site,
    scored: ScoredRows,
    settings: Settings,
    local: Folds,
    models: Sequence[Predict],
    network: list[Floats],
) -> dict[str, PredictRows]:
    """Fit a site's own models in each of its folds.

    Parameters
    ----------
    site, scored, settings
        This site, the rows that it scores, and the run's settings.
    local
        The folds of the site's own models.
    models, network
        The joint model of each of those folds, and the network's null prediction.

    Returns
    -------
    dict
        Held-out predictions by name. `adapted` is the joint model with the site's effects, and `own` the site alone.
        `frequencies` is the site's own null model, and `average` the adapted model's mean prediction there.
    """
    task, schema = scored.task, scored.task.schema
    used = np.unique(local.of_rows[scored.rows]).tolist()
    folds = {
        fold: _Fold.fitted(
            AdaptationData.of(task, rows), count_labels(task, rows & task.may_hold_out), models[fold], network
        )
        for fold, rows in enumerate(local.trainings)
        if fold in used
    }

    def held_out(predictors: dict[int, Predict]) -> PredictRows:
        return local.held_out(task, [predictors.get(fold, models[fold]) for fold in range(local.count)])

    frequencies: dict[int, Predict] = {at: partial(null_predictions, each.frequencies) for at, each in folds.items()}
    own = held_out({at: partial(each.linear.predict, schema, frequencies[at]) for at, each in folds.items()})
    if folds and _deserves_method(task, folds[used[0]]):
        own = _better_of(scored, own, held_out(_fit_method(site, task, settings, local, used)))
    return {
        "adapted": held_out({at: partial(each.adapted.predict, schema, models[at]) for at, each in folds.items()}),
        "own": own,
        "frequencies": held_out(frequencies),
        "average": held_out({at: partial(null_predictions, each.average) for at, each in folds.items()}),
    }


def _deserves_method(task: Task, fold: _Fold) -> bool:
    """Say whether the local baseline method, which is costly, might do better here than the linear model."""
    schema, labelled = task.schema, np.asarray(task.known.any(axis=1))
    labels, known = task.labels[labelled], task.known[labelled]
    given = [labels[known[:, place], place] for place in range(len(schema.targets))]
    if all((truth == truth[:1]).all() for truth in given):  # there is nothing to learn
        return False
    has_inputs = inputs_of(schema, task.rows[:1]).shape[1] > 0
    has_linear_model = any(fold.linear.effects) and has_inputs
    if not has_linear_model or len(labels) >= MANY_LABELS:
        return True
    if len(labels) < FEW_LABELS:
        return False
    rows = task.rows[labelled]
    inputs = inputs_of(schema, rows)
    answers = fold.linear.correct(null_predictions(fold.frequencies, rows), inputs)
    return any(
        len(truth) >= FEW_LABELS and kind_of(schema).worth_more(values[own], inputs[own], truth)
        for values, truth, own in zip(answers, given, known.T, strict=True)
    )


def _fit_method(site: Site, task: Task, settings: Settings, local: Folds, used: list[int]) -> dict[int, Predict]:
    """Fit the local baseline method. The site's own counts keep the size of its model in proportion to its rows."""
    method, trainings = method_named(settings.method).local_baseline, local.trainings
    alone = replace(task, schema=_own_schema(task))
    fitted = learner_of(method).fit(
        Site.alone(site.name), alone, defaults_of(method, settings), [trainings[fold] for fold in used]
    )
    return {fold: partial(predictor.predict, alone.schema) for fold, predictor in zip(used, fitted, strict=True)}


def _own_schema(task: Task) -> Schema:
    counts = count_labels(task, np.ones(len(task.rows), dtype=bool))
    targets = tuple(replace(target, counts=own) for target, own in zip(task.schema.targets, counts, strict=True))
    return replace(task.schema, rows=len(task.rows), targets=targets, floor=1, most_features=None)


def _better_of(scored: ScoredRows, *models: PredictRows) -> PredictRows:
    """Choose for each target the model that scores better. Hindsight can only favour the site alone."""
    kind = kind_of(scored.task.schema)
    score, smallest_gain = next(iter(kind.deciding.items()))

    def merits(model: PredictRows) -> list[float]:
        answers = scored.predict(model)
        terms = [kind.scorer.unbounded(scored.predictions(answers, place)) for place in range(len(answers))]
        return [each[score].sum() / smallest_gain for each in terms]

    best = np.nan_to_num(list(map(merits, models))).argmax(axis=0).tolist()

    def predict(places: AnyArray) -> list[Floats]:
        answers = {choice: models[choice](places) for choice in set(best)}
        return [answers[choice][place] for place, choice in enumerate(best)]

    return predict
