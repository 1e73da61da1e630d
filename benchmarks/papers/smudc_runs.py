"""The cells of dSMUDC's experiments, and how one is run."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import smudc
from benchmarks.papers.problems import Network, Problem
from benchmarks.papers.results import Cell, Figures, Results
from hedgerow.models.smudc.pairs import Pairs, votes
from hedgerow.models.smudc.predictor import SMUDCPredictor
from hedgerow.storage.records import Floats

NETWORKS: dict[str, dict[str, Any]] = {"centralised": {"sites": 1, "solver": "newton"}, "distributed": smudc.NETWORK}
NOISY = {"distributed with noise": smudc.NETWORK | {"perturb": True}}
DATA_KEYS = {"labelled": 0.5, "level": 0.1}
HOPS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300)


@dataclass(frozen=True)
class Sweep:
    """`usual` is the preset's value, and `advised` the range that the paper finds good."""

    title: str
    values: tuple[float, ...]
    usual: float
    sets: tuple[str, ...] = ("flare1", "emotions")
    advised: tuple[float, float] | None = None


FOUR = ("flare1", "cal500", "jura", "emotions")
WEIGHTS, PENALTIES = (0.01, 0.1, 1, 10, 100), (1e-4, 1e-3, 0.01, 0.1, 1)
PARAMETERS = {
    "label-weight": Sweep("λA", WEIGHTS, 1, advised=(0.5, 5)),
    "confidence-weight": Sweep("λB", WEIGHTS, 1, advised=(0.5, 5)),
    "loss-weight": Sweep("λC", WEIGHTS, 1, advised=(0.5, 5)),
    "penalty": Sweep("λD", PENALTIES, 0.01, advised=(0.005, 0.05)),
    "bias-penalty": Sweep("λE", PENALTIES, 0.01, advised=(0.005, 0.05)),
    "steepness": Sweep("β", (0.25, 0.5, 1, 2, 4), 1),
    "centres": Sweep("V", (5, 10, 20, 30, 50), 30),
    "scales": Sweep("q", (1, 2, 4, 6), 4),
}
SWEEPS = PARAMETERS | {
    "level": Sweep("Noise level e", (0.03, 0.1, 0.15, 0.3), 0.1, FOUR),
    "labelled": Sweep("Share of rows labelled", (0.1, 0.3, 0.5, 0.7, 0.9), 0.5, FOUR),
}


@dataclass(frozen=True)
class Design:
    """Which cells there are, and their results so far."""

    results: Results
    full: bool
    repeats: int

    @property
    def sweeping(self) -> str:
        return "distributed" if self.full else "centralised"

    def point(self, name: str, network: str, key: str = "", value: float = 0) -> list[Cell]:
        """A cell for each repeat. A sweep's usual value is the table's cell, but the table leaves `centres` unset."""
        varied = {key: value} if key and (value != SWEEPS[key].usual or key == "centres") else {}
        cell = {"set": name, "network": network, "folds": 10 if self.full else 5} | varied
        return [cell | {"repeat": repeat} for repeat in range(self.repeats)]

    def cells(self, sets: list[str], sweeps: bool = True) -> Iterator[Cell]:
        """The table's cells come first."""
        for name, network in product(sets, NETWORKS | NOISY):
            yield from self.point(name, network)
        for name, (key, sweep) in product(sets, SWEEPS.items()) if sweeps else ():
            for value in sweep.values if name in sweep.sets else ():
                yield from self.point(name, self.sweeping, key, value)

    def mean(self, figure: str, *point: Any) -> Any:
        """A figure's mean over the repeats of a `point`, or None unless all have been run."""
        found = [self.results.get(cell) for cell in self.point(*point)]
        return np.mean([figures[figure] for figures in found if figures], axis=0) if all(found) else None


@lru_cache(maxsize=1)
def folds(name: str, count: int, repeat: int, labelled: float, level: float, data: Path) -> list[Problem]:
    problems = []
    for fold in smudc.folds(name, data, repeat, labelled, level, share=1.0, count=count):
        stated = {"sd-suffix": smudc.SUFFIX} if any(column.endswith(smudc.SUFFIX) for column in fold.test) else {}
        config = {"method": "smudc", "target": fold.targets, "seed": repeat, "keep-rare-classes": True, **stated}
        problems.append(Problem.of(fold.training, fold.test, config))
    return problems


def run(cell: Cell, data: Path) -> Figures:
    """The three scores and, under diffusion, the sites' own Hamming loss and disagreement after each of `HOPS`."""
    reading = [cell.get(key, usual) for key, usual in DATA_KEYS.items()]
    # The bias follows the weights' penalty unless it is set, and a sweep varies one thing.
    keys = {"bias-penalty": 0.01} | {key: cell[key] for key in PARAMETERS if key in cell}
    keys |= (NETWORKS | NOISY)[cell["network"]]
    right, curves = [], []
    for problem in folds(cell["set"], cell["folds"], cell["repeat"], *reading, data):
        hops: list[Floats] = []
        network = Network(problem.settings(keys), hops.append)
        predictor = network.fit(problem.dealt(network.size))
        right.append(problem.right(predictor))
        if hops:  # the fit on all labels runs before the one that calibrates it
            assert isinstance(predictor, SMUDCPredictor)
            curves.append(progress(problem, predictor, [hops[count - 1] for count in HOPS]))
    wrong = (~np.vstack(right)).sum(axis=1)
    figures = {"hamming": wrong.mean() / right[0].shape[1], "exact": np.mean(wrong == 0), "semi": np.mean(wrong <= 1)}
    if curves:
        figures["hamming by hop"], figures["disagreement by hop"] = np.mean(curves, axis=0)
    return {name: np.round(value, 5).tolist() for name, value in figures.items()}


def progress(problem: Problem, predictor: SMUDCPredictor, states: list[Floats]) -> tuple[list[float], list[float]]:
    """For each state of all sites' weights: their mean Hamming loss, and their relative distance from their mean."""
    test, feature_map = problem.test, predictor.feature_map
    features, pairs = (
        feature_map.features(feature_map.beliefs.about(test.schema, test.rows)).means,
        Pairs.of(test.schema),
    )

    def hamming(weights: Floats) -> float:
        scores, targets = features @ weights, zip(pairs.of_target, pairs.classes, strict=True)
        predicted = [votes(scores[:, own], classes).argmax(axis=1) for own, classes in targets]
        return float(np.mean(np.column_stack(predicted) != test.labels))

    losses = [float(np.mean([hamming(weights) for weights in state])) for state in states]
    return losses, [float(np.linalg.norm(state - state.mean(axis=0)) / np.linalg.norm(state)) for state in states]
