"""The manual's example files: simulated patients with heart failure. No row describes a real person or hospital.

`python -m hedgerow.data.example DIR` writes them. The true effects are known, so that a reader can check an analysis.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

HOSPITALS = {"north": 900, "south": 700, "east": 500, "west": 300}
REGISTRY_BEDS = {f"hospital-{number:02}": 100 + 40 * number for number in range(1, 21)}
TRUE_ODDS_RATIO = 0.6
TRUE_HAZARD_RATIO = 0.75
FOLLOW_UP = ["days", "died"]


def patients(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate one hospital, with its own mix of patients and its own rate of readmission.

    Frail patients are likelier to be given the clinic's care and to be readmitted, which hides its benefit from a crude
    comparison. Albumin is measured less often in the young and in those who do well, so it is missing at random.
    """
    age = rng.normal(rng.normal(71, 2), 10, rows).clip(35, 99).round()
    is_male = rng.random(rows) < 0.55
    height = rng.normal(np.where(is_male, 175, 162), 7).round()
    weight = (rng.lognormal(np.log(27), 0.16, rows) * (height / 100) ** 2).round(1)
    has_diabetes = rng.random(rows) < 0.3
    severity = rng.choice(3, rows, p=[0.4, 0.4, 0.2])
    sbp = rng.normal(130, 20, rows).round()
    albumin = rng.normal(38 - 0.08 * (age - 70) - severity, 4).round()

    frailty = 0.03 * (age - 70) + 0.5 * severity + 0.4 * has_diabetes - 0.1 * (albumin - 37)
    in_clinic = rng.random(rows) < expit(frailty - 0.7)
    pressure_effect = 0.35 * ((sbp - 135) / 20) ** 2
    log_odds = rng.normal(-2, 0.3) + frailty + pressure_effect + np.log(TRUE_ODDS_RATIO) * in_clinic
    is_readmitted = rng.random(rows) < expit(log_odds)
    lifetime = rng.exponential(3000 * np.exp(-frailty) / TRUE_HAZARD_RATIO**in_clinic)
    last_seen = rng.uniform(365, 1095, rows)
    lacks_albumin = rng.random(rows) < expit(-0.4 - 0.04 * (age - 70) - 1.2 * is_readmitted)

    return pd.DataFrame(
        {
            "age": age.astype(int),
            "sex": np.where(is_male, "male", "female"),
            "height": height.astype(int),
            "weight": weight,
            "diabetes": np.where(has_diabetes, "yes", "no"),
            "severity": np.array(["mild", "moderate", "severe"])[severity],
            "sbp": sbp.astype(int),
            "albumin": pd.Series(albumin).mask(lacks_albumin).astype("Int64"),
            "care": np.where(in_clinic, "clinic", "usual"),
            "readmitted": np.where(is_readmitted, "yes", "no"),
            "days": np.ceil(np.minimum(lifetime, last_seen)).astype(int),
            "died": np.where(lifetime < last_seen, "yes", "no"),
        }
    )


def as_exported(tables: dict[str, pd.DataFrame], rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Give the four hospitals' tables the faults of real exports, and leave out the follow-up."""
    raw = {name: table.drop(columns=FOLLOW_UP) for name, table in tables.items()}
    north, south, east, west = raw.values()
    north["readmitted"] = north["readmitted"].mask(rng.random(len(north)) < 0.1)
    south["sex"] = south["sex"].map({"female": "F", "male": "M"})
    east["sbp"] = east["sbp"].mask(rng.random(len(east)) < 0.1, 999)
    west["readmitted"] = west["readmitted"].replace("yes", "readmitted")
    return raw


def write_examples(folder: Path) -> None:
    """Write four hospitals in `tidy/`, the same with faults in `raw/`, and 20 others in `registry.csv`."""
    rng = np.random.default_rng(0)
    tidy = {name: patients(rows, rng) for name, rows in HOSPITALS.items()}
    registry = pd.concat(patients(500, rng).assign(hospital=name, beds=beds) for name, beds in REGISTRY_BEDS.items())
    tables = {f"tidy/{name}": table for name, table in tidy.items()}
    tables |= {f"raw/{name}": table for name, table in as_exported(tidy, rng).items()}
    for name, table in (tables | {"registry": registry.drop(columns=FOLLOW_UP)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(folder / f"{name}.csv", index=False)


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a folder that does not exist yet: python -m hedgerow.data.example data")
    write_examples(Path(sys.argv[1]))
    print(f"Wrote the example files in {sys.argv[1]}. They are simulated, and describe no real person.")
