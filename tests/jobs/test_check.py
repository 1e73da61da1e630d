import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import run_as_deployed, run_job
from tests.support import QUICK, patients, shares, site_configs

CHECK = {"job": "check", "target": "y"}


def warnings_for(frames, **config):
    return run_job(dict(zip("abcdef", frames, strict=False)), CHECK | config).findings.warnings


def with_change(change, classes=2):
    first, second, third = shares(patients(300, classes=classes))
    return [first, second, third.assign(**change)]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.extended)])
def test_sites_that_agree_raise_no_warning(classes, seed):
    rows = patients(200, seed, classes).assign(rare=lambda rows: (rows.index % 50 == 0) * 1)
    assert warnings_for(shares(rows, 6)) == ()


@pytest.mark.parametrize(
    ("change", "classes", "warning"),
    [
        ({"age": lambda rows: rows["age"] * 12}, 2, "'age' is far higher at site 'c'"),
        ({"age": lambda rows: rows["age"] / 100}, 2, "'age' is far lower at site 'c'"),
        (
            {"age": -9},
            2,
            "'age' is constant at site 'c' (always -9). If that means 'not measured', add --missing age=-9.",
        ),
        ({"age": lambda rows: rows["age"].where(rows.index < 30)}, 2, "'age' is mostly missing at site 'c' (90%)"),
        ({"ward": "north"}, 2, "'ward' is constant at site 'c' (always 'north')"),
        ({"ward": lambda rows: rows["ward"].str[0]}, 2, "'ward' may be coded differently at site 'c' ('e', 'n', 's' "),
        ({"y": lambda rows: rows["y"].str[0]}, 2, "add --recode y:n=no --recode y:y=yes"),
        ({"y": lambda rows: rows["y"].replace("grade 2", "grade 1")}, 3, "'y' may be coded differently at site 'c'"),
        ({"y": lambda rows: rows["y"].mask(rows.index < 60, "maybe")}, 2, "site 'c' ('maybe' nowhere else)"),
        (
            {"y": lambda rows: rows["y"].mask(rows.index == 2, "yess")},
            2,
            "'y' has classes that are too rare to be named",
        ),
    ],
)
def test_the_site_that_differs_is_named(change, classes, warning):
    (found,) = warnings_for(with_change(change, classes))
    assert warning in found


def test_units_are_compared_without_the_zeros():
    first, second, third = shares(patients(300).assign(paid=lambda rows: rows["age"] * (rows.index % 4 == 0)))
    (found,) = warnings_for([first, second, third.assign(paid=third["paid"] * 100)])
    assert "'paid' is far higher at site 'c'" in found


def test_a_suggested_option_is_safe_to_paste():
    frames = [frame.rename(columns={"age": "age; $(ls)"}) for frame in with_change({"age": 0})]
    assert "--missing 'age; $(ls)=0'" in warnings_for(frames)[0]


