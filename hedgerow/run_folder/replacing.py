"""Putting a run's files in place, all or none, while a user's own files stay exactly where they are."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from hedgerow.run_folder.ownership import (
    METRICS,
    MODEL,
    check_replaceable,
    has_foreign_sites,
    own_files,
    site_roots,
    sites_beside,
)
from hedgerow.storage import owned
from hedgerow.storage.files import make_folder, sync_folder, writing

logger = logging.getLogger("hedgerow")


class Draft(NamedTuple):
    """The folders to fill. `run` becomes the run folder, and `sites` the folder of simulated sites beside it."""

    run: Path
    sites: Path


@contextmanager
def drafted(out: Path) -> Iterator[Draft]:
    """A draft whose files take the place of those of the run `out`, if the block ends without an error."""
    place = out.resolve()
    with writing(out), TemporaryDirectory(prefix=f".{place.name}-", dir=place.parent) as drafts:
        draft = Draft(Path(drafts, "run"), Path(drafts, "sites"))
        yield draft
        with ExitStack() as undo:
            if has_foreign_sites(place):
                _set_aside(sites_beside(place), undo)
            left = _exchange(place, draft, Path(drafts, "old"), undo)
            undo.pop_all()
    roots = site_roots(place)
    owned.remove({folder for path in left if path.parent.parent in roots for folder in path.parents[:2]})


def _set_aside(sites: Path, undo: ExitStack) -> None:
    """Keep the sites' files of another run. Its folder may only have been moved, and still need them."""
    names = (sites.with_name(f"{sites.name}-{number}") for number in itertools.count(1))
    free = next(name for name in names if not os.path.lexists(name))
    _move(sites, free, undo)
    logger.warning(f"{sites} held the sites' files of another run. They are now in {free}.")


def _exchange(out: Path, draft: Draft, old: Path, undo: ExitStack) -> list[Path]:
    """Move the last run's files to `old`, and those of the draft in. Returns where the former were."""
    beside, run_files, sites_files = sites_beside(out), _files_under(draft.run), _files_under(draft.sites)
    check_replaceable(out, out, run_files)
    check_replaceable(out, beside, sites_files)
    # model.json, or else metrics.json, proves whose folder this is, so it is there while any other file is.
    leaving = sorted(own_files(out), key=lambda path: (path.name == MODEL, path.name == METRICS))
    for path in leaving:
        _move(path, old / path.relative_to(out.parent), undo)
    if out.exists():
        for name in sorted(run_files, key=lambda name: (name != Path(MODEL), name != Path(METRICS))):
            _move(draft.run / name, out / name, undo)
    else:
        _move(draft.run, out, undo)
    for name in sites_files:
        _move(draft.sites / name, beside / name, undo)
    return leaving


def _files_under(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in owned.contents(folder) if path.is_file()]


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    make_folder(target.parent)
    source.rename(target)
    undo.callback(target.replace, source)
    sync_folder(target.parent)
