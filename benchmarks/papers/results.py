"""A paper's results, kept cell by cell so that a long sweep resumes, and the arguments that all three share."""

import argparse
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks import datasets
from hedgerow.storage.files import write_atomically

Cell = Mapping[str, Any]
Figures = dict[str, Any]


def parser(description: str | None, sets: list[str]) -> argparse.ArgumentParser:
    """The arguments of a paper's command."""
    arguments = datasets.parser(description)
    arguments.formatter_class = argparse.RawDescriptionHelpFormatter
    arguments.add_argument("--out", type=Path, default=Path("runs/papers"), help="the folder for results and plots")
    arguments.add_argument("--sets", nargs="+", choices=sets, default=sets)
    arguments.add_argument("--draw", action="store_true", help="run nothing, and show the results so far")
    return arguments


class Results:
    """A file with one line of JSON for each finished cell. Deleting a line has that cell run again."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.lines = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def get(self, cell: Cell) -> Figures | None:
        """The cell's figures, or None if it has not been run."""
        return next((line["figures"] for line in self.lines if line["cell"] == cell), None)

    def ensure(self, cell: Cell, run: Callable[[Cell], Figures]) -> None:
        """Run the cell and store its figures, unless they are there already."""
        if self.get(cell) is not None:
            return
        start = time.process_time()
        figures = run(cell)
        self.lines.append({"cell": dict(cell), "figures": figures, "cpu_seconds": round(time.process_time() - start)})
        write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in self.lines).encode())
        shown = {name: value for name, value in figures.items() if not isinstance(value, list)}
        print(*cell.values(), shown, f"{self.lines[-1]['cpu_seconds']} s", flush=True)


def shown(value: float | None, digits: int = 2) -> str:
    """A figure for a table."""
    return "not run" if value is None else f"{value:.{digits}f}"
