"""How often the sites' memory stops an analyst's ordinary runs, and what it costs at a million rows.

Each table of `multicentre/` is split into deployed sites, which then get nine runs. A run ends where its statistics
would begin. A stopped one is approved and started again, as it would be in earnest. The same runs at one site, which
counts the people in a difference without noise, show which stops have cause.
"""

import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from benchmarks import datasets
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.federation.pending import answer
from hedgerow.jobs import preparing
from hedgerow.jobs.earlier_runs import compare_with_earlier
from hedgerow.node import memory
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.policy import TRUSTING_RULES

POLICY = TRUSTING_RULES | {"allow-singling-out": False, "allow-going-on-without": False}
PASSED = "It was let pass."


@dataclass(frozen=True)
class Study:
    """A table's `site` column, its outcome, a column to divide it `by`, a criterion and three sets of covariates."""

    site: str
    outcome: dict[str, str]
    by: str
    where: str
    covariates: tuple[str, str, str]

    def runs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Give each run's name and keys. Each regression adds its covariates to the last one's."""
        every = " ".join(self.covariates).split()
        describe, where = {"job": "describe", "use": every}, {"where": self.where}
        yield "describe", describe | self.outcome
        yield "describe by", describe | self.outcome | {"by": self.by}
        yield "describe where", describe | self.outcome | {"by": self.by} | where
        yield "train", self.outcome | {"use": every}
        yield "train where", self.outcome | {"use": every} | where
        for sets in (1, 2, 3):
            yield f"glm {sets}", self.outcome | {"method": "glm", "use": " ".join(self.covariates[:sets]).split()}
        yield "glm where", self.outcome | {"method": "glm", "use": every} | where


STUDIES = {
    "indo-rct": Study("site", {"target": "outcome"}, "rx", "age>=40", ("rx", "age gender", "risk sod pep asa")),
    "opt": Study(
        "Clinic",
        {"target": "Birthweight", "outcome": "number"},
        "Group",
        "Age>=21",
        ("Group", "Age Education BMI", "Use.Tob Hypertension Diabetes"),
    ),
    "eicu-demo": Study(
        "region",
        {"target": "hospital_death"},
        "vent",
        "admissionweight>=60",
        ("vent", "gender unittype", "admissionweight admissionheight heartrate"),
    ),
    "tcga-brca": Study(
        "region",
        {"target": "T", "event": "E"},
        "race_white",
        "age_at_index>=50",
        ("age_at_index", "race_white", "ajcc_pathologic_t_T2 ajcc_pathologic_t_T3"),
    ),
    "ncctg-lung": Study(
        "inst", {"target": "time", "event": "status"}, "sex", "age>=50", ("sex", "age ph.ecog", "wt.loss meal.cal")
    ),
    "ist": Study("COUNTRY", {"target": "dead14"}, "RXASP", "AGE>=50", ("RXASP", "AGE SEX RSBP", "RATRIAL RCONSC")),
    "medpar": Study("provnum", {"target": "died"}, "hmo", "age80=0", ("hmo", "white age80", "type")),
}


def deploy(folder: Path, frames: list[pd.DataFrame]) -> list[Path]:
    """Make a site for each frame, with a key that is the same every time, since its noise follows from that."""
    for place, frame in enumerate(frames):
        (home := folder / f"site-{place}").mkdir()
        frame.to_csv(home / "data.csv", index=False)
        key = ec.derive_private_key(2**300 + place, ec.SECP384R1())
        (home / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        config = {"name": home.name, "data": "data.csv", "work": "work", "identity": "key", "policy": POLICY}
        (home / "site.toml").write_text(tomli_w.dumps(config))
    return sorted(folder.glob("*/site.toml"))


def verdict(configs: list[Path], keys: dict[str, Any]) -> tuple[str, float]:
    """Take a run as far as its first statistic. Give how it ended, and the sites' seconds of CPU for their memory."""
    read, seconds = DeployedSite.read_table, []
    tables: dict[str, Any] = {}

    def read_once(site: DeployedSite, model: None) -> Any:
        return tables[site.name] if site.name in tables else tables.setdefault(site.name, read(site, model))

    def compare_only(site: Any, own: memory.SiteMemory, *arguments: Any) -> None:
        start = time.process_time()
        try:
            compare_with_earlier(site, own, *arguments)
        finally:
            seconds.append(time.process_time() - start)
        own.note_exact_totals()
        site.gather(Release("that it has come so far", "status"), True)
        raise BadInput(PASSED)

    try:
        with (
            patch.object(preparing, "compare_with_earlier", compare_only),
            patch.object(DeployedSite, "read_table", read_once),
        ):
            run_as_deployed(configs, keys | {"masking": False})
    except BadInput as ending:
        return str(ending), sum(seconds)
    raise AssertionError("The run was not compared.")


def stops(study: Study, frames: list[pd.DataFrame]) -> list[str]:
    """Name the runs that are stopped."""
    stopped = []
    with tempfile.TemporaryDirectory() as folder:
        configs = deploy(Path(folder), frames)
        for name, keys in study.runs():
            ending, _ = verdict(configs, keys)
            if "single out" in ending:
                stopped.append(name)
                for config in configs:
                    list(answer(config.parent, None, approved=True))
                ending, _ = verdict(configs, keys)
            if ending != PASSED:
                raise SystemExit(f"{name}: {ending}")
    return stopped


def time_at(rows: int) -> None:
    """Print the seconds that one site's memory takes, with 20 columns of which half have missing cells."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(1000, size=(rows, 20)), columns=[f"x{place}" for place in range(20)])
    frame = frame.mask((rng.random(frame.shape) < 0.1) & (np.arange(20) >= 10)).astype("Int64")
    with tempfile.TemporaryDirectory() as folder:
        configs = deploy(Path(folder), [frame])
        for name, keys in (("first run", {}), ("repeat", {}), ("criterion", {"where": "x0>=100"})):
            ending, seconds = verdict(configs, {"job": "describe"} | keys)
            megabytes = (configs[0].parent / "work" / memory.FILE).stat().st_size / 1e6
            print(f"{rows:,} rows, {name}: {seconds:.1f} s, {megabytes:.0f} MB. {ending}", flush=True)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("tables", nargs="*", default=list(STUDIES))
    parser.add_argument("--time", type=int, metavar="ROWS", help="only time the memory of a site with so many rows")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.time:
        time_at(options.time)
        return
    print("| Table | Sites | Stopped | Stopped with the rows at one site |\n|---|---|---|---|")
    for name in options.tables:
        study = STUDIES[name]
        frame = pd.read_csv(options.data / "multicentre" / f"{name}.csv.gz", dtype=str).dropna(subset=study.site)
        columns = [*" ".join(study.covariates).split(), study.outcome["target"], study.outcome.get("event", "")]
        sites = [own.filter(columns) for _, own in frame.groupby(study.site)]
        found = (", ".join(stops(study, frames)) or "none" for frames in (sites, [pd.concat(sites)]))
        print(f"| `{name}` | {len(sites)} | {' | '.join(found)} |", flush=True)


if __name__ == "__main__":
    main()
