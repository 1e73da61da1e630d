"""What the noise costs dSMUDC's default, and D-sdRVFL under its two solvers, on small tables.

    python -m benchmarks.papers.noise [--repeats 4] [--methods NAME...] [--sets NAME...]

A cell is repeated five-fold cross-validation at five sites, once with `perturb=false` and once with the noise of
deployed sites. Each paper's own command has the cost under `preset=paper`.
"""

import numpy as np

from benchmarks import datasets
from benchmarks.papers.problems import Network, Problem
from benchmarks.papers.rvfl import NETWORKS, ROWS, folds

METHODS = {
    "rvfl-admm": {"method": "rvfl"},
    "rvfl-sums": {"method": "rvfl", "solver": "exact", "sum": "tree"},
    "smudc": {"method": "smudc", "preset": "default"},
}


def scores(problem: Problem, keys: dict) -> tuple[float, float]:
    """The test rows' accuracy in per cent, and their log-loss."""
    network = Network(problem.settings(keys))
    predictor = network.fit(problem.dealt(network.size))
    (found,), truth = predictor.predict(problem.test.schema, problem.test.rows), problem.test.labels[:, 0]
    chances = np.where(truth >= 0, found[np.arange(len(truth)), truth], 0)
    return 100 * problem.right(predictor).mean(), -np.log(chances.clip(1e-3)).mean()


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="+", choices=ROWS, default=["glass", "credit-approval"])
    options = parser.parse_args()
    print(datasets.markdown(["Method", "Set", "Accuracy, %", "With noise", "Log-loss", "With noise"], []))
    for name in options.sets:
        problems = [problem for repeat in range(options.repeats) for problem in folds(name, repeat, options.data)]
        for method in options.methods:
            keys = NETWORKS["ring"] | METHODS[method]
            (accuracy, loss), (noisy_accuracy, noisy_loss) = (
                np.mean([scores(each, keys | {"perturb": perturb, "seed": n}) for n, each in enumerate(problems)], 0)
                for perturb in (False, True)
            )
            cells = f"{accuracy:.1f} | {noisy_accuracy:.1f} | {loss:.3f} | {noisy_loss:.3f}"
            print(f"| `{method}` | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
