"""Show that a change of structure changes no result: `python -m tools.compare_checkouts OTHER_CHECKOUT --data DIR`.

Both checkouts run every job, method, preset and kind of outcome. Their run folders are then compared: the model's id,
its predictions, `metrics.json` and the tables. A private run's noise is replaced by draws that repeat.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

HOSPITALS = [f"heart-{name}.csv.gz" for name in ("cleveland", "hungarian", "switzerland", "va")]
TRIAL, STAYS, LUNG, ICU = ([f"multicentre/{name}.csv.gz"] for name in ("indo-rct", "medpar", "ncctg-lung", "eicu-demo"))
BINARY = {"target": "num", "recode": "num:1,2,3,4=1", "missing": "chol=0", "categorical": ["cp", "thal"]}
GROUPED = {"target": "hospital_death", "group": "uniquepid", "ignore": ["icu_days", "age"], "sites": 3, "folds": 1}
GROUPED_EFFECTS = GROUPED | {"use": ["gender"], "ignore": [], "folds": 0}
PANCREATITIS = {"target": "outcome", "site-column": "site", "use": ["age", "risk", "gender", "rx"]}
PULSE = {"target": "thalach", "outcome": "number", "use": ["age", "sex", "cp", "exang"], "categorical": ["cp"]}
DAYS = {"target": "los", "outcome": "count", "ignore": ["provnum", "died"], "sites": 3}
SURVIVAL = {"target": "time", "event": "status", "use": ["age", "sex", "ph.ecog"], "sites": 3}
CODEBOOK = {
    "columns": {"age": {"range": [20, 90]}, "oldpeak": {"range": [-3, 7]}, "sex": {"categories": ["0", "1"]}},
    "targets": {"num": {"classes": ["0", "1"]}, "thalach": {"range": [60, 210]}},
}
PRIVATE = {"epsilon": 2, "codebook": CODEBOOK, "recode": "num:1,2,3,4=1"}
GLM, DESCRIBE = {"method": "glm"}, {"job": "describe"}
CASES = {
    "rvfl, two classes": (HOSPITALS, BINARY),
    "rvfl, masked, five classes": (HOSPITALS, {"target": "num", "masking": True, "labelled": 0.3, "folds": 2}),
    "rvfl, sites left out": (HOSPITALS, BINARY | {"leave-site-out": True, "features": 32}),
    "rvfl, groups": (ICU, GROUPED),
    "rvfl, number": (HOSPITALS, PULSE),
    "rvfl, count": (STAYS, DAYS),
    "rvfl, survival": (LUNG, SURVIVAL),
    "rvfl, paper": (HOSPITALS, BINARY | {"preset": "paper", "topology": "ring", "folds": 1}),
    "tabfedsl, two classes": (HOSPITALS, BINARY | {"method": "tabfedsl", "rounds": 3}),
    "tabfedsl, number": (HOSPITALS, PULSE | {"method": "tabfedsl", "rounds": 2}),
    "tabfedsl, paper": (HOSPITALS, {"target": "num", "method": "tabfedsl", "preset": "paper", "rounds": 2}),
    "smudc": (["jura.csv.gz"], {"target": ["Landuse", "Rock"], "method": "smudc", "sites": 3, "noise-level": 0.1}),
    "smudc, masked": (HOSPITALS, BINARY | {"method": "smudc", "masking": True}),
    "smudc, paper": (HOSPITALS, BINARY | {"method": "smudc", "preset": "paper", "steps": 60}),
    "glm, two classes": (TRIAL, PANCREATITIS | GLM),
    "glm, groups": (ICU, GROUPED_EFFECTS | GLM),
    "glm, number": (HOSPITALS, PULSE | GLM),
    "glm, count": (STAYS, DAYS | GLM),
    "glm, survival": (LUNG, SURVIVAL | GLM),
    "glm, penalised, five classes": (HOSPITALS, GLM | {"target": "num", "coefficients": False, "missing": "chol=0"}),
    "describe, subgroups": (TRIAL, PANCREATITIS | DESCRIBE | {"by": "rx", "where": "age>=30"}),
    "describe, curves": (LUNG, SURVIVAL | DESCRIBE | {"by": "sex", "horizon": 365}),
    "private, two classes": (HOSPITALS, PRIVATE | {"target": "num"}),
    "private, number": (HOSPITALS, PRIVATE | {"target": "thalach", "outcome": "number"}),
    "private, describe": (HOSPITALS, PRIVATE | DESCRIBE | {"target": "num", "by": "sex"}),
}
# These keys of metrics.json tell of the run's cost and of the code, and not of what was found.
NOT_RESULTS = {"run", "seconds", "versions", "settings", "model_id", "bytes", "bytes_per_site", "traffic"}


def fixed_noise(scale: float, count: int) -> np.ndarray:
    """Noise that depends on its scale and size alone, and so not on the order in which it is drawn."""
    return np.rint(np.random.default_rng(count).normal(0, scale, count)).astype(np.int64)


def result_of(files: list[Path], config: dict[str, Any]) -> dict[str, Any]:
    """Run one case with the Hedgerow that is on the path, and read its run folder."""
    import hedgerow
    from hedgerow.engines.embedded import run_job

    with tempfile.TemporaryDirectory() as scratch, patch("hedgerow.numerics.noise.discrete_gaussian", fixed_noise):
        out = Path(scratch, "run")
        run_job(files, config | {"out": str(out)})
        result = json.loads((out / "metrics.json").read_text())
        result |= {path.name: pd.read_csv(path).to_dict("list") for path in out.glob("*.csv")}
        if (out / "model.json").exists():
            model = hedgerow.load(out)
            predictions = model.predict_table(files[0], all_classes=True)
            result |= {"id": model.model_id, "predictions": predictions.select_dtypes("float").to_dict("list")}
    return result


def results_of(checkout: Path, data: Path, only: str) -> dict[str, Any]:
    """Every case's result in a checkout. A file holds results that were printed earlier."""
    if checkout.is_file():
        return json.loads(checkout.read_bytes())
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "FLWR_TELEMETRY_ENABLED": "0"}
    command = [sys.executable, __file__, "--data", data, "--only", only]
    return json.loads(subprocess.check_output(command, env=environment))


