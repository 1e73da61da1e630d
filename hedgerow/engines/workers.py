"""A process that has done its imports once, and forks a worker whenever one is needed.

That process, the template, has one thread and no connection, and never reads a request: a worker gets its own socket.
So no table, key or message can pass from one worker to the next, and the template's memory stays as it is.

Every worker starts as a copy of it. So a secret must come from `secrets`, and never from a generator made on import.
"""

import ctypes
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np

from hedgerow.engines.services import ending_with_parent

Frames = list[bytes]
Handle = Callable[[Frames], Frames]
_PR_SET_NAME = 15


class WorkerDied(Exception):
    """A worker ended before it had answered."""


class Workers:
    """Answers requests, one at a time, in another process. Make it before this process starts a thread.

    The template and its worker are killed when this process ends, however it ends.
    """

    def __init__(self, handle: Handle) -> None:
        self._door, theirs = socket.socketpair()
        self._worker: Connection | None = None

        def template() -> None:
            self._door.close()
            _serve(theirs, handle)

        gc.freeze()  # a collection would write to every object, and so copy every page
        self.pid = _fork(template, "hedgerow-forks")
        theirs.close()

    def ask(self, request: Frames) -> Frames:
        """Have the worker answer the request, which is emptied as it is sent. If there is no worker, one is forked.

        Raises
        ------
        WorkerDied
            If the worker ends without an answer.
        OSError
            If the template is gone.
        """
        if self._worker is None or self._worker.poll():  # an idle worker's socket has nothing to read but its end
            self.dismiss()
            ours, theirs = socket.socketpair()
            with ours, theirs:
                socket.send_fds(self._door, [b"."], [theirs.fileno()])
                self._worker = Connection(ours.detach())
        try:
            _send(self._worker, request)
            return _receive(self._worker)
        except (EOFError, OSError):
            self.dismiss()
            raise WorkerDied from None

    def dismiss(self) -> None:
        """End the worker, and with it all that it has read."""
        if self._worker is not None:
            self._worker.close()
            self._worker = None


def _serve(door: socket.socket, handle: Handle) -> None:
    """Be the template: fork a worker for each socket that comes through the door, until the door is closed."""
    while True:
        _, sockets, _, _ = socket.recv_fds(door, 1, 1)
        if not sockets:
            return

        def worker(descriptor: int = sockets[0]) -> None:
            door.close()
            _work(descriptor, handle)

        pid = _fork(worker, "hedgerow-worker")
        os.close(sockets[0])
        os.waitpid(pid, 0)


def _work(descriptor: int, handle: Handle) -> None:
    """Answer requests until the caller hangs up."""
    np.random.seed()  # Python reseeds its own generator after a fork, and NumPy does not
    with Connection(descriptor) as caller:
        while True:
            try:
                request = _receive(caller)
            except EOFError:
                return
            _send(caller, handle(request))


def _fork(act: Callable[[], None], name: str) -> int:
    """Call a function in a child that goes by this name in `ps`, and that never returns into the caller's code."""
    parent, bind = os.getpid(), ending_with_parent(signal.SIGKILL)
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        if bind is not None:
            bind()
            ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())
        if os.getppid() == parent:  # else it ended before the bond was made
            act()
            status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _send(connection: Connection, frames: Frames) -> None:
    connection.send_bytes(str(len(frames)).encode())
    while frames:
        connection.send_bytes(frames.pop(0))  # a large message is not held twice


def _receive(connection: Connection) -> Frames:
    return [connection.recv_bytes() for _ in range(int(connection.recv_bytes()))]
