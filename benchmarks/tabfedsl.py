"""TabFedSL's accuracy with few labels, with and without the noise, and what each part of its head adds.

    python -m benchmarks.tabfedsl [--sets NAME...] [--noise on off] [--draws 5] [--validation] [--set KEY=VALUE]...

The encoder and the neighbourhoods read no label, so each is found once. The heads are then fitted on several draws of
the labels: 600 on MNIST, which is 1%, and 100 elsewhere. The other tables are cut as in `labelling/trials.py`.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.labelling.trials import TABLES, Trial
from benchmarks.papers.problems import Problem
from benchmarks.papers.tabfedsl_runs import find_features, fit_head, train_encoder
from hedgerow.data.splits import hide_labels
from hedgerow.models.tabfedsl.head import HeadFeatures
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task

SETS = ("mnist", *TABLES)
HEADS = ("Default", "Untrained encoder", "No encoder", "No neighbourhoods", "Untrained, no neighbourhoods")


def rows_of(name: str, folder: Path, validation: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and test rows. For tuning, the last sixth of the training rows stand in for the test rows."""
    if name == "mnist":
        training, test = (datasets.read(f"{name}-{part}", folder) for part in ("train", "test"))
    else:
        trial = Trial.of(datasets.read(name, folder), {"seed": 0})
        training, test = trial.rows, trial.test
    cut = len(training) * 5 // 6
    return (training[:cut], training[cut:]) if validation else (training, test)


def with_labels(task: Task, count: int, draw: int) -> Task:
    """The task with so many of its labels, hidden as `--labelled` hides them."""
    hidden = hide_labels(task.labels[:, 0], min(count / len(task.rows), 1), draw)
    labels = np.where(hidden[:, None], UNLABELLED, task.labels)
    target = replace(task.schema.targets[0], counts=np.bincount(labels[labels != UNLABELLED]))
    return Task(replace(task.schema, targets=(target,)), task.rows, labels)


def accuracies(problem: Problem, keys: dict[str, Any], sites: int, labels: int, draws: int) -> list[str]:
    """Each head's mean accuracy, and then the CPU seconds that the encoder took."""
    settings, tasks, start = problem.settings(keys), problem.dealt(sites), time.process_time()
    encoder = train_encoder(tasks, settings)
    seconds, untrained = time.process_time() - start, train_encoder(tasks, problem.settings(keys | {"rounds": 0}))
    default = find_features(tasks, settings, encoder)
    plain = replace(default, neighbourhoods=None)

    def accuracy(features: HeadFeatures, draw: int) -> float:
        # A head is the same however the rows are split, so one site fits it.
        task = with_labels(problem.training, labels, draw)
        return float(100 * problem.right(fit_head([task], problem.settings(keys | {"seed": draw}), features)).mean())

    heads = [default, replace(default, encoder=untrained), replace(default, encoder=None)]
    heads += [plain, replace(plain, encoder=untrained)]
    return [*(f"{np.mean([accuracy(head, draw) for draw in range(draws)]):.1f}" for head in heads), f"{seconds:.0f}"]


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--noise", nargs="+", choices=("on", "off"), default=("on", "off"))
    parser.add_argument("--labels", type=int, help="how many labels to keep")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="leave the test rows alone")
    parser.add_argument("--set", dest="keys", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    keys = dict(entry.split("=", 1) for entry in options.keys)
    print(datasets.markdown(["Set", "Noise", *HEADS, "Encoder, CPU seconds"], []))
    for name in options.sets:
        training, test = rows_of(name, options.data, options.validation)
        config = {"method": "tabfedsl", "preset": "default", "target": training.columns[-1], "perturb": True}
        problem, (sites, labels) = Problem.of(training, test, config), (10, 600) if name == "mnist" else (5, 100)
        for noise in options.noise:
            found = accuracies(
                problem, keys | {"perturb": noise == "on"}, sites, options.labels or labels, options.draws
            )
            print("|", " | ".join([name, noise, *found]), "|", flush=True)


if __name__ == "__main__":
    main()
