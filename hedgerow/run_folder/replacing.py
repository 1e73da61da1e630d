"""Putting a run's files in place, all or none, while a user's own files stay exactly where they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hedgerow.run_folder.ownership import METRICS, MODEL, SITES, check_replaceable, own_files
from hedgerow.storage import owned
from hedgerow.storage.files import writing


@contextmanager
def drafted(out: Path) -> Iterator[Path]:
    """A folder to fill, whose files then become the run folder `out`."""
    place = out.resolve()
    with writing(out), TemporaryDirectory(prefix=f".{place.name}-", dir=place.parent) as drafts:
        new = Path(drafts, "new")
        yield new
        if place.exists():
            _exchange(place, new, Path(drafts, "old"))
        else:
            new.rename(place)


def _exchange(out: Path, new: Path, old: Path) -> None:
    """Move the last run's files to `old` and those of `new` in, and undo that if it fails."""
    arriving = [path.relative_to(new) for path in owned.contents(new) if path.is_file()]
    check_replaceable(out, arriving)
    leaving = [path.relative_to(out) for path in own_files(out)]
    with ExitStack() as undo:
        # model.json, or else metrics.json, proves whose folder this is, so it is there while any other file is.
        for name in sorted(leaving, key=lambda name: (name == Path(MODEL), name == Path(METRICS))):
            undo.callback(_move(out / name, old / name).replace, out / name)
        for name in sorted(arriving, key=lambda name: (name != Path(MODEL), name != Path(METRICS))):
            undo.callback(_move(new / name, out / name).unlink)
        undo.pop_all()
    owned.remove({out / folder for name in leaving if name.parts[0] == SITES for folder in name.parents[:-1]})


def _move(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return source.rename(target)
