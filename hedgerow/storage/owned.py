"""Telling Hedgerow's own files from a user's, and deleting only the former. No symbolic link is ever its own."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

RUN = r"\d{8}-\d{6}-[0-9a-f]{6}"  # a run's name: its date, its time and a random code
STAMP = r"[0-9a-f]{12}-\d+"  # a message's stamp: its session and its serial
DRAFT = r"\.draft-\w{8}/"  # what `write_atomically` leaves when it is killed
CHECKPOINT = rf"{STAMP}/({DRAFT})?(index-\d+|{STAMP}-[\w.-]+)?"
_MOST_BYTES_READ = 2**26  # a signature may lie far into a large `metrics.json`


def is_folder(path: Path) -> bool:
    """Whether this is a folder itself, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def is_file(path: Path) -> bool:
    """Whether this is an ordinary file itself, and not a link to one."""
    return path.is_file() and not path.is_symlink()


def begins_with(path: Path, signature: bytes) -> bool:
    """Whether this is an ordinary file whose start matches the regular expression."""
    if not is_file(path):
        return False
    with path.open("rb") as file:
        return re.match(signature, file.read(_MOST_BYTES_READ), re.DOTALL) is not None


def contents(folder: Path) -> Iterator[Path]:
    """List everything under a folder, without following links."""
    if is_folder(folder):
        for at, folders, files in os.walk(folder):
            yield from (Path(at, name) for name in sorted(files + folders))


def named(paths: Iterable[Path], root: Path, pattern: str) -> list[Path]:
    """Keep the paths that match the regular expression, from `root` on. A folder's path ends in a slash."""
    found = []
    for path in paths:
        ending = "/" if path.is_dir() else ""
        if not path.is_symlink() and re.fullmatch(pattern, path.relative_to(root).as_posix() + ending):
            found.append(path)
    return found


def remove(paths: Iterable[Path]) -> None:
    """Delete these files, and then those of these folders that are left empty. What cannot be deleted stays."""
    for path in sorted(paths, key=lambda path: -len(path.parts)):
        with suppress(OSError):
            if is_folder(path):
                path.rmdir()
            else:
                path.unlink()
