"""What a whole run will cost, known once the schema is agreed."""

from hedgerow.counting.numbers import cell_budget, coarse_grid
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange import sketch
from hedgerow.exchange.cost import Cost
from hedgerow.jobs.validation.baselines import joint_baselines
from hedgerow.models.base import learner_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import BASELINE_BIN_DIVISOR
from hedgerow.settings import Settings

_ROUNDS_AROUND_A_METHOD = 6  # introductions 1, schema 3, scores 1, collecting the model 1
_WORD = 8


def cost_of_run(schema: Schema, settings: Settings, fits: int) -> dict[str, int]:
    """The rounds, and the bytes that a site sends, unmasked. A message that will be too large is refused now."""
    costs = [learner_of(settings.method).cost(schema, settings, fits)]
    others = _schema_bytes(schema)
    if fits > 1:
        baselines = joint_baselines(schema, settings).values()
        costs += [learner_of(each.method).cost(schema, each, fits - 1) for each in baselines]
        divisors = [1, *[BASELINE_BIN_DIVISOR] * 3 * settings.baselines]  # own, adapted and logistic
        others.append(_WORD * sum(kind_of(schema).tally_size(schema, divisor) for divisor in divisors))
    rounds, sent = max(cost.rounds for cost in costs), sum(cost.bytes_per_site for cost in costs)
    if (largest := max(*(cost.largest_message for cost in costs), *others)) > settings.max_message_mb * 1e6:
        raise BadInput(
            f"This run would send a message of {largest / 1e6:.3g} MB, and 'max-message-mb' is "
            f"{settings.max_message_mb:g}. Use fewer folds, targets or columns, or raise the limit."
        )
    return Cost(rounds + _ROUNDS_AROUND_A_METHOD, sent + sum(others), largest)._asdict()


def _schema_bytes(schema: Schema) -> list[int]:
    """The three rounds that agree the schema. Pieces round down to a power of two, and few are cut twice."""
    columns, levels = len(schema.numeric), sum(len(column.levels) for column in schema.categorical)
    pieces = min(cell_budget(columns), schema.rows // schema.floor) // 2
    coarse, counted = len(coarse_grid().starts), 20 * sketch.cells_for(levels)
    return [_WORD * words for words in (columns * coarse, columns * pieces + counted, columns * pieces + 20 * levels)]
