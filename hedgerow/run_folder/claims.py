"""Lets only one run at a time use each run folder.

There are two locks, because a launcher and its ServerApp are different processes, and either may outlive the other.
Whoever starts a run reserves the folder, and whoever writes to it occupies it. One process may do both.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from hedgerow.errors import BadInput
from hedgerow.storage.locks import Locked, locked

LEAVING_SECONDS = 30  # for the round that a killed command's ServerApp is in


def reserved(out: Path | None) -> AbstractContextManager[None]:
    """Reserve the folder for this command. It raises `BadInput` at once if another one is using it."""
    return _claimed(out, "command", 0)


def occupied(out: Path | None, patience: float | None = None) -> AbstractContextManager[None]:
    """Be the folder's only writer. The ServerApp of a command that was killed gets some seconds to leave."""
    return _claimed(out, "writer", LEAVING_SECONDS if patience is None else patience)


@contextmanager
def _claimed(out: Path | None, role: str, patience: float) -> Iterator[None]:
    with ExitStack() as held:
        if out is not None:
            place = out.resolve()
            try:
                held.enter_context(locked(place.parent / f".{place.name}.hedgerow-{role}", patience))
            except Locked:
                raise BadInput(f"Another run is writing {out}. Wait for it to end, or choose another --out.") from None
            except OSError as error:  # the user knows the folder, and not its lock
                raise OSError(error.errno, error.strerror, str(out)) from error
        yield
