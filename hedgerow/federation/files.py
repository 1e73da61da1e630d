"""The folder of a federation or of a site: private, and run by one process at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hedgerow.errors import BadInput


def make_private_folder(folder: Path) -> None:
    """Make a folder for keys, refusing one whose contents could be overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} already exists and is not empty. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


def is_running(folder: Path) -> bool:
    """Whether a process holds the folder."""
    with suppress(BadInput), running_alone(folder):
        return False
    return True


@contextmanager
def running_alone(folder: Path) -> Iterator[None]:
    """Hold the folder, so that a second start is refused. The lock ends with the process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{folder} is already running. Stop it first.") from None
        yield
    finally:
        os.close(descriptor)
