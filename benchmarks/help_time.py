"""The time that `hedgerow --help` takes, against that of importing scikit-learn, in alternating fresh processes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "import sklearn": ["-c", "import sklearn"],
    "hedgerow --help": ["-m", "hedgerow", "--help"],
    "hedgerow train --help": ["-m", "hedgerow", "train", "--help"],
}


def seconds(arguments: list[str]) -> dict[str, float]:
    """Wall and CPU time of one new interpreter."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, os.times()
    return {"wall": wall, "cpu": sum(after[2:4]) - sum(before[2:4])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    # The first pass fills the caches of files and bytecode.
    passes = [{name: seconds(arguments) for name, arguments in COMMANDS.items()} for _ in range(repeats + 1)][1:]
    Path("runs").mkdir(exist_ok=True)
    Path("runs/help-time.json").write_text(json.dumps(passes))

    def median(name: str, kind: str) -> float:
        return statistics.median(times[name][kind] for times in passes)

    print("| Command | Wall, s | Against the import | CPU, s | Against the import |\n|---|---|---|---|---|")
    for name in COMMANDS:
        figures = [(median(name, kind), median("import sklearn", kind)) for kind in ("wall", "cpu")]
        print(f"| `{name}` |" + "".join(f" {own:.2f} | {own / base:.2f} |" for own, base in figures))


if __name__ == "__main__":
    main()
