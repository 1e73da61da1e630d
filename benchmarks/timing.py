"""Time and memory of a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cost:
    """Ray's processes are not waited for, so under `--engine flower` only `seconds` covers them."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def run_python(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{process.args} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def run_train(file: Path, target: str, out: Path, *options: object) -> tuple[Cost, dict[str, Any]]:
    """`hedgerow train` with its defaults, validation and report included, and the run's metrics."""
    cost = run_python("-m", "hedgerow", "train", file, "--target", target, "--out", out, "--overwrite", *options)
    return cost, json.loads((out / "metrics.json").read_text())
