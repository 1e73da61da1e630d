"""Every experiment's result, one line each beside the page, so that an interrupted comparison resumes."""

import csv
import json
import logging
import sys
from dataclasses import asdict, astuple, fields, replace
from functools import lru_cache
from pathlib import Path

from benchmarks.peers.cases import Cell, load
from benchmarks.peers.contenders import POOLED, Result, measure

FILE = Path("docs/benchmarks/side-by-side.csv")
COLUMNS = ["name", *(each.name for each in (*fields(Cell), *fields(Result)))]
KEY_COLUMNS = 1 + len(fields(Cell))

_load = lru_cache(maxsize=1)(load)


def measured_on(name: str, cell: Cell) -> Cell:
    """Pooling undoes the dealing, so one run serves both splits."""
    return replace(cell, split="iid") if name in POOLED and cell.split == "dirichlet" else cell


def stored(name: str, cell: Cell) -> Result | None:
    figures = _lines(FILE.stat().st_size).get(tuple(map(str, (name, *astuple(measured_on(name, cell))))))
    return Result(*map(json.loads, figures)) if figures else None


def obtain(name: str, cell: Cell, data: Path, again: bool = False) -> Result:
    """The stored result, measured first if there is none. Appending lets several processes share the work."""
    if not again and (result := stored(name, cell)):
        return result
    logging.getLogger("flwr").setLevel(logging.ERROR)
    result = measure(name, _load(measured_on(name, cell), data))
    figures = [json.dumps(round(each, 5) if isinstance(each, float) else each) for each in asdict(result).values()]
    with FILE.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow([name, *astuple(measured_on(name, cell)), *figures])
    print(f"{cell} {name}: {result.accuracy:.1%}, {result.seconds + result.tuning_seconds:.1f} s", file=sys.stderr)
    return result


def tidy() -> None:
    """Sort the lines, and drop those that were measured again."""
    lines = sorted([*key, *figures] for key, figures in _lines(FILE.stat().st_size).items())
    with FILE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *lines])


@lru_cache(maxsize=1)
def _lines(_size: int) -> dict[tuple[str, ...], list[str]]:
    """The last line for each experiment. The size is only the cache's key."""
    _, *lines = csv.reader(FILE.read_text().splitlines())
    return {tuple(line[:KEY_COLUMNS]): line[KEY_COLUMNS:] for line in lines}
