"""The private model's test scores at each epsilon, beside the default run without noise, and its rounds and time.

    python -m benchmarks.private.accuracy [--sets NAME...] [--peers]

The codebook is drafted from the training rows, and stands for one that is public. The noise is real, so no two runs
agree exactly. `--peers` measures DP-EBM and Opacus in place of Hedgerow, on the tables with two classes.
"""

import time
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.log_loss.tables import STUDIES
from benchmarks.private.peers import PEERS
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import train
from hedgerow.jobs.codebook import draft
from hedgerow.numerics import noise
from hedgerow.settings import resolve

EPSILONS = (0.5, 1, 2, 4, 8)
PEER_REPEATS = 10
Split = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True)
class Case:
    """`splits` gives training and test rows, with the target in `y`."""

    splits: Callable[[Path], Iterator[Split]]
    config: dict[str, Any]
    score: str = "AUC"


def _fifths(read: Callable[[Path], pd.DataFrame], repeats: int) -> Callable[[Path], Iterator[Split]]:
    def splits(folder: Path) -> Iterator[Split]:
        frame = read(folder)
        for seed in range(repeats):
            test = frame.sample(frac=0.2, random_state=seed)
            yield frame.drop(test.index), test

    return splits


def _last_as_y(name: str, folder: Path) -> pd.DataFrame:
    frame = datasets.read(name, folder)
    return frame.rename(columns={frame.columns[-1]: "y"})


def _adult(folder: Path) -> Iterator[Split]:
    yield from [(_last_as_y("adult-train", folder), _last_as_y("adult-test", folder))] * 3


CASES = {
    "adult": Case(_adult, {"sites": 10}),
    "hospitals": Case(_fifths(lambda folder: STUDIES["hospitals"](folder).frame, 40), {"site-column": "site"}),
    "ist": Case(_fifths(lambda folder: STUDIES["ist-6-months"](folder).frame, 2), {"site-column": "site"}),
    "waveform": Case(_fifths(lambda folder: _last_as_y("waveform", folder), 3), {"sites": 4}, "accuracy"),
    "abalone": Case(
        _fifths(lambda folder: _last_as_y("regression/abalone", folder), 5),
        {"sites": 4, "outcome": "number"},
        "R squared",
    ),
}


def codebook_of(frame: pd.DataFrame, config: dict[str, Any]) -> dict[str, Any]:
    return tomllib.loads(draft(load_table(frame, resolve(config)))[0])


def measured(case: Case, split: Split, config: dict[str, Any]) -> list[float]:
    """The test score, the rounds, the CPU seconds apart from drawing noise, and those of drawing it."""
    (training, test), drawing, draw = split, [], noise.discrete_gaussian

    def timed(scale: float, count: int) -> Any:
        start, drawn = time.process_time(), draw(scale, count)
        drawing.append(time.process_time() - start)
        return drawn

    with patch.object(noise, "discrete_gaussian", timed):
        start, run = time.process_time(), train([training], config)
        seconds = time.process_time() - start
    if case.score == "AUC":
        score = roc_auc_score(test["y"], run.model.predict_proba(test)[:, 1])
    else:
        predicted = run.model.predict(test)
        score = r2_score(test["y"], predicted) if case.score == "R squared" else np.mean(predicted == test["y"])
    return [score, run.metrics["rounds"], seconds - sum(drawing), sum(drawing)]


def own_rows(name: str, case: Case, folder: Path) -> tuple[list[str], list[str]]:
    found, config = [], case.config | {"target": "y"}
    for split in case.splits(folder):
        codebook = codebook_of(split[0], config)
        configs = [config | {"epsilon": epsilon, "codebook": codebook} for epsilon in EPSILONS]
        found.append([measured(case, split, each) for each in (*configs, config)])
    scores, rounds, seconds, drawing = np.moveaxis(found, 2, 0)
    error = (scores[:, :-1].std(axis=0, ddof=1) / np.sqrt(len(scores))).max()
    shares = [(own.mean(axis=0)[:-1] / seconds[:, -1].mean()) for own in (seconds, drawing)]
    costs = [f"{rounds[:, :-1].min():.0f} to {rounds[:, :-1].max():.0f}", f"{seconds[:, -1].mean():.2f}"]
    return (
        [f"{name}, {case.score}", *(f"{score:.3f}" for score in scores.mean(axis=0)), f"{len(scores)}", f"{error:.3f}"],
        [name, *costs, *(f"{own.min():.2f} to {own.max():.2f}" for own in shares)],
    )


def peer_rows(name: str, case: Case, folder: Path) -> Iterator[list[str]]:
    splits = list(case.splits(folder))[:PEER_REPEATS] if case.score == "AUC" else []
    for title, peer in PEERS.items() if splits else ():
        found = []
        for training, test in splits:
            codebook = codebook_of(training, case.config | {"target": "y"})
            labels = (training["y"] == training["y"].max()).to_numpy(float)
            found.append([roc_auc_score(test["y"], peer(training, labels, test, codebook, e)) for e in EPSILONS])
        yield [f"{name}, {title}", *(f"{score:.3f}" for score in np.mean(found, axis=0)), f"{len(found)}"]


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--peers", action="store_true")
    options, header = parser.parse_args(), ["Epsilon", *EPSILONS]
    with threadpool_limits(1):
        if options.peers:
            rows = [row for name in options.sets for row in peer_rows(name, CASES[name], options.data)]
            print(datasets.markdown([*header, "Runs"], rows))
            return
        scores, costs = zip(*(own_rows(name, CASES[name], options.data) for name in options.sets), strict=True)
    print(datasets.markdown([*header, "Default, no noise", "Runs", "Largest standard error"], scores), end="\n\n")
    print(datasets.markdown(["Table", "Rounds", "Default, CPU s", "Private, of that", "Noise, of that"], costs))


if __name__ == "__main__":
    main()
