"""What a whole run will cost, known once the schema is agreed."""

from hedgerow.data import histograms
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.jobs.validation.baselines import joint_baselines
from hedgerow.jobs.validation.folds import Design
from hedgerow.models.base import Cost, learner_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import BASELINE_BIN_DIVISOR
from hedgerow.settings import Settings

_ROUNDS_AROUND_A_METHOD = 6  # introductions 1, schema 3, scores 1, collecting the model 1
_WORD = 8


def cost_of_run(schema: Schema, settings: Settings, sites: int) -> dict[str, int]:
    """The rounds, and the bytes that a site sends, unmasked. A message that will be too large is refused now."""
    fits = 1 + Design.choose(schema, settings, sites).fits  # the saved model's fit, and those that are scored
    costs = [learner_of(settings.method).cost(schema, settings, fits)]
    others = _histogram_bytes(schema)
    if fits > 1:
        baselines = joint_baselines(schema, settings).values()
        costs += [learner_of(each.method).cost(schema, each, fits - 1) for each in baselines]
        divisors = [1, *[BASELINE_BIN_DIVISOR] * 2 * settings.baselines]
        others.append(_WORD * sum(kind_of(schema).tally_size(schema, divisor) for divisor in divisors))
    rounds, sent = max(cost.rounds for cost in costs), sum(cost.bytes_per_site for cost in costs)
    if (largest := max(*(cost.largest_message for cost in costs), *others)) > settings.max_message_mb * 1e6:
        raise BadInput(
            f"This run would send a message of {largest / 1e6:.3g} MB, and 'max-message-mb' is "
            f"{settings.max_message_mb:g}. Use fewer folds, targets or columns, or raise the limit."
        )
    return Cost(rounds + _ROUNDS_AROUND_A_METHOD, sent + sum(others), largest)._asdict()


def _histogram_bytes(schema: Schema) -> list[int]:
    columns = len(schema.numeric)
    pieces = histograms.cell_budget(columns) // 2  # not every cell is cut, and pieces round down to a power of two
    return [_WORD * columns * cells for cells in (len(histograms.coarse_grid().starts), pieces, pieces)]
