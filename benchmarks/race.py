"""A whole `hedgerow train` against the clock.

embedded: on four tables, against a script that reads the files and fits pooled boosting.
flower: on Adult at ten sites, against each federated peer's time to its best accuracy under `flwr run`.
"""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from sklearn.metrics import log_loss

import hedgerow
from benchmarks import datasets
from benchmarks.peers import cases, results
from benchmarks.peers.contenders import FEDERATED
from benchmarks.peers.learner import Learner
from benchmarks.scale import write_table
from benchmarks.timing import Cost, run_python, run_train
from hedgerow.engines.launcher import own_superlink
from hedgerow.engines.services import flower_environment

CELL = cases.Cell("adult", "iid", 1.0, seed=0, sites=10)
FOLDER = Path("runs/race").absolute()
TABLES = ["adult", "hospitals", "eicu-demo", "million"]
NEARLY = 0.002
POOLED_SCRIPT = """
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
target, others, seed, *files = sys.argv[1:]
table = pd.concat(map(pd.read_csv, files)).drop(columns=others.split(",") if others else []).dropna(subset=target)
labels = table.pop(target)
for name in table.select_dtypes("str"):  # boosting takes at most 255 categories
    table[name] = table[name].where(table[name].isin(table[name].value_counts().index[:255])).astype("category")
HistGradientBoostingClassifier(random_state=int(seed)).fit(table, labels)
"""


def lightgbm_loss(path: Path) -> float:
    """LightGBM's log-loss on a fifth of a file's rows. Another 3% stop it early."""
    import lightgbm as lgb

    features = pd.read_csv(path)
    labels, lots = features.pop("y"), np.random.default_rng(0).random(len(features))
    scored, stopping, fitted = lots < 0.2, lots > 0.97, (lots >= 0.2) & (lots <= 0.97)
    model = lgb.LGBMClassifier(n_estimators=3000, n_jobs=1, verbose=-1)
    stop = [lgb.early_stopping(30, verbose=False)]
    model.fit(features[fitted], labels[fitted], eval_X=features[stopping], eval_y=labels[stopping], callbacks=stop)
    return log_loss(labels[scored], model.predict_proba(features[scored]))


def run_hedgerow(data: Path, engine: str) -> tuple[Cost, int]:
    options = ("--sites", CELL.sites, "--seed", CELL.seed, "--engine", engine)
    cost, metrics = run_train(data / "adult-train.csv.gz", "income", FOLDER / engine, *options)
    return cost, metrics["rounds"]


def tables(data: Path, scratch: Path, names: list[str]) -> Iterator[tuple[str, list[Path], str, str, list[str]]]:
    """Each table's name, files, target, the columns that are no features, and Hedgerow's further options."""
    hospitals = [data / f"{name}.csv.gz" for name in datasets.HOSPITALS]
    untidy = ["--site-column", "region", "--group", "uniquepid", "--ignore", "hospitalid", "--ignore", "icu_days"]
    untidy += ["--recode", "age:> 89=90", "--missing", "-1"]
    eicu = [data / "multicentre" / "eicu-demo.csv.gz"], "hospital_death", "region,uniquepid,hospitalid,icu_days", untidy
    found = {
        "adult": ([data / "adult-train.csv.gz"], "income", "", ["--sites", str(CELL.sites)]),
        "hospitals": (hospitals, "num", "", []),
        "eicu-demo": eicu,
        "million": ([scratch / "million.csv"], "y", "", ["--sites", "5"]),
    }
    for name in names:
        if name == "million":
            write_table(scratch / "million.csv", 1_000_000)
        yield name, *found[name]


def race_embedded(data: Path, names: list[str], seeds: int) -> str:
    """The two take turns, so that a change in the machine's load falls on both."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, files, target, others, options in tables(data, Path(scratch), names):
            turns = []
            for seed in range(seeds):
                script = run_python("-c", POOLED_SCRIPT, target, others, seed, *files)
                cost, metrics = run_train(files[0], target, FOLDER / name, *files[1:], *options, "--seed", seed)
                pairs = (script.seconds, cost.seconds), (script.cpu_seconds, cost.cpu_seconds)
                times = [figure for theirs, ours in pairs for figure in (theirs, ours, ours / theirs)]
                turns.append([*times, metrics["bytes_per_site"] / 1e6, metrics["rounds"]])
            if name == "million":
                joint, gain = metrics["scores"]["y"]["log_loss"], metrics["baselines"]["y"]["own"]["differences"]
                print(f"{cost.peak_bytes / 1e9:.2f} GB. Log-loss {joint}; less a site's alone: {gain['log_loss']}")
                print(f"LightGBM: {lightgbm_loss(files[0]):.3f}", flush=True)
            *_, sent, rounds = np.max(turns, axis=0)
            medians = (f"{figure:.1f}" for figure in np.median(turns, axis=0)[:-2])
            rows.append([f"`{name}`", *medians, f"{sent:.1f}", int(rounds)])
    header = ["Script, seconds", "`train`", "Ratio", "Script, CPU seconds", "`train`", "Ratio", "MB sent", "Rounds"]
    return datasets.markdown(["Table", *header], rows)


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
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if arguments.engine == "embedded":
        table = race_embedded(arguments.data, arguments.tables, arguments.seeds)
    else:
        table = race_flower(arguments.data, arguments.peers)
    (FOLDER / f"{arguments.engine}.md").write_text(table)
    print(table)


if __name__ == "__main__":
    main()
