"""How often each check stops a study that has nothing wrong, and how often it stops one with a planted fault.

In half of the studies the sites are alike. In the others they differ as real centres do: in their patients' ages and
risks, in the length of follow-up, in the shares of every category, and in their wards.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.jobs.check.findings import Finding, Kind

OUTCOMES: dict[str, dict[str, Any]] = {
    "survival": {"target": "days", "event": "died"},
    "classes": {"target": "cured"},
    "number": {"target": "score", "outcome": "number"},
}
LABELS = ("days", "died", "cured", "score")
CHECKS = {
    "A code for a missing value": {Kind.SENTINEL, Kind.CONSTANT},
    "Another unit at a site": {Kind.HIGHER, Kind.LOWER, Kind.LOW_VALUES, Kind.HIGH_VALUES},
    "Two units within a site": {Kind.TWO_SCALES},
    "Other codes or spellings": {Kind.OWN_CATEGORIES, Kind.LOW_CODES, Kind.HIGH_CODES},
    "A target coded differently": {Kind.MERGED_CLASSES, Kind.LACKS_CLASSES, Kind.OWN_CLASSES},
    "A criterion's value spelled differently": {Kind.CRITERION_SPELLING},
    "Swapped classes": {Kind.SWAPPED},
    "A reversed event flag": {Kind.REVERSED_EVENT},
    "A feature that repeats the time": {Kind.REPEATS_TIME},
}


class Fault(NamedTuple):
    """A change to one column at a faulty site, in a study of some outcome."""

    outcome: str
    column: str
    change: Callable[[pd.DataFrame], Any]
    everywhere: bool = False


def _in_some(rows: pd.DataFrame, column: str, values: Any, every: int = 5) -> Any:
    return rows[column].mask(np.arange(len(rows)) % every == 0, values)


FAULTS = {
    "Age is 999 in a fifth of the rows": Fault("classes", "age", lambda rows: _in_some(rows, "age", 999)),
    "The target is -999 in a row in 50": Fault("number", "score", lambda rows: _in_some(rows, "score", -999, 50)),
    "Weight is in pounds": Fault("classes", "weight", lambda rows: (rows["weight"] * 2.205).round()),
    "Temperature is in Fahrenheit": Fault("classes", "temperature", lambda rows: rows["temperature"] * 1.8 + 32),
    "Follow-up is in months": Fault("survival", "days", lambda rows: (rows["days"] / 30.4).round(1)),
    "Follow-up is in weeks": Fault("survival", "days", lambda rows: np.ceil(rows["days"] / 7)),
    "A fifth of the heights are in inches": Fault(
        "classes", "height", lambda rows: _in_some(rows, "height", (rows["height"] / 2.54).round(1))
    ),
    "Stage starts at 1 and not at 0": Fault("classes", "stage", lambda rows: rows["stage"] + 1),
    "Sex, which `--where` names, is spelled out": Fault(
        "classes", "sex", lambda rows: rows["sex"].map({"f": "female", "m": "male"})
    ),
    "The classes are 1 and 2": Fault("classes", "cured", lambda rows: rows["cured"] + 1),
    "The classes are swapped": Fault("classes", "cured", lambda rows: 1 - rows["cured"]),
    "The event flag is reversed": Fault("survival", "died", lambda rows: 1 - rows["died"]),
    "A feature is the follow-up in whole months": Fault("survival", "seen", lambda rows: rows["days"] // 30, True),
}


def centre(rng: np.random.Generator, number: int, rows: int, variety: float, months: float) -> pd.DataFrame:
    """One site's rows, in columns of the shapes that clinical tables have. `variety` is 0 for sites that are alike."""

    def levels(names: list[Any], shares: list[float]) -> Any:
        return rng.choice(names, rows, p=rng.dirichlet(10 * np.array(shares)) if variety else shares)

    def shift(spread: float) -> float:
        return float(rng.normal(0, variety * spread))

    age = rng.normal(60 + shift(10), 13, rows).round().clip(18, 104)
    risk = 0.06 * (age - 60) + shift(0.5)
    event = rng.weibull(1.1, rows) * 900 * np.exp(-risk / 2 - shift(0.4))
    end = rng.uniform(0.1, 1, rows) * 30.4 * months * np.exp(shift(0.4))
    columns = {
        "age": age,
        "weight": rng.normal(75 + shift(7), 12, rows).round(1),
        "height": rng.normal(170 + shift(5), 9, rows).round(),
        "temperature": rng.normal(37 + shift(0.3), 0.6, rows).round(1),
        "saturation": (100 - rng.exponential(4, rows)).round(),
        "marker": rng.lognormal(1 + shift(0.4), 1, rows).round(1),
        "stay": rng.lognormal(1.8 + shift(0.3), 1, rows).round(),
        "change": rng.normal(2 + shift(1), 3, rows).round(),
        "visits": rng.poisson(2 * np.exp(shift(0.4)), rows),
        "dose": levels([0, 10, 20, 40, 80], [0.3, 0.2, 0.2, 0.2, 0.1]),
        "stage": levels([0, 1, 2, 3], [0.4, 0.3, 0.2, 0.1]),
        "sex": levels(["f", "m"], [0.5, 0.5]),
        "origin": levels(list("abcde"), [0.5, 0.25, 0.1, 0.1, 0.05]),
        "town": [f"town {n}" for n in (rng.zipf(1.5, rows) + int(variety) * 7 * number) % 40],
        "ward": [f"ward {n}" for n in rng.integers(0, 2 + int(variety) * number, rows) + int(variety) * 10 * number],
        "days": np.ceil(np.minimum(event, end)),
        "died": (event <= end).astype(int),
        "cured": (rng.random(rows) < expit(-risk)).astype(int),
        "score": (50 + 10 * risk + rng.normal(0, 8, rows)).round(1),
    }
    return pd.DataFrame(columns)


