"""How often the checks on several rows for a patient refuse a follow-up study with nothing wrong."""

import numpy as np
import pandas as pd

from hedgerow.data.table import load_table
from hedgerow.disclosure.identifiers import find_identifiers
from hedgerow.errors import BadInput
from hedgerow.jobs.patients import repeated_identifier
from hedgerow.jobs.row_layout import check_rows
from hedgerow.settings import resolve

# The rows of a group, and the column that ties them.
DESIGNS = {
    "One row for each patient": (1, None),
    "Two eyes, one of them treated, with `--group`": (2, "patient_id"),
    "Families of four, with `--group`": (4, "family"),
}


def sound_study(size: int, group: str | None, random: np.random.Generator) -> pd.DataFrame:
    """Of 40 to 2,000 rows. Studies differ in their effect, censoring, shape of hazard and unit of time."""
    groups = int(np.exp(random.uniform(np.log(40), np.log(2000)))) // size
    ties, rows = np.repeat(np.arange(groups), size), groups * size
    treated = np.arange(rows) % 2 if size == 2 else random.integers(0, 2, rows)
    rates = random.gamma(2, 0.5, groups)[ties] * random.uniform(0.3, 1) ** treated
    ends = (random.exponential(size=rows) / rates) ** random.uniform(0.5, 1.5)
    lost = random.uniform(0, random.uniform(0.5, 5), rows)
    lost = lost[ties] if random.random() < 0.5 else lost
    steps = random.choice([3, 12, 365])
    study = pd.DataFrame({"patient_id": np.arange(rows), "treated": treated, "age": random.integers(20, 90, rows)})
    study = study.assign(start=random.integers(0, 3, rows), stage=random.integers(1, 5, rows))
    study = study.assign(time=np.ceil(steps * np.minimum(ends, lost)), died=(ends <= lost).astype(int))
    return study.assign(**{group: ties}) if group else study


def check_study(size: int, group: str | None, random: np.random.Generator) -> None:
    """Put a sound study through the checks, which raise `BadInput` if they refuse it."""
    table = load_table(sound_study(size, group, random), resolve({"target": "time", "event": "died", "group": group}))
    check_rows(table, repeated_identifier(table, find_identifiers(table)))


def refusals(size: int, group: str | None, studies: int) -> int:
    """How many of so many sound studies are refused."""
    refused = 0
    for seed in range(studies):
        try:
            check_study(size, group, np.random.default_rng(seed))
        except BadInput:
            refused += 1
    return refused
