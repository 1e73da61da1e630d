"""Telling Hedgerow's own files from a user's, and deleting only the former. No symbolic link is ever its own."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

RUN = r"\d{8}-\d{6}-[0-9a-f]{6}"
STAMP = r"[0-9a-f]{12}-\d+"
DRAFT = r"\.draft-\w{8}/"  # what `write_atomically` leaves when it is killed
CHECKPOINT = rf"{STAMP}/({DRAFT})?(index-\d+|{STAMP}-[\w.-]+)?"
_MOST_BYTES_READ = 2**26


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
    """Everything under a folder, without following links."""
    if is_folder(folder):
        for at, folders, files in os.walk(folder):
            yield from (Path(at, name) for name in sorted(files + folders))


def named(paths: Iterable[Path], root: Path, pattern: str) -> list[Path]:
    """The files and folders whose path from `root` matches the regular expression. A folder's ends in a slash."""
    return [
        path
        for path in paths
        if not path.is_symlink() and re.fullmatch(pattern, path.relative_to(root).as_posix() + "/" * path.is_dir())
    ]


def remove(paths: Iterable[Path]) -> None:
    """Delete these files, and then those of these folders that are left empty. What cannot be deleted stays."""
    for path in sorted(paths, key=lambda path: -len(path.parts)):
        with suppress(OSError):
            path.rmdir() if is_folder(path) else path.unlink()
