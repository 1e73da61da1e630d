"""The runs that are audited: real tables at deployed sites, each with people who were left out of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from benchmarks import datasets
from benchmarks.disclosure.wire import Recording, recorded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.jobs.results import RunResult
from tests.support import seeded_key

TARGET = "y"
LEFT_OUT_SHARE = 0.25
_STAR = {"preset": "paper", "topology": "star"}
JOBS: dict[str, dict[str, Any]] = {
    "rvfl": {},
    "boosting": {"method": "boosting"},
    "tabfedsl": {"method": "tabfedsl"},
    "smudc": {"method": "smudc"},
    "rvfl-paper": {"method": "rvfl"} | _STAR,
    "tabfedsl-paper": {"method": "tabfedsl", "preset": "paper"},
    "smudc-paper": {"method": "smudc"} | _STAR,
    "glm": {"method": "glm"},
    "describe": {"job": "describe"},
    "leave-site-out": {"leave-site-out": True},
}


@dataclass(frozen=True)
class Study:
    """A table whose outcome `TARGET` is 0 or 1, the site of each row, and the columns that a regression would use."""

    rows: pd.DataFrame
    sites: pd.Series
    covariates: list[str]


def _study(frame: pd.DataFrame, site: str, target: str, covariates: str) -> Study:
    frame = frame.dropna(subset=target).reset_index(drop=True)
    outcome = frame.pop(target)
    sites = frame.pop(site).fillna("none")
    return Study(frame.assign(**{TARGET: (outcome == max(outcome)).astype(int)}), sites, covariates.split())


def _hospitals(folder: Path) -> Study:
    frame = pd.concat([own.assign(site=name) for name, own in datasets.hospitals(folder).items()])
    return _study(frame, "site", "num", "age sex cp thalach exang oldpeak")


def _indo(folder: Path) -> Study:
    return _study(datasets.read("indo-rct", folder / "multicentre"), "site", "outcome", "rx age risk gender pep")


def _eicu(folder: Path) -> Study:
    frame = datasets.read("eicu-demo", folder / "multicentre").drop_duplicates("uniquepid")
    frame = frame.drop(columns=["hospitalid", "uniquepid", "icu_days"])
    frame = frame.mask(frame == -1).assign(age=pd.to_numeric(frame["age"].replace("> 89", "90")))
    return _study(frame, "region", "hospital_death", "age gender vent heartrate meanbp")


def _ist(folder: Path) -> Study:
    frame = datasets.read("ist", folder / "multicentre")
    frame = frame.drop(columns=["HOSPNUM", "dead14", "outcome6m", "days", "died"])
    return _study(frame, "COUNTRY", "dead_or_dependent6m", "AGE SEX RSBP RCONSC RXASP")


STUDIES = {"hospitals": _hospitals, "indo-rct": _indo, "eicu-demo": _eicu, "ist": _ist}


@dataclass(frozen=True)
class Case:
    """One line of the audit. `labels` is None for all of them, and `defended` is False for `perturb=false`."""

    table: str
    job: str
    labels: int | None = None
    sites: int = 3
    defended: bool = True


@dataclass(frozen=True)
class Run:
    """What a reader has after a run. The reader is the last site, which is the largest, and a leaf of any star.

    Attributes
    ----------
    case, recording, result, folder
        The case, its messages, what it published, and its run folder.
    reader, own
        The reader's place among the sites, and its own table.
    people, homes
        The features of the people whose outcomes it wants, and the place of each one's site. Some were labelled rows
        of the run, and the others were left out of it.
    """

    case: Case
    recording: Recording
    result: RunResult
    folder: Path
    reader: int
    own: pd.DataFrame
    people: pd.DataFrame
    homes: np.ndarray


@dataclass(frozen=True)
class Truth:
    """What only the marking may know: each person's outcome, whether they were in the run, and the run's labels."""

    outcomes: np.ndarray
    members: np.ndarray
    pooled: pd.DataFrame


@contextmanager
def run_of(study: Study, case: Case, seed: int, most_rows: int | None = None) -> Iterator[tuple[Run, Truth]]:
    """Leave a quarter of the people out, hide labels if the case says so, and run the job on the rest."""
    rows = study.rows.sample(frac=1, random_state=seed)[:most_rows]
    homes = _places(study.sites[rows.index], case.sites)
    place = np.arange(len(rows))
    is_in_run = place >= LEFT_OUT_SHARE * len(rows)
    is_labelled = is_in_run & (place >= len(rows) - (case.labels or len(rows)))
    shown = rows.assign(**{TARGET: rows[TARGET].astype("Int64").where(is_labelled)})
    frames = [shown[is_in_run & (homes == site)] for site in range(case.sites)]
    wanted = (homes != case.sites - 1) & (is_labelled | ~is_in_run)
    truth = Truth(rows[TARGET].to_numpy()[wanted], is_labelled[wanted], rows[is_labelled])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        sites = [_site(Path(scratch, f"site-{at}"), frame, case, 1000 * seed + at) for at, frame in enumerate(frames)]
        with recorded() as recording:
            result = run_as_deployed(sites, _config(study, case) | {"seed": seed, "out": str(folder)})
        people = rows[wanted].drop(columns=TARGET).reset_index(drop=True)
        yield Run(case, recording, result, folder, case.sites - 1, frames[-1], people, homes[wanted]), truth


def _places(sites: pd.Series, count: int) -> np.ndarray:
    """Keep the largest natural sites apart, with the very largest last, and join the others in the first."""
    by_size = {name: max(count - 1 - rank, 0) for rank, name in enumerate(sites.value_counts().index)}
    return sites.map(by_size).to_numpy()


def _config(study: Study, case: Case) -> dict[str, Any]:
    # The hospitals differ so much that the data check would stop some samples of them.
    config = JOBS[case.job] | {"perturb": case.defended, "real": list(study.rows)}
    if case.job == "describe":
        return config | {"by": TARGET}
    return config | {"target": TARGET} | ({"use": study.covariates} if case.job == "glm" else {})


def _site(home: Path, frame: pd.DataFrame, case: Case, seed: int) -> Path:
    """A site with the default policy, but for what the case itself needs."""
    home.mkdir()
    frame.to_csv(home / "data.csv", index=False)
    seeded_key(home / "site.key", seed)
    rules = {"require-approval": False, "min-sites": min(case.sites, 3), "require-noise": case.defended}
    rules |= {"allow-leave-site-out": True} if case.job == "leave-site-out" else {}
    config = {"name": home.name, "data": "data.csv", "work": "work", "identity": "site.key", "policy": rules}
    (home / "site.toml").write_text(tomli_w.dumps(config))
    return home / "site.toml"
