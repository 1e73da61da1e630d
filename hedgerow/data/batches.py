"""A *batch* is a file of some of a table's rows, whose labels a person fills in. This writes one, and reads it back.

A spreadsheet may sort the batch and rewrite its dates and numbers. So only the labels are taken from it, and each row
carries a check of its cells, which shows that the table's row of that number is still the same one.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key, unguarded, value_key
from hedgerow.errors import BadInput, listing
from hedgerow.settings.common import CHOSEN, LABEL_REASON, RANDOM
from hedgerow.storage.records import Floats, Integers

ROW, CHECK = "source_row", "row_check"


def lots_of(rows: int) -> Floats:
    """Give each row of a table its place in the one queue, from whose front every batch draws its random rows."""
    return np.random.default_rng(0).random(rows)


def batch_of(parts: Iterable[pd.DataFrame], targets: Sequence[str], random: Integers, chosen: Integers) -> pd.DataFrame:
    """Give the `random` and `chosen` rows of a table that arrives in `parts`, in its order, with the targets first.

    No prediction is among the columns, since it would sway the person.
    """
    places, kept, start = np.union1d(random, chosen), [], 0
    for part in parts:
        kept.append(part.take(places[(start <= places) & (places < start + len(part))] - start))
        start += len(part)
    cells = pd.concat(kept, ignore_index=True)
    names = _with_columns(cells, targets)
    ours = {ROW: places + 1, CHECK: _checks(cells), LABEL_REASON: np.where(np.isin(places, chosen), CHOSEN, RANDOM)}
    others = [name not in names and name_key(name) not in ours for name in cells.columns]
    added = pd.DataFrame(ours)
    return pd.concat([added[ROW], cells[names], cells.loc[:, others], added[[LABEL_REASON, CHECK]]], axis=1)


def merged(
    table: pd.DataFrame, batch: pd.DataFrame, targets: Sequence[str], reason_column: str = LABEL_REASON
) -> tuple[pd.DataFrame, Mapping[str, Counter[str]], int]:
    """Copy a batch's new labels into its table, with the reason why each row was labelled.

    Parameters
    ----------
    table, batch
        The cells of both, as they were typed.
    targets, reason_column
        The columns of the labels, and the table's column for the reasons. The table gets those that it lacks.

    Returns
    -------
    table
        The new cells.
    added
        For each of those columns, how often each value was added.
    reached
        How many chosen rows the random draws have now reached, which therefore become random.

    Raises
    ------
    BadInput
        If the batch lacks a column, names a row twice, or was not made from these rows.
    """
    batch, table = _texts(batch).rename(columns=name_key), table.reset_index(drop=True)
    absent = [name for name in (ROW, *targets, LABEL_REASON, CHECK) if name_key(name) not in batch]
    if absent:
        raise BadInput(f"The batch has no column {listing(absent)}. Give a file that `hedgerow suggest` wrote.")
    numbers = pd.to_numeric(batch[ROW], errors="coerce")
    is_amiss = ~numbers.isin(range(1, len(table) + 1)) | numbers.duplicated()
    is_amiss |= ~batch[LABEL_REASON].map(value_key).isin([CHOSEN, RANDOM])
    if is_amiss.any():
        raise BadInput(
            f"The batch's line with {ROW} {batch[ROW][is_amiss].iloc[0]!r} is repeated, is of no row of the table, or "
            f"has lost its {LABEL_REASON}. Fill in only {listing(targets)}, and leave the other columns as they were."
        )
    names = _with_columns(table, [*targets, reason_column])
    new = batch[[*map(name_key, targets), LABEL_REASON]].set_axis(names, axis=1).set_axis(numbers.astype(int) - 1)
    old = _texts(table.loc[new.index, names])
    # A label that is as the table has it was left alone, or has been merged before.
    is_new = (new != "") & (new.map(value_key) != old.map(value_key))
    has_label = is_new[names[:-1]].any(axis=1)
    is_other = has_label & (np.array(_checks(table.loc[new.index])) != batch[CHECK].to_numpy())
    if is_other.any():
        raise BadInput(
            f"Row {new.index[is_other].min() + 1} of the table's data is not as it was when the batch was made, and "
            f"that is so of {is_other.sum():,} rows in all. Merge into the table as it was then, before it was sorted "
            "or edited. To correct a label that has been merged, edit the table."
        )
    is_new[names[-1]], added = has_label, {}
    for name in names:
        values = new[name][is_new[name]]
        table[name], added[name] = table[name].astype(object), Counter(values)
        table.loc[values.index, name] = values
    is_drawn = (new[names[-1]].map(value_key) == RANDOM).to_numpy()
    labelled = int((_texts(table.loc[new.index[is_drawn], names[-1:]]) != "").to_numpy().sum())
    passed = _passed_over(table[names[-1]], np.asarray(new.index[is_drawn]), labelled)
    table.loc[pd.Index(passed), names[-1]] = RANDOM
    return table, added, len(passed)


def _passed_over(reasons: "pd.Series[str]", drawn: Integers, labelled: int) -> Integers:
    """Find the chosen rows that a batch would have `drawn` at random, had they not been labelled already.

    Without them the random sample would lack its hardest rows, and flatter the model. A half-finished batch reaches
    only as far into the queue as it has `labelled` rows.
    """
    lots = lots_of(len(reasons))
    places = np.flatnonzero(lots <= np.sort(lots[drawn])[:labelled].max(initial=-1))
    return places[[value_key(reason) == CHOSEN for reason in reasons.iloc[places]]]


def _with_columns(cells: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Add an empty column for each name that the cells lack, and give the names as the cells spell them."""
    held = {name_key(name): name for name in cells.columns}
    for name in names:
        if name_key(name) not in held:
            cells[name] = ""
    return [held.get(name_key(name), name) for name in names]


def _texts(cells: pd.DataFrame) -> pd.DataFrame:
    """Give the cells as text, without an apostrophe that only kept a spreadsheet from running one."""
    return cells.astype("str").fillna("").map(lambda cell: unguarded(cell.strip()))


def _checks(cells: pd.DataFrame) -> list[str]:
    """Hash each row's filled cells, alike in any format. A letter keeps a spreadsheet from reading it as a number."""
    keys = ("\n".join(value_key(cell) for cell in row if cell) for row in _texts(cells).to_numpy())
    return [f"r{hashlib.sha256(key.encode()).hexdigest()[:7]}" for key in keys]
