"""How often the data check warns of sites that are alike, and how often it finds a planted fault."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

from hedgerow.engines.embedded import run_job

Change = Callable[[pd.DataFrame], pd.DataFrame]


def _in_a_fifth(rows: pd.DataFrame, column: str, values: object) -> pd.DataFrame:
    return rows.assign(**{column: np.where(np.arange(len(rows)) % 5 == 0, values, rows[column])})  # type: ignore[call-overload]


# Each check's words in a warning, and a fault that it should find.
CHECKS: dict[str, tuple[str, Change]] = {
    "Far higher or lower": (" is far ", lambda rows: rows.assign(weight=rows["weight"] * 2.2)),
    "Coded differently": ("coded differently", lambda rows: rows.assign(stage=rows["stage"] + 1)),
    "A code among measurements": ("looks like a code", lambda rows: _in_a_fifth(rows, "age", 999)),
    "Two scales": ("two scales", lambda rows: _in_a_fifth(rows, "height", rows["height"] / 2.54)),
    "Swapped classes": ("swapped", lambda rows: rows.assign(y=1 - rows["y"])),
    "Copies": ("copies of", lambda rows: pd.concat([rows, rows[:10]])),
}


def population(rng: np.random.Generator, rows: int, classes: int) -> pd.DataFrame:
    """Columns of the shapes that clinical tables have, and a label that follows from one of them."""
    age = rng.integers(18, 100, rows)
    risk = (age + rng.normal(0, 20, rows)).argsort().argsort()
    columns = {
        "age": age,
        "weight": rng.normal(75, 12, rows).round(1),
        "height": rng.normal(170, 9, rows).round(),
        "marker": rng.lognormal(1, 1, rows).round(1),
        "change": rng.normal(2, 3, rows).round(),
        "visits": rng.poisson(2, rows),
        "stage": rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1]),
        "town": [f"town {n}" for n in rng.zipf(1.5, rows) % 40],
    }
    return pd.DataFrame(columns).assign(y=risk * classes // rows)


def warnings_for(frames: list[pd.DataFrame]) -> str:
    result = run_job(frames, {"job": "check", "target": "y", "method": "glm", "baselines": False})
    assert result.findings is not None
    return " ".join(result.findings.warnings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=200)
    parser.add_argument("--faults", type=int, default=10)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    alike = []
    for number in range(options.networks):
        sites, rows = int(rng.integers(2, 7)), int(rng.choice([20, 60, 200, 600]))
        table = population(rng, sites * rows, (2, 5, 2, 60 if rows > 60 else 3)[number % 4])
        if number % 4 == 2:  # rows then agree by chance
            table = table[["age", "visits", "stage", "y"]]
        alike.append(warnings_for([table[site::sites] for site in range(sites)]))
    print("| Check | False alarms | Faults found |\n|---|---|---|")
    for name, (words, change) in CHECKS.items():
        found = 0
        for _ in range(options.faults):
            table = population(rng, 500, 2)
            found += words in warnings_for([change(table[at::5]) if at < 2 else table[at::5] for at in range(5)])
        print(f"| {name} | {sum(words in each for each in alike)} of {len(alike)} | {found} of {options.faults} |")


if __name__ == "__main__":
    main()
