"""Shows how a model's prediction changes with one column.

The curves are means over made-up rows, whose columns are drawn one by one from the schema. So they read no site's rows,
take no exchange, and hold nothing that the saved model does not.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hedgerow.data.encoding import MISSING, Rows
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.models.base import Predictor
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.storage.records import Floats, Integers

MADE_UP_ROWS = 40
_MOST_VALUES, _MOST_LEVELS = 12, 8
_TAIL = 0.02  # of a column's rows at either end, where the model has seen too few for its curve to mean much


def response_curves(
    schema: Schema, predictor: Predictor, columns: Mapping[str, Sequence[str]]
) -> dict[str, list[Json]]:
    """Give the mean prediction at some values of each column.

    Parameters
    ----------
    schema, predictor
        The model.
    columns
        The columns to vary, by the name of the target to predict.

    Returns
    -------
    dict
        By target, an entry for each column: its `values` or `levels`, and what is `predicted` at each. Of classes, that
        is the probability of one `class`: the positive one of two, or else the one that changes most.
    """
    rows, kind = made_up_rows(schema), kind_of(schema)
    found: dict[str, list[Json]] = {name: [] for name in columns}
    varied = {name: _varied(schema, rows, name) for names in columns.values() for name in names}
    predictions = {name: predictor.predict(schema, own) for name, (_, own) in varied.items()}
    for place, target in enumerate(schema.targets):
        for name in columns.get(target.name, ()):
            entry, values = {"column": name, **varied[name][0]}, predictions[name][place]
            if kind.has_levels:
                by_class = values.reshape(-1, MADE_UP_ROWS, values.shape[1]).mean(axis=1)
                shown = target.positive if by_class.shape[1] == 2 else int(np.ptp(by_class, axis=0).argmax())
                means, entry["class"] = by_class[:, shown], kind.levels(target)[shown]
            else:
                means = np.reshape(kind.predicted(target, values, None), (-1, MADE_UP_ROWS)).mean(axis=1)
            found[target.name].append(entry | {"predicted": [float(f"{mean:.6g}") for mean in means]})
    return found


def made_up_rows(schema: Schema) -> Rows:
    """Make rows in which each column has its even quantiles and its share of missing cells, in an order of its own."""
    generator = np.random.default_rng(0)
    numbers = np.empty((MADE_UP_ROWS, len(schema.numeric)))
    codes = np.empty((MADE_UP_ROWS, len(schema.categorical)), np.int32)

    def shares() -> Floats:
        return (generator.permutation(MADE_UP_ROWS) + 0.5) / MADE_UP_ROWS

    for place, number in enumerate(schema.numeric):
        drawn, filled = shares(), max(1 - number.missing / max(schema.rows, 1), 1e-9)
        numbers[:, place] = np.where(drawn < filled, number.knots[_knots_at(number, drawn / filled)], np.nan)
    for place, category in enumerate(schema.categorical):
        up_to = np.cumsum([category.missing, *category.counts])
        codes[:, place] = np.append(MISSING, np.arange(len(category.levels)))[
            np.searchsorted(up_to, shares() * up_to[-1])
        ]
    return Rows(numbers, codes)


def _knots_at(column: Numeric, shares: Floats) -> Integers:
    """Give the knot at each share of the rows. A knot's rank is the middle of its rows, which tells where they end."""
    ranks = column.ranks
    # A frequent value holds all the rows up to its neighbour's, so the gap goes to whichever has more room before it.
    room = np.minimum(np.diff(ranks, prepend=-ranks[0]), np.diff(ranks, append=2 - ranks[-1]))
    ends = ranks[:-1] + np.diff(ranks) * room[:-1] / np.maximum(room[:-1] + room[1:], 1e-12)
    return np.searchsorted(ends, shares)


def _varied(schema: Schema, rows: Rows, name: str) -> tuple[Json, Rows]:
    """Choose some values of a column, and give a copy of the rows at each."""
    for place, category in enumerate(schema.categorical):
        if category.name == name:
            levels = _commonest(category)
            copies = rows[np.tile(np.arange(len(rows)), len(levels))]
            copies.codes[:, place] = levels.repeat(len(rows))
            return {"levels": [category.levels[at] for at in levels]}, copies
    place, number = next((at, each) for at, each in enumerate(schema.numeric) if each.column == name)
    first, last = _knots_at(number, np.array([_TAIL, 1 - _TAIL]))
    knots = number.knots[first : last + 1] if last > first else number.knots
    values = knots[np.unique(np.linspace(0, len(knots) - 1, _MOST_VALUES).round().astype(np.int64))]
    copies = rows[np.tile(np.arange(len(rows)), len(values))]
    copies.numbers[:, place] = values.repeat(len(rows))
    return {"values": values.tolist(), "part": number.part}, copies


def _commonest(column: Categorical) -> Integers:
    return np.sort(np.argsort(-column.counts, kind="stable")[:_MOST_LEVELS])
