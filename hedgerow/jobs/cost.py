"""Forecasts what a whole run will cost, once the schema is agreed."""

from hedgerow.counting import distributions, levels
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.cost import Cost
from hedgerow.jobs.validation.baselines import joint_baselines, without_unlabelled
from hedgerow.jobs.validation.scoring import RIVAL_BINS
from hedgerow.models.base import learner_of
from hedgerow.outcomes import kind_of
from hedgerow.settings import Settings

_ROUNDS_AROUND_A_METHOD = 5  # introductions 1, schema 3, collecting the model 1
_ROUNDS_OF_SCORES = 2
_NUMBER_BYTES = 8
_TALLIED_RIVALS = 3  # each site's own model, the adapted one and the linear baseline
_ROWS_FOR_A_BIN, _NUMBERS_FOR_SIZES = 5, 700


def cost_of_run(schema: Schema, settings: Settings, fits: int, masked: bool = False) -> dict[str, int]:
    """Forecast the rounds of a training run, and the bytes that a site sends before masking.

    Parameters
    ----------
    schema, settings
        What the sites agreed, and the run's settings.
    fits
        The fits of the method: one on every label, and one for each fold.
    masked
        Whether the sites mask their sums, for which they first take a round to agree a key.

    Returns
    -------
    dict
        The fields of a `Cost`.

    Raises
    ------
    BadInput
        If the method cannot take the table, or if a message would be larger than `max-message-mb`.
    """
    of_fits = [learner_of(settings.method).cost(schema, settings, fits)]
    other_messages = _schema_bytes(schema)
    if fits > 1:
        baselines = joint_baselines(schema, settings).values()
        of_fits += [learner_of(each.method).cost(schema, each, fits - 1) for each in baselines]
        if labelled_only := without_unlabelled(schema, settings):
            of_fits.append(learner_of(settings.method).cost(*labelled_only, fits - 1))
        other_messages.append(_score_bytes(schema, settings))

    largest = max(*(cost.largest_message for cost in of_fits), *other_messages)
    if largest > settings.max_message_mb * 1e6:
        raise BadInput(
            f"This run would send a message of {largest / 1e6:.3g} MB, and 'max-message-mb' is "
            f"{settings.max_message_mb:g}. Use fewer folds, targets or columns, or raise the limit."
        )
    rounds = max(cost.rounds for cost in of_fits) + _ROUNDS_AROUND_A_METHOD + masked  # the fits share their rounds
    if fits > 1:
        rounds += _ROUNDS_OF_SCORES + bool(kind_of(schema).scorer.heavy)
    sent = sum(cost.bytes_per_site for cost in of_fits) + sum(other_messages)
    return Cost(rounds, sent, largest)._asdict()


def _schema_bytes(schema: Schema) -> list[int]:
    """Estimate the message of each of the three rounds that agree the schema."""
    named = [len(column.levels) for column in schema.categorical]
    named += [len(target.classes) for target in schema.targets if target.kind == "classes"]
    by_round = zip(
        distributions.message_sizes(len(schema.numeric), schema.rows), levels.message_sizes(named), strict=True
    )
    return [_NUMBER_BYTES * sum(numbers) for numbers in by_round]


def _score_bytes(schema: Schema, settings: Settings) -> int:
    """Estimate the larger message of the scores, which has a histogram of each model's predictions."""
    curves = sum(max(len(kind_of(schema).levels(target)) - 1, 1) for target in schema.targets)
    models = 1 + (_TALLIED_RIVALS if settings.baselines else 0)
    bins = min(schema.labels // _ROWS_FOR_A_BIN, RIVAL_BINS) if settings.perturb else RIVAL_BINS
    return _NUMBER_BYTES * (curves * models * bins + len(schema.targets) * _NUMBERS_FOR_SIZES)
