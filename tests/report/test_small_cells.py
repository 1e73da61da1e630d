"""No table that goes to third parties holds a count under the floor."""

import json

import numpy as np
import pytest

from hedgerow.engines.embedded import run_job, train
from tests.outcomes.test_scores import score, simulate
from tests.support import patients, shares

pytestmark = pytest.mark.privacy


def published_counts(scores, details):
    """Every count that a target's tables give, outright or as the difference of two lines."""
    counts = [cell for row in details["confusion"] for cell in row if cell is not None]
    for each in details["reliability"]:
        counts += [each["rows"] * each["observed"], each["rows"] * (1 - each["observed"])]
    for each in details["by_class"]:
        counts += [each["rows"] or 0]
        if each["sensitivity"] is not None:
            counts += [each["rows"] * each["sensitivity"], each["rows"] * (1 - each["sensitivity"])]
    if lines := [each for each in details["by_threshold"] if each["sensitivity"] is not None]:
        counts += [*-np.diff([1, *(each["sensitivity"] for each in lines), 0]) * scores["events"]]
        counts += [*np.diff([0, *(each["specificity"] for each in lines), 1]) * (scores["rows"] - scores["events"])]
    return set(np.round(counts).astype(int).tolist()) - {0}


def settled_by_margins(details):
    """Whether the published totals of rows and columns determine a hidden cell of the confusion matrix."""
    true, predicted = np.nonzero(np.isnan(np.array(details["confusion"], dtype=float)))
    margins = [true == place for place, each in enumerate(details["by_class"]) if each["rows"] is not None]
    margins += [predicted == place for place, each in enumerate(details["by_class"]) if each["ppv"] is not None]
    known = np.array([*margins, np.ones(len(true))], dtype=float)
    return bool((np.diag(np.linalg.pinv(known) @ known) > 0.999).any())


@pytest.mark.parametrize(("rows", "classes"), [(25, 2), (150, 2), (30, 4), (120, 4), (300, 9)])
@pytest.mark.parametrize("floor", [3, 5])
def test_no_table_holds_a_small_cell_and_the_overall_scores_stay(rows, classes, floor):
    for seed in range(4):
        drawn = simulate(rows, classes, signal=1.5, seed=seed)
        exact, metrics = (score(drawn, min_category_count=each) for each in (1, floor))
        assert min(published_counts(exact["scores"]["y0"], exact["details"]["y0"])) < floor
        assert min(published_counts(metrics["scores"]["y0"], metrics["details"]["y0"])) >= floor
        assert classes == 2 or not settled_by_margins(metrics["details"]["y0"])
        assert metrics["scores"] == exact["scores"]
        assert sum(each["rows"] for each in metrics["details"]["y0"]["reliability"]) in (rows, 0)


def test_many_rows_of_two_patients_are_a_small_cell():
    truth, risks = np.repeat([0, 1, 1], [20, 20, 10]), np.repeat([0.1, 0.9, 0.2], [20, 20, 10])
    drawn, groups = (truth, np.c_[1 - risks, risks]), np.arange(50) // 5
    assert score(drawn)["details"]["y0"]["confusion"] == [[20, 0], [10, 20]]
    assert score(drawn, groups=groups, group="patient")["details"]["y0"]["confusion"] == [[20, 0], [None, None]]


def test_a_lone_event_is_neither_counted_nor_placed_on_a_curve():
    metrics = score((np.arange(40) // 39, simulate(40, 2)[1]))
    scores, details = metrics["scores"]["y0"], metrics["details"]["y0"]
    assert scores["events"] is scores["sensitivity"] is None
    assert published_counts(scores, details) == set()
    assert details["roc"]["sensitivities"] == {}


def test_two_scored_rows_have_no_scores():
    metrics = score(simulate(2, 2))
    assert not any(character.isdigit() for character in json.dumps([metrics["scores"]["y0"], metrics["all_targets"]]))
    assert metrics["validation"]["rows"] is None


@pytest.mark.parametrize("classes", [2, 4])
def test_the_run_folder_marks_what_it_leaves_out(tmp_path, classes):
    train(shares(patients(90, classes=classes)), {"target": "y", "method": "glm", "folds": 2}).save(tmp_path / "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert min(published_counts(metrics["scores"]["y"], metrics["details"]["y"])) >= 3
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<td>*</td>" in page
    assert "* is left out because it counts fewer than 3 rows" in page


def test_a_hold_out_of_two_rows_gives_way_to_folds(command):
    patients(10).to_csv("rows.csv", index=False)
    status, output, _ = command("train", "rows.csv", "--target", "y", "--sites", 2, "--folds", 1, "--out", "run")
    assert status == 0
    assert "could not fill the usual folds to min-category-count=3, so the run had 3 folds" in output


def test_a_warning_quotes_no_value_that_few_hold():
    first, second, third = shares(patients(300))
    third = third.assign(y=["marker", *third["y"].str[0][1:]], age=[41, *[None] * 99])
    warnings = run_job([first, second, third], {"job": "check", "target": "y"}).findings.warnings
    quoted = " ".join(warning for warning in warnings if "'site-3'" in warning)
    assert "'site-3' ('n', 'no'; 'y', 'yes')" in quoted and "marker" not in " ".join(warnings)
    assert "(over half)" in quoted


def test_check_prints_no_lone_gap_and_no_extreme(command):
    frame = patients(180)
    frame.loc[0, "dose"], frame.loc[1, "age"] = None, 97
    for name, own in zip("abc", shares(frame), strict=True):
        own.to_csv(f"{name}.csv", index=False)
    output = " ".join(command("check", "a.csv", "b.csv", "c.csv", "--target", "y")[1].split())
    assert "a 60 60 0" in output
    assert "dose number 0" in output
    assert "missing cells are not counted when they lie in fewer than 3 rows" in output
    assert "to 97" not in output
