"""Inclusion criteria choose the rows of any job, and keep the floor."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.data.criteria import included
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.messages import from_content
from hedgerow.settings import Settings
from tests.node.recording import only_greeted, recording
from tests.support import QUICK, patients, shares, site_configs

ROWS = pd.DataFrame(
    {
        "Age": [17, 18, 40.5, None],
        "ward": ["North", "a, b and c", None, "south"],
        "seen": ["2020-01-01 09:30", "2020-06-01 00:00", "2021-01-01 12:00", None],
        "grade": ["01", "2", "10", "2"],
        "weight": ["90 kg", "89.5 kg", "100 kg", None],
        "level": [1.2000000476837158, 1.21, 1.19999993, 1.1],
    }
)
OTHER_ROLES = [{"ignore": list(ROWS)}, {"categorical": ["grade", "age"]}]


def kept(*where, **keys):
    return included(load_table(ROWS, Settings(where=where, **keys))).positions.tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("age>=18", [1, 2]),
        (" AGE < 18 ", [0]),
        ("age!=18", [0, 2]),
        ("age==4.05e1", [2]),
        ("ward=north", [0]),
        ("ward != 'South'", [0, 1]),
        ("ward=a, b and c", [1]),
        ("seen<=2020-01-01", [0]),
        ("seen>2020-01-01 10:00", [1, 2]),
        ("seen=2020-01-01", [0]),
        ("seen!=2020-01-01", [1, 2]),
        ("weight=90", [0]),
        ("weight>=90 kg", [0, 2]),
        ("level<=1.2", [0, 2, 3]),
        ("level<1.2", [3]),
        ("grade=1", [0]),
        ("grade>2", [2]),
    ],
)
@pytest.mark.parametrize("in_other_roles", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_a_comparison_keeps_the_rows_that_meet_it_whatever_the_columns_role(where, rows, in_other_roles):
    for roles in OTHER_ROLES if in_other_roles else [{}]:
        assert kept(where, **roles) == rows


@pytest.mark.parametrize("roles", OTHER_ROLES)
def test_an_ignored_column_and_a_category_are_compared_as_numbers(roles):
    assert kept("age>=18", "grade>2", **roles) == [2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("age", "not a comparison"),
        ("age>", "not a comparison"),
        ("agee>3", "no column 'agee'"),
        ("age>old", "needs a number"),
        ("ward>north", "text takes only = and !="),
        ("ward>3", "cannot be applied"),
        ("weight>200 lb", "another unit"),
        ("seen>2020", "needs a date"),
        ("ward=north or ward=south", "more than one comparison"),
        ("ward!=NA", "missing cell"),
        ("age>open('made','w')", "needs a number"),
        ("open('made','w')>1", "no column"),
    ],
)
def test_anything_else_is_refused_and_never_run(where, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        kept(where)
    assert not Path("made").exists()


def test_percentages_take_a_percentage():
    frame = pd.DataFrame({"share": ["2%", "4%", "5%", "7%", "60%"]})
    with pytest.raises(BadInput, match="--where 'share<5%'"):
        included(load_table(frame, Settings(where="share<5")))
    assert included(load_table(frame, Settings(where="share<5%"))).positions.tolist() == [0, 1]


@pytest.mark.parametrize(("where", "rows"), [("pain=2", [1]), ("pain=mild", [1]), ("pain>=mild", [1, 2])])
def test_a_labelled_value_goes_by_its_code_or_its_label(tmp_path, where, rows):
    labels = {"pain": {1: "none", 2: "mild", 3: "bad"}}
    pyreadstat.write_sav(pd.DataFrame({"pain": [1.0, 2, 3]}), tmp_path / "a.sav", variable_value_labels=labels)
    assert included(load_table(tmp_path / "a.sav", Settings(where=where))).positions.tolist() == rows


@pytest.mark.parametrize("rows", [30, 3])
def test_pounds_are_not_compared_with_kilograms(rows):
    first, second = patients(60).assign(weight="70 kg"), patients(rows).assign(weight="150 lb")
    first.loc[:20, "weight"] = "95 kg"
    with pytest.raises(BadInput, match=r"'weight' is in 'kg'"):
        run_job([first, second], {"job": "describe", "use": "age", "where": "weight>=90"})


def test_a_value_that_no_site_holds_is_refused():
    with pytest.raises(BadInput, match="'ward!=nort' names a value that no site holds"):
        run_job(shares(patients(60)), {"job": "describe", "where": "ward!=nort"})


def test_training_and_scoring_use_only_the_rows_kept_and_prediction_all(command):
    frame = patients(150)
    frame.to_csv("rows.csv", index=False)
    where = "--where", "age>=40", "--where", "ward!=east"
    chosen, young = frame[(frame["age"] >= 40) & (frame["ward"] != "east")], (frame["age"] < 40).sum()
    exact = "--set", "perturb=false", "--set", "min-category-count=1"
    arguments = "--target", "y", "--method", "glm", "--folds", 0, "--sites", 2, *exact
    status, output, _ = command("train", "rows.csv", *arguments, *where, "--out", "run")
    sentence = f"kept {len(chosen)} and excluded {150 - len(chosen)}: {young} by "
    assert status == 0 and sentence in output and sentence in Path("run/report.html").read_text("utf-8")
    assert command("predict", "run", "rows.csv", "--out", "out.csv")[0] == 0
    alone = train([chosen], QUICK | {"target": "y", "method": "glm", "perturb": False, "min-category-count": 1}).model
    np.testing.assert_allclose(pd.read_csv("out.csv")["y_probability"], alone.predict_proba(frame)[:, 1], atol=1e-6)
    scored = json.loads(command("evaluate", "run", "rows.csv", *where, *exact)[1])
    assert scored["scores"]["y"]["rows"] == scored["inclusion"]["kept"] == len(chosen)
    assert "Give the same --where" in command("evaluate", "run", "rows.csv")[2]


@pytest.mark.privacy
@pytest.mark.parametrize("job", ["train", "check", "describe"])
@pytest.mark.parametrize("age", [100, 110])
def test_a_few_kept_rows_stop_the_run_as_none_do_after_one_noisy_count(job, age):
    frame = patients(60)
    frame.loc[:1, "age"] = 104
    if job == "train":  # more rows, which have no label
        frame.loc[2:20, ["age", "y"]] = 104, None
    with recorded() as messages, pytest.raises(BadInput, match="keeps too few rows that the run can use, or none"):
        run_job(shares(frame), {"job": job, "target": "y", "method": "glm", "where": f"age>{age}", "masking": True})
    assert {each.tag for each in messages.sums.values()} == {"rows that the criteria keep"}


@pytest.mark.privacy
@pytest.mark.slow
def test_one_row_left_out_is_no_refusal_and_no_total_counts_it_exactly(tmp_path):
    frame = patients(90)
    frame.loc[0, "age"] = 17
    keys = {"job": "describe", "use": "ward", "where": "age>=18"}
    with recorded() as messages:
        run = run_as_deployed(site_configs(tmp_path, shares(frame)), keys)
    hidden = {"rows": None, "kept": None, "excluded": None, "criteria": [{"where": "age>=18", "excluded": None}]}
    assert run.metrics["inclusion"] == hidden | {"rounded": False}
    assert messages.totals("rows that meet the criteria")[0].tolist() == [89, 0]
    assert messages.totals("rows that meet the criteria, roughly")[0].tolist() != [89, 1]


@pytest.mark.privacy
def test_the_greeting_says_nothing_of_a_few_kept_rows(wire):
    frame, log = patients(60), recording(wire)
    frame.loc[0, "age"] = 104

    def introduction(ward, age=100):
        log.clear()
        frames = shares(frame.assign(ward=frame["ward"].mask(frame.index == 0, ward)))
        with pytest.raises(BadInput, match="keeps too few rows"):
            run_job(frames, {"job": "describe", "where": f"age>{age}"})
        return from_content(log[0][2].content)["introduction"]

    assert introduction("north") == introduction(None) == introduction(None, age=110)


@pytest.mark.privacy
@pytest.mark.parametrize("job", ["describe", pytest.param("train", marks=pytest.mark.slow)])
def test_sites_that_keep_no_row_do_not_count_for_min_sites(tmp_path, job):
    frames = [own.assign(beds=100 * place) for place, own in enumerate(shares(patients(120)))]
    configs = site_configs(tmp_path, frames, {2: {"min-sites": 3}})
    with recorded() as messages, pytest.raises(BadInput, match=r"'min-sites'.* fewer have rows"):
        run_as_deployed(configs, {"job": job, "target": "y", "where": "beds>150"})
    assert "histograms" not in {each.tag for each in messages.sums.values()}


@pytest.mark.privacy
def test_with_groups_people_are_counted_and_a_small_step_is_not_printed():
    frame = patients(400).assign(visitor=np.arange(400) // 20)
    frame.loc[:19, "age"], frame.loc[20, "dose"] = 104, 50
    keys = {"job": "describe", "use": "age", "where": "age>100"}
    with pytest.raises(BadInput, match="keeps too few groups"):
        run_job([frame], keys | {"group": "visitor"})
    inclusion = run_job([frame], keys | {"where": ["age<100", "dose<9"]}).metrics["inclusion"]
    assert [inclusion["excluded"], *(each["excluded"] for each in inclusion["criteria"])] == [None, 20, None]


@pytest.mark.privacy
@pytest.mark.parametrize(
    ("policy", "keys", "message"),
    [
        ({"allow-where": False}, {"where": "age>50"}, "allow-where"),
        ({"identifiers": ["age"]}, {"where": "age>50"}, "identifier"),
    ],
)
def test_a_policy_refuses_at_the_greeting(tmp_path, wire, policy, keys, message):
    log = recording(wire)
    with pytest.raises(BadInput, match=message):
        run_as_deployed(site_configs(tmp_path, shares(patients(90)), {1: policy}), {"job": "describe"} | keys)
    assert only_greeted(log)
