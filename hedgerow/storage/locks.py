"""A lock that the operating system holds for a process, and so releases even if that process is killed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hedgerow.storage.files import writing

_NO_LOCKS_HERE = (
    errno.ENOLCK,
    errno.ENOSYS,
    errno.ENOTSUP,
)  # on some network file systems, where a run must still work


class Locked(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[None]:
    """Hold the lock on an empty file, and delete that file afterwards.

    Raises
    ------
    Locked
        If the lock is not free within `patience` seconds.
    """
    lock = FileLock(path, timeout=patience, thread_local=False, fallback_to_soft=False)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise Locked(path) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise
    try:
        yield
    finally:
        with suppress(OSError):  # before the release, or it could be the next holder's file that is deleted
            if not path.stat().st_size:
                path.unlink()
        lock.release()
