"""The default job at four deployed hospitals, against an empty Flower round in the same federation. Needs nginx."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import tomli_w

from benchmarks import datasets
from hedgerow.engines.services import Service, flower_environment, say

EMPTY_ROUNDS = 4
HEDGEROW = (sys.executable, "-m", "hedgerow")


def empty_rounds(scratch: Path) -> list[float]:
    """The seconds of each empty round but the first, in which the sites also fetch the app."""
    app = scratch / "empty"
    app.mkdir()
    shutil.copy(Path(__file__).with_name("deployment_empty.py"), app / "empty.py")
    components = {"serverapp": "empty:server", "clientapp": "empty:client"}
    flower = {"publisher": "hedgerow", "components": components, "config": {"rounds": EMPTY_ROUNDS + 1}}
    project = {"project": {"name": "empty", "version": "1.0.0"}, "tool": {"flwr": {"app": flower}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(project))
    environment = flower_environment(scratch / "hub" / "flower")
    output = subprocess.check_output(["flwr", "run", app, "--stream"], env=environment, text=True)
    return [float(seconds) for seconds in re.findall(r"empty round: (\S+)", output)[1:]]


def default_job(scratch: Path) -> dict[str, float]:
    """Its rounds, its seconds from the first message to the last reply, and those of the whole command."""
    start = time.monotonic()
    command = [*HEDGEROW, "train", "--federation", "hub", "--target", "num", "--out", "run"]
    subprocess.run(command, cwd=scratch, check=True, stdout=sys.stderr)
    metrics = json.loads((scratch / "run" / "metrics.json").read_bytes())
    return {"rounds": metrics["rounds"], "seconds": metrics["seconds"], "command": time.monotonic() - start}


def measure(data: Path, scratch: Path) -> dict[str, float]:
    """Bring the federation up, then time both apps in it."""
    tables = {f"{name}.csv": frame for name, frame in datasets.hospitals(data).items()}
    for name, frame in tables.items():
        frame.to_csv(scratch / name, index=False)
    ready = threading.Event()

    def listen(line: str) -> None:
        say(line)
        if line.startswith("All sites are connected"):
            ready.set()

    with Service([*HEDGEROW, "federation", "try", "hub", *tables], scratch, os.environ, listen) as federation:
        while not ready.wait(1):
            if not federation.running:
                sys.exit("The federation did not start.")
        return {"empty": statistics.median(empty_rounds(scratch))} | default_job(scratch)


def main() -> None:
    data = datasets.parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(data, Path(scratch))
    Path("runs").mkdir(exist_ok=True)
    Path("runs/deployment.json").write_text(json.dumps(found, indent=1))
    rows = {
        f"An empty round, median of {EMPTY_ROUNDS}": found["empty"],
        f"The default job, {found['rounds']} rounds": found["seconds"],
        "The whole `train` command": found["command"],
    }
    table = [(what, f"{seconds:.1f}", f"{seconds / found['empty']:.1f}") for what, seconds in rows.items()]
    print(datasets.markdown(["", "Seconds", "Empty rounds"], table))


if __name__ == "__main__":
    main()
