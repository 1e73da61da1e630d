"""D-sdRVFL's experiments: both variants on six sets, centralised and on a ring of five sites, and over 3 to 7 layers.

    python -m benchmarks.papers.rvfl

A cell is one stratified five-fold cross-validation of `preset=paper`, at one site, on the ring, and on the ring with
the noise of deployed sites. A small set's is repeated on new folds, until 600 predictions have been made.
"""

import math
import time
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from benchmarks import datasets
from benchmarks.papers import plots
from benchmarks.papers.problems import Network, Problem
from benchmarks.papers.results import Cell, Figures, Results, parser, shown

ROWS = {"bank": 4521, "credit-approval": 690, "glass": 214, "musk-2": 6598, "segment": 2310, "waveform": 5000}
FEWEST_PREDICTIONS = 600
CONNECTIONS = ("direct", "dense")
NETWORKS = {"centralised": {"sites": 1}, "ring": {"sites": 5, "topology": "ring"}}
NOISY = {"noisy ring": NETWORKS["ring"] | {"perturb": True}}
LAYERS = range(3, 8)
LAYER_SETS = ("musk-2", "waveform", "credit-approval")
# The paper's Table 2, in the order of ROWS.
PUBLISHED = {
    ("direct", "centralised"): (89.00, 81.48, 58.46, 94.49, 91.74, 84.67),
    ("dense", "centralised"): (89.15, 87.04, 60.00, 95.20, 92.17, 85.73),
    ("direct", "ring"): (88.63, 77.78, 56.92, 88.38, 87.97, 81.47),
    ("dense", "ring"): (88.56, 79.26, 56.92, 88.59, 89.28, 82.40),
}


def published(name: str, connections: str, network: str) -> float:
    return PUBLISHED[connections, network][list(ROWS).index(name)]


def cell_of(name: str, connections: str, steps: int, layers: int = 3, repeat: int = 0) -> Cell:
    return {"set": name, "repeat": repeat, "connections": connections, "layers": layers, "admm-steps": steps}


def repeats(name: str) -> range:
    return range(math.ceil(FEWEST_PREDICTIONS / ROWS[name]))


def cells(sets: list[str], steps: int, layers: list[int], ways: list[str]) -> Iterator[Cell]:
    """The table's cells come first."""
    for name in sets:
        yield from (cell_of(name, way, steps, repeat=repeat) for repeat, way in product(repeats(name), ways))
    for name, depth, way in product(LAYER_SETS, layers, ways):
        if name in sets:
            yield cell_of(name, way, steps, depth)


@lru_cache(maxsize=1)
def folds(name: str, repeat: int, data: Path) -> list[Problem]:
    frame = datasets.read(name, data)
    parts = StratifiedKFold(5, shuffle=True, random_state=repeat).split(frame, frame.iloc[:, -1])
    config = {"method": "rvfl", "target": frame.columns[-1], "seed": repeat}
    return [Problem.of(frame.iloc[inside], frame.iloc[outside], config) for inside, outside in parts]


def run(cell: Cell, data: Path) -> Figures:
    """Each network's accuracy and CPU seconds for a site and fit, and the rows that only one of the two got right."""
    keys, figures, right = {key: cell[key] for key in ("connections", "layers", "admm-steps")}, {}, []
    problems = folds(cell["set"], cell["repeat"], data)
    for name, sites in (NETWORKS | (NOISY if cell["layers"] == LAYERS[0] else {})).items():
        start, found = time.process_time(), []
        for problem in problems:
            network = Network(problem.settings(keys | sites))
            found.append(problem.right(network.fit(problem.dealt(network.size))))
        seconds = (time.process_time() - start) / len(problems) / network.size
        right.append(np.vstack(found))
        figures |= {name: round(100 * float(right[-1].mean()), 3), f"{name} seconds": round(seconds, 3)}
    return figures | {"differing": int((right[0] != right[1]).sum()), "hops": network.consensus.hops}


def summary(results: Results, name: str, connections: str, steps: int) -> Figures | None:
    """The means over a set's repeats, and the standard error of the gap, from the rows that differ (McNemar)."""
    found = [results.get(cell_of(name, connections, steps, repeat=repeat)) for repeat in repeats(name)]
    done = [figures for figures in found if figures]
    if len(done) < len(found):
        return None
    error = 100 * math.sqrt(sum(figures["differing"] for figures in done)) / (ROWS[name] * len(done))
    return {network: np.mean([figures[network] for figures in done]) for network in NETWORKS | NOISY} | {"error": error}


def table(results: Results, steps: int) -> str:
    rows = []
    for name, way in product(ROWS, CONNECTIONS):
        ours = summary(results, name, way, steps) or {}
        gap = f"{ours['ring'] - ours['centralised']:+.2f} ± {ours['error']:.2f}" if ours else shown(None)
        pairs = [(published(name, way, network), ours.get(network)) for network in NETWORKS]
        rows.append(
            [name, way, *(shown(figure) for pair in pairs for figure in pair), gap, shown(ours.get("noisy ring"))]
        )
    header = [
        "Centralised, paper",
        "Centralised, Hedgerow",
        "Distributed, paper",
        "Ring, Hedgerow",
        "Ring less centralised",
        "Ring with noise, Hedgerow",
    ]
    return datasets.markdown(["Accuracy, %", "Variant", *header], rows)


def draw(results: Results, steps: int, out: Path) -> None:
    with plots.figure(out / "rvfl-table.png", 1, 2, sharex=True, sharey=True) as ((direct, dense),):
        for axes, way in zip((direct, dense), CONNECTIONS, strict=True):
            ours = [summary(results, name, way, steps) or {} for name in ROWS]
            series = {
                label: (PUBLISHED[way, network], [each.get(network) for each in ours])
                for label, network in (("Centralised", "centralised"), ("Distributed", "ring"))
            }
            plots.beside(axes, list(ROWS), series)
            axes.set(title=f"D-sdRVFL, {way}", xlabel="Accuracy, %")
    with plots.figure(out / "rvfl-layers.png", 2, len(LAYER_SETS), sharex=True) as grid:
        for name, accuracy, seconds in zip(LAYER_SETS, *grid, strict=True):
            for (way, network), colour in zip(product(CONNECTIONS, NETWORKS), plots.COLOURS, strict=True):
                found = [results.get(cell_of(name, way, steps, depth)) or {} for depth in LAYERS]
                label = f"{way.capitalize()}, {network}"
                plots.curve(accuracy, LAYERS, [each.get(network) for each in found], colour, label)
                plots.curve(seconds, LAYERS, [each.get(f"{network} seconds") for each in found], colour, label)
                plots.published(accuracy, [LAYERS[0]], [published(name, way, network)], colour)
            accuracy.set(title=name, ylabel="Accuracy, %")
            seconds.set(xlabel="Layers", ylabel="CPU seconds for a site", xticks=LAYERS, ylim=(0, None))


def main() -> None:
    arguments = parser(__doc__, list(ROWS))
    arguments.add_argument("--steps", type=int, default=100, help="the most steps of each ADMM solve")
    arguments.add_argument("--layers", type=int, nargs="+", choices=LAYERS, default=list(LAYERS))
    arguments.add_argument("--connections", nargs="+", choices=CONNECTIONS, default=list(CONNECTIONS))
    options = arguments.parse_args()
    results = Results(options.out / "rvfl.jsonl")
    for cell in () if options.draw else cells(options.sets, options.steps, options.layers, options.connections):
        results.ensure(cell, partial(run, data=options.data))
    print(table(results, options.steps))
    draw(results, options.steps, options.out)


if __name__ == "__main__":
    main()