def gaps(here: Any, there: Any) -> Iterator[float]:
    """The difference of each pair of numbers, relative where they are above 1. Any other difference is infinite."""
    if isinstance(here, dict) and isinstance(there, dict):
        for key in (here.keys() | there.keys()) - NOT_RESULTS:
            yield from gaps(here.get(key), there.get(key))
    elif isinstance(here, list) and isinstance(there, list) and len(here) == len(there):
        for pair in zip(here, there, strict=True):
            yield from gaps(*pair)
    elif str(here) == str(there):
        yield 0.0
    elif isinstance(here, int | float) and isinstance(there, int | float) and math.isfinite(here - there):
        yield abs(here - there) / max(1, abs(there))
    else:
        yield math.inf


def comparison(here: dict[str, Any], there: dict[str, Any]) -> str:
    """Name each part of a case's result that differs, with its largest gap."""
    differences = []
    for key in sorted((here.keys() | there.keys()) - NOT_RESULTS):
        gap = max(gaps(here.get(key), there.get(key)), default=0.0)
        if gap > 0:
            differences.append(key if math.isinf(gap) else f"{key} ({gap:.0e})")
    return f"differs in {', '.join(differences)}" if differences else "the same"


def main() -> None:
    """Print one line for each case, or this checkout's results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="without it, print the results as JSON")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", default="", help="run only the cases whose names hold this text")
    options = parser.parse_args()
    if options.other is None:
        cases = {name: case for name, case in CASES.items() if options.only in name}
        results = {
            name: result_of([options.data / file for file in files], keys) for name, (files, keys) in cases.items()
        }
        print(json.dumps(results))
        return
    here = results_of(Path(__file__).parents[1], options.data, options.only)
    there = results_of(options.other, options.data, options.only)
    for name, result in here.items():
        print(f"{name}: {comparison(result, there[name])}")


if __name__ == "__main__":
    main()
