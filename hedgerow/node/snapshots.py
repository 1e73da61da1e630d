"""The copy of a query's rows that one run reads, from its request for approval to its last resume.

A snapshot is a Parquet file, so all that a site does with a file it does with a database too. If one is deleted early,
the next message takes another, and the run goes on only if that holds the same rows.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from hedgerow.data.read.database import Query
from hedgerow.exchange.protocol import digest_of
from hedgerow.node.checkpoints import plain_name
from hedgerow.storage import owned
from hedgerow.storage.files import write_atomically

MOST_KEPT = 10  # so that a coordinator cannot fill the disk with runs that nobody has approved
KEPT_DAYS = 7  # after a run was last heard of. A site is not told when one is given up.
_OWN_FILES = rf"({owned.DRAFT})?([0-9a-f]{{16}}\.parquet)?"


class Snapshots:
    """The folder `snapshots` in a site's work folder. It has a folder for each run that may still need its rows."""

    def __init__(self, work: Path) -> None:
        self._folder = work / "snapshots"

    def path(self, run: str, query: Query) -> Path:
        """Say where the snapshot is, once it is taken. A changed query has another, since it must apply at once."""
        return self._folder / plain_name(run) / f"{digest_of([query.database, query.sql])[:16]}.parquet"

    def take(self, run: str, query: Query) -> Path:
        """Run the query unless this run has its snapshot already, and return the file."""
        path = self.path(run, query)
        if not path.exists():
            self.discard(run)
            _write(query, path)
            self.sweep()
        return path

    def renew(self, run: str) -> None:
        """Note that a run has been heard of."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / plain_name(run))

    def discard(self, run: str) -> None:
        """Delete a run's snapshot, if it has one."""
        _remove(self._folder / plain_name(run))

    def sweep(self) -> None:
        """Delete the snapshots of runs that have long been silent, and the oldest of too many."""
        heard = {folder: folder.stat().st_mtime for folder in self._folder.glob("*") if owned.is_folder(folder)}
        for place, folder in enumerate(sorted(heard, key=heard.__getitem__, reverse=True)):
            if place >= MOST_KEPT or time.time() - heard[folder] > KEPT_DAYS * 24 * 3600:
                _remove(folder)


def _write(query: Query, path: Path) -> None:
    """Run the query, and write its rows as a Parquet file that only this user can read."""
    from pyarrow.parquet import write_table

    buffer = pa.BufferOutputStream()
    write_table(query.rows(), buffer)
    write_atomically(path, buffer.getvalue().to_pybytes(), private=True)


def _remove(folder: Path) -> None:
    if owned.is_folder(folder):
        owned.remove([*owned.named(owned.contents(folder), folder, _OWN_FILES), folder])
