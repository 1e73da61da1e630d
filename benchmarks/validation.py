"""Can the validation be trusted? Its scores, intervals, groups and left-out sites, each against a truth."""

import json
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.validation_coverage import AUC_SCENARIOS, SCENARIOS, Scenario
from benchmarks.validation_reference import reference_scores, score_errors
from hedgerow.engines.embedded import Run, run_job, train
from hedgerow.outcomes import KINDS

Frames = dict[str, pd.DataFrame]
Table = tuple[list[str], list[list[Any]]]

HEART = {"target": "num", "baselines": False}
MEASURED = ("age", "trestbps", "chol", "thalach", "oldpeak")
REFITS = 100
FEW_ROWS = (
    (Scenario("two classes", 20), ("accuracy", "auc", "log_loss")),
    (Scenario("number", 20, signal=2, kind="number"), ("rmse", "r2")),
    (Scenario("count", 20, signal=0.6, kind="count"), ("deviance",)),
    (Scenario("survival", 20, signal=0.8, kind="survival"), ("c_index", "log_loss")),
)


def evaluate(run: Run, frames: Frames) -> dict[str, Any]:
    """The scores of a run's saved model on other rows."""
    with tempfile.TemporaryDirectory() as scratch:
        run.save(folder := Path(scratch, "run"))
        return run_job(frames, run.model.evaluation_config | {"job": "evaluate", "model": str(folder)}).metrics[
            "scores"
        ]


def repeat_patients(frames: Frames, seed: int) -> Frames:
    """Three visits a patient. Each reading moves by 2% of its column's standard deviation."""
    generator, visits = np.random.default_rng(seed), {}
    for name, frame in frames.items():
        copies = frame.assign(patient=[f"{name}-{row}" for row in range(len(frame))]).loc[frame.index.repeat(3)]
        noise = {column: generator.normal(0, 0.02, len(copies)) * frame[column].std() for column in MEASURED}
        visits[name] = copies.assign(**{column: copies[column] + noise[column] for column in MEASURED})
    return visits


def grouped_aucs(frames: Frames, seed: int, **common: Any) -> list[float]:
    """The AUC of the plain table, of the repeated one split by row, and of the repeated one split by patient."""
    visits = repeat_patients(frames, seed)
    runs = (frames, {}), (visits, {"ignore": "patient", "real": "patient"}), (visits, {"group": "patient"})
    return [train(data, HEART | common | keys | {"seed": seed}).metrics["scores"]["num"]["auc"] for data, keys in runs]


def left_out_aucs(frames: Frames, **keys: Any) -> dict[str, tuple[float, float]]:
    """Each site's AUC under --leave-site-out, and under a model that the others trained with the site absent."""
    left_out, aucs = train(frames, HEART | keys | {"leave-site-out": True}).metrics["site_scores"], {}
    for name, frame in frames.items():
        run = train({other: rows for other, rows in frames.items() if other != name}, HEART | keys | {"folds": 0})
        aucs[name] = left_out[name]["scores"]["num"]["auc"], evaluate(run, {name: frame})["num"]["auc"]
    return aucs


def shuffle_labels(frames: Frames, target: str, seed: int, within_sites: bool) -> Frames:
    """Within sites, each keeps its prevalence, which a model can learn by recognising the site."""
    generator = np.random.default_rng(seed)
    labels = [frame[target].to_numpy() for frame in frames.values()]
    ends = np.cumsum([len(each) for each in labels])[:-1]
    shuffled = (
        map(generator.permutation, labels)
        if within_sites
        else np.split(generator.permutation(np.concatenate(labels)), ends)
    )
    return {name: frame.assign(**{target: each}) for (name, frame), each in zip(frames.items(), shuffled, strict=True)}


def agreement(folder: Path) -> Table:
    hospitals = datasets.hospitals(folder)
    jobs = {
        "hospitals": (hospitals, HEART),
        "hospitals, shuffled": (shuffle_labels(hospitals, "num", 0, within_sites=False), HEART),
        "bank": ([datasets.read("bank", folder)], {"target": "y", "sites": 5, "threshold": 0.2, "folds": 1}),
        "segment": ([datasets.read("segment", folder)], {"target": "class", "sites": 5, "split": "label-skew"}),
        "jura": ([datasets.read("jura", folder)], {"target": ["Landuse", "Rock"], "sites": 3}),
    }
    named, rows = ["auc", "accuracy", "log_loss", "calibration_slope"], []
    for name, (sources, config) in jobs.items():
        errors = score_errors(sources, config | {"baselines": False})
        rows.append([name, *(f"{errors[score]:.4f}" for score in named)])
    return ["Difference from scikit-learn", "AUC", "Accuracy", "Log-loss", "Slope"], rows


