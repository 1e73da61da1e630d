"""A made-up study at three sites, and the commands that between them use each option of a paper's analyses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

GLM = {"method": "glm", "folds": 0}
# By name: the command and its keys.
ANALYSES = {
    "imputed": (
        "train",
        GLM | {"target": "ill", "derive": "log_dose=log(dose)", "use": ["age", "log_dose", "marker"]}
        | {"spline": "age", "impute": 3},
    ),
    "random": ("train", GLM | {"target": "ill", "use": ["age", "dose"], "site-effects": "random"}),
    "designs": (
        "train",
        GLM | {"target": "days", "event": "status", "use": ["age", "dose"]}
        | {"weight": "w", "entry": "start", "competing": "2"},
    ),
    "score": ("evaluate", {"target": "ill", "score": "risk", "derive": "risk=expit(0.05*age-2)"}),
}  # fmt: skip


def write_study(folder, names):
    """Write a file of 250 rows for each site, and give their paths by name."""
    rng, rows = np.random.default_rng(0), 250
    for place, name in enumerate(names):
        age, dose, marker = rng.normal(60, 10, rows), rng.lognormal(0, 0.4, rows), rng.normal(size=rows)
        start, risk = rng.integers(0, 100, rows), 0.05 * (age - 60) + 0.5 * marker + 0.5 * (place - 1)
        frame = pd.DataFrame({"age": age, "dose": dose, "marker": marker, "w": rng.uniform(1, 3, rows)}).round(2)
        frame["marker"] = frame["marker"].mask(rng.random(rows) < 0.3)
        frame["ill"] = np.where(rng.logistic(size=rows) < risk - 0.5, "yes", "no")
        frame["start"], frame["days"] = start, start + np.ceil(rng.exponential(300 * np.exp(-risk)))
        frame.assign(status=rng.choice(3, rows, p=[0.3, 0.5, 0.2])).to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in names}


def options(keys):
    flags = [f"--{key}={keys[key]}" for key in ("target", "score") if key in keys]
    others = {key: json.dumps(value) if isinstance(value, list) else value for key, value in keys.items()}
    return [*flags, *(f"--set={key}={value}" for key, value in others.items() if key not in ("target", "score"))]


def assert_same_results(folder, expected):
    """A run folder has the estimates, tests and scores of these metrics, and took as many rounds."""
    found = json.loads(Path(folder, "metrics.json").read_bytes())
    tables = [
        pd.json_normalize(
            [line for each in run["coefficients"].values() for line in each["terms"] + each["tests"]]
            if run.get("coefficients")
            else list(run["scores"].values())
        ).select_dtypes("number")
        for run in (found, json.loads(json.dumps(expected)))
    ]
    assert {"std_error", "calibration_slope"} & set(tables[0])
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)
    assert found["rounds"] == expected["rounds"] <= (40 if found["settings"].get("impute") else 16)
