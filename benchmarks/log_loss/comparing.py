"""Held-out loss of the default and of `boosting`, against CatBoost, LightGBM and linear models on the pooled rows."""

import argparse
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.log_loss.peers import PEERS, Floats, loss
from benchmarks.log_loss.tables import DEVELOPED, SET_ASIDE, STUDIES, Study

OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "boosting": {"method": "boosting"},
    "default-exact": {"perturb": False},
    "boosting-exact": {"method": "boosting", "perturb": False},
}
SITES = 5  # to which a table without sites of its own is dealt

# Takes the training rows, of which some may lack a label, the test rows and a seed, and predicts the test rows.
Contender = Callable[[Study, Study, int], Floats]


def federated(config: dict[str, Any], training: Study, test: Study, seed: int) -> Floats:
    """The joint model's predictions, before any site adapts it. Folds would not change the saved model's noise."""
    from hedgerow.engines.embedded import train  # only now, since a worker may import another checkout's

    layout = {"site-column": "site"} if "site" in training.frame else {"sites": SITES}
    layout |= {"group": "person"} if "person" in training.frame else {}
    common = {"target": "y", "outcome": training.outcome, "baselines": False, "folds": 0, "seed": seed}
    with threadpool_limits(1):
        model = train([training.frame], common | layout | config).model
    if training.outcome != "classes":
        return np.asarray(model.predict(test.frame))
    # A class that too few labels hold goes unnamed, and gets the chance of half a label.
    chances = np.full((len(test.frame), int(test.frame["y"].max()) + 1), 0.5 / training.frame["y"].count())
    chances[:, [int(float(name)) for name in model.schema.targets[0].classes]] = model.probabilities(test.frame)["y"]
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def pooled(peer: Contender, training: Study, test: Study, seed: int) -> Floats:
    """A peer's predictions, from the labelled rows."""
    return peer(replace(training, frame=training.frame.dropna(subset="y")), test, seed)


def in_checkout(folder: Path) -> Contender:
    """The default of another checkout, which runs in a process of its own."""
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_from, (folder.resolve(),))
    return lambda *arguments: worker.submit(federated, {}, *arguments).result()


def _import_from(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    import hedgerow

    if not Path(hedgerow.__file__).is_relative_to(folder):
        raise SystemExit(f"{folder} is no checkout of Hedgerow.")


def with_few_labels(training: Study, share: float, seed: int) -> Study:
    """Keep this share of the labels, and at least five of each class."""
    frame = training.frame.sample(frac=1, random_state=seed)
    strata = frame.groupby(frame["y"] if training.outcome == "classes" else np.zeros(len(frame)))["y"]
    is_kept = strata.cumcount() < np.maximum(share * strata.transform("size"), 5)
    return replace(training, frame=frame.assign(y=frame["y"].where(is_kept)).sort_index())


def measure(study: Study, contender: Contender, seed: int, labelled: float) -> dict[str, float]:
    """Give a contender's mean loss over one seed's splits, and the processor's seconds that it took."""
    start, losses = time.process_time(), []
    for training, test in study.splits(seed):
        seen = training if labelled == 1 else with_few_labels(training, labelled, seed)
        losses.append(loss(test, contender(seen, test, seed)))
    return {"loss": float(np.mean(losses)), "seconds": time.process_time() - start}


def summary(results: pd.DataFrame) -> str:
    """A table of mean losses, in which each of ours is set against the best peer's, or else the first contender's."""
    means = results.pivot_table("loss", "table", "contender", sort=False)
    peers = [name for name in means if name in PEERS] or [means.columns[0]]
    ratios = means.drop(columns=peers).div(means[peers].min(axis=1), axis=0)
    cells = means.map("{:.4f}".format)
    cells[ratios.columns] += (ratios - 1).map(" ({:+.1%})".format)
    cells.loc["Geometric mean"] = (np.log(ratios).mean().map(np.exp) - 1).map("{:+.1%}".format)
    timed = results[results["contender"] != "checkout"]  # which runs in another process
    cells.loc["Seconds"] = timed.groupby("contender")["seconds"].sum().map("{:.0f}".format)
    return datasets.markdown(["Loss", *cells.columns], cells.fillna("").itertuples())


def _arguments() -> argparse.Namespace:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), metavar="TABLE")
    parser.add_argument("--ours", nargs="*", choices=OURS, default=list(OURS), help="-exact means perturb=false")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--checkout", type=Path, help="also run the default of this checkout, such as a release")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--labelled", type=float, default=1.0, help="the share of the training rows that keep a label")
    parser.add_argument("--out", type=Path, help="a CSV file for every figure. Those that it has are not run again")
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    contenders: dict[str, Contender] = {name: partial(pooled, PEERS[name]) for name in arguments.peers}
    contenders |= {"checkout": in_checkout(arguments.checkout)} if arguments.checkout else {}
    contenders |= {name: partial(federated, OURS[name]) for name in arguments.ours}
    found = pd.read_csv(arguments.out).to_dict("records") if arguments.out and arguments.out.exists() else []
    read = cache(lambda name: STUDIES[name](arguments.data))
    results = []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for seed, table, name in product(range(arguments.seeds), arguments.only, contenders):
            case = {"table": table, "contender": name, "seed": seed, "labelled": arguments.labelled}
            if not any(case.items() <= row.items() for row in found):
                found.append(case | measure(read(table), contenders[name], seed, arguments.labelled))
                if arguments.out:
                    pd.DataFrame(found).to_csv(arguments.out, index=False)
            results += [row for row in found if case.items() <= row.items()]
    for title, tables in (("Tables used in the design", DEVELOPED), ("Tables set aside", SET_ASIDE)):
        if own := [row for row in results if row["table"] in tables]:
            print(f"{title}\n\n{summary(pd.DataFrame(own))}\n")
