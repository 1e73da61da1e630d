"""The folder of a federation or of a site: private, and run by one process at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hedgerow.errors import BadInput

_TRIES = 5  # for the lock, which monitoring takes for a moment whenever it asks


def make_private_folder(folder: Path) -> None:
    """Make a folder for keys, refusing one whose contents could be overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} already exists and is not empty. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


def hand_over(*paths: Path) -> None:
    """Give files that root has written, as under sudo, to their folder's owner, whose service must read them."""
    if os.geteuid() == 0:
        for path in paths:
            folder = path.parent.stat()
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def is_running(folder: Path) -> bool:
    """Whether a service holds the folder. Two who ask at once do not take each other for one."""
    with _locked(folder, fcntl.LOCK_SH) as is_free:
        return not is_free


@contextmanager
def running_alone(folder: Path) -> Iterator[None]:
    """Hold the folder, so that a second start is refused. The lock ends with the process."""
    for _ in range(_TRIES):
        with _locked(folder, fcntl.LOCK_EX) as is_held:
            if is_held:
                yield
                return
        time.sleep(0.02)
    raise BadInput(f"{folder} is already running. Stop it first.")


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[bool]:
    """Lock the folder if that needs no wait, and give whether it did."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        is_locked = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)
