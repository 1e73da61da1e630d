"""The cohort table and the curves are those of the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.study.cohort import cell_errors
from hedgerow.errors import BadInput
from tests.jobs.cohorts import described, figures, hidden, visits
from tests.outcomes.tables import table
from tests.support import shares


def assert_pooled(frame, by, cells, cohort):
    errors = cell_errors(frame, by, cells, cohort.quantile_errors)
    assert errors["exact"] < 1e-9
    assert errors["of_stated"] <= 1
    return errors


def test_every_cell_is_that_of_pandas_under_masks_in_six_rounds():
    frame = visits().assign(home=np.resize(["a", "b", "c"], 300))
    frame.loc[0, "change"] = -4e15
    result = described([frame], by="arm", masking=True, where="age>25", **{"site-column": "home"})
    cohort, kept = result.cohort, frame[frame["age"] > 25]
    errors = assert_pooled(kept, "arm", cohort.cells, cohort)
    assert (errors["suppressed"], result.metrics["rounds"]) == (0, 6)
    assert errors["shown"] == 3 * (7 + 7 + 7 + 11 + 8) + 6
    assert cohort.quantile_errors["age"] <= 1 and cohort.quantile_errors["change"] < 0.5
    assert cohort.quantile_errors["time"] < 10
    assert assert_pooled(kept, "home", cohort.site_cells, cohort)["shown"] > 90


def test_standardised_differences_are_the_textbook_ones():
    frame = visits()
    found = described(shares(frame, 2), by="arm").metrics["cohort"]["by"]["arm"]["standardised_differences"]
    arms = frame.groupby("arm")
    assert found["age"] == pytest.approx(abs(np.diff(arms["age"].mean())[0]) / np.sqrt(arms["age"].var().mean()))
    smokers = arms["smoker"].mean()
    assert found["smoker"] == pytest.approx(abs(np.diff(smokers)[0]) / np.sqrt((smokers * (1 - smokers)).mean()))
    first, second = pd.crosstab(frame["arm"], frame["ward"], normalize="index").to_numpy()[:, 1:]
    spread = (np.diag(first + second) - np.outer(first, first) - np.outer(second, second)) / 2
    assert found["ward"] == pytest.approx(np.sqrt((first - second) @ np.linalg.solve(spread, first - second)))


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "site", "by"),
    [
        ("indo-rct", "site", "rx"),
        ("opt", "Clinic", "Group"),
        ("medpar", "provnum", "type"),
        ("ncctg-lung", "inst", "ph.ecog"),
    ],
)
def test_real_studies(shared_data, name, site, by):
    path = shared_data / "multicentre" / f"{name}.csv.gz"
    frame, cohort = pd.read_csv(path), described([path], by=by, **{"site-column": site}).cohort
    assert assert_pooled(frame, by, cohort.cells, cohort)["shown"] > 50
    assert assert_pooled(frame, site, cohort.site_cells, cohort)["shown"] > 10 or name == "ncctg-lung"


def test_a_target_a_date_and_several_subgroup_columns():
    frame = visits(120).assign(seen=pd.date_range("2020-01-01", periods=120).astype(str), note="same")
    frame["arm"] = frame["arm"].replace("Active", "All")
    cells = figures(described([frame], target="change", use=["seen", "note"], by=["arm", "smoker"]).cohort.cells)
    assert {key[1] for key in cells} == {"arm", "smoker", "seen", "note", "change"}
    assert {key[0] for key in cells} == {"all", "arm=All", "arm=Placebo", "smoker=0", "smoker=1"}
    assert cells["smoker=1", "change", "", "mean"] == pytest.approx(frame["change"][frame["smoker"] == 1].mean())
    assert (cells["all", "seen", "", "count"], cells["all", "note", "same", "percent"]) == (120, 100)
    assert ("arm=All", "smoker", "1", "count") in cells and ("smoker=1", "arm", "All", "count") not in cells


def test_a_site_that_the_criteria_empty_takes_part():
    frame = visits().assign(home=np.resize(["a", "b", "c"], 300))
    result = described([frame], by="home", where="home!=b", masking=True, **{"site-column": "home"})
    assert result.metrics["cohort"]["by"]["home"]["rows"] == {"a": 100, "c": 100}
    assert not hidden(result.cohort.cells, column="change")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "change"}, "too many values"),
        ({"by": "absent"}, "no column 'absent', which --by names"),
        ({"by": "patient_id"}, "identifier"),
        ({"event": "smoker"}, "Name its column with --target"),
    ],
)
def test_what_cannot_be_described_is_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        described([visits(90).assign(patient_id=np.arange(90) // 3)], **keys)


def test_the_command_writes_a_folder_in_which_text_stays_text(command):
    frame = table("survival", 200).assign(ward=lambda own: own["ward"].replace({"north": "=cmd()", "east": "<b>x"}))
    frame.rename(columns={"dose": "@dose<i>"}).to_csv("rows.csv", index=False)
    arguments = "describe", "rows.csv", "--sites", 2, "--by", "ward", "--out", "cohort"
    status, output, _ = command(*arguments, "--target", "y", "--event", "died")
    assert status == 0 and "Log-rank test" in output
    cells, page = pd.read_csv("cohort/cohort.csv"), Path("cohort/report.html").read_text("utf-8")
    assert list(cells) == ["group", "column", "level", "statistic", "value"]
    assert set(cells["group"]) == {"all", "'=cmd()", "<b>x", "south"} and "'@dose<i>" in set(cells["column"])
    assert set(cells["statistic"]) == {"count", "missing", "mean", "sd", "median", "q1", "q3", "percent"}
    assert "'=cmd()" in Path("cohort/survival.csv").read_text()
    assert "&lt;b&gt;x" in page and "<b>x" not in page and "dose<i>" not in page and "Kaplan-Meier curves" in page

    assert command(*arguments)[0] == 2
    Path("cohort/notes.txt").write_text("mine")
    assert command(*arguments, "--overwrite")[0] == 0
    names = {"cohort.csv", "cohort-by-site.csv", "metrics.json", "settings.json", "report.html", "notes.txt"}
    assert {path.name for path in Path("cohort").iterdir()} == names
    assert json.loads(Path("cohort/metrics.json").read_bytes())["cohort"]["rows"] == 200
    assert "`hedgerow describe` wrote it" in command("predict", "cohort", "rows.csv", "--out", "out.csv")[2]
