"""A process that has done its imports once, and forks a worker for each request.

That process, the template, has one thread and no connection, and never reads a request: a worker gets its own socket.
So no table, key or message can pass from one worker to the next, and the template's memory stays as it is.
"""

import ctypes
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from hedgerow.engines.services import ending_with_parent

Frames = list[bytes]
Handle = Callable[[Frames], Frames]
_PR_SET_NAME = 15


class WorkerDied(Exception):
    """A worker ended before it had answered."""


class Workers:
    """Answers requests, one at a time, each in a new process. Make it before this process starts a thread.

    The template and its worker are killed when this process ends, however it ends.
    """

    def __init__(self, handle: Handle) -> None:
        self._door, theirs = socket.socketpair()

        def template() -> None:
            self._door.close()
            _serve(theirs, handle)

        gc.freeze()  # a collection would write to every object, and so copy every page
        self.pid = _fork(template, "hedgerow-forks")
        theirs.close()

    def ask(self, request: Frames) -> Frames:
        """Have a new worker answer the request, which is emptied as it is sent.

        Raises
        ------
        WorkerDied
            If the worker ends without an answer.
        OSError
            If the template is gone.
        """
        ours, theirs = socket.socketpair()
        with Connection(ours.detach()) as worker:
            with theirs:
                socket.send_fds(self._door, [b"."], [theirs.fileno()])
            try:
                _send(worker, request)
                return _receive(worker)
            except (EOFError, OSError):
                raise WorkerDied from None

    def close(self) -> None:
        """End the template."""
        self._door.close()
        os.waitpid(self.pid, 0)


def _serve(door: socket.socket, handle: Handle) -> None:
    """Be the template: fork a worker for each socket that comes through the door, until the door is closed."""
    tried: set[str] = set()
    while True:
        _, sockets, _, _ = socket.recv_fds(door, 1, 1)
        if not sockets:
            return
        listen, tell = os.pipe()

        def worker(descriptor: int = sockets[0], tell: int = tell) -> None:
            door.close()
            _work(descriptor, tell, handle)

        pid = _fork(worker, "hedgerow-worker")
        os.close(sockets[0])
        os.close(tell)
        with os.fdopen(listen, encoding="utf-8") as pipe:
            imported = pipe.read()
        os.waitpid(pid, 0)
        modules = [name for name in imported.split() if name not in tried]
        if modules:
            tried.update(modules)
            _learn(modules)


def _work(descriptor: int, tell: int, handle: Handle) -> None:
    """Answer one request, then name the modules that this took and the template lacks."""
    before = set(sys.modules)
    np.random.seed()  # Python reseeds its own generator after a fork, and these libraries do not
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    with Connection(descriptor) as caller:
        _send(caller, handle(_receive(caller)))
    with os.fdopen(tell, "w", encoding="utf-8") as template:
        template.write(" ".join(name for name in list(sys.modules) if name not in before))


def _learn(modules: Sequence[str]) -> None:
    """Import what a worker had to, such as PyTorch, unless a trial shows that no fork would be safe after it."""

    def trial() -> None:
        _import(modules)
        torch = sys.modules.get("torch")
        if len(list(Path("/proc/self/task").iterdir())) > 1 or (torch and torch.cuda.is_initialized()):
            os._exit(1)

    if os.waitpid(_fork(trial, "hedgerow-trial"), 0)[1] == 0:
        _import(modules)
        gc.freeze()


def _import(modules: Sequence[str]) -> None:
    for name in modules:
        with suppress(Exception):  # some entries of `sys.modules` are made by other modules, and have no file
            import_module(name)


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
