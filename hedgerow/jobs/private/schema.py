"""What the sites of a private run agree: a schema and a basis of features, from the codebook and noisy counts."""

import numpy as np

from hedgerow.counting import noisy_histograms as histograms
from hedgerow.counting.noisy_histograms import Binning, NoisyHistogram
from hedgerow.data.cells import value_key
from hedgerow.data.schema import Categorical, Numeric, Schema, Target
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.private.reading import training_columns
from hedgerow.models.private.basis import Basis
from hedgerow.outcomes.classes.event_class import event_class
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.storage.records import record

COUNTS_SHARE = 0.1  # of the run's budget, for all the columns' histograms
TARGET_EMPHASIS = 0.25  # the target's share of the counts' budget
RANKS = np.linspace(0, 1, 33)  # at which a number's quantiles are stored
# A column draws a warning if its usable cells are under this share of the rows. A target may well be sparse.
LEAST_FILLED_FEATURE, LEAST_FILLED_TARGET = 0.1, 0.02


@record
class PrivateAgreement:
    """`ranges_share` is the share of the budget that finding ranges took. The next two are as in `NoisyCounts`."""

    schema: Schema
    basis: Basis
    ranges_share: float
    noise: float
    honest_sites: int
    warnings: list[str]


def agree(site: Site, table: Table) -> PrivateAgreement:
    """Count the codebook's columns with noise, and make the schema and the model's features from those counts.

    Raises
    ------
    BadInput
        If the target, or every feature, lacks a range that the noise lets the sites find.
    """
    settings = table.settings
    name = settings.target[0]
    columns, left_out, ranges_share = histograms.with_ranges(site, table, training_columns(settings))
    if name in left_out or len(columns) < 2:
        raise BadInput(
            f"The run cannot use {next(reversed(left_out))!r}: {histograms.NO_RANGE}. Give it a range there."
        )
    emphasis = {name: max((len(columns) - 1) * TARGET_EMPHASIS / (1 - TARGET_EMPHASIS), 1) ** 0.5}
    counted = histograms.count_cells(site, table, columns, emphasis, COUNTS_SHARE)
    rows, pairs = counted.rows, list(zip(columns, counted.histograms, strict=True))
    *features, target = pairs
    numbers = [pair for pair in features if not pair[0].entry.categories]
    categories = [pair for pair in features if pair[0].entry.categories]
    schema = Schema(
        tuple(_numeric(*pair) for pair in numbers),
        tuple(_categorical(*pair) for pair in categories),
        (_classes(*target, settings.positive) if settings.outcome == "classes" else _quantity(*target),),  # type: ignore[arg-type]
        round(rows),
        left_out,
        units={column.name: column.entry.unit for column, _ in numbers if column.entry.unit},
    )
    warnings = [
        f"Nearly all cells of {column.name!r} are missing or outside the codebook. Check its entry, and any --recode."
        for column, own in pairs
        if _nearly_empty(own, rows, LEAST_FILLED_TARGET if column is target[0] else LEAST_FILLED_FEATURE)
    ]
    basis = Basis.of(numbers, [own for _, own in categories], rows, schema.labels)
    return PrivateAgreement(schema, basis, ranges_share, counted.noise, counted.honest_sites, warnings)


def _nearly_empty(own: NoisyHistogram, rows: float, least_share: float) -> bool:
    """Whether the missing cells stand out from the noise, and the others do not or are very few."""
    return own.missing > max(0.75 * rows, 4 * own.sd) and rows - own.missing < max(least_share * rows, 5 * own.sd)


def _missing(own: NoisyHistogram) -> int:
    """Count the missing cells. It is never 0, which would tell `predict` that no cell was missing."""
    return max(round(own.missing), 1)


def _numeric(column: Binning, own: NoisyHistogram) -> Numeric:
    knots, places = np.unique(histograms.quantiles(column, own.counts, RANKS), return_index=True)
    low, high = column.edges[[0, -1]].tolist()
    date = (column.name, "date") if column.entry.type == "date" else ()
    spread = histograms.centre_and_scale(column, own.counts)
    return Numeric(column.name, *spread, low, high, knots, RANKS[places], _missing(own), *date)


def _categorical(column: Binning, own: NoisyHistogram) -> Categorical:
    return Categorical(column.name, column.entry.keys, np.rint(own.counts).astype(np.int64), _missing(own), 0)


def _classes(column: Binning, own: NoisyHistogram, positive: str | None) -> Target:
    """Make the target of classes. No class is taken to be rarer than the noise can show."""
    keys, counts = column.entry.keys, np.maximum(np.rint(own.counts), max(round(own.sd / 2), 1)).astype(np.int64)
    event = event_class(column.entry.categories) if positive is None else keys.index(value_key(positive))
    return Target(column.name, column.entry.categories, counts, event)


def _quantity(column: Binning, own: NoisyHistogram) -> Quantity:
    low, high = column.edges[[0, -1]].tolist()
    centre, scale = histograms.centre_and_scale(column, own.counts)
    rows = max(float(own.counts.sum()), 1.0)
    scale = max(scale, (high - low) / histograms.CELLS)
    return Quantity(column.name, "number", np.array([rows, 0, rows, rows / 2]), centre, scale, low, high, low < 0)
