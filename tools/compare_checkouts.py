"""Show that a change of structure changes no result: `python -m tools.compare_checkouts OTHER_CHECKOUT --data DIR`.

Every method and preset is trained by both checkouts, and their models, predictions and scores are compared.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

HOSPITALS = [f"heart-{name}.csv.gz" for name in ("cleveland", "hungarian", "switzerland", "va")]
BINARY = {"target": "num", "recode": "num:1,2,3,4=1", "missing": "chol=0", "categorical": ["cp", "thal"]}
GROUPED = {"target": "hospital_death", "group": "uniquepid", "ignore": ["icu_days", "age"], "sites": 3, "folds": 1}
CASES = {
    "rvfl": (HOSPITALS, BINARY),
    "rvfl, masked, five classes": (HOSPITALS, {"target": "num", "masking": True, "labelled": 0.3, "folds": 2}),
    "rvfl, sites left out": (HOSPITALS, BINARY | {"leave-site-out": True, "features": 32}),
    "rvfl, groups": (["multicentre/eicu-demo.csv.gz"], GROUPED),
    "rvfl, paper": (HOSPITALS, BINARY | {"preset": "paper", "topology": "ring", "folds": 1}),
    "tabfedsl": (HOSPITALS, BINARY | {"method": "tabfedsl", "rounds": 3}),
    "tabfedsl, paper": (HOSPITALS, {"target": "num", "method": "tabfedsl", "preset": "paper", "rounds": 2}),
    "smudc": (["jura.csv.gz"], {"target": ["Landuse", "Rock"], "method": "smudc", "sites": 3, "noise-level": 0.1}),
    "smudc, masked": (HOSPITALS, BINARY | {"method": "smudc", "masking": True}),
    "smudc, paper": (HOSPITALS, BINARY | {"method": "smudc", "preset": "paper", "steps": 60}),
}
SCORES = ("scores", "site_scores", "baselines", "joining", "importance", "details", "validation", "warnings", "rounds")


def results(data: Path) -> dict:
    from hedgerow.engines.embedded import train

    found = {}
    for name, (files, config) in CASES.items():
        run = train([data / file for file in files], config)
        probabilities = np.hstack(list(run.model.probabilities(pd.read_csv(data / files[0])).values()))
        scores = {key: run.metrics.get(key) for key in SCORES}
        found[name] = {"id": run.model.model_id, "probabilities": probabilities.tolist(), "scores": scores}
    return found


def results_of(checkout: Path, data: Path) -> dict:
    """A file holds results that were printed earlier."""
    if checkout.is_file():
        return json.loads(checkout.read_bytes())
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "FLWR_TELEMETRY_ENABLED": "0"}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--data", data], env=environment))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="without it, print the results as JSON")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    if options.other is None:
        print(json.dumps(results(options.data)))
        sys.exit()
    here, there = (results_of(checkout, options.data) for checkout in (Path(__file__).parents[1], options.other))
    for name, own in here.items():
        gap = np.abs(np.subtract(own["probabilities"], there[name]["probabilities"])).max()
        differing = [key for key in SCORES if own["scores"][key] != there[name]["scores"][key]]
        same = "the same" if own["id"] == there[name]["id"] else "another"
        print(f"{name}: {same} model id, probabilities within {gap:.1e}, metrics that differ: {differing or 'none'}")
