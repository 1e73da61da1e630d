"""Read the column that `--weight` names.

A *sampling weight* says how much of the population a row's person stands for. The row is still one person. A
*frequency weight* says how many people have that very row. Such a row is repeated before a job sees it, so that every
count, floor and fold is of people, as if the file had a row for each.
"""

from dataclasses import replace

import numpy as np

from hedgerow.data.rows import numbers_of, refuse_rows, require_columns
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.formatting import argument
from hedgerow.storage.records import Floats, Integers

MOST_CASES = 5_000_000  # that frequency weights may add up to at one site, where each then takes a row's memory


def weights_of(table: Table) -> Floats | None:
    """Give each row's sampling weight, which is positive, or None if the run has none."""
    name = table.settings.sampling_weight
    return None if name is None else numbers_of(table, name)


def check_weights(table: Table) -> None:
    """Refuse a `--weight` column that is absent, or whose values are no weights of the run's kind."""
    name = table.settings.weight
    if name is None:
        return
    require_columns(table, [name], "which --weight names")
    weights = numbers_of(table, name)
    way_out = f"Correct them, or leave them out with --where {argument(f'{name}>0')}."
    if table.settings.weights == "sampling":
        refuse_rows(table, name, ~(weights > 0), f"The --weight {name!r} is missing, 0 or less in some rows. {way_out}")
        return
    refuse_rows(table, name, ~(weights >= 0), f"The --weight {name!r} is missing or negative in some rows. {way_out}")
    fractions = f"The --weight {name!r} has fractions, so it counts no cases. Leave out --set weights=frequency."
    refuse_rows(table, name, weights % 1 != 0, fractions)
    if weights.sum() > MOST_CASES:
        raise BadInput(
            f"The --weight {name!r} counts over {MOST_CASES:,} cases, which is more than a site repeats. If they are "
            "sampling weights, leave out --set weights=frequency. Otherwise take fewer rows with --where."
        )


def with_a_row_for_each_case(table: Table) -> Table:
    """Repeat each row as often as its frequency weight says, also among those that `--where` left out."""
    name = table.settings.frequency_weight
    if name is None:
        return table

    def repeated(positions: Integers) -> Integers:
        counts = numbers_of(replace(table, positions=positions), name)
        is_count = counts >= 0  # only the rows that are kept have been checked
        if counts[is_count].sum() > MOST_CASES:
            return positions
        return np.repeat(positions, np.where(is_count, counts, 1).astype(np.int64))

    return replace(table, positions=repeated(table.positions), excluded=tuple(map(repeated, table.excluded)))
