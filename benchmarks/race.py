"""Adult at ten sites against the clock.

embedded: `hedgerow train` against a script that reads the file and fits pooled boosting.
flower: `hedgerow train --engine flower` against each federated peer's time to its best accuracy under `flwr run`.
"""

import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import tomli_w

import hedgerow
from benchmarks import datasets
from benchmarks.peers import cases, results
from benchmarks.peers.contenders import FEDERATED
from benchmarks.peers.learner import Learner
from benchmarks.timing import Cost, run_python, run_train
from hedgerow.engines.launcher import own_superlink
from hedgerow.engines.services import flower_environment

CELL = cases.Cell("adult", "iid", 1.0, seed=0, sites=10)
FOLDER = Path("runs/race").absolute()
REPEATS = 5
NEARLY = 0.002
POOLED_SCRIPT = """
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
table = pd.read_csv(sys.argv[1])
labels = table.pop("income")
HistGradientBoostingClassifier().fit(table.astype(dict.fromkeys(table.select_dtypes("str"), "category")), labels)
"""


def run_hedgerow(data: Path, engine: str, *more: str) -> tuple[Cost, int]:
    options = ("--sites", CELL.sites, "--seed", CELL.seed, "--engine", engine, *more)
    cost, metrics = run_train(data / "adult-train.csv.gz", "income", FOLDER / engine, *options)
    return cost, metrics["rounds"]


def race_embedded(data: Path) -> str:
    """They take turns, so that a change in the machine's load falls on all."""
    runners = {
        "Pooled boosting script": lambda: run_python("-c", POOLED_SCRIPT, data / "adult-train.csv.gz"),
        "`hedgerow train`": lambda: run_hedgerow(data, "embedded")[0],
        "The same with `baselines=false`": lambda: run_hedgerow(data, "embedded", "--set", "baselines=false")[0],
    }
    turns = [[run() for run in runners.values()] for _ in range(REPEATS)]
    medians = np.median([[(cost.seconds, cost.cpu_seconds) for cost in turn] for turn in turns], axis=0)
    rows = [
        [name, *(f"{figure:.2f}" for pair in zip(own, own / medians[0], strict=True) for figure in pair)]
        for name, own in zip(runners, medians, strict=True)
    ]
    return datasets.markdown([f"Median of {REPEATS}", "Seconds", "Ratio", "CPU seconds", "Ratio"], rows)


def stage(folder: Path, learner: Learner, case: cases.Case) -> Path:
    """Write the encoded rows and the peer's Flower app."""
    sites, test_inputs = case.encoded
    for index, site in enumerate(sites):
        np.savez(folder / f"site-{index}.npz", **asdict(site))
    np.savez(folder / "test.npz", inputs=test_inputs, labels=case.test_labels, folds=[])
    shutil.copytree(Path(__file__).parent, folder / "app" / "benchmarks", ignore=shutil.ignore_patterns("__pycache__"))
    described = json.dumps([type(learner).__module__, type(learner).__name__, asdict(learner)])
    app = {
        "publisher": "hedgerow",
        "components": {"serverapp": "benchmarks.peers.app:server", "clientapp": "benchmarks.peers.app:client"},
        "config": {"folder": str(folder), "sites": len(sites), "learner": described},
    }
    project = {"project": {"name": "peer", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    (folder / "app" / "pyproject.toml").write_text(tomli_w.dumps(project))
    return folder / "app"


def run_peer(learner: Learner, case: cases.Case) -> list[tuple[float, float]]:
    """(seconds since the SuperLink was started, test accuracy) after each round."""
    with tempfile.TemporaryDirectory() as scratch:
        app, course = stage(Path(scratch), learner, case), Path(scratch, "course.json")
        nodes = f"num-supernodes={len(case.homes)} client-resources-num-cpus=1"
        start = time.time()
        with own_superlink() as link:
            command = ["flwr", "run", str(app), "--stream", "--federation-config", nodes]
            done = subprocess.run(command, env=flower_environment(link.home), capture_output=True, text=True)
        if not course.exists() or "Received error" in done.stdout:  # `flwr run` exits 0 whatever happens
            raise SystemExit(f"{learner} failed:\n{done.stdout}{done.stderr}")
        return [(ended - start, accuracy) for ended, accuracy in json.loads(course.read_text())]


def race_flower(data: Path, peers: list[str]) -> str:
    case = cases.load(CELL, data)
    run_hedgerow(data, "flower")  # whoever ran first would pay for reading Ray from the disk
    cost, rounds = run_hedgerow(data, "flower")
    test = datasets.read("adult-test", data)
    model = hedgerow.load(FOLDER / "flower")
    predicted = np.array(model.schema.targets[0].classes)[model.probabilities(test)["income"].argmax(axis=1)]
    accuracy = np.mean(predicted == test["income"])
    rows = [["rvfl", f"{100 * accuracy:.2f}", rounds, f"{cost.seconds:.1f}", "1.00", ""]]
    for name in peers:
        first = FEDERATED[name][0]
        tuned = replace(first, **results.obtain(name, CELL, data).chosen | {"rounds": first.rounds})
        course = run_peer(tuned, case)
        (FOLDER / f"{name}.json").write_text(json.dumps(course))
        seconds, accuracies = np.array(course).T
        best, nearly = accuracies.argmax(), np.argmax(accuracies >= accuracies.max() - NEARLY)
        ratios = [f"{seconds[when] / cost.seconds:.2f}" for when in (best, nearly)]
        rows.append([name, f"{100 * accuracies[best]:.2f}", best + 1, f"{seconds[best]:.1f}", *ratios])
    header = ["", "Best accuracy, %", "At round", "Seconds", "Ratio", f"Ratio to within {100 * NEARLY:g} point of it"]
    return datasets.markdown(header, rows)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("engine", choices=["embedded", "flower"])
    parser.add_argument("--peers", nargs="*", choices=FEDERATED, default=list(FEDERATED))
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    embedded = arguments.engine == "embedded"
    table = race_embedded(arguments.data) if embedded else race_flower(arguments.data, arguments.peers)
    (FOLDER / f"{arguments.engine}.md").write_text(table)
    print(table)


if __name__ == "__main__":
    main()
