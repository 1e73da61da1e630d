"""Bring a site's rows under the agreed schema, as the saved model's fit and each fold's fit may sum them."""

from dataclasses import replace

import numpy as np

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.labels import OwnLabels
from hedgerow.jobs.validation.folds import Folds, Split
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Fold, Task, task_of
from hedgerow.storage.records import Booleans


def training_task(site: Site, table: Table, agreement: Agreement) -> tuple[Task, Split]:
    """Encode a site's rows, set labels aside and merge values as agreed, and deal the rows into folds.

    Returns
    -------
    task
        The rows of the saved model's fit. Its `fits` has that task, and then each fold's.
    split
        The fold of each of those rows.

    Raises
    ------
    BadInput
        If a cell cannot be read under the schema.
    """
    schema, merging, use = agreement.schema, agreement.merging, agreement.use
    own = OwnLabels(site, table, agreement.plan)
    task = replace(task_of(schema, table), copies=own.copies(use), spellings=agreement.spellings)
    used = own.used(use, list(task.strata.T))
    labelled = np.asarray(used.any(axis=0))
    split, indicators = own.split(use, labelled), own.indicators(used)

    rows = merging.apply(schema, task.rows, merging.labelled, labelled)
    rows = merging.apply(schema, rows, merging.unlabelled, ~labelled)
    whole = replace(task, rows=rows, labels=kind_of(schema).hidden(task.labels, ~used.T))
    if not agreement.uses_unlabelled:
        whole = replace(
            whole,
            rows=whole.rows[labelled],
            labels=whole.labels[labelled],
            groups=None if whole.groups is None else whole.groups[labelled],
            copies=own.copies(use)[labelled],
            table=table.take(np.flatnonzero(labelled)),
        )
        split = Split(split.design, _among(split.folds, labelled), _among(split.local, labelled))
        indicators, labelled = [each[labelled] for each in indicators], labelled[labelled]

    parts, labelled_parts = split.parts(labelled), split.design.fits + 1
    strata = np.transpose(indicators) if indicators else whole.strata
    fits, omitted = [whole], {}
    for number, merges in enumerate(merging.folds):
        rows = merging.apply(schema, whole.rows, merges, labelled)
        fits.append(replace(whole, rows=rows, fold=Fold(number, parts, labelled_parts, whole)))
        omitted[number] = merging.omitted(strata, parts, number)
    return replace(whole, fits=tuple(fits)), replace(split, folds=replace(split.folds, omitted=omitted))


def _among(folds: Folds, rows: Booleans) -> Folds:
    return Folds(folds.of_rows[rows], folds.count)
