"""TabFedSL's experiments: four noises, centralised and federated; label skew; and each skewed site alone.

    python -m benchmarks.papers.tabfedsl [--only headline cost controls noises skew] [--size full|narrow|small]

A cell is one run of `preset=paper`, scored on the paper's test rows. At full size, each takes a quarter of
an hour or more on one core. A narrow one has layers of 256 units, and a small one 128 units and 6,000 training rows.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import datasets
from benchmarks.papers import plots
from benchmarks.papers.results import Cell, Results, parser, shown
from benchmarks.papers.tabfedsl_runs import SIZES, SKEWED_SITES, run

SETS = ["mnist", "adult", "blogfeedback"]
PARTS = ("headline", "cost", "controls", "noises", "skew")
NOISES = ("none", "gaussian", "swap", "zero")
TRAININGS = ("centralised", "federated")
# The paper's Table 2, in the order of NOISES, and its Table 3.
PUBLISHED = {
    ("mnist", "centralised"): (97.49, 97.51, 98.20, 97.50),
    ("mnist", "federated"): (97.55, 98.04, 98.26, 97.94),
    ("adult", "centralised"): (85.09, 85.31, 85.13, 85.17),
    ("adult", "federated"): (85.09, 85.34, 85.33, 85.30),
    ("blogfeedback", "centralised"): (84.24, 84.57, 84.29, 84.25),
    ("blogfeedback", "federated"): (84.31, 84.77, 84.40, 84.61),
}
PUBLISHED_SKEW = {"mnist": 97.67, "adult": 85.20, "blogfeedback": 84.43}


def best_noise(name: str) -> str:
    """In the paper's table, so that no choice rests on Hedgerow's test scores."""
    return max(zip(PUBLISHED[name, "federated"], NOISES, strict=True))[1]


def cells(part: str, name: str) -> Iterator[Cell]:
    if part == "headline":
        yield from ({"training": "federated", "noise": noise} for noise in (best_noise(name), "none"))
    elif part == "cost":  # of the noise that hides rows, as against the noise that corrupts cells
        plain = [{"training": "federated", "noise": best_noise(name)}, {"training": "untrained"}]
        yield from (*plain, plain[0] | {"perturb": True})
    elif part == "noises":
        yield from ({"training": training, "noise": noise} for training, noise in product(TRAININGS, NOISES))
    elif part == "skew":  # the paper's Table 3 does not name its noise
        yield from ({"training": "label-skew", "noise": noise} for noise in (best_noise(name), "none"))
        yield from ({"training": "alone", "noise": "none", "site": site} for site in range(SKEWED_SITES[name]))
    else:
        yield {"training": "untrained"}
        if name != "mnist":
            yield {"training": "logistic"}
        if name == "blogfeedback":
            others = product(("logistic", "untrained"), ("min-max", "quantile"))
            yield from ({"training": training, "scaling": scaling} for training, scaling in others)


def accuracy(results: Results, size: str, name: str, **cell: object) -> float | None:
    return (results.get({"size": size, "set": name, **cell}) or {}).get("accuracy")


def table(results: Results, parts: list[str]) -> str:
    rows = []
    for name in SETS:
        for cell in {str(cell): cell for part in parts for cell in cells(part, name)}.values():
            figures = dict(zip(NOISES, PUBLISHED.get((name, cell["training"]), ()), strict=False))
            theirs = PUBLISHED_SKEW[name] if cell["training"] == "label-skew" else figures.get(cell.get("noise", ""))
            what = ", ".join(value if key == "training" else f"{key} {value}" for key, value in cell.items())
            ours = (shown(accuracy(results, size, name, **cell)) for size in SIZES)
            rows.append([name, what, shown(theirs) if theirs else "", *ours])
    return datasets.markdown(["Test accuracy, %", "Cell", "Paper", *(f"Hedgerow, {size}" for size in SIZES)], rows)


def draw(results: Results, size: str, out: Path) -> None:
    """The noises above, and label skew below. Only at full size are the published figures comparable."""
    with plots.figure(out / f"tabfedsl-{size}.png", 2, len(SETS), sharex="col") as grid:
        for name, noises, skew in zip(SETS, *grid, strict=True):
            found = partial(accuracy, results, size, name)
            series = {
                training.capitalize(): (PUBLISHED[name, training], [found(training=training, noise=n) for n in NOISES])
                for training in TRAININGS
            }
            plots.beside(noises, [f"Noise: {noise}" for noise in NOISES], series)
            alone = [found(**cell) for cell in cells("skew", name) if "site" in cell]
            ours = [*(found(training="label-skew", noise=noise) for noise in (best_noise(name), "none")), None]
            labels = [f"Label skew, {best_noise(name)}", "Label skew, no noise", "Each site alone"]
            plots.beside(skew, labels, {"Federated": ([*[PUBLISHED_SKEW[name]] * 2, None], ours)}, 1)
            plots.marks(skew, alone, [2] * len(alone), plots.COLOURS[2], "One site's encoder")
            for axes in (noises, skew) if (untrained := found(training="untrained")) else ():
                axes.axvline(untrained, color="0.4", linestyle=":", label="Untrained encoder")
            noises.set(title=name if size == "full" else f"{name}, {size}")
            skew.set(xlabel="Test accuracy, %")


def main() -> None:
    arguments = parser(__doc__, SETS)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--size", choices=SIZES, default="full")
    options = arguments.parse_args()
    results, size = Results(options.out / "tabfedsl.jsonl"), options.size
    for name, part in () if options.draw else product(options.sets, options.only):
        for cell in cells(part, name):
            results.ensure({"size": size, "set": name, **cell}, partial(run, data=options.data, out=options.out))
    print(table(results, options.only))
    draw(results, size, options.out)


if __name__ == "__main__":
    main()
