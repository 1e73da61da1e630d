"""Forecasts the scores that more labels would give, without any further fit.

A model does better on the rows that it learned from than on held-out ones, and more labels close that *gap* from both
sides (Cortes et al., Learning curves: asymptotic values and rate of convergence, 1994). If the model kept its effective
number of weights, twice the labels would win a quarter of the gap. It grows with them instead, and so wins less.

The sites sum the gap in the two rounds of the scores, with noise.
"""

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.scored_rows import ScoredRows
from hedgerow.jobs.validation.scoring import JOINT
from hedgerow.models.base import Predictor
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import Span
from hedgerow.storage.records import Floats

# The share of the gap that so many times the labels win. `benchmarks.labelling.few` checks it against real doublings.
SHARES_WON = {2: 0.16, 4: 0.26}
_MISTAKES = Span(-1, 1)


def measure_gaps(site: Site, scored: ScoredRows, fitted: Predictor) -> list[tuple[float, float]]:
    """Give each target's gap in its deciding loss and in its share of mistakes.

    Parameters
    ----------
    site, scored
        This site, and its scored rows with the answers of the folds' models.
    fitted
        The model that learned from all of those rows.
    """
    task, kind, most_rows = scored.task, kind_of(scored.task.schema), scored.census.most_rows
    loss, targets = next(iter(kind.deciding)), task.schema.targets
    units = [scored.units(place) for place in range(len(targets))]
    usual = (kind.scorer.reaches(target)[loss] for target in targets)
    reaches = [reach._replace(smallest=reach.least_gap or reach.smallest) for reach in usual]

    def terms(answers: list[Floats], place: int) -> Floats:
        predictions = scored.predictions(answers, place)
        losses, mistakes = kind.scorer.unbounded(predictions)[loss], kind.scorer.mistakes(predictions)
        return np.array([losses, np.zeros_like(losses) if mistakes is None else mistakes])

    def own_gaps() -> list[Floats]:
        learned = scored.predict(lambda rows: fitted.predict(task.schema, task.rows[rows]))
        return [terms(scored.answers[JOINT], place) - terms(learned, place) for place in range(len(targets))]

    def gaps(place: int) -> Floats:
        return site.cached("learning gaps", own_gaps)[place]

    first = Release("sizes of the learning curve", "counts", per_row=most_rows)
    second = Release("learning curve", "moments", per_row=most_rows, repeats=2)
    counts = site.sum(first, lambda: [own.count_sizes(gaps(at)[0], reaches[at]) for at, own in enumerate(units)])
    rows = [max(round(scored.census.rows * target.labelled / task.schema.labels), 1) for target in targets]
    limits = [
        own.reach(counts[at], reaches[at], rows[at], site.noise(first), scored.floor) for at, own in enumerate(units)
    ]

    def own_totals() -> list[tuple[float, float]]:
        spans = [Span(-limit, limit) for limit in limits]
        return [(own.total(gaps(at)[0], spans[at]), own.total(gaps(at)[1], _MISTAKES)) for at, own in enumerate(units)]

    totals = site.sum(second, own_totals)
    return [(limits[at] * losses / rows[at], mistakes / rows[at]) for at, (losses, mistakes) in enumerate(totals)]


def learning_curves(schema: Schema, scores: dict[str, Json], gaps: list[tuple[float, float]]) -> dict[str, list[Json]]:
    """Give each target's points: the held-out `scores` of its labels, and then the forecasts for more.

    A target whose scores are not shown has none. Noise may take a gap under zero or over the whole loss, and neither
    can be won.
    """
    loss, curves = next(iter(kind_of(schema).deciding)), {}
    for target, (of_loss, of_mistakes) in zip(schema.targets, gaps, strict=True):
        own = scores[target.name]
        if own.get(loss) is None:
            continue
        gains = {loss: -float(np.clip(of_loss, 0, abs(own[loss])))}
        if own.get("accuracy") is not None:
            gains = {"accuracy": float(np.clip(of_mistakes, 0, 1 - own["accuracy"]))} | gains
        curves[target.name] = [
            {"labels": times * target.labelled, "is_forecast": times > 1}
            | {key: own[key] + share * gain for key, gain in gains.items()}
            for times, share in ({1: 0} | SHARES_WON).items()
        ]
    return curves