def aucs(_: Path) -> Table:
    rows = []
    for scenario in AUC_SCENARIOS:
        errors = np.abs(scenario.auc_errors(100))
        rows.append([scenario.name, f"{np.sqrt(np.mean(errors**2)):.4f}", f"{np.mean(errors <= 0.003):.0%}"])
    return ["Sample", "Root mean square error", "Within 0.003"], rows


def coverage(_: Path) -> Table:
    rows = []
    for scenario in SCENARIOS:
        shares = pd.Series(scenario.coverage(200, 50_000))
        shares = shares.drop(["hamming_loss", "auc_within_sites"], errors="ignore")  # they repeat accuracy and AUC
        rows.append([scenario.name, len(shares), f"{shares.mean():.1%}", f"{shares.min():.1%}, {shares.idxmin()}"])
    return ["Sample", "Intervals", "Mean coverage", "Lowest"], rows


def few_rows(_: Path) -> Table:
    """The noise's error in the scores of 20 rows, with and without making the totals agree."""
    rows = []
    for scenario, names in FEW_ROWS:
        exact, agreed = ([scenario.draw(20, seed, perturb) for seed in range(100)] for perturb in (False, True))
        with patch.object(KINDS[scenario.kind].scorer, "possible_rows", lambda _: None):
            alone = [scenario.draw(20, seed) for seed in range(100)]
        for name in names:
            truth, *found = (np.array([each[name][0] for each in own], float) for own in (exact, alone, agreed))
            errors = [np.sqrt(np.nanmean((own - truth) ** 2)) for own in found]
            rows.append([scenario.name, name, *(f"{each:.2f}" for each in (np.nanmean(truth), *errors))])
    return ["Outcome", "Score", "Exact", "Error, sum by sum", "Error, reconciled"], rows


def refitted(_: Path) -> Table:
    """Whole runs, whose intervals are held against what their saved models score on fresh rows."""

    def draw(rows: int, seed: int) -> pd.DataFrame:
        generator = np.random.default_rng(seed)
        frame = pd.DataFrame(generator.normal(size=(rows, 4)), columns=list("abcd"))
        return frame.assign(y=(frame["a"] + frame["b"] * frame["c"] > generator.logistic(size=rows)).astype(int))

    names, fresh, hits = ["accuracy", "balanced_accuracy", "auc", "brier", "log_loss"], draw(20_000, REFITS), []
    for seed in range(REFITS):
        run = train([draw(300, seed)], {"target": "y", "sites": 2, "seed": seed, "baselines": False})
        truth = reference_scores(fresh["y"].to_numpy(), run.model.probabilities(fresh)["y"])
        intervals = run.metrics["scores"]["y"]["intervals"]
        hits.append([intervals[name][0] <= truth[name] <= intervals[name][1] for name in names])
    return ["Runs", *names], [[REFITS, *(f"{100 * share:.1f}" for share in np.mean(hits, axis=0))]]


def groups(folder: Path) -> Table:
    rows = [[seed, *(f"{auc:.3f}" for auc in grouped_aucs(datasets.hospitals(folder), seed))] for seed in range(2)]
    return ["Seed", "AUC, unrepeated", "Repeated, by row", "Repeated, `--group`"], rows


def left_out(folder: Path) -> Table:
    aucs = pd.DataFrame(left_out_aucs(datasets.hospitals(folder))).T
    aucs["gap"] = (aucs[0] - aucs[1]).abs()
    aucs.loc["mean"] = aucs.mean()
    rows = [[name, *(f"{value:.3f}" for value in row)] for name, row in aucs.iterrows()]
    return ["Site", "AUC, `--leave-site-out`", "Trained on the other three", "Absolute difference"], rows


def main() -> None:
    parts = {part.__name__: part for part in (agreement, aucs, coverage, few_rows, refitted, groups, left_out)}
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run these parts alone")
    arguments = parser.parse_args()
    (out := Path("runs", "validation")).mkdir(parents=True, exist_ok=True)
    for name in arguments.only or parts:
        table = parts[name](arguments.data)
        (out / f"{name}.json").write_text(json.dumps(table))
        print(datasets.markdown(*table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
