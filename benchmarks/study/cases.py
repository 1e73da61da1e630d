"""The regressions and cohort tables of five multi-centre studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

SITE_COLUMNS = {"indo-rct": "site", "ist": "COUNTRY", "opt": "Clinic", "medpar": "provnum", "ncctg-lung": "inst"}
_STROKE = ["RXASP", "RXHEP", "AGE", "SEX", "RCONSC", "RSBP", "STYPE", "RDELAY", "RSLEEP", "RATRIAL", "RCT", "RVISINF"]
_BIRTH = ["Group", "Age", "BMI", "Education", "Use.Tob", "Hypertension"]
_STAY = {"use": ["hmo", "white", "age80", "type"], "categorical": "type"}
REGRESSIONS: dict[str, list[dict[str, Any]]] = {
    "indo-rct": [{"target": "outcome", "use": ["rx", "age", "risk", "gender", "pep", "type"], "interaction": "rx:age"}],
    "ist": [{"target": "dead14", "use": _STROKE}, {"target": "days", "event": "died", "use": _STROKE}],
    "opt": [
        {"target": "Birthweight", "outcome": "number", "use": _BIRTH, "interaction": "Group:Use.Tob"},
        {"target": "BL.Cig.Day", "outcome": "count", "use": ["Group", "BMI"], "exposure": "Age"},
    ],
    "medpar": [
        {"target": "died", **_STAY},
        *({"target": "los", "outcome": kind, **_STAY} for kind in ("count", "number")),
    ],
    "ncctg-lung": [{"target": "time", "event": "status", "use": ["age", "sex", "ph.ecog", "ph.karno", "wt.loss"]}],
}
SPLINES: dict[str, dict[str, Any]] = {
    "ist": {"target": "dead14", "use": _STROKE[:6], "spline": ["AGE", "RSBP=5"], "interaction": "RXASP:RCONSC"},
    "indo-rct": {"target": "outcome", "use": ["rx", "age", "risk", "gender"], "spline": "age", "interaction": "rx:age"},
    "opt": {"target": "Birthweight", "outcome": "number", "use": _BIRTH, "spline": ["Age=3", "BMI=20,25,30,40"]},
    "ncctg-lung": {"target": "time", "event": "status", "use": ["age", "sex", "wt.loss"], "spline": ["age", "wt.loss"]},
}
COHORTS: dict[str, dict[str, str]] = {
    "indo-rct": {"by": "rx"},
    "ist": {"by": "RXASP", "target": "days", "event": "died"},
    "opt": {"by": "Group"},
    "medpar": {"by": "type"},
    "ncctg-lung": {"by": "sex", "target": "time", "event": "status"},
}


def read(data: Path, name: str) -> pd.DataFrame:
    """A study with a column `cluster`: the stroke trial's hospitals, and elsewhere a site's rows in threes."""
    frame = pd.read_csv(data / "multicentre" / f"{name}.csv.gz")
    in_turn = frame.groupby(SITE_COLUMNS[name], dropna=False).cumcount() // 3
    return frame.assign(cluster=frame.get("HOSPNUM", in_turn))


def variants(name: str, model: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One of a study's models, with and without site effects and groups."""
    for effects in ["none"] if "event" in model else ["none", "fixed"]:
        for group in (None, "cluster"):
            yield model | {"site-column": SITE_COLUMNS[name], "site-effects": effects, "group": group}
