"""Hedgerow's methods beside federated, pooled and lone peers, on the same splits.

Results are kept in docs/benchmarks/side-by-side.csv, and only the missing ones are measured.
"""

from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.peers import results, summary
from benchmarks.peers.cases import DEALT_SETS, SEEDS, cells
from benchmarks.peers.contenders import EVERYONE

SETS = (*DEALT_SETS, "hospitals")
SPLITS = ("dirichlet", "iid", "natural")
FOLDER = Path("runs/side-by-side")


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=EVERYONE, default=EVERYONE, help="measure these; none just prints")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS)
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    parser.add_argument("--again", action="store_true", help="measure even those that have a result")
    arguments = parser.parse_args()
    chosen = [
        cell
        for cell in cells()
        if cell.dataset in arguments.sets and cell.split in arguments.splits and cell.seed in arguments.seeds
    ]
    work = dict.fromkeys((name, results.measured_on(name, cell)) for cell in chosen for name in arguments.only)
    with threadpool_limits(1):  # idle threads spin, which would count as CPU time
        for name, cell in work:
            results.obtain(name, cell, arguments.data, arguments.again)
    table = summary.collect()
    tables = summary.tables(table)
    print(tables)
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "tables.md").write_text(tables)
    summary.plot(table, FOLDER / "side-by-side.png")


if __name__ == "__main__":
    main()
