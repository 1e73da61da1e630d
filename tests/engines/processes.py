"""Running a stock `flwr run` without calls home, and ending what it leaves behind."""

import ctypes
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hedgerow.engines.services import flower_environment, free_port

PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def adopted_processes():
    """Lists the processes that commands left behind, which this process adopts, and ends them afterwards."""
    prctl, me = ctypes.CDLL(None).prctl, psutil.Process()
    before = set(me.children(recursive=True))

    def find(patience=30):
        return psutil.wait_procs(set(me.children(recursive=True)) - before, patience)[1]

    prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield find
    finally:
        while processes := find(0.2):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        prctl(PR_SET_CHILD_SUBREAPER, 0)


def stock_environment(home):
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses where it is
    return flower_environment(home / "flower") | {
        "HOME": str(home),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port()),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def stock_run(*words, **options):
    """The output of `flwr run`. It gives its SuperLink 15 seconds to start, which a busy machine may overrun."""
    for _ in range(4):
        done = subprocess.run(["flwr", "run", *words], capture_output=True, text=True, timeout=600, **options)
        if "Failed to start local SuperLink within" not in done.stdout + done.stderr:
            break
        # It is killed then, perhaps with its database half made, on which the next one would fail.
        shutil.rmtree(Path(options["env"]["FLWR_HOME"], "local-superlink"))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
