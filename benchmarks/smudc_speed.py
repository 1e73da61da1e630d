"""The CPU time of a whole `train --method smudc --sd-suffix`, against another checkout's on the same table.

    python -m benchmarks.smudc_speed --against PATH_OF_A_CHECKOUT

The table is generated: 22 correlated columns, a different deviation in every cell, and targets of 2, 3 and 4 classes.
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.datasets import markdown
from benchmarks.timing import run_python
from hedgerow.run_folder import load

COLUMNS = 22
FACTORS = 6
TEST_ROWS = 2000
CLASSES = {"first": 2, "second": 3, "third": 4}


def uncertain_table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rows, FACTORS))
    true = factors @ rng.normal(size=(FACTORS, COLUMNS)) / np.sqrt(FACTORS) + 0.3 * rng.normal(size=(rows, COLUMNS))
    deviations = rng.uniform(0.05, 0.8, true.shape)
    names = [f"x{number}" for number in range(COLUMNS)]
    readings = pd.DataFrame(true + deviations * rng.normal(size=true.shape), columns=names)
    labels = {}
    for place, (name, classes) in enumerate(CLASSES.items()):
        score = factors[:, place] + factors[:, place + 1] * factors[:, place + 2] + 0.5 * rng.normal(size=rows)
        labels[name] = pd.qcut(score, classes, labels=list("abcd"[:classes]))
    return pd.concat(
        [readings, pd.DataFrame(deviations, columns=names).add_suffix("_sd"), pd.DataFrame(labels)], axis=1
    )


def measure(checkout: Path, file: Path, sites: int, test: pd.DataFrame) -> tuple[float, list[float]]:
    """The CPU seconds, and each target's log-loss on `test`, since two checkouts may hold out different rows."""
    targets = [part for name in CLASSES for part in ("--target", name)]
    options = ["--method", "smudc", "--sd-suffix", "_sd", "--sites", sites, "--overwrite", "--out", file.parent / "run"]
    with contextlib.chdir(checkout):  # `python -m` imports from the working folder first
        cost = run_python("-m", "hedgerow", "train", file, *targets, *options)
    found = load(file.parent / "run").probabilities(test)
    return cost.cpu_seconds, [log_loss(test[name], found[name]) for name in CLASSES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a checkout, such as that of release 0.1.0")
    parser.add_argument("--rows", type=int, default=5400)
    parser.add_argument("--sites", type=int, default=5)
    arguments = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        file, table = Path(folder, "table.csv"), uncertain_table(arguments.rows + TEST_ROWS)
        table[TEST_ROWS:].to_csv(file, index=False, float_format="%.4f")
        checkouts = {"This checkout": Path(__file__).parents[1], "The other": arguments.against}
        found = {
            name: measure(checkout, file, arguments.sites, table[:TEST_ROWS]) for name, checkout in checkouts.items()
        }
    rows = [[name, f"{seconds:.1f}", *(f"{loss:.4f}" for loss in losses)] for name, (seconds, losses) in found.items()]
    print(markdown(["", "CPU seconds", *(f"Log-loss, {classes} classes" for classes in CLASSES.values())], rows))
    print(f"\nRatio of the times: {found['This checkout'][0] / found['The other'][0]:.3f}")


if __name__ == "__main__":
    main()
