"""How often each check stops a study that has nothing wrong, and how often it stops one with a planted fault.

In half of the studies the sites are alike. In the others they differ as real centres do: in their patients' ages and
risks, in the length of follow-up, in the shares of every category, and in their wards. The refusals that a site makes
by itself are also measured on the files that come closest to a fault, by calling them directly.
"""

import argparse
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyreadstat
from scipy.special import expit

from benchmarks.study import layouts
from hedgerow.data.notices import FALSIFYING
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.jobs.check import Findings, missing_codes
from hedgerow.jobs.check.findings import Kind
from hedgerow.jobs.row_layout import check_rows
from hedgerow.outcomes.survival.reading import check_columns
from hedgerow.settings import resolve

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
    "One level in two spellings": {Kind.TWO_SPELLINGS},
    "Different endpoints at the sites": {Kind.OTHER_ENDPOINT},
    "A target coded differently": {Kind.MERGED_CLASSES, Kind.LACKS_CLASSES, Kind.OWN_CLASSES},
    "A criterion's value spelled differently": {Kind.CRITERION_SPELLING},
    "Swapped classes": {Kind.SWAPPED},
    "A reversed event flag": {Kind.REVERSED_EVENT},
    "A feature that repeats the time": {Kind.REPEATS_TIME},
}
ONLY_FOR = {
    "Swapped classes": "classes",
    "A reversed event flag": "survival",
    "A feature that repeats the time": "survival",
}
# What to replace, and with what, to see what a part of the check is worth.
PARTS = {
    "camps": ("hedgerow.jobs.check.reviewing.sides_to_name", lambda *_: []),
    "votes": ("hedgerow.jobs.check.summary.swapped_classes", lambda *_: []),
}
EVENT_NAMES = ("status", "event", "died", "DEATH_EVENT", "os_status", "relapse", "fustat", "progression_free_event")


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
    "A fifth of the women are `female`": Fault(
        "classes", "sex", lambda rows: _in_some(rows, "sex", rows["sex"].replace("f", "female"))
    ),
    "The classes are 1 and 2": Fault("classes", "cured", lambda rows: rows["cured"] + 1),
    "The classes are swapped": Fault("classes", "cured", lambda rows: 1 - rows["cured"]),
    "The event flag is reversed": Fault("survival", "died", lambda rows: 1 - rows["died"]),
    "A feature is the follow-up in whole months": Fault("survival", "seen", lambda rows: rows["days"] // 30, True),
}


def _named(kind: str, numbers: Any) -> list[str]:
    return [f"{kind} {ascii_lowercase[number // 26]}{ascii_lowercase[number % 26]}" for number in numbers]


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
        "town": _named("town", (rng.zipf(1.5, rows) + int(variety) * 7 * number) % 40),
        "ward": _named("ward", rng.integers(0, 2 + int(variety) * number, rows) + int(variety) * 10 * number),
        "days": np.ceil(np.minimum(event, end)),
        "died": (event <= end).astype(int),
        "cured": (rng.random(rows) < expit(-risk)).astype(int),
        "score": (50 + 10 * risk + rng.normal(0, 8, rows)).round(1),
    }
    ticked, answer = levels([True, False], [0.3, 0.7]), levels(["Y", "N", ""], [0.35, 0.55, 0.1])
    hours = np.where(levels([True, False], [0.7, 0.3]), rng.normal(38, 5, rows).round(), 0)
    return pd.DataFrame(columns).assign(asthma=np.where(ticked, "Y", ""), smoker=answer, hours=hours, PARAMCD="OS")


def findings_for(frames: list[pd.DataFrame], outcome: str, where: str) -> Findings:
    """What `check` finds for `glm`, in which a fault in any column stops the run."""
    keys = OUTCOMES[outcome] | {"job": "check", "method": "glm", "folds": 0, "where": where}
    result = run_job(
        frames, keys | {"ignore": [name for name in LABELS if name in frames[0] and name not in keys.values()]}
    )
    assert result.findings is not None
    return result.findings


