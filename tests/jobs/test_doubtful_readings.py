"""A reading that may not be meant stops a run whose figures rest on it, and what a file declares is kept."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow.data.flags import BLANK
from hedgerow.engines.embedded import run_job
from tests.data.files import notices, plain, read
from tests.jobs.cohorts import described, figures
from tests.jobs.test_stops import DESCRIBE, advised, mean, refusal

slow = pytest.mark.slow
AGE = np.resize(np.arange(30, 70), 60)


def counts(source, **config):
    found = figures(described([source], **config).cohort.cells)
    levels = {level: n for (_, name, level, figure), n in found.items() if name == "x" and level and figure == "count"}
    return levels | {"missing": found["all", "x", "", "missing"]}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("entry", np.random.default_rng(0).integers(44_000, 45_000, 60)),
        pytest.param("dob", 15_000 + 300 * AGE, marks=slow),
        pytest.param("entry", 35_000.3542 + 31 * np.arange(60), marks=pytest.mark.extended),
    ],
)
def test_serial_dates_under_any_name_stop_a_description(name, cells):
    sites = {"a": pd.DataFrame({"age": AGE, name: cells})}
    message = refusal(sites, DESCRIBE)
    assert "serial numbers" in message
    assert mean(run_job(sites, DESCRIBE | advised(message, "real")), name) == round(cells.mean())


@slow
@pytest.mark.parametrize("cells", [["AA", "Aa", "aa"], ["250.0", "250.00", "V45"]])
def test_levels_that_would_be_merged_stop_a_description_until_they_are_named(cells):
    rows = pd.DataFrame({"age": AGE, "x": cells * 20})
    assert "reads them as one" in refusal([rows], DESCRIBE)
    rules = [f"x:{cell}={name}" for cell, name in zip(cells, ("one", "two", "three"), strict=True)]
    assert [counts(rows, recode=rules)[name] for name in ("one", "two", "three")] == [20, 20, 20]


@slow
def test_a_doubt_in_a_feature_only_warns_where_the_scores_stay_honest():
    rows = pd.DataFrame({"age": AGE, "x": ["AA", "Aa", "aa"] * 20, "y": AGE % 2})
    warnings = [
        run_job([rows], {"job": "check", "target": "y", "method": name}).findings.warnings for name in ("rvfl", "glm")
    ]
    assert [told[0].endswith("Training will stop at this.") for told in warnings] == [False, True]


def test_business_days_are_not_averaged_and_leap_seconds_are_taken_off(tmp_path):
    rows = pd.DataFrame({"age": AGE, "x": 100.0 + AGE, "at": 1000.0 * (22_006 * 86_400 - 10 + 27)})
    pyreadstat.write_dta(rows, path := tmp_path / "a.dta", variable_format={"x": "%tbclinic", "at": "%tC"})
    assert plain(read(path))["at"][0] == pd.Timestamp("2020-03-31 23:59:50")
    assert "business days" in refusal([path], DESCRIBE)
    assert notices(path, real="x") == []


@pytest.mark.parametrize("suffix", [".sav", pytest.param(".dta", marks=slow)])
def test_a_declared_missing_code_in_a_flag_is_no_blank(tmp_path, suffix):
    path, ticks = tmp_path / f"a{suffix}", [1.0] * 30 + [np.nan] * 20
    if suffix == ".sav":
        pyreadstat.write_sav(pd.DataFrame({"age": AGE, "x": ticks + [9.0] * 10}), path, missing_ranges={"x": [9]})
    else:
        pyreadstat.write_dta(
            pd.DataFrame({"age": AGE, "x": ticks + ["a"] * 10}), path, missing_user_values={"x": ["a"]}
        )
    assert counts(path) == {"1": 30, BLANK: 20, "missing": 10}
    assert plain(read(path, recode="x:=0"))["x"] == [1] * 30 + [0] * 20 + [None] * 10


def portable_file(path, old, new):
    """The library writes neither weights nor missing codes, so their records are put into its text."""
    pyreadstat.write_por(pd.DataFrame({"X": [1.0, 9, np.nan] * 20, "PEOPLE": AGE * 1.0}), path)
    text = "".join(path.read_text().splitlines())
    assert text.count(old) == 1
    text = text.replace(old, new)
    path.write_text("".join(f"{text[start : start + 80]:Z<80}\r\n" for start in range(0, len(text), 80)))
    return path


def test_a_portable_files_weights_are_refused_and_its_missing_codes_are_no_blanks(tmp_path):
    weighted = portable_file(tmp_path / "a.por", "70/1/X", "66/PEOPLE70/1/X")
    assert "weights its cases by 'PEOPLE'" in refusal([weighted], DESCRIBE)
    coded = portable_file(tmp_path / "b.por", "70/6/PEOPLE", "89/70/6/PEOPLE")
    assert figures(described([coded]).cohort.cells)["all", "X", "", "missing"] == 40


@slow
def test_check_refuses_the_flag_that_training_would():
    ticks = np.resize(["Y", "N", "N"], 60)
    rows = pd.DataFrame({"age": AGE, "y": AGE % 2, "x": ticks})
    sites = {"a": rows.replace("N", ""), "b": rows}
    assert "--recode a/x:=NO" in refusal(sites, {"job": "check", "target": "y", "method": "glm"})