LEAKS = {
    "a copy in other words": lambda rows, rank: rows["y"].str.upper() + "!",
    "a measurement": lambda rows, rank: rank * 10 + rows["dose"],
    "filled in for one class": lambda rows, rank: rows["age"].where(rank == 0),
    "a copy with two slips": lambda rows, rank: np.where(rows.index < 2, 1 - rank, rank),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_gives_the_target_away(leak):
    rows = patients(300)
    rows["bill"] = LEAKS[leak](rows, (rows["y"] == "yes").astype(int))
    assert [w for w in warnings_for([rows], sites=3) if "column 'bill' gives the target 'y' away" in w]


def test_only_the_target_that_is_given_away_is_named():
    rows = patients(300, classes=3).assign(z=lambda rows: rows["age"] // 25)
    (found,) = warnings_for(shares(rows), target=["y", "z"])
    assert "column 'age' gives the target 'z' away" in found


def test_sorted_files_and_repeated_visits_give_nothing_away():
    rows = patients(60).assign(patient=range(60))
    visits = pd.concat([rows] * 30).sort_values("y").assign(pulse=np.random.default_rng(0).normal(size=1800))
    assert warnings_for([visits], group="patient") == ()


def test_a_word_among_a_few_numbers_is_pointed_out_with_a_way_out_that_works():
    rows = patients().assign(children=["0", "1", "2", "3", "unknown"] * 48)
    assert "add --missing children=unknown" in warnings_for([rows])[0]
    assert warnings_for([rows], missing="children=unknown") == warnings_for([rows], categorical="children") == ()


def test_rows_lost_to_the_rule_on_rare_values_are_reported():
    rows = patients().assign(town=lambda rows: np.where(rows.index % 4, "York", "hamlet " + rows.index.astype(str)))
    assert "'town', 25% of the rows" in warnings_for([rows])[0]


@pytest.mark.slow
def test_a_site_that_keeps_its_figures_is_counted_but_not_named(tmp_path):
    configs = site_configs(tmp_path, with_change({"age": 77}), {2: {"show-own-figures": False}})
    findings = run_as_deployed(configs, CHECK).findings
    assert "c" not in [site.name for site in findings.sites]
    assert "'age' is constant at 1 site." in findings.warnings[0]
    assert "77" not in findings.warnings[0]


@pytest.mark.slow
def test_check_describes_the_tables_and_train_repeats_its_warnings(command):
    extra = {"seen": pd.date_range("2023-01-01", periods=100), "patient_id": range(100), "[b]one[/b]": 1}
    for name, frame in zip("abc", with_change({"age": 0, "y": None}), strict=True):
        frame.assign(**extra).to_csv(f"{name}.csv", index=False)
    arguments = ("a.csv", "b.csv", "c.csv", "--target", "y", "--out", "run", "--folds", 0)
    status, output, _ = command("check", *arguments)
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0
    assert not Path("run").exists()
    assert {"a 100 100 0", "c 100 0 0", "patient_id it is an identifier", "[b]one[/b] it is constant"} <= set(lines)
    assert {"age number", "seen date", "ward category"} <= {" ".join(line.split()[:2]) for line in lines}
    (warning,) = (line for line in lines if line.startswith("Warning"))
    assert warning in command("train", *arguments)[2]


@pytest.mark.parametrize("config", [QUICK | {"masking": True}, pytest.param({}, marks=pytest.mark.slow)])
def test_the_forecast_is_near_what_the_longest_run_takes(config):
    frame = patients(600)
    frames = shares(frame.assign(y=frame["age"] > frame["age"].median()))  # so sharp that the fit is tuned
    forecast = run_job(frames, CHECK | config).metrics["forecast"]
    metrics = run_job(frames, config | {"target": "y"}).metrics
    assert abs(forecast["rounds"] - metrics["rounds"]) <= 1
    assert 0.5 < forecast["bytes_per_site"] / metrics["bytes_per_site"] < 2


@pytest.mark.slow
def test_the_forecast_counts_a_baseline_that_outlasts_the_method():
    frames, config = shares(patients(150, classes=3)), {"folds": 2, "rounds": 3, "perturb": False}
    forecast = run_job(frames, CHECK | config).metrics["forecast"]
    without = run_job(frames, CHECK | config | {"baselines": False}).metrics["forecast"]
    assert without["rounds"] < run_job(frames, config | {"target": "y"}).metrics["rounds"] <= forecast["rounds"]


@pytest.mark.slow
def test_an_ascii_terminal_shows_accents_as_escapes(tmp_path):
    patients().replace("east", "côte").to_csv(path := tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "hedgerow", "check", path, "--target", "y"]
    assert rb"'c\xf4te'" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


@pytest.mark.slow
def test_the_four_hospitals(command, shared_data):
    files = sorted(shared_data.glob("heart-*.csv.gz"))
    output = command("check", *files, "--target", "num")[1]
    assert "'num' may be coded differently at site 'heart-hungarian'" in output
    assert "'chol' is constant at site 'heart-switzerland' (always 0)" in output
    assert "'ca' is mostly missing at 3 sites" in output

    rules = ("--target", "num", "--recode", "num:2,3,4=1", "--missing", "chol=0")
    status, _, errors = command("train", *files, *rules, "--folds", 0, "--out", "run")
    assert status == 0
    assert "coded differently" not in errors
    assert "constant" not in errors

    raw = pd.read_csv(files[-1])
    raw.assign(num=raw["num"].clip(0, 1), chol=raw["chol"].mask(raw["chol"] == 0)).to_csv("mended.csv", index=False)
    as_published, mended = (json.loads(command("evaluate", "run", f)[1])["scores"] for f in (files[-1], "mended.csv"))
    assert as_published == mended
    assert mended["num"]["accuracy"] > 0.7