def findings_for(frames: list[pd.DataFrame], outcome: str, where: str) -> tuple[Finding, ...]:
    """What `check` finds for `glm`, in which a fault in any column stops the run."""
    keys = OUTCOMES[outcome] | {"job": "check", "method": "glm", "folds": 0, "where": where}
    result = run_job(frames, keys | {"ignore": [name for name in LABELS if name not in keys.values()]})
    assert result.findings is not None
    return result.findings.found


def print_false_alarms(studies: int, seed: int) -> None:
    stopped: Counter[str] = Counter()
    warned: Counter[tuple[str, int]] = Counter()
    run: Counter[str] = Counter()
    for number in range(studies):
        rng, variety = np.random.default_rng([2 * seed, number]), number % 2
        outcome = ("survival", "classes", "survival", "classes", "number")[number % 5]
        sizes, months = rng.choice([20, 60, 200, 600], rng.integers(2, 7)), rng.choice([6, 24, 96])
        frames = [centre(rng, place, rows, variety, months) for place, rows in enumerate(sizes)]
        try:
            found = findings_for(frames, outcome, rng.choice(["sex=f", "origin!=b", "stage!=0"]))
        except BadInput:  # too few rows or events for the floor
            continue
        run.update([outcome, "all"])
        stopped["Any"] += any(each.stops for each in found)
        for name, kinds in CHECKS.items():
            stopped[name] += any(each.stops and each.kind in kinds for each in found)
            warned[name, variety] += any(each.kind in kinds for each in found)
    among = {
        "Swapped classes": "classes",
        "A reversed event flag": "survival",
        "A feature that repeats the time": "survival",
    }
    print("| Check | Studies stopped | Warned: alike sites | Warned: differing sites |\n|---|---|---|---|")
    for name in CHECKS:
        print(f"| {name} | {stopped[name]} of {run[among.get(name, 'all')]} | {warned[name, 0]} | {warned[name, 1]} |")
    print(f"| Any | {stopped['Any']} of {run['all']} | | |\n")


def print_power(studies: int, seed: int) -> None:
    print("| Planted fault | Stopped: alike sites | Stopped: differing sites | Only warned |\n|---|---|---|---|")
    for name, fault in FAULTS.items():
        stopped, warned = [0, 0], 0
        for number in range(2 * studies):
            rng, variety = np.random.default_rng([2 * seed + 1, number]), number % 2
            frames = [centre(rng, place, 300, variety, 24) for place in range(rng.integers(3, 7))]
            for frame in frames if fault.everywhere else frames[: (len(frames) - 1) // 2]:
                frame[fault.column] = fault.change(frame)
            found = [each for each in findings_for(frames, fault.outcome, "sex!=m") if each.column == fault.column]
            stopped[variety] += any(each.stops for each in found)
            warned += bool(found) and not any(each.stops for each in found)
        print(f"| {name} | {stopped[0]} of {studies} | {stopped[1]} of {studies} | {warned} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=600, help="studies with nothing wrong")
    parser.add_argument("--faults", type=int, default=5, help="studies of each fault, with each sort of sites")
    parser.add_argument("--seed", type=int, default=1, help="the thresholds were chosen on the studies of seed 0")
    options = parser.parse_args()
    print_false_alarms(options.studies, options.seed)
    print_power(options.faults, options.seed)


if __name__ == "__main__":
    main()
