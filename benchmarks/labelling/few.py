"""What the unlabelled rows add to 100 labels, beside pooled peers, and whether the learning curve comes true.

    python -m benchmarks.labelling.few [--parts unlabelled peers curve] [--tables NAME...] [--method NAME]

The rows are those of `loop.py`. Without the unlabelled ones, a run gets files that hold only the labelled rows.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from benchmarks.labelling.trials import Trial, parser, tabulate

LABELS = 100


def unlabelled(trial: Trial) -> dict[str, float]:
    """Give the test accuracy with the unlabelled rows and without them."""
    with_them, without = trial.at_random(LABELS), trial.without_unlabelled(LABELS)
    return {"With": with_them, "Without": without, "Added": with_them - without}


def peers(trial: Trial) -> dict[str, float]:
    """Give the test accuracy of scikit-learn's models on the pooled rows, with their default settings."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer(numbers, remainder=categories)
    inputs = encoder.fit_transform(trial.rows.drop(columns=trial.target))
    codes, classes = pd.factorize(trial.rows[trial.target][:LABELS])
    partly = np.append(codes, np.full(len(inputs) - LABELS, -1))
    with warnings.catch_warnings(action="ignore"):  # of convergence
        models: dict[str, Any] = {
            "Logistic regression": LogisticRegression().fit(inputs[:LABELS], codes),
            "Forest": RandomForestClassifier(random_state=0).fit(inputs[:LABELS], codes),
            "Label spreading": LabelSpreading("knn").fit(inputs, partly),  # its default kernel underflows
            "Self-training": SelfTrainingClassifier(LogisticRegression()).fit(inputs, partly),
        }
        unseen, truth = encoder.transform(trial.test), trial.test[trial.target].to_numpy()
        return {name: float((classes[model.predict(unseen)] == truth).mean()) for name, model in models.items()}


def curve(trial: Trial) -> dict[str, float]:
    """Give the gains in accuracy that a run forecasts for more labels, and those that they bring on the test rows."""
    run = trial.fit(trial.first(LABELS), scored=True)
    (now, *forecasts), accuracy = run.metrics["learning_curve"][trial.target], trial.accuracy(run)
    found = {"Reported less true": now["accuracy"] - accuracy}
    for times, forecast in zip((2, 4), forecasts, strict=True):
        found[f"{times} times: forecast"] = forecast["accuracy"] - now["accuracy"]
        found[f"{times} times: real"] = trial.at_random(times * LABELS) - accuracy
    return found


def main() -> None:
    """Print a table for each part."""
    parts = {part.__name__: part for part in (unlabelled, peers, curve)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = arguments.parse_args()
    tabulate(given, [parts[name] for name in given.parts])


if __name__ == "__main__":
    main()
