"""Stop a run whose scores would be flattered by rows that several deployed sites hold.

A deployed site keeps its rows' folds secret, since a partner who knew a person's fold could read much more of them. So
two copies of a row at two sites usually fall in two folds, and each trains the model that scores the other. Folds from
the sites' common key would keep the copies together, but every partner could work them out.

The sites therefore estimate how many rows they share, without learning which. Each distinct row adds +1 or -1 to one
cell of a noisy table. The rows of one site agree with the other sites' part of that table only if those hold them too.
"""

import numpy as np

from hedgerow.data.copies import Hashes
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Integers

_CELLS = 2048
_HARMLESS_SHARE = 0.05  # of a site's labelled rows
_STANDARD_ERRORS = 4.5
_UNSEEN_PAIRS = 6  # of equal rows, which chance could have given a site at which it gave none
_ROWS_BY_HASH = Release("rows by hash", "counts", per_row=1)


def refuse_shared_rows(site: Site, task: Task) -> None:
    """Refuse a run in which a site's labelled rows recur at other sites far more than by chance. It takes two rounds.

    Raises
    ------
    BadInput
        If they do. It does not say at which site.
    """

    def own_hashes() -> tuple[Hashes, Integers]:
        assert task.copies is not None
        return np.unique(task.copies.hashes[task.known.any(axis=1) & ~task.copies.surplus], return_counts=True)

    def own_table() -> Integers:
        places = (own_hashes()[0] % np.uint64(2 * _CELLS)).astype(np.int64)
        return np.asarray(np.diff(np.bincount(places, minlength=2 * _CELLS).reshape(2, _CELLS), axis=0)[0])

    def shares_many() -> Booleans:
        own, repeats = own_table(), own_hashes()[1]
        others, rows = total - own, int(repeats.sum())
        error = np.sqrt((own @ own) * np.mean(others**2.0))
        pairs = 2 * (repeats @ (repeats - 1) / 2) + _UNSEEN_PAIRS  # a generous guess at those that chance gives
        by_chance = 2 * pairs / max(rows - 1, 1) * max(task.schema.labels - rows, 0)
        return np.array([own @ others > by_chance + _HARMLESS_SHARE * rows + _STANDARD_ERRORS * error])

    total = site.sum(_ROWS_BY_HASH, own_table)
    if site.anywhere("rows that other sites hold too", shares_many)[0]:
        raise BadInput(
            "Many labelled rows are held by more than one site, so a copy would train the model that scores the other, "
            "and the scores would be too good. Keep each row at one site, or name the column that identifies a person "
            "with --group. With --folds 0, no row is scored."
        )
