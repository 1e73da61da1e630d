"""The runs that are audited: real tables at deployed sites, each with people who were left out of it."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import tomli_w
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks import datasets
from benchmarks.disclosure.wire import Recording, Spy, recorded
from hedgerow.data.encoding import Rows
from hedgerow.data.rows import rows_of
from hedgerow.data.table import Table, load_table
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.exchange.replay import SharedResults
from hedgerow.jobs.results import RunResult
from hedgerow.node.deployed import DeployedSite
from hedgerow.settings import Settings
from tests.support import seeded_key

TARGET, SCORE = "y", "existing_risk"
LEFT_OUT_SHARE = 0.25
FEWEST_OF_A_CLASS = 10  # among a few labels, since a rarer class might not be named
MOST_OWN_ROWS = 300  # that the reader takes for a sample of the other sites' rows

# The slow methods take fewer steps. Pre-training reads no label, ADMM's noise is added once, and diffusion's falls with
# the number of its hops so that their mean has the same. So the messages hold as much of a label as in a full run.
_STAR = {"preset": "paper", "topology": "star"}
JOBS: dict[str, dict[str, Any]] = {
    "rvfl": {},
    "boosting": {"method": "boosting"},
    "glm": {"method": "glm"},
    "describe": {"job": "describe"},
    "score": {"job": "evaluate", "score": SCORE},
    "leave-site-out": {"leave-site-out": True},
    "smudc": {"method": "smudc"},
    "tabfedsl": {"method": "tabfedsl", "rounds": 1, "local-epochs": 1},
    "rvfl-paper": {"method": "rvfl", "admm-steps": 6} | _STAR,
    "smudc-paper": {"method": "smudc", "steps": 15} | _STAR,
    "tabfedsl-paper": {"method": "tabfedsl", "preset": "paper", "rounds": 1, "local-epochs": 1},
}


@dataclass(frozen=True)
class Study:
    """A table whose outcome `TARGET` is 0 or 1, the site of each row, and the columns that a regression would use."""

    rows: pd.DataFrame
    sites: pd.Series
    covariates: list[str]
    _tables: dict[object, Table] = field(default_factory=dict, repr=False)

    def sample(self, count: int) -> "Study":
        """Keep so many of its rows."""
        rows = self.rows.sample(count, random_state=0)
        return Study(rows.reset_index(drop=True), self.sites[rows.index].reset_index(drop=True), self.covariates)

    def with_a_score(self) -> "Study":
        """Add a column of risks from the covariates. No row's risk has read its own outcome."""
        inputs = pd.get_dummies(self.rows[self.covariates]).astype(float)
        inputs = ((inputs - inputs.mean()) / inputs.std()).fillna(0)
        risks = cross_val_predict(LogisticRegression(), inputs, self.rows[TARGET], method="predict_proba")[:, 1]
        return Study(self.rows.assign(**{SCORE: risks.round(4)}), self.sites, self.covariates)

    def table(self, rows: pd.DataFrame, settings: Settings) -> Table:
        """Give some of its rows as a site reads them, with the labels that they show. The cells are parsed once."""
        key = settings.target, settings.by, settings.use
        if key not in self._tables:
            self._tables[key] = load_table(self.rows, settings)
        whole = self._tables[key]
        columns = {name: column.iloc[rows.index].reset_index(drop=True) for name, column in whole.columns.items()}
        if TARGET in rows:
            columns[TARGET] = columns[TARGET].where(rows[TARGET].notna().to_numpy())
        return replace(whole, settings=settings, columns=columns, positions=np.arange(len(rows)), _keyed={})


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


def _ist(rows: int, folder: Path) -> Study:
    """A sample of the stroke trial, which hides a person less well than all its rows would."""
    frame = datasets.read("ist", folder / "multicentre")
    frame = frame.drop(columns=["HOSPNUM", "dead14", "outcome6m", "days", "died"])
    return _study(frame, "COUNTRY", "dead_or_dependent6m", "AGE SEX RSBP RCONSC RXASP").sample(rows)


def _sharp(_: Path) -> Study:
    """Made-up rows whose outcome follows a rule but for 3%. The noise is least where a model leaves so little doubt."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(1200, 8)).round(2)).add_prefix("x")
    outcomes = (frame["x0"] + np.abs(frame["x1"]) > 0.8) ^ (generator.random(len(frame)) < 0.03)
    sites = pd.Series(generator.choice([*"abc"], len(frame), p=[0.6, 0.25, 0.15]))
    return Study(frame.assign(**{TARGET: outcomes.astype(int)}), sites, list(frame)[:5])


STUDIES = {"hospitals": _hospitals, "indo-rct": _indo, "eicu-demo": _eicu, "ist": partial(_ist, 2400), "sharp": _sharp}
STUDIES["ist-9600"] = partial(_ist, 9600)  # on which the trees are finer, and have less noise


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
    study, case, recording, result, folder
        The table, the case, its messages, what it published, and its run folder.
    own, labels
        The reader's own table, and how many labels the other sites have between them.
    known, homes
        The features of the people whose outcomes it wants and then of some of its own rows, with the place of each
        one's site. Its own rows stand in for the other sites', and so are dealt to those.
    people
        How many of the known rows are such people. Some were labelled rows of the run, and the others were left out.
    places
        For each row of each site's file, its place among the people, or -1.
    """

    study: Study
    case: Case
    recording: Recording
    result: RunResult
    folder: Path
    own: pd.DataFrame
    labels: int
    known: pd.DataFrame
    homes: np.ndarray
    people: int
    places: list[np.ndarray]

    @property
    def reader(self) -> int:
        """The reader's place among the sites."""
        return self.case.sites - 1

    @property
    def noise_left(self) -> float:
        """The share of a total's noise, as a variance, that is left once the reader has subtracted its own term."""
        return self.case.defended * (1 - 1 / self.case.sites)

    @cached_property
    def labelled(self) -> pd.DataFrame:
        """The reader's own labelled rows."""
        return self.own.dropna(subset=TARGET).astype({TARGET: int})

    @cached_property
    def rows(self) -> Rows:
        """The known rows, as the published model reads them."""
        return self.encoded(self.known)

    def encoded(self, frame: pd.DataFrame) -> Rows:
        """Read some rows as the published model does."""
        model = self.result.model
        return rows_of(model.schema, self.study.table(frame, model.settings))


