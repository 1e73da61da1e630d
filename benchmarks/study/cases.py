"""The regressions and cohort tables of five multi-centre studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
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


def designs(frame: pd.DataFrame, model: dict[str, Any]) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """One of a study's models under each design, with its title. The studies have none, so these columns are drawn."""
    random, rows = np.random.default_rng(0), len(frame)
    frequencies = frame.assign(frequency=random.integers(0, 4, rows))
    yield "Frequency weights", frequencies, model | {"weight": "frequency", "weights": "frequency"}
    weighted = frame.assign(weight=(1000 * random.lognormal(0, 0.5, rows)).round(1))
    if "event" not in model:
        yield "Sampling weights", weighted, model | {"weight": "weight"}
        return
    time, event = model["target"], model["event"]
    untied = weighted.assign(**{time: frame[time] + random.random(rows)})  # lifelines' sandwich depends on their order
    yield "Sampling weights", untied, model | {"weight": "weight"}
    frame = frame[frame[time] > 0]
    cuts = np.floor(frame[time] * random.random(len(frame)))
    yield "Delayed entry", frame.assign(start=cuts), model | {"entry": "start"}
    whole = frame.assign(patient=np.arange(len(frame)), start=cuts, dose=random.normal(size=len(frame)).round(2))
    first = whole.assign(start=0, dose=0.0, **{time: cuts, event: 0})[cuts > 0]
    pieces = {"entry": "start", "group": "patient", "use": [*model["use"], "dose"]}
    yield "Start-and-stop rows", pd.concat([first, whole], ignore_index=True), model | pieces
    causes = frame[event] * random.choice([1, 2], len(frame), p=[0.7, 0.3])
    yield "A competing event", frame.assign(**{event: causes}), model | {"competing": "2"}
