"""What the embedded engine gains by giving its threads to the sites.

python -m benchmarks.threads [--rows 40000] [--sites 8] [--repeats 3]
"""

import argparse
import math
import time
from unittest.mock import patch

import numpy as np
import pandas as pd

from hedgerow.engines import threaded
from hedgerow.engines.embedded import train

COLUMNS = 16


def made_up(rows: int) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, COLUMNS))
    y = x[:, 0] * x[:, 1] + x[:, 2] + generator.logistic(size=rows) > 0
    return pd.DataFrame(x, columns=[f"x{column}" for column in range(COLUMNS)]).assign(y=y.astype(int))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--sites", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    frame = made_up(options.rows)
    train([frame[:300]], {"target": "y", "sites": 2, "folds": 0})  # so that no import is timed
    print("| Sites run | Seconds | CPU seconds | Model |\n|---|---|---|---|")
    for _ in range(options.repeats):
        for name, fewest_cells in (("on threads", threaded.FEWEST_CELLS), ("in turn", math.inf)):
            start, cpu = time.perf_counter(), time.process_time()
            with patch.object(threaded, "FEWEST_CELLS", fewest_cells):
                model = train([frame], {"target": "y", "sites": options.sites}).model
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu
            print(f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} | {model.model_id} |", flush=True)


if __name__ == "__main__":
    main()
