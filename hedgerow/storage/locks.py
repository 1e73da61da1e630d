"""A lock that the operating system holds for a process, and so releases even if that process is killed."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hedgerow.storage.files import writing

_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


class Locked(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[None]:
    """Hold an empty file, which is deleted afterwards. Raises `Locked` if it is not free within `patience` seconds."""
    deadline = time.monotonic() + patience
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        while (descriptor := _try_to_hold(path)) is None:
            if time.monotonic() >= deadline:
                raise Locked(path)
            time.sleep(0.1)
    try:
        yield
    finally:
        if sys.platform == "win32":  # it cannot delete an open file, ours or the next holder's
            os.close(descriptor)
        with suppress(OSError):
            if not path.stat().st_size:
                path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _try_to_hold(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    try:
        _lock(descriptor)
        if os.path.samestat(os.fstat(descriptor), path.stat()):  # else its last holder has just deleted it
            return descriptor
    except OSError as error:
        if error.errno in _NO_LOCKS_HERE:  # some network file systems, on which a run must still work
            return descriptor
    os.close(descriptor)
    return None


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
