"""TabFedSL's accuracy with few labels, and what each part of its head adds.

    python -m benchmarks.tabfedsl [--sets NAME...] [--seeds 5] [--draws 2] [--without PART...] [--set KEY=VALUE]...

Each seed has its own encoder and neighbourhoods, which read no label. The heads are then fitted on several draws of the
labels: 600 on MNIST, which is 1%, and 100 elsewhere. Each seed cuts the other tables as in `labelling/trials.py`.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import sem

from benchmarks import datasets
from benchmarks.labelling.trials import TABLES, Trial
from benchmarks.papers.problems import Problem
from benchmarks.papers.tabfedsl_runs import find_features, fit_head, train_encoder
from hedgerow.data.splits import hide_labels
from hedgerow.models.tabfedsl.head import HeadFeatures
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task

SETS = ("mnist", *TABLES)
PARTS = ("training", "encoder", "neighbourhoods")


def rows_of(name: str, folder: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and test rows."""
    if name == "mnist":
        return datasets.read("mnist-train", folder), datasets.read("mnist-test", folder)
    trial = Trial.of(datasets.read(name, folder), {"seed": seed})
    return trial.rows, trial.test


def with_labels(task: Task, count: int, draw: int) -> Task:
    """The task with so many of its labels, hidden as `--labelled` hides them."""
    hidden = hide_labels(task.labels[:, 0], min(count / len(task.rows), 1), draw)
    labels = np.where(hidden[:, None], UNLABELLED, task.labels)
    target = replace(task.schema.targets[0], counts=np.bincount(labels[labels != UNLABELLED]))
    return Task(replace(task.schema, targets=(target,)), task.rows, labels)


def accuracies(problem: Problem, sites: int, labels: int, draws: int, parts: list[str]) -> np.ndarray:
    """The test accuracy in per cent of the whole method, and then without each of these parts, as (draws, heads)."""
    settings, tasks = problem.settings({}), problem.dealt(sites)
    whole = find_features([problem.training], settings, train_encoder(tasks, settings))
    without = {
        "training": replace(whole, encoder=train_encoder(tasks, problem.settings({"rounds": 0}))),
        "encoder": replace(whole, encoder=None),
        "neighbourhoods": replace(whole, neighbourhoods=None),
    }

    def accuracy(features: HeadFeatures, draw: int) -> float:
        # A head is the same however the rows are split, so one site fits it.
        seed = settings.seed * draws + draw
        head = fit_head([with_labels(problem.training, labels, seed)], problem.settings({"seed": seed}), features)
        return float(100 * problem.right(head).mean())

    heads = [whole, *(without[part] for part in parts)]
    return np.array([[accuracy(head, draw) for head in heads] for draw in range(draws)])


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=2)
    parser.add_argument("--without", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--set", dest="keys", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    keys = {"method": "tabfedsl", "preset": "default", "perturb": True}
    keys |= dict(entry.split("=", 1) for entry in options.keys)
    print(datasets.markdown(["Set", "All parts", *(f"Without the {part}" for part in options.without)], []))
    for name in options.sets:
        found, (sites, labels) = [], (10, 600) if name == "mnist" else (5, 100)
        for seed in range(options.seeds):
            training, test = rows_of(name, options.data, seed)
            problem = Problem.of(training, test, keys | {"target": training.columns[-1], "seed": seed})
            found.append(accuracies(problem, sites, labels, options.draws, options.without).mean(axis=0))
        whole, *others = np.transpose(found)
        cells = [f"{whole.mean():.1f}"]
        for other in others:  # with the standard error of its gap from the whole method
            cells.append(f"{other.mean():.1f}" + (f" ± {sem(whole - other):.1f}" if options.seeds > 1 else ""))
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
