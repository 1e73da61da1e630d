"""The PyTorch example under `Mix` and under Flower's `FedAvg`: `python -m benchmarks.strategies`."""

import argparse
import io
import logging
import sys
import tomllib
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np

from hedgerow.engines.grid import EmbeddedGrid

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "pytorch-gossip"
CONTENDERS = {
    "FedAvg": {"strategy": "fedavg"},
    "Mix": {},
    "Mix, link-failure=0.3": {"link-failure": 0.3},
    "Consensus, link-failure=0.3": {"strategy": "consensus", "link-failure": 0.3},
}


def accuracy(keys: dict, nodes: int = 5) -> float:
    """What the example prints, in per cent, when it runs in this process with these keys."""
    config = tomllib.loads((EXAMPLE / "pyproject.toml").read_text("utf-8"))["tool"]["flwr"]["app"]["config"] | keys
    client, server = (import_module(f"digits.{side}_app").app for side in ("client", "server"))
    node_configs = [{"partition-id": node, "num-partitions": nodes} for node in range(nodes)]
    with EmbeddedGrid(client, node_configs, config) as grid, redirect_stdout(io.StringIO()) as printed:
        server(grid, grid.server_context)
    return float(printed.getvalue().split()[-1].rstrip("%"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    sys.path.insert(0, str(EXAMPLE))
    logging.getLogger("flwr").setLevel(logging.WARNING)
    for split in ("iid", "label-skew"):
        for name, keys in CONTENDERS.items():
            scores = [accuracy(keys | {"split": split, "seed": seed}) for seed in seeds]
            print(f"{split}, {name}: {np.mean(scores):.1f}, by seed {scores}", flush=True)