def print_false_alarms(studies: int, seed: int) -> None:
    """Run whole studies. One that is refused before the data check is listed by its message."""
    stopped: Counter[str] = Counter()
    warned: Counter[tuple[str, int]] = Counter()
    run: Counter[str] = Counter()
    refusals = []
    for number in range(studies):
        rng, variety = np.random.default_rng([2 * seed, number]), number % 2
        outcome = ("survival", "classes")[number // 2 % 2]
        sizes, months = rng.choice([12, 20, 60, 200, 600], rng.integers(2, 7)), rng.choice([6, 24, 96])
        frames = [centre(rng, place, rows, variety, months) for place, rows in enumerate(sizes)]
        if outcome == "classes":  # the other columns are checked alike whatever the outcome, and cost most of the time
            frames = [frame[["age", "marker", "stage", "sex", "origin", "cured"]] for frame in frames]
        try:
            findings = findings_for(frames, outcome, rng.choice(["sex=f", "origin!=b", "stage!=0"]))
        except BadInput as refusal:
            refusals.append(f"Study {number}: {refusal}")
            continue
        run.update([outcome, "all"])
        stopping = [each for each in findings.found if each.stops]
        refusals += [f"Study {number}: {each}" for each in (*stopping, *findings.misread)]
        stopped["Any"] += bool(stopping or findings.misread)
        for name, kinds in CHECKS.items():
            stopped[name] += any(each.kind in kinds for each in stopping)
            warned[name, variety] += any(each.kind in kinds for each in findings.found)
    print("| Check | Studies stopped | Warned: alike sites | Warned: differing sites |\n|---|---|---|---|")
    for name in CHECKS:
        among = run[ONLY_FOR.get(name, "all")]
        print(f"| {name} | {stopped[name]} of {among} | {warned[name, 0]} | {warned[name, 1]} |")
    print(f"| Any | {stopped['Any']} of {run['all']} | | |\n", *refusals, "", sep="\n", flush=True)


def skewed_sites(rng: np.random.Generator, alpha: float) -> list[pd.DataFrame]:
    """Three to ten classes, numbered or named, each dealt to three to eight sites in shares from a Dirichlet law."""
    classes, sites = int(rng.integers(3, 11)), int(rng.integers(3, 9))
    labels = np.repeat(np.arange(classes), 300)
    homes = np.concatenate([rng.choice(sites, 300, p=rng.dirichlet(np.full(sites, alpha))) for _ in range(classes)])
    frame = pd.DataFrame({"age": rng.integers(20, 90, len(labels)), "cured": labels})
    frame = frame.assign(cured=_named("class", labels)) if rng.random() < 0.5 else frame
    return [rows for _, rows in frame.groupby(homes)]


def print_skewed(studies: int, seed: int) -> None:
    """Check studies whose sites differ only in the shares of their classes."""
    print("| Alpha | Studies stopped |\n|---|---|")
    for alpha in (1.0, 0.3):
        draws = (skewed_sites(np.random.default_rng([2 * seed, number]), alpha) for number in range(studies))
        found = (run_job(frames, {"job": "check", "target": "cured", "folds": 0}).findings for frames in draws)
        stopped = sum(own is not None and any(each.stops for each in own.found) for own in found)
        print(f"| {alpha} | {stopped} of {studies} |", flush=True)


def _sizes(rng: np.random.Generator) -> list[int]:
    return rng.choice([10, 15, 20, 60, 200], rng.integers(2, 7)).tolist()


def few_categories(rng: np.random.Generator) -> None:
    """Body weight or a count of lesions, beside an outcome, only one to three categories, and perhaps an age."""
    name, levels = rng.choice(["weight", "count"]), [*rng.integers(2, 5, rng.integers(1, 4)), 2]
    settings = resolve({"target": f"c{len(levels) - 1}"} if rng.random() < 0.5 else {})
    has_age = rng.random() < 0.5
    for rows in _sizes(rng):
        frame = pd.DataFrame({f"c{place}": rng.integers(0, size, rows) for place, size in enumerate(levels)})
        frame[name] = rng.normal(75, 15, rows).round() if name == "weight" else rng.poisson(2, rows)
        frame = frame.assign(age=rng.integers(20, 90, rows)) if has_age else frame
        check_rows(load_table(frame, settings), "")


def follow_ups(rng: np.random.Generator) -> None:
    """Times in days, months or years, rounded either way, with some missing at random, and a usual event's name."""
    unit, rounded = rng.choice([1, 30.4, 365]), rng.choice([np.ceil, np.round, np.floor])
    scale, longest, missing = rng.choice([300, 2000, 10_000]), rng.choice([730, 1825, 7300]), rng.choice([0, 0.1])
    earliest, status = rng.choice([0, 0.5, 1]), str(rng.choice(EVENT_NAMES))
    settings = resolve({"target": "time", "event": status})
    for rows in _sizes(rng):
        event, end = rng.weibull(rng.uniform(0.7, 2), rows) * scale, rng.uniform(earliest, 1, rows) * longest
        times = np.where(rng.random(rows) < missing, np.nan, rounded(np.minimum(event, end) / unit))
        check_columns(load_table(pd.DataFrame({"time": times, status: (event <= end) * 1}), settings), "time", status)


def large_amounts(rng: np.random.Generator) -> None:
    """Five measurements under names that tell nothing, with medians from 1,000 to 300,000, and two lists of codes."""
    medians, spreads = np.exp(rng.uniform(np.log(1e3), np.log(3e5), 5)), rng.uniform(0.1, 1, 5)
    for rows in _sizes(rng):
        frame = pd.DataFrame((medians * rng.lognormal(0, spreads, (rows, 5))).round(), columns=list("abcde"))
        frame = frame.assign(
            state=rng.choice(["NY", "ny", "Ny", "CA"], rows), code=rng.choice(["007", "070", "X"], rows)
        )
        if any(doubt in FALSIFYING for doubt, _ in load_table(frame, resolve({})).remarks.notices):
            raise BadInput("A doubt in reading would stop the run.")


def labelled_codes(rng: np.random.Generator) -> None:
    """An SPSS file with a top-coded age, a scale with labelled ends, and categories with a code for no answer."""
    top = int(rng.choice([5, 7, 10]))
    labels = {
        "age": {85: "85 and over", 999: "Refused"},
        "pain": {0: "No pain", top: "Worst pain"},
        "smoker": {1: "Never", 2: "Former", 3: "Current", 9: "Unknown"},
    }
    with tempfile.TemporaryDirectory() as folder:
        for rows in _sizes(rng):
            age = np.where(rng.random(rows) < 0.05, 999, rng.normal(60, 15, rows).round().clip(18, 85))
            pain, smoker = rng.binomial(top, rng.beta(1, 2, rows)), rng.choice([1, 2, 3, 9], rows)
            frame = pd.DataFrame({"age": age, "pain": pain, "smoker": smoker}, dtype=float)
            pyreadstat.write_sav(frame, Path(folder, "site.sav"), variable_value_labels=labels)
            load_table(Path(folder, "site.sav"), resolve({}))


def long_tails(rng: np.random.Generator) -> None:
    """Two columns of whole numbers with long tails, at sites of 10 to 20 rows that are judged alone."""
    for median, spread in zip(rng.uniform(2, 20, 2), rng.uniform(0.8, 1.5, 2), strict=True):
        for rows in rng.integers(10, 21, rng.integers(2, 7)):
            if missing_codes.wild_codes((median * rng.lognormal(0, spread, rows)).round(), np.zeros(0)):
                raise BadInput("A code would stop the run.")


NEAR_FAULTS: dict[str, Callable[[np.random.Generator], None]] = {
    "Frequencies of an aggregated table": few_categories,
    **{f"Layout of rows: {title}": partial(layouts.check_study, *design) for title, design in layouts.DESIGNS.items()},
    "Filler times, missing times, dates as times and the status's name": follow_ups,
    "Serial dates and merged codes": large_amounts,
    "Value labels": labelled_codes,
    "A wild code at a small site": long_tails,
}


def print_own_refusals(studies: int, seed: int, only: str) -> None:
    """Call the checks that a site makes by itself. A study is stopped if any of its sites is."""
    print("| Check | Studies stopped | Refused by |\n|---|---|---|")
    for name, study in NEAR_FAULTS.items():
        if only not in name:
            continue
        causes: Counter[str] = Counter()
        for number in range(studies):
            try:
                study(np.random.default_rng([2 * seed, number]))
            except BadInput as refusal:
                causes[traceback.extract_tb((refusal.__cause__ or refusal).__traceback__)[-1].name] += 1
        print(f"| {name} | {causes.total()} of {studies} | {', '.join(causes)} |", flush=True)


def print_power(studies: int, seed: int, only: str) -> None:
    """Plant each fault whose name holds `only`, at one site of three or four, or at two of five or six."""
    print("| Planted fault | Stopped: one site | Stopped: two sites | Only warned |\n|---|---|---|---|")
    for name, fault in FAULTS.items():
        if only not in name:
            continue
        stopped, warned = [0, 0], 0
        for number in range(2 * studies):
            rng, faulty = np.random.default_rng([2 * seed + 1, number]), 1 + number % 2
            sites, variety = 2 * faulty + rng.integers(1, 3), number // 2 % 2
            frames = [centre(rng, place, 300, variety, 24) for place in range(sites)]
            for frame in frames if fault.everywhere else frames[:faulty]:
                frame[fault.column] = fault.change(frame)
            findings = findings_for(frames, fault.outcome, "sex!=m")
            found = [each for each in findings.found if each.column == fault.column]
            stopped[faulty - 1] += any(each.stops for each in found)
            warned += bool(found) and not any(each.stops for each in found)
        print(f"| {name} | {stopped[0]} of {studies} | {stopped[1]} of {studies} | {warned} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=0, help="whole studies with nothing wrong")
    parser.add_argument("--skewed", type=int, default=0, help="studies at each degree of skew in the classes")
    parser.add_argument("--own", type=int, default=0, help="sound studies for each refusal that a site makes alone")
    parser.add_argument("--faults", type=int, default=0, help="studies of each fault, at one site and at two")
    parser.add_argument("--only", default="", help="keep only the faults or own refusals whose names hold this text")
    parser.add_argument("--without", choices=PARTS, action="append", default=[], help="turn off a part of the check")
    parser.add_argument("--seed", type=int, default=1, help="the thresholds were chosen on the studies of seed 0")
    options = parser.parse_args()
    with ExitStack() as stack:
        for part in options.without:
            stack.enter_context(patch(*PARTS[part]))
        if options.studies:
            print_false_alarms(options.studies, options.seed)
        if options.skewed:
            print_skewed(options.skewed, options.seed)
        if options.own:
            print_own_refusals(options.own, options.seed, options.only)
        if options.faults:
            print_power(options.faults, options.seed, options.only)


if __name__ == "__main__":
    main()
