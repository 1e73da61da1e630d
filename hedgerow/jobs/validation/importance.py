"""Measures which columns matter, by the rise in held-out loss when one is shuffled among the rows of its site."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import group_sizes
from hedgerow.disclosure.scores import Shown
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.results import ColumnImportance, Importance
from hedgerow.jobs.validation.folds import Folds, generator_for
from hedgerow.jobs.validation.means import Sum
from hedgerow.jobs.validation.scored_rows import CHUNK_CELLS, ScoredRows
from hedgerow.jobs.validation.scoring import JOINT
from hedgerow.models.base import BaselinePredictor, Predict
from hedgerow.numerics.intervals import plain, plain_interval, symmetric_interval
from hedgerow.numerics.threads import aside
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import Reach, Span
from hedgerow.storage.records import Floats

# These hold over the whole network, and bound the cost whatever the table's size.
MOST_COLUMNS = 60
USUAL_ROWS, MOST_ROWS = 2000, 3000
MOST_PREDICTIONS, TRIAL_PREDICTIONS = 24_000, 3000
_TRIAL_STRETCH = 2  # the few rows of a trial do not show how far the others reach
_TIED_PLACES = 9  # figures that agree this far keep their columns' order, whatever rounding a sum left
_RISES = Reach(smallest=2.0**-7, usual=0.25)


def choose_columns(schema: Schema, baselines: Iterable[list[BaselinePredictor]]) -> list[str]:
    """Choose every column or, of a wide table, those that the first baseline relies on most."""
    if len(schema.columns) <= MOST_COLUMNS:
        return schema.columns
    weights = next((folds[0].column_weights(schema) for folds in baselines), {})
    return sorted(weights, key=lambda name: -round(weights[name], _TIED_PLACES))[:MOST_COLUMNS]


def measure(
    site: Site, scored: ScoredRows, columns: list[str], folds: Folds, models: Sequence[Predict]
) -> dict[str, Importance]:
    """Order the columns of each target by the network's mean rise in loss, in two rounds.

    Each sampled row is predicted again for each column. If that is too much, a smaller trial chooses
    the columns, so that the rest goes to telling the important ones apart. A sample under the floor ranks no column.
    """
    generator, floor, census = generator_for(site, scored.task.seed, "importance"), scored.floor, scored.census
    sampled = max(min(max(MOST_PREDICTIONS // len(columns), USUAL_ROWS), MOST_ROWS, census.rows), 1)
    room = MOST_PREDICTIONS // sampled
    has_trial = len(columns) > room
    tried = min(TRIAL_PREDICTIONS / len(columns), sampled) if has_trial else sampled
    lots = generator.random(len(scored.rows)) * census.rows
    sample, trial = scored[lots < sampled], scored[lots < tried]
    seed = int(generator.integers(2**32))
    in_trial, shares = site.once(_shuffle, trial, columns, folds, models, seed)

    def own_sizes() -> Floats:
        return np.array(
            [[trial.units(at).count_sizes(rise, _RISES) for rise in own] for at, own in enumerate(in_trial)]
        )

    first = Release("sizes of the importance", "counts", per_row=census.most_rows)
    second = Release("importance", "moments", per_row=census.most_rows)
    noise = site.noise(second)
    # Each row's shares add up to 1, and read no label.
    moves = Release("columns that move the predictions", "moments", per_row=census.most_rows / math.sqrt(len(columns)))
    sizes, counts, moved = site.together(
        lambda: site.sum(Release("rows shuffled", "counts", exact="published"), sample.sizes),
        lambda: site.sum(first, own_sizes),
        lambda: site.sum(moves, shares) if has_trial else None,
    )
    people = [sample.units(place) for place in range(len(counts))]
    reaches = np.array(
        [
            [units.reach(each, _RISES, round(rows * tried / sampled), noise, floor) for each in own]
            for units, own, (rows, _) in zip(people, counts, sizes, strict=False)
        ]
    )
    if has_trial:
        kept = np.sort(np.argsort(-moved.max(axis=0).round(_TIED_PLACES), kind="stable")[:room])
        columns, reaches = [columns[at] for at in kept], _TRIAL_STRETCH * reaches[:, kept]
    spans = [Span(-reach, reach) for reach in reaches.ravel().tolist()]

    def own_sums() -> Floats:
        rises = _shuffle(sample, columns, folds, models, seed)[0] if has_trial else in_trial
        cases = [(units, rise) for units, own in zip(people, rises, strict=True) for rise in own]
        terms = zip(cases, spans, strict=True)
        return np.array([[units.total(rise, span), *units.squares(rise, span)] for (units, rise), span in terms])

    totals, ranked = site.sum(second, own_sums), {}
    for place, target in enumerate(scored.task.schema.targets):
        rows, units = sizes[place].tolist()
        if floor.is_small(units) or not rows:
            ranked[target.name] = Importance(None if rows else 0, [])
            continue
        entries = []
        for at, column in enumerate(columns, start=place * len(columns)):
            mean = people[place].mean(Sum(totals[at, 0], noise, totals[at, 1:], noise), spans[at], rows, units)
            entries.append(ColumnImportance(column, plain(mean.value), plain_interval(symmetric_interval(mean))))
        entries.sort(key=lambda entry: -round(entry.rise or 0, _TIED_PLACES))
        ranked[target.name] = Importance(Shown.of(floor, 1, noise).count(rows), entries)
    return ranked


def _shuffle(
    sample: ScoredRows, columns: list[str], folds: Folds, models: Sequence[Predict], seed: int
) -> tuple[list[Floats], Floats]:
    """Draw each column in turn from other rows of the site, and predict the sample again.

    Returns
    -------
    rises
        Each target's rises in loss, as (columns, rows).
    shares
        Each column's share of the squared changes in a row's prediction, summed over the rows, as (targets, columns).
    """
    task, size, generator = sample.task, len(sample.rows), np.random.default_rng(seed)
    loss, intact = kind_of(task.schema).loss, sample.answers[JOINT]
    if task.groups is None or not size:
        donors = task.rows[generator.integers(max(len(task.rows), 1), size=size)]
    else:  # a person with many rows must not lend theirs to many others
        chances = 1 / group_sizes(task.groups)
        donors = task.rows[generator.choice(len(chances), size, p=chances / chances.sum())]

    def predicted_without(names: list[str]) -> list[Floats]:
        """Give each target's predictions. Several copies of the sample share one call of each model."""
        places = np.tile(sample.rows, len(names))
        rows = task.rows[places]
        for copy, name in enumerate(names):
            _replace_column(task.schema, rows[copy * size : (copy + 1) * size], donors, name)
        return folds.predict(task.schema, models, rows, places)

    def changes_without(names: list[str]) -> Floats:
        """Give the rises in loss and the squared changes, as (targets, 2, names, rows)."""
        found = []
        for given, usual, truth in zip(
            predicted_without(names), intact, task.labels[sample.rows].swapaxes(0, 1), strict=True
        ):
            copies = given.reshape(len(names), *usual.shape)
            squares = ((copies - usual) ** 2).sum(axis=tuple(range(2, copies.ndim)))
            found.append([np.array([loss(copy, truth) for copy in copies]) - loss(usual, truth), squares])
        return np.array(found)

    cells = donors.codes.size + (donors.numbers if donors.covariances is None else donors.covariances).size
    batch = max(CHUNK_CELLS // max(cells, 1), 1)
    with aside():
        batches = [changes_without(columns[start : start + batch]) for start in range(0, len(columns), batch)]
    rises, squares = np.concatenate(batches, axis=2).swapaxes(0, 1)
    shares = (squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)).sum(axis=2)
    return [own[:, known] for known, own in zip(task.known[sample.rows].T, rises, strict=True)], shares


def _replace_column(schema: Schema, rows: Rows, donors: Rows, name: str) -> None:
    """Overwrite a column with the donors'. A reading takes its uncertainty with it, and a date all its parts."""
    numeric = [place for place, column in enumerate(schema.numeric) if column.column == name]
    categorical = [place for place, column in enumerate(schema.categorical) if column.name == name]
    rows.numbers[:, numeric] = donors.numbers[:, numeric]
    rows.codes[:, categorical] = donors.codes[:, categorical]
    if rows.deviations is not None and donors.deviations is not None:
        rows.deviations[:, numeric] = donors.deviations[:, numeric]
    if rows.covariances is not None and donors.covariances is not None:
        rows.covariances[:, numeric, :] = rows.covariances[:, :, numeric] = 0
        rows.covariances[:, numeric, numeric] = donors.covariances[:, numeric, numeric]
