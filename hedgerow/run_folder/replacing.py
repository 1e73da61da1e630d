"""Puts a run's files in place, all or none, while a user's own files stay exactly where they are."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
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
from hedgerow.storage.files import draft_folder, make_folder, sync_folder, writing

logger = logging.getLogger("hedgerow")


class Draft(NamedTuple):
    """The folders to fill. `run` becomes the run folder, and `sites` the folder of simulated sites beside it."""

    run: Path
    sites: Path


@contextmanager
def drafted(out: Path) -> Iterator[Draft]:
    """Give a draft whose files take the place of those of the run `out`, if the block ends without an error."""
    place = out.resolve()
    with writing(out), draft_folder(place.parent, f".{place.name}-") as drafts:
        draft = Draft(drafts / "run", drafts / "sites")
        yield draft
        with ExitStack() as undo:
            if has_foreign_sites(place):
                _set_aside(sites_beside(place), undo)
            left = _exchange(place, draft, drafts / "old", undo)
            undo.pop_all()
    roots = site_roots(place)
    site_folders = {path.parent for path in left if path.parent.parent in roots}
    owned.remove(site_folders | {folder.parent for folder in site_folders})  # only those that are now empty go


def _set_aside(sites: Path, undo: ExitStack) -> None:
    """Keep the sites' files of another run. Its folder may only have been moved, and still need them."""
    names = (sites.with_name(f"{sites.name}-{number}") for number in itertools.count(1))
    free = next(name for name in names if not os.path.lexists(name))
    _move(sites, free, undo)
    sync_folder(free.parent)
    logger.warning(f"{sites} held the sites' files of another run. They are now in {free}.")


def _exchange(out: Path, draft: Draft, old: Path, undo: ExitStack) -> list[Path]:
    """Move the last run's files to `old`, and those of the draft in. Returns where the former were."""
    beside, own = sites_beside(out), own_files(out)
    run_files, sites_files = _files_under(draft.run), _files_under(draft.sites)
    check_replaceable(out, run_files, own)
    check_replaceable(beside, sites_files, own)
    # model.json, or else metrics.json, proves whose folder this is, so it is the last to leave and the first to arrive.
    leaving = sorted(own, key=lambda path: (path.name == MODEL, path.name == METRICS))
    moves = [(path, old / path.relative_to(out.parent)) for path in leaving]
    if out.exists():
        arriving = sorted(run_files, key=lambda name: (name != Path(MODEL), name != Path(METRICS)))
        moves += [(draft.run / name, out / name) for name in arriving]
    else:
        moves.append((draft.run, out))
    moves += [(draft.sites / name, beside / name) for name in sites_files]
    for source, target in moves:
        _move(source, target, undo)
    for folder in {target.parent for _, target in moves} | {path.parent for path in leaving}:
        sync_folder(folder)
    return leaving


def _files_under(folder: Path) -> list[Path]:
    return [path.relative_to(folder) for path in owned.contents(folder) if path.is_file()]


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    make_folder(target.parent)
    source.rename(target)
    undo.callback(target.replace, source)
