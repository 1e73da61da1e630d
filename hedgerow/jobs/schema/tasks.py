"""Bring a site's rows under the agreed schema, and deal them into folds."""

from dataclasses import replace

import numpy as np

from hedgerow.data.encoding import OTHER
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.labels import OwnLabels
from hedgerow.jobs.validation.folds import Folds, Split
from hedgerow.outcomes.task import Task, task_of
from hedgerow.storage.records import Booleans


def training_task(site: Site, table: Table, agreement: Agreement) -> tuple[Task, Split]:
    """Encode a site's rows, and deal them into folds.

    Returns
    -------
    task
        The rows that the fits read.
    split
        The fold of each of those rows.

    Raises
    ------
    BadInput
        If a cell cannot be read under the schema.
    """
    own, use = OwnLabels(site, table, agreement.plan), agreement.use
    task = replace(task_of(agreement.schema, table), copies=own.copies(use), spellings=agreement.spellings)
    if agreement.spellings:
        _require_named_levels(task)
    labelled = np.asarray(task.known.any(axis=1))
    split = own.split(use, labelled)
    if agreement.uses_unlabelled:
        return task, split
    return task.only(labelled), replace(split, folds=_among(split.folds, labelled), local=_among(split.local, labelled))


def _require_named_levels(task: Task) -> None:
    """Two hashes can both put a rare value with a common one. An estimate must not then take it for the reference."""
    has_unnamed = (task.rows.codes == OTHER).any(axis=0)
    names = [own.name for own, unnamed in zip(task.schema.categorical, has_unnamed, strict=True) if unnamed > own.other]
    if names:
        raise BadInput(f"A level of {listing(names)} could not be named. Join it to another with --recode COL:OLD=NEW.")


def _among(folds: Folds, rows: Booleans) -> Folds:
    return Folds(folds.of_rows[rows], folds.count)
