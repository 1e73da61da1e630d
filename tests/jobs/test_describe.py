"""The cohort table and the curves are those of the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.study.cohort import cell_errors
from hedgerow.data.cells import spell
from hedgerow.errors import BadInput
from tests.jobs.cohorts import described, figures, hidden, visits
from tests.outcomes.tables import table
from tests.support import shares

pytestmark = pytest.mark.slow


def assert_exact(frame, by, cells):
    errors = cell_errors(frame, by, cells, {})
    assert errors["counts"] == errors["hidden"] == 0 and max(errors["means"], errors["quartiles"]) <= 0.501
    assert max(errors["means_in_deviations"], errors["quartiles_in_deviations"]) < 0.07
    return errors


def codes(cells):
    """The columns with levels, whose other statistics follow from the rounded counts."""
    return {cell.column for cell in cells if cell.level}


def assert_near(frame, by, cells, most_rows):
    with_levels = codes(cells)
    errors = cell_errors(frame, by, [cell for cell in cells if cell.level or cell.column not in with_levels], {})
    assert errors["counts"] <= most_rows and errors["quartiles"] <= 0.501
    return errors


def test_a_table_without_a_small_cell_is_that_of_pandas_to_its_digits():
    frame = visits().assign(home=np.resize(["a", "b", "c"], 300), psa=np.random.default_rng(0).lognormal(0, 1.2, 300))
    result = described([frame], by="arm", masking=True, where="age>25", **{"site-column": "home"})
    cohort, kept = result.cohort, frame[frame["age"] > 25]
    assert assert_exact(kept, "arm", cohort.cells)["shown"] == 3 * (7 + 7 + 7 + 7 + 11 + 8) + 6
    # `--where` takes one round of its own.
    assert cohort.rounded_to == 1 and result.metrics["rounds"] <= 17 and not any(cohort.quantile_errors.values())
    assert assert_exact(kept, "home", cohort.site_cells)["shown"] > 90


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, 4))])
def test_so_it_is_of_skewed_tied_and_grouped_numbers(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"arm": random.choice(list("abc"), 400), "patient": np.arange(400) // 2})
    frame["mostly 0"] = random.exponential(30, 400) * (random.random(400) < 0.3)
    frame["tens"], frame["tiny"] = 10 * random.integers(9, 19, 400), random.normal(size=400) * 1e-7
    frame["apart"] = (random.normal(size=400) + 500 * (frame["arm"] == "a")).round(2)
    cohort = described(
        [frame], by="arm", seed=seed, group="patient" if seed % 2 else None, ignore=["patient"][seed % 2 :]
    ).cohort
    assert_exact(frame, "arm", cohort.cells)


@pytest.mark.parametrize("keys", [{"perturb": False}, {"min-category-count": 1}])
def test_so_it_is_without_noise_or_a_floor(keys):
    frame = visits()[["arm", "change"]]
    assert_exact(frame, "arm", described([frame], by="arm", **keys).cohort.cells)


def test_standardised_differences_are_the_textbook_ones():
    frame = visits()
    found = described(shares(frame, 2), by="arm").metrics["cohort"]["by"]["arm"]["standardised_differences"]
    arms = frame.groupby("arm")
    assert found["age"] == pytest.approx(
        abs(np.diff(arms["age"].mean())[0]) / np.sqrt(arms["age"].var().mean()), abs=1 / 150
    )
    smokers = arms["smoker"].mean()
    assert found["smoker"] == pytest.approx(
        abs(np.diff(smokers)[0]) / np.sqrt((smokers * (1 - smokers)).mean()), abs=1e-3
    )
    first, second = pd.crosstab(frame["arm"], frame["ward"], normalize="index").to_numpy()[:, 1:]
    spread = (np.diag(first + second) - np.outer(first, first) - np.outer(second, second)) / 2
    assert found["ward"] == pytest.approx(np.sqrt((first - second) @ np.linalg.solve(spread, first - second)), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "site", "by"),
    [
        ("indo-rct", "site", "rx"),
        pytest.param("opt", "Clinic", "Group", marks=pytest.mark.extended),
        pytest.param("medpar", "provnum", "type", marks=pytest.mark.extended),
        pytest.param("ncctg-lung", "inst", "ph.ecog", marks=pytest.mark.extended),
    ],
)
def test_real_studies(shared_data, name, site, by):
    path = shared_data / "multicentre" / f"{name}.csv.gz"
    frame, cohort = pd.read_csv(path), described([path], by=by, **{"site-column": site}).cohort
    errors = assert_near(frame, by, cohort.cells, 2)
    assert errors["shown"] > 40 and errors["means_in_deviations"] < 0.07
    assert assert_near(frame, site, cohort.site_cells, 8)["shown"] > 10
    assert {own.name for own in cohort.sites if own.rows} == {
        spell(name) for name, rows in frame[site].value_counts().items() if rows >= 20
    }


def test_a_target_a_date_and_several_subgroup_columns():
    frame = visits(120).assign(seen=pd.date_range("2020-01-01", periods=120).astype(str), note="same")
    frame["arm"] = frame["arm"].replace("Active", "All")
    cells = figures(described([frame], target="change", use=["seen", "note"], by=["arm", "smoker"]).cohort.cells)
    assert {key[1] for key in cells} == {"arm", "smoker", "seen", "note", "change"}
    assert {key[0] for key in cells} == {"all", "arm=All", "arm=Placebo", "smoker=0", "smoker=1"}
    assert cells["smoker=1", "change", "", "mean"] == pytest.approx(
        frame["change"][frame["smoker"] == 1].mean(), abs=0.05
    )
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


@pytest.mark.parametrize("keys", [{}, pytest.param({"min-category-count": 10}, marks=pytest.mark.slow)])
def test_a_rounded_table_has_the_true_counts_rounded_and_the_true_quartiles(keys):
    random, least = np.random.default_rng(0), keys.get("min-category-count", 3)
    frame = pd.DataFrame({"arm": random.choice(list("abc"), 400), "score": 10 * random.binomial(10, 0.8, 400)})
    frame["ward"] = random.choice(list("pqrstu"), 400, p=[0.5, 0.2, 0.1, 0.1, 0.07, 0.03])
    frame.loc[0, "score"] = np.nan
    cohort = described([frame[:200], frame[200:350], frame[350:]], by="arm", **keys).cohort
    found, step = figures(cohort.cells), max(least, 5)
    for arm, rows in [("all", frame), *frame.groupby("arm")]:
        counts = rows["ward"].value_counts().reindex([key[2] for key in found if key[:2] == (arm, "ward") and key[2]])
        for ward, count in counts.fillna(0).items():
            assert found[arm, "ward", ward, "count"] == (None if count < least else (count + step // 2) // step * step)
        assert sum(found[arm, "ward", ward, "percent"] or 0 for ward in set(counts.index)) == pytest.approx(100)
        assert [found[arm, "score", "", name] for name in ("q1", "median", "q3")] == rows["score"].quantile(
            [0.25, 0.5, 0.75]
        ).tolist()
    assert assert_near(frame, "arm", cohort.cells, step // 2)["means"] <= 0.501


def test_a_narrow_subgroup_far_from_the_rest_and_a_large_one_get_the_digits_that_they_need():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": np.repeat(list("abc"), [1500, 60, 2600])})
    frame["apart"] = random.normal(size=len(frame)) / 3 + frame["arm"].map({"a": 0, "b": 300, "c": 900})
    frame["near"], frame["cost"] = random.normal(size=len(frame)) * 1.2, random.lognormal(10, 0.7, len(frame)).round()
    result = described([frame], by="arm")
    found, arms = figures(result.cohort.cells), frame.groupby("arm")
    assert found["b", "apart", "", "sd"] == pytest.approx(arms["apart"].std()["b"], abs=0.02)
    assert found["a", "near", "", "mean"] == pytest.approx(arms["near"].mean()["a"], abs=0.005)
    assert found["a", "cost", "", "sd"] == round(arms["cost"].std()["a"])


def test_a_subgroup_whose_values_are_all_alike_has_that_mean_and_no_deviation():
    frame = visits()[["arm", "age"]].assign(age=lambda own: own["age"].where(own["arm"] == "Active", 0))
    found = figures(described([frame], by="arm").cohort.cells)
    assert [found["Placebo", "age", "", name] for name in ("mean", "sd", "q1", "q3")] == [0, 0, 0, 0]
