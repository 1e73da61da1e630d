"""Files that appear whole or not at all, and that outlast a power cut once they have been written."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Make a failure name this path. A full disk names none, and a draft's name means nothing to a user."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """Write a file, so that a crash or a full disk leaves any earlier one as it was.

    Missing folders above it are made. Only its owner may read a `private` file.
    """
    with writing(path):
        make_folder(path.parent)
        with draft_folder(path.parent, ".draft-", private) as drafts:
            draft = drafts / path.name
            draft.touch(0o600 if private else 0o666)
            draft.write_bytes(content)
            publish(draft, path)


@contextmanager
def draft_folder(parent: Path, prefix: str, private: bool = False) -> Iterator[Path]:
    """Make a folder in `parent` for the length of the block, with the usual permissions unless it is `private`.

    A folder from `tempfile` is its owner's alone. On Windows all that is made in it inherits that, and keeps it when
    it is moved out.
    """
    folder = parent / f"{prefix}{secrets.token_hex(4)}"
    folder.mkdir(0o700 if private else 0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file its name, in place of any earlier one. Both its content and its name reach the disk."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, as far as they are missing, and sync the name of each."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def sync_folder(folder: Path) -> None:
    """Put on disk which names a folder holds. Until then, a power cut can undo a rename or lose a new file."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # as always on Windows, which opens no folder
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have no such call
            raise
    finally:
        os.close(descriptor)
