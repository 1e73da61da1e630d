"""How many rows the totals of a default run give away, under the defaults and under a strict policy."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from benchmarks import datasets
from benchmarks.disclosure.measures import Finding, findings
from benchmarks.disclosure.totals import watched
from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.federation import keys

Case = tuple[list[pd.DataFrame], dict[str, Any]]
FLOOR, MOST_ISOLATED = 5, 0.01
# Each has the rules of every site's policy, and the run's settings.
POLICIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "defaults": ({}, {"masking": True}),
    "strict": (
        {"require-masking": True, "min-category-count": FLOOR, "max-features-per-row": 0.33, "max-levels": 40},
        {"masking": True, "min-category-count": FLOOR},
    ),
}
HEADER = ["Table", "Policy", "Rows", "Numbers sent for each cell", "Most features", "Isolated by a total"]
HEADER += ["Isolated by a total or a difference", "Fewest rows in a line"]


def hospitals(folder: Path) -> Case:
    return list(datasets.hospitals(folder).values()), {"target": "num"}


def eicu(folder: Path) -> Case:
    frame = datasets.read("eicu-demo", folder / "multicentre").drop(columns=["hospitalid", "icu_days"])
    frame = frame.mask(frame == -1).assign(age=frame["age"].replace("> 89", "90"))
    regions = frame.pop("region").fillna("none")
    return [own for _, own in frame.groupby(regions)], {"target": "hospital_death", "group": "uniquepid"}


def ist(folder: Path) -> Case:
    frame = datasets.read("ist", folder / "multicentre").drop(
        columns=["HOSPNUM", "dead14", "outcome6m", "days", "died"]
    )
    countries = frame.pop("COUNTRY")
    sites = countries.where(countries.isin(countries.value_counts().index[:2]), "elsewhere")
    return [own for _, own in frame.groupby(sites)], {"target": "dead_or_dependent6m"}


def adult(folder: Path) -> Case:
    frame = datasets.read("adult-train", folder)
    return [frame.iloc[site::3] for site in range(3)], {"target": "income"}


CASES = {"hospitals": hospitals, "eicu-demo": eicu, "ist": ist, "adult": adult}


@dataclass(frozen=True)
class Audit:
    rows: int
    sent_for_each_cell: float
    features: int
    findings: list[Finding]

    def isolated(self, differences: bool = True) -> int:
        return len({row for each in self.findings if differences or not each.is_difference for row in each.isolated})

    @property
    def covered(self) -> float:
        return min(each.covered for each in self.findings)

    @property
    def meets_strict_bounds(self) -> bool:
        return self.covered >= FLOOR and self.isolated() < MOST_ISOLATED * self.rows

    def cells(self) -> list[str]:
        shares = (f"{count:,} ({count / self.rows:.2%})" for count in (self.isolated(False), self.isolated()))
        return [f"{self.rows:,}", f"{self.sent_for_each_cell:,.0f}", f"{self.features:,}", *shares, f"{self.covered:g}"]


def audit(frames: list[pd.DataFrame], config: dict[str, Any], policy: dict[str, Any]) -> Audit:
    """Train and measure the totals. A policy goes in a `site.toml` for each frame. Without one, sites are simulated."""
    with tempfile.TemporaryDirectory() as folder, watched() as watch:
        named = {f"site-{place}": frame for place, frame in enumerate(frames)}
        if policy:
            schema = run_as_deployed(
                [_site(Path(folder, name), own, policy) for name, own in named.items()], config
            ).schema
        else:
            schema = run_job(named, config).schema
    totals, sent = watch.totals(schema), len(frames) * sum(each.numbers for each in watch.recording.sums.values())
    width = max(len(total.keys) for total in totals) - len(schema.categorical) + 1  # no remainders, one intercept
    return Audit(schema.rows, sent / sum(frame.size for frame in frames), width, list(findings(totals)))


def _site(home: Path, frame: pd.DataFrame, policy: dict[str, Any]) -> Path:
    home.mkdir()
    frame.to_csv(home / "data.csv", index=False)
    keys.generate(home / "site.key")
    rules = policy | {"require-approval": False}
    config = {"name": home.name, "data": "data.csv", "work": "work", "identity": "site.key", "policy": rules}
    (home / "site.toml").write_text(tomli_w.dumps(config))
    return home / "site.toml"


def main() -> int:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--policy", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--floor", type=int, help="another min-category-count, to see the audit fail")
    arguments, missed = parser.parse_args(), []
    floor = {"min-category-count": arguments.floor} if arguments.floor else {}
    print(datasets.markdown(HEADER, []))
    for case in arguments.only:
        frames, config = CASES[case](arguments.data)
        for name in arguments.policy:
            policy, settings = POLICIES[name]
            found = audit(frames, config | settings | floor, policy and policy | floor)
            print("| " + " | ".join([case, name, *found.cells()]) + " |", flush=True)
            missed += [case] * (name == "strict" and not found.meets_strict_bounds)
    if missed:
        print(f"The strict policy misses its bounds on: {', '.join(missed)}.", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
