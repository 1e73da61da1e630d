"""Results kept on disk, one file each, so that an interrupted comparison resumes."""

import json
import logging
import sys
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

from benchmarks.peers.cases import Cell, load
from benchmarks.peers.contenders import POOLED, Result, measure

FOLDER = Path("runs/side-by-side")

_load = lru_cache(maxsize=1)(load)


def measured_on(name: str, cell: Cell) -> Cell:
    """Pooling undoes the dealing, so one run serves both splits."""
    return replace(cell, split="iid") if name in POOLED and cell.split == "dirichlet" else cell


def path(name: str, cell: Cell) -> Path:
    return FOLDER / name / f"{measured_on(name, cell)}.json"


def stored(name: str, cell: Cell) -> Result | None:
    file = path(name, cell)
    return Result(**json.loads(file.read_text())) if file.exists() else None


def obtain(name: str, cell: Cell, data: Path) -> Result:
    """The stored result, measured first if there is none."""
    if result := stored(name, cell):
        return result
    logging.getLogger("flwr").setLevel(logging.ERROR)
    result = measure(name, _load(measured_on(name, cell), data))
    path(name, cell).parent.mkdir(parents=True, exist_ok=True)
    path(name, cell).write_text(json.dumps(asdict(result)))
    print(f"{cell} {name}: {result.accuracy:.1%}, {result.seconds + result.tuning_seconds:.1f} s", file=sys.stderr)
    return result
