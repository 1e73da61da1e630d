"""How the whole `hedgerow train` process grows with the rows, and with the sites on either engine."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import datasets
from benchmarks.timing import run_train

FOLDER = Path("runs/scale")
COUNTS = {"rows": (10_000, 100_000, 1_000_000), "embedded": (10, 100, 1000), "flower": (10, 100)}
COLUMNS = 50
CHUNK = 10_000


def write_table(path: Path, rows: int) -> None:
    """Normal columns and a noisy rule with a product and a threshold in it.

    Written in chunks, because a child's peak memory starts from its parent's.
    """
    rng = np.random.default_rng(0)
    schema = pa.schema([*((f"x{index}", pa.float64()) for index in range(COLUMNS)), ("y", pa.bool_())])
    with csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, CHUNK):
            x = rng.normal(size=(COLUMNS, min(CHUNK, rows - start))).round(4)
            y = x[:10].sum(axis=0) / 2 + x[10] * x[11] + 2 * (x[12] > 0.5) + rng.normal(size=x.shape[1]) > 0.6
            writer.write_table(pa.table([*x, y], schema=schema))


def by_rows(counts: Sequence[int]) -> str:
    lines, before = [], None
    with tempfile.TemporaryDirectory() as scratch:
        for count in counts:
            write_table(Path(scratch, "rows.csv"), count)
            cost, metrics = run_train(Path(scratch, "rows.csv"), "y", FOLDER / f"rows-{count}", "--sites", 5)
            lines.append(
                [
                    f"{count:,}",
                    f"{cost.seconds:.1f}",
                    f"{cost.seconds / before.seconds:.1f}" if before else "",
                    f"{cost.cpu_seconds:.1f}",
                    f"{cost.cpu_seconds / before.cpu_seconds:.1f}" if before else "",
                    f"{cost.peak_bytes / 1e9:.2f}",
                    f"{100 * metrics['scores']['y']['accuracy']:.1f}",
                ]
            )
            before = cost
    return datasets.markdown(["Rows", "Seconds", "Growth", "CPU seconds", "Growth", "Peak GB", "Accuracy, %"], lines)


def by_sites(counts: Sequence[int], engine: str, data: Path) -> str:
    """Adult's training rows, dealt out ever more thinly."""
    lines = []
    for count in counts:
        options = ("--sites", count, "--engine", engine)
        cost, metrics = run_train(data / "adult-train.csv.gz", "income", FOLDER / f"{engine}-{count}", *options)
        lines.append(
            [
                f"{count:,}",
                f"{cost.seconds:.1f}",
                f"{cost.seconds / count:.3f}",
                *([f"{cost.cpu_seconds:.1f}", f"{cost.peak_bytes / 1e9:.2f}"] if engine == "embedded" else ["", ""]),
                metrics["rounds"],
                f"{metrics['bytes_per_site'] / 1e6:.1f}",
                f"{100 * metrics['scores']['income']['accuracy']:.1f}",
            ]
        )
    header = ["Sites", "Seconds", "Per site", "CPU seconds", "Peak GB", "Rounds", "MB sent by a site", "Accuracy, %"]
    return datasets.markdown(header, lines)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("what", choices=COUNTS, help="more rows, or more sites on that engine")
    parser.add_argument("counts", nargs="*", type=int)
    arguments = parser.parse_args()
    counts = arguments.counts or COUNTS[arguments.what]
    FOLDER.mkdir(parents=True, exist_ok=True)
    table = by_rows(counts) if arguments.what == "rows" else by_sites(counts, arguments.what, arguments.data)
    (FOLDER / f"{arguments.what}.md").write_text(table)
    print(table)


if __name__ == "__main__":
    main()
