"""What a whole run will cost, known once the schema is agreed."""

from hedgerow.data import histograms
from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.jobs.validation import count_fits
from hedgerow.jobs.validation.baselines import most_sums
from hedgerow.models.base import Cost, method_named
from hedgerow.models.glm.fit import MOST_INPUTS
from hedgerow.numerics.intervals import BLOCKS
from hedgerow.outcomes.classes.tally import BASELINE_BIN_DIVISOR, choose_bins, count_curves
from hedgerow.settings import Settings

_ROUNDS_AROUND_A_METHOD = 6  # introductions 1, schema 3, scores 1, collecting the model 1
_WORD = 8


def cost_of_run(schema: Schema, settings: Settings, sites: int) -> dict[str, int]:
    """The rounds, and the bytes that a site sends, unmasked. A message that will be too large is refused now."""
    fits = count_fits(schema, settings, sites)
    method = method_named(settings.method).cost(schema, settings, fits)
    others = [*_histogram_bytes(schema), _score_bytes(schema, settings) if fits > 1 else 0]
    rounds = method.rounds
    if fits > 1 and settings.baselines and (width := len(input_names(schema)) + 1) <= MOST_INPUTS:
        # The logistic baseline starts from a Gram matrix, and can outlast a short method.
        others.append(_WORD * width * (width + 1) // 2)
        rounds = max(rounds, most_sums(settings))
    if (largest := max(method.largest_message, *others)) > settings.max_message_mb * 1e6:
        raise BadInput(
            f"This run would send a message of {largest / 1e6:.3g} MB, and 'max-message-mb' is "
            f"{settings.max_message_mb:g}. Use fewer folds, targets or columns, or raise the limit."
        )
    return Cost(rounds + _ROUNDS_AROUND_A_METHOD, method.bytes_per_site + sum(others), largest)._asdict()


def _histogram_bytes(schema: Schema) -> list[int]:
    columns = len(schema.numeric)
    pieces = histograms.cell_budget(columns) // 2  # not every cell is cut, and pieces round down to a power of two
    return [_WORD * columns * cells for cells in (len(histograms.coarse_grid().starts), pieces, pieces)]


def _score_bytes(schema: Schema, settings: Settings) -> int:
    bins = choose_bins(schema) + (2 * choose_bins(schema, BASELINE_BIN_DIVISOR) if settings.baselines else 0)
    return _WORD * count_curves(schema) * 2 * (bins + BLOCKS * bins // 32)
