"""Forecasts the scores that more labels would give, without any further fit.

A model does better on the rows that it learned from than on held-out ones, and more labels close that *gap* from both
sides (Cortes et al., Learning curves: asymptotic values and rate of convergence, 1994). Half of the gap is what the
held-out score lacks, and that falls in proportion to the labels. So twice the labels win a quarter of the gap.

The sites sum the gap in a round of the scores, with noise.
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
from hedgerow.storage.records import Floats, record

# The share of the gap that so many times the labels win. `benchmarks.labelling.few` checks it against real doublings.
SHARES_WON = {2: 1 / 4, 4: 3 / 8}
USUAL_GAP, GAP_DEVIATION = 0.4, 0.25  # as shares of the held-out loss, where the labels are so few that noise matters


@record
class Gap:
    """A held-out loss less that of the same rows once learned from: its `mean`, and the `noise` on that."""

    mean: float
    noise: float

    def likeliest(self, loss: float) -> float:
        """Give the gap of this held-out loss, drawn towards the usual one as far as it is noisy.

        >>> Gap(0.1, noise=0).likeliest(0.5), round(Gap(-3, noise=100).likeliest(0.5), 3)
        (0.1, 0.2)
        """
        doubt = self.noise**2 / (self.noise**2 + (GAP_DEVIATION * loss) ** 2 + 1e-12)
        return float(np.clip(self.mean + doubt * (USUAL_GAP * loss - self.mean), 0, abs(loss)))


def measure_gaps(site: Site, scored: ScoredRows, fitted: Predictor) -> list[list[Gap]]:
    """Give each target's gaps, in its deciding loss and in its share of mistakes.

    Parameters
    ----------
    site, scored
        This site, and its scored rows with the answers of the folds' models.
    fitted
        The model that learned from all of those rows.
    """
    task, kind, targets = scored.task, kind_of(scored.task.schema), scored.task.schema.targets
    loss = next(iter(kind.deciding))
    reaches = (kind.scorer.reaches(target)[loss] for target in targets)
    limits = np.array([[max(reach.usual, reach.least_gap or 0), 1] for reach in reaches])

    def terms(answers: list[Floats], place: int) -> Floats:
        predictions = scored.predictions(answers, place)
        losses, mistakes = kind.scorer.unbounded(predictions)[loss], kind.scorer.mistakes(predictions)
        both = np.column_stack([losses, np.zeros_like(losses) if mistakes is None else mistakes])
        return np.asarray(both / limits[place])

    def own_totals() -> Floats:
        learned = scored.predict(lambda rows: fitted.predict(task.schema, task.rows[rows]))
        gaps = (terms(scored.answers[JOINT], place) - terms(learned, place) for place in range(len(targets)))
        return np.array([own.clip(-1, 1).sum(axis=0) for own in gaps])

    release = Release("learning curve", "moments", per_row=scored.census.most_rows, repeats=2)
    rows = [[max(scored.census.rows * target.labelled / task.schema.labels, 1)] for target in targets]
    means, noises = site.sum(release, own_totals) * limits / rows, site.noise(release) * limits / rows
    return [list(map(Gap, *own)) for own in zip(means.tolist(), noises.tolist(), strict=True)]


def learning_curves(schema: Schema, scores: dict[str, Json], gaps: list[list[Gap]]) -> dict[str, list[Json]]:
    """Give each target's points: the held-out `scores` of its labels, if they are shown, and the forecasts for more."""
    loss, curves = next(iter(kind_of(schema).deciding)), {}
    for target, (of_loss, of_mistakes) in zip(schema.targets, gaps, strict=True):
        own = scores[target.name]
        if own.get(loss) is None:
            continue
        gains = {loss: -of_loss.likeliest(own[loss])}
        if own.get("accuracy") is not None:
            gains = {"accuracy": of_mistakes.likeliest(1 - own["accuracy"])} | gains
        curves[target.name] = [
            {"labels": times * target.labelled, "is_forecast": times > 1}
            | {key: own[key] + share * gain for key, gain in gains.items()}
            for times, share in ({1: 0} | SHARES_WON).items()
        ]
    return curves
