"""Long-running child processes that end when their parent does."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO
from urllib.request import getproxies_environment

import psutil

from hedgerow.engines.installation import search_path

GRACE_SECONDS = 15  # for a process to end when it is asked to, before it is killed
# How a site's SuperNode marks, among Flower's lines, what is for the site's log and that it has lost its SuperLink.
NOTICE = "Hedgerow: "
LINK_LOST = "Hedgerow has lost the SuperLink."
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The SuperLink's errors 2003 and 2005 are its usual answers to `superlink.knock`, and 2007 tells a site of a run's end.
_ROUTINE = re.compile(
    r"^(\S+Z )?INFO[ :]|^Successfully installed|EXPERIMENTAL: |\[ApiError:200[357]\]"
    r"|Connection attempt failed, retrying"
)
_LOOPBACK = "127.0.0.1,localhost"
# With this, an HTTP client does not even read the proxy variables, some of whose usual values it would fail on.
NO_PROXIES = {"no_proxy": f"*,{_LOOPBACK}"}
_PR_SET_PDEATHSIG = 1
OnLine = Callable[[str], None]


class Service:
    """A process in a group of its own, whose output is handed over line by line."""

    def __init__(
        self, command: Sequence[str | Path], folder: Path, environment: Mapping[str, str], on_line: OnLine
    ) -> None:
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            preexec_fn=ending_with_parent(signal.SIGTERM),
        )
        self._stopped = False
        self._reader = threading.Thread(target=_relay, args=(self.process.stdout, on_line), daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        """Whether the process is still there."""
        return self.process.poll() is None

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ask the process to end, then kill whatever is left of its group."""
        if self._stopped:
            return
        self._stopped = True
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        if self.running or not psutil.pid_exists(self.process.pid):  # else the id has gone to a stranger
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._reader.join(GRACE_SECONDS)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Treat Ctrl-C and SIGTERM as a wish to leave the block, and ignore them while it unwinds."""

    def leave(_number: int, _frame: FrameType | None) -> None:
        for number in before:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(KeyboardInterrupt):
            for number in before:
                signal.signal(number, leave)
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def free_port() -> int:
    """Find a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def flower_environment(home: Path, outbound: bool = False) -> dict[str, str]:
    """Make the environment of a Flower process: this Python's commands, and no calls home.

    Only an `outbound` process, which is a site's, connects to another machine and so may need a proxy.
    """
    return {
        **os.environ,
        **(proxies_but_for_loopback() if outbound else NO_PROXIES),
        "PATH": search_path(),
        "PYTHONUNBUFFERED": "1",
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5",
    }


def proxies_but_for_loopback() -> dict[str, str]:
    """Give the variable that exempts loopback from the proxies, which Flower would use between its own processes."""
    return {"no_proxy": f"{getproxies_environment().get('no', '')},{_LOOPBACK}"}


@contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables in this process for the length of the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def say(line: str) -> None:
    """Write a line to standard error. A full disk under the log must not stop a service."""
    with suppress(OSError):
        sys.stderr.write(line + "\n")
        sys.stderr.flush()


def say_unless_routine(line: str) -> None:
    """Pass on Flower's warnings and errors, but not its account of every call."""
    if line and not _ROUTINE.search(line):
        say(line)


def _relay(output: IO[str], on_line: OnLine) -> None:
    with output:
        for line in output:
            on_line(_COLOUR.sub("", line).rstrip())


def ending_with_parent(number: int) -> Callable[[], object] | None:
    """Give what a child calls in order to get this signal when its parent ends, on a system that can do that."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, number)
