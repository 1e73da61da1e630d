"""How a ServerApp in another process tells its launcher of progress and of the end: JSON lines in a file."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import psutil

from hedgerow.errors import BadInput, RunFailed
from hedgerow.jobs.results import RunResult
from hedgerow.storage.files import write_atomically, writing
from hedgerow.storage.records import pack, unpack


class RoundLine(str):
    """A line of progress that tells of one finished round. Whoever shows progress can count these, or thin them out."""


class Events:
    """The file of one run's events. The ServerApp appends to it, and the launcher follows it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._result = path.with_suffix(".result")
        self._launcher = path.with_suffix(".launcher")
        self._read_to = 0

    def end_with_this_process(self) -> None:
        """Have the run stop after its round if this launcher is killed, so that it lets go of the run folder."""
        write_atomically(self._launcher, str(os.getpid()).encode())

    def progress(self, text: str) -> None:
        """Add a line of progress, or raise `RunFailed` if the launcher that the run ends with has gone."""
        if self._launcher.exists() and not _is_alive(int(self._launcher.read_bytes())):
            raise RunFailed("The command that started this run has ended.")
        self._append({"progress": text, "round": isinstance(text, RoundLine)})

    def finished(self, result: RunResult | None) -> None:
        """Hand over the result."""
        write_atomically(self._result, pack(result))
        self._append({"status": 0})

    def failed(self, error: Exception) -> None:
        """Hand over the error, with the status that the command exits with."""
        self._append({"status": 2 if isinstance(error, BadInput) else 1, "message": str(error)})

    def follow(self, say: Callable[[str], None]) -> RunResult | None:
        """Pass on what is new. Returns the result if the run has finished, and raises its error if it has failed."""
        with self.path.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        for event in map(json.loads, lines):
            if "progress" in event:
                say(RoundLine(event["progress"]) if event["round"] else event["progress"])
            elif event["status"]:
                raise (BadInput if event["status"] == 2 else RunFailed)(event["message"])
            else:
                return cast(RunResult, unpack(self._result.read_bytes()))
        return None

    def latest(self) -> str:
        """Read the last line of progress, if the file is still there."""
        with suppress(OSError, ValueError):
            lines = [json.loads(line) for line in self.path.read_bytes().splitlines()]
            return str(next((line["progress"] for line in reversed(lines) if "progress" in line), ""))
        return ""

    def _append(self, event: dict[str, object]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
