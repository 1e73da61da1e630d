"""The public datasets that the benchmarks read, and the table that they print."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"
RVFL_SETS = ("bank", "credit-approval", "glass", "musk-2", "segment", "waveform")
HOSPITALS = ("heart-cleveland", "heart-hungarian", "heart-switzerland", "heart-va")


def parser(description: str | None) -> argparse.ArgumentParser:
    """A benchmark's arguments, with `--data` already among them."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, default=DEFAULT_FOLDER, help="the folder of NAME.csv.gz files")
    return arguments


def read(name: str, folder: Path = DEFAULT_FOLDER) -> pd.DataFrame:
    """One dataset. Its targets are its last columns."""
    return pd.read_csv(folder / f"{name}.csv.gz")


def hospitals(folder: Path = DEFAULT_FOLDER) -> dict[str, pd.DataFrame]:
    """The four hospitals, with `num` as 0 or 1 and a cholesterol of 0 as missing."""
    frames = {name: read(name, folder) for name in HOSPITALS}
    return {
        name: frame.assign(num=(frame["num"] > 0).astype(int), chol=frame["chol"].mask(frame["chol"] == 0))
        for name, frame in frames.items()
    }


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
