"""What the noise costs each paper's method under `preset=paper`, and dSMUDC and TabFedSL under their defaults.

    python -m benchmarks.papers.noise [--seeds 0 1] [--methods NAME...]

Each cell holds a quarter of a table out, and trains on the rest without folds, once with `perturb=false` and once with
the noise of deployed sites. TabFedSL's encoder is 128 wide.
"""

import numpy as np

from benchmarks import datasets
from benchmarks.papers import tabfedsl_runs
from benchmarks.papers.problems import Network, Problem

NARROW = {"width": 128, "projection-width": 128}
METHODS = {
    "rvfl-paper": {"method": "rvfl"},
    "smudc-paper": {"method": "smudc"},
    "smudc": {"method": "smudc", "preset": "default"},
    "tabfedsl-paper": {"method": "tabfedsl"} | NARROW,
    "tabfedsl": {"method": "tabfedsl", "preset": "default"} | NARROW,
}
SETS = ("credit-approval", "glass", "waveform")
RING = {"sites": 5, "topology": "ring"}


def scores(problem: Problem, keys: dict) -> tuple[float, float]:
    """The test rows' accuracy in per cent, and their log-loss."""
    settings, tasks = problem.settings(keys), problem.dealt(RING["sites"])
    if settings.method == "tabfedsl":
        predictor = tabfedsl_runs.fit_head(tasks, settings, tabfedsl_runs.train_encoder(tasks, settings))
    else:
        predictor = Network(settings).fit(tasks)
    (found,), truth = predictor.probabilities(problem.test.schema, problem.test.rows), problem.test.labels[:, 0]
    return 100 * problem.right(predictor).mean(), -np.log(found[np.arange(len(truth)), truth].clip(1e-6)).mean()


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    print(datasets.markdown(["Method", "Set", "Accuracy, %", "With noise", "Log-loss", "With noise"], []))
    for method in options.methods:
        for name in SETS:
            found = []
            for seed in options.seeds:
                frame = datasets.read(name, options.data).sample(frac=1, random_state=seed)
                config = METHODS[method] | {"target": frame.columns[-1], "seed": seed}
                problem = Problem.of(frame[len(frame) // 4 :], frame[: len(frame) // 4], config)
                found.append([scores(problem, RING | {"perturb": perturb}) for perturb in (False, True)])
            (accuracy, loss), (noisy_accuracy, noisy_loss) = np.mean(found, axis=0)
            cells = f"{accuracy:.1f} | {noisy_accuracy:.1f} | {loss:.3f} | {noisy_loss:.3f}"
            print(f"| `{method}` | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