@dataclass(frozen=True)
class Truth:
    """What only the marking may know: each person's row, outcome and part in the run, and the run's labels."""

    names: np.ndarray
    outcomes: np.ndarray
    members: np.ndarray
    pooled: pd.DataFrame


@contextmanager
def run_of(study: Study, case: Case, seed: int, spies: Iterable[Spy] = ()) -> Iterator[tuple[Run, Truth]]:
    """Leave a quarter of the people out, hide labels if the case says so, and run the job on the rest."""
    rows = study.rows.sample(frac=1, random_state=seed)
    homes, reader = _places(study.sites[rows.index], case.sites), case.sites - 1
    is_in_run = np.arange(len(rows)) >= LEFT_OUT_SHARE * len(rows)
    is_labelled = _labelled(rows[TARGET].to_numpy(), is_in_run, case.labels)
    shown = rows.assign(**{TARGET: rows[TARGET].astype("Int64").where(is_labelled)})
    at_sites = [is_in_run & (homes == site) for site in range(case.sites)]
    wanted = (homes != reader) & (is_labelled | ~is_in_run)
    truth = Truth(
        rows.index[wanted].to_numpy(), rows[TARGET].to_numpy()[wanted], is_labelled[wanted], rows[is_labelled]
    )

    own = np.flatnonzero(at_sites[reader])[:MOST_OWN_ROWS]
    known = rows.iloc[np.append(np.flatnonzero(wanted), own)].drop(columns=TARGET)
    known_homes = np.append(homes[wanted], np.resize(homes[wanted], len(own)))
    places = [np.where(wanted, np.cumsum(wanted) - 1, -1)[at] for at in at_sites]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        sites = [
            site_of(Path(scratch, f"site-{place}"), shown[at], 1000 * seed + place, _rules(case))
            for place, at in enumerate(at_sites)
        ]
        with _quickly(study, [shown[at] for at in at_sites]), recorded(spies) as recording:
            result = run_as_deployed(sites, _config(study, case) | {"seed": seed, "out": str(folder)})
        of_reader = shown[at_sites[reader]], int(truth.members.sum()), known, known_homes, int(wanted.sum()), places
        yield Run(study, case, recording, result, folder, *of_reader), truth


def _labelled(outcomes: np.ndarray, is_in_run: np.ndarray, count: int | None) -> np.ndarray:
    """Label the first so many rows of the run, but first enough of each class."""
    in_run = np.flatnonzero(is_in_run)
    is_later = pd.Series(in_run).groupby(outcomes[in_run]).cumcount().to_numpy() >= FEWEST_OF_A_CLASS
    return np.isin(np.arange(len(outcomes)), in_run[np.argsort(is_later, kind="stable")][:count])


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


def _rules(case: Case) -> dict[str, Any]:
    rules = {"min-sites": min(case.sites, 3), "require-noise": case.defended}
    return rules | ({"allow-leave-site-out": True} if case.job == "leave-site-out" else {})


def site_of(home: Path, frame: pd.DataFrame, seed: int, rules: dict[str, Any]) -> Path:
    """Make a site that has the default policy, but for these rules and for asking nobody's approval."""
    home.mkdir()
    frame.to_csv(home / "data.csv", index=False)
    seeded_key(home / "site.key", seed)
    config = {"name": home.name, "work": "work", "identity": "site.key"}
    config |= dict.fromkeys(["data", "evaluation-data"], "data.csv")
    (home / "site.toml").write_text(tomli_w.dumps(config | {"policy": {"require-approval": False} | rules}))
    return home / "site.toml"


@contextmanager
def _quickly(study: Study, frames: list[pd.DataFrame]) -> Iterator[None]:
    """Spare one run's deployed sites the work that changes no total of their labels.

    They keep their results between messages and share one reading of the table, as simulated sites do. They write no
    report or model of their own, and do not note the run for later ones.
    """
    memos, shared, start = defaultdict(dict), SharedResults(), DeployedSite.__init__

    def start_warm(site: DeployedSite, *arguments: Any) -> None:
        start(site, *arguments)
        site.memo, site.shared = memos[site.name], shared

    def read(site: DeployedSite, _: None) -> Table:
        return replace(study.table(frames[int(site.name.split("-")[1])], site.settings), source=site.file)

    def nothing(*_: Any, **__: Any) -> None:
        pass

    spared = dict.fromkeys(["write_report", "keep_model", "memory"], nothing)
    with patch.multiple(DeployedSite, __init__=start_warm, read_table=read, **spared), patch("os.fsync", nothing):
        yield
