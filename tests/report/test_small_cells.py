"""No table that goes to third parties holds a count under the floor."""

import pytest

from hedgerow.engines.embedded import run_job
from tests.support import patients, shares

pytestmark = pytest.mark.privacy


def test_a_hold_out_of_two_rows_gives_way_to_folds(command):
    patients(10).to_csv("rows.csv", index=False)
    arguments = "--target", "y", "--sites", 2, "--folds", 1, "--set", "perturb=false"
    status, output, _ = command("train", "rows.csv", *arguments, "--out", "run")
    assert status == 0
    assert "could not fill the usual folds, so the run had 3 folds" in output


def test_a_warning_quotes_no_value_that_few_hold():
    first, second, third = shares(patients(300))
    third = third.assign(y=["marker", *third["y"].str[0][1:]], age=[41, *[None] * 99])
    warnings = run_job([first, second, third], {"job": "check", "target": "y"}).findings.warnings
    quoted = " ".join(warning for warning in warnings if "'site-3'" in warning)
    assert "('n', 'no'; 'y', 'yes')" in " ".join(warnings) and "marker" not in " ".join(warnings)
    assert "(over half)" in quoted


def test_check_prints_no_lone_gap_and_no_extreme(command):
    frame = patients(180)
    frame.loc[0, "dose"], frame.loc[1, "age"] = None, 97
    for name, own in zip("abc", shares(frame), strict=True):
        own.to_csv(f"{name}.csv", index=False)
    output = " ".join(command("check", "a.csv", "b.csv", "c.csv", "--target", "y")[1].split())
    assert "a 60 60 * b 60 60 0" in output
    assert "dose number 0" in output
    assert "missing cells are not counted when they lie in only a few rows" in output
    assert "to 97" not in output
