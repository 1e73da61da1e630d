"""TabFedSL's test accuracy on MNIST, Adult and BlogFeedback, and its controls.

    python -m benchmarks.tabfedsl [--data DIR] [--sets NAME...] [--cases default|controls...]

The default case is one `train` with every label. Its model is kept under runs/tabfedsl/ and is not trained again:
delete it to start afresh. The controls reuse its encoder, which sees no label, and fit only the head anew.
"""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.papers.tabfedsl_runs import fit_head
from hedgerow import run_folder
from hedgerow.data.rows import rows_of
from hedgerow.data.splits import deal, hide_labels
from hedgerow.engines.embedded import train
from hedgerow.models.base import Predictor
from hedgerow.models.model import Model
from hedgerow.models.tabfedsl.encoder import SubsetEncoder
from hedgerow.models.tabfedsl.plan import plan_encoder
from hedgerow.models.tabfedsl.predictor import TabFedSLPredictor
from hedgerow.models.tabfedsl.settings import TabFedSLSettings
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task, labels_of

RUNS = Path("runs/tabfedsl")
SITES = 10
SETS = ("mnist", "adult", "blogfeedback")
CASES = ("default", "controls")
# With 1% of the labels, which ones are kept matters, so several draws are averaged.
DRAWS = {0.01: 3, 0.1: 1, 1.0: 1}


def read(name: str, part: str, folder: Path) -> pd.DataFrame:
    frame = datasets.read(f"{name}-{part}", folder)
    return frame.assign(comments=(frame["comments"] > 0).astype(int)) if name == "blogfeedback" else frame


def trained(name: str, folder: Path) -> Model:
    out = RUNS / f"{name}-default"
    if not out.exists():
        frame = read(name, "train", folder)
        config = {"method": "tabfedsl", "target": frame.columns[-1], "sites": SITES, "folds": 0, "baselines": False}
        start = time.process_time()
        run = train([frame], config)
        out.mkdir()
        run_folder.write_model(run.model, out)
        (out / "metrics.json").write_text(json.dumps(run.metrics | {"cpu_seconds": time.process_time() - start}))
    return run_folder.load(out)


def task_of(model: Model, frame: pd.DataFrame) -> Task:
    table = model.table(frame)
    return Task(model.schema, rows_of(model.schema, table), labels_of(model.schema, table))


def accuracy(predictor: Predictor, test: Task) -> float:
    predicted = predictor.probabilities(test.schema, test.rows)[0].argmax(axis=1)
    return float(100 * np.mean(predicted == test.labels[:, 0]))


def refit(task: Task, settings: TabFedSLSettings, encoder: SubsetEncoder | None, share: float, seed: int) -> Predictor:
    """The product's head at ten sites, with labels hidden as `--labelled` hides them."""
    labels = np.where(hide_labels(task.labels[:, 0], share, seed)[:, None], UNLABELLED, task.labels)
    target = replace(task.schema.targets[0], counts=np.bincount(labels[labels != UNLABELLED]))
    schema = replace(task.schema, targets=(target,))
    tasks = [Task(schema, task.rows[own], labels[own]) for own in deal(labels[:, 0], SITES, "iid", 0)]
    return fit_head(tasks, settings, encoder)


def controls(name: str, folder: Path) -> list[dict[str, Any]]:
    model = trained(name, folder)
    settings, predictor = model.settings, model.predictor
    assert isinstance(settings, TabFedSLSettings) and isinstance(predictor, TabFedSLPredictor)
    task, test = (task_of(model, read(name, part, folder)) for part in ("train", "test"))
    recipe = plan_encoder(model.schema, settings)
    heads = {
        "default": (settings, predictor.features.encoder),
        "columns alone": (settings.model_copy(update={"head": "columns"}), None),
        "untrained encoder": (settings, SubsetEncoder.of(model.schema, recipe, recipe.initial_weights(settings.seed))),
    }
    results = []
    for share, draws in DRAWS.items():
        for head, (own, encoder) in heads.items():
            if (head, share) == ("default", 1.0):
                scores = [accuracy(predictor, test)]
            else:
                scores = [accuracy(refit(task, own, encoder, share, seed), test) for seed in range(draws)]
            results.append({"set": name, "case": head, "labels": share, "accuracies": scores})
    return results


def headline(name: str, folder: Path) -> list[dict[str, Any]]:
    model = trained(name, folder)
    score = accuracy(model.predictor, task_of(model, read(name, "test", folder)))
    return [{"set": name, "case": "default", "labels": 1.0, "accuracies": [score]}]


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    RUNS.mkdir(parents=True, exist_ok=True)
    print(datasets.markdown(["Set", "Case", "Labels", "Test accuracy, %", "Each draw"], []))
    for case in arguments.cases:
        for name in arguments.sets:
            results = controls(name, arguments.data) if case == "controls" else headline(name, arguments.data)
            (RUNS / f"{name}-{case}.json").write_text(json.dumps(results, indent=1))
            for result in results:
                mean, each = np.mean(result["accuracies"]), ", ".join(f"{one:.2f}" for one in result["accuracies"])
                print(f"| {name} | {result['case']} | {result['labels']:.0%} | {mean:.2f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
