"""Numbers, counts and follow-up times through the commands."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from tests.outcomes.tables import FLAGS, KEYS, table
from tests.support import QUICK, shares, site_configs

COLUMNS = {"survival": ["y_risk"]} | dict.fromkeys(("number", "count"), ("y_predicted", "y_lower", "y_upper"))
HEADLINE = {"number": "rmse", "count": "deviance", "survival": "c_index"}
every_kind = pytest.mark.parametrize("kind", KEYS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", pytest.param("count", marks=pytest.mark.extended), "survival"])
def test_check_train_predict_adapt_and_evaluate(kind, command):
    rows = 240 if kind == "survival" else 120  # a follow-up says less, and the test of signal is strict
    frame = pd.concat([table(kind, rows, seed, seed / 2).assign(home=name) for seed, name in enumerate("abc")])
    frame.iloc[::12, frame.columns.get_loc("y")] = np.nan
    frame.to_csv("rows.csv", index=False)
    table(kind, 100, seed=7, shift=2).to_csv("new.csv", index=False)
    flags = ["rows.csv", "--site-column", "home", "--folds", 3, *FLAGS[kind]]

    status, checked, _ = command("check", *flags)
    assert status == 0
    status, trained, _ = command("train", *flags, "--out", "run")
    assert status == 0
    metrics, page = json.loads(Path("run/metrics.json").read_text()), Path("run/report.html").read_text()
    assert metrics["rounds"] <= int(re.search(r"about (\d+) rounds", checked)[1]) <= 32
    assert metrics["scores"]["y"]["rows"] == 3 * rows * 11 / 12
    assert "linear" in metrics["baselines"]["y"]
    assert metrics["importance"]["y"]["columns"][0]["column"] == "dose"
    assert metrics["joining"]["y"]["informative"]
    assert ("Survival by risk group" if kind == "survival" else "Residuals by prediction") in page
    words = checked + trained + re.sub("<[^>]*>", " ", page.partition("<body>")[2].partition("Audit trail</h2>")[0])
    assert not re.findall(r".{0,30}(?:class|accuracy|logistic|AUC|nan\b)", words)
    labels = pd.concat(map(pd.read_csv, Path("run.sites").glob("*/labels.csv")))
    assert labels[list(COLUMNS[kind])].notna().sum().tolist() == [rows / 4] * len(COLUMNS[kind])

    means = []
    for site in "ac":
        assert command("predict", "run", "new.csv", "--site", site, "--out", "out.csv")[0] == 0
        means.append(pd.read_csv("out.csv")[COLUMNS[kind][0]].mean())
    assert list(pd.read_csv("out.csv").columns[-1 - len(COLUMNS[kind]) : -1]) == list(COLUMNS[kind])
    assert means[0] < means[1]
    assert "Adapting helped" in command("adapt", "run", "new.csv", "--out", "adapted")[1]
    joint, adapted = (json.loads(command("evaluate", each, "new.csv")[1])["scores"]["y"] for each in ("run", "adapted"))
    loss = "log_loss" if kind == "survival" else HEADLINE[kind]
    assert adapted[loss] < joint[loss]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pytest.param("number", marks=pytest.mark.extended), "survival"])
def test_groups_two_targets_and_a_site_without_labels_as_deployed(kind, tmp_path):
    frame = table(kind, 180).assign(patient=np.arange(180) // 3)
    frame = frame.assign(z=frame["y"].where(frame["patient"] % 2 == 0), ended=frame.get("died", 0))
    keys = KEYS[kind] | {"target": ["y", "z"], "group": "patient", "folds": 2, "out": str(tmp_path / "run")}
    keys |= {"rounds": 3}
    keys |= {"event": ["died", "ended"]} if kind == "survival" else {}
    sites = [frame[:75], frame[75:150], frame[150:].assign(y=np.nan, z=np.nan)]
    metrics = run_as_deployed(site_configs(tmp_path, sites, {0: {"show-own-figures": False}}), keys).metrics
    assert metrics["masked"]
    assert metrics["validation"]["groups"] == 50
    assert metrics["scores"]["z"]["rows"] == 72  # 75, rounded to the 9 rows of three patients
    labels = pd.read_csv(next(tmp_path.glob("c/work/runs/*/labels.csv")))
    np.testing.assert_allclose(labels[COLUMNS[kind][0]], hedgerow.load(tmp_path / "run").predict(frame[150:])[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pytest.param("count", marks=pytest.mark.extended), "survival"])
def test_a_failed_run_resumes_to_the_same_model(kind, wire, tmp_path):
    sites, keys, messages = shares(table(kind), 2), KEYS[kind] | QUICK | {"checkpoint-seconds": 0}, []
    whole = train(sites, keys)

    def tap(message, context, answer):
        messages.append(message)
        if len(messages) == 14:
            raise OSError("the disk is full")
        return answer(message, context)

    wire(tap)
    with pytest.raises(OSError, match="disk"):
        train(sites, keys | {"out": str(tmp_path / "run")})
    assert train(sites, keys | {"out": str(tmp_path / "run"), "resume": True}).model.model_id == whole.model.model_id
    assert len(messages) - 14 < 2 * whole.metrics["rounds"]


def test_predict_takes_another_horizon_within_follow_up(command):
    train([frame := table("survival")], KEYS["survival"] | QUICK | {"method": "glm", "horizon": 200}).save("run")
    frame.drop(columns=["y", "died"]).to_csv("new.csv", index=False)
    assert "the event by 200" in command("predict", "run", "new.csv", "--out", "saved.csv")[1]
    assert "the event by 30" in command("predict", "run", "new.csv", "--out", "early.csv", "--horizon", 30)[1]
    assert (pd.read_csv("early.csv")["y_risk"] < pd.read_csv("saved.csv")["y_risk"]).all()
    for horizon, reason in ((5000, "past the follow-up in 'y'"), (-1, "above 0"), ("nan", "above 0")):
        status, _, error = command("predict", "run", "new.csv", "--out", "out.csv", "--horizon", horizon)
        assert (status, reason in error) == (2, True)
    with pytest.raises(hedgerow.BadInput, match="not classes"):
        hedgerow.load("run").predict_proba(frame)
    train([table("number")], KEYS["number"] | QUICK | {"method": "glm"}).save("other")
    assert "trained with --event" in command("predict", "other", "new.csv", "--out", "out.csv", "--horizon", 3)[2]


@pytest.mark.parametrize(
    ("kind", "column", "cell", "reason"),
    [
        ("survival", "y", -3, "time 'y' is negative"),
        ("survival", "died", 2, "'died' must say yes or no"),
        ("survival", "died", None, "a time in 'y' but nothing in the --event column 'died'"),
        ("count", "y", -1, "count 'y' is negative"),
        ("count", "y", 2.5, "--outcome number"),
        ("number", "y", "tall", "'y' is read as numbers"),
    ],
)
def test_a_bad_label_is_refused_by_site_and_column(kind, column, cell, reason, command):
    good, bad = shares(table(kind, 60).astype(object), 2)
    good.to_csv("good.csv", index=False)
    bad.assign(**{column: bad[column].mask(bad.index == 5, cell)}).to_csv("bad.csv", index=False)
    status, _, error = command("check", "good.csv", "bad.csv", *FLAGS[kind])
    assert status == 2
    assert "Site 'bad'" in error
    assert reason in error
    assert "row 4" in error


@pytest.mark.parametrize(
    ("kind", "changes", "keys", "reason"),
    [
        ("survival", {"died": "no"}, {}, "'died' has no event at all 2 sites"),
        ("survival", {"died": lambda own: own.index < 2}, {}, "too few events to clearly reach min-category-count"),
        ("survival", {}, {"horizon": 950}, "--horizon 950 lies past the follow-up in 'y'"),
        ("survival", {}, {"event": "dead"}, "no column 'dead'"),
        ("survival", {}, {"outcome": "count"}, "leave out --outcome"),
        ("survival", {}, {"target": ["y", "age"]}, "needs one --event"),
        ("survival", {}, {"method": "tabfedsl"}, "Use --method rvfl or boosting or glm"),
        ("number", {}, {"method": "smudc"}, "smudc predicts 'classes'"),
        ("number", {}, {"horizon": 3}, "--horizon needs"),
        ("number", {}, {"threshold": 0.3}, "two classes"),
        ("number", {}, {"preset": "paper"}, "fit classes only"),
        ("number", {}, {"outcome": None}, "--outcome number"),
        ("number", {"y": 7.3}, {}, "the same value in every row"),
        ("number", {"y": np.nan}, {}, "No site has a label"),
        ("number", {"y": lambda own: own["age"].astype(str) + np.where(own.index % 3, " kg", " lb")}, {}, "one unit"),
        ("number", {"y": lambda own: own["age"].astype(str) + np.where(own.index % 2, " kg", " lb")}, {}, "one unit"),
        ("count", {"y": lambda own: 9 * (own.index == 3)}, {}, "is 0 in every row"),
    ],
)
def test_a_run_that_cannot_work_is_refused(kind, changes, keys, reason):
    with pytest.raises(hedgerow.BadInput, match=reason):
        train(shares(table(kind, 60).assign(**changes), 2), KEYS[kind] | keys)


@pytest.mark.slow
@every_kind
def test_check_names_a_site_in_another_unit_and_a_column_that_gives_the_target_away(kind):
    sites = {name: table(kind, 90, seed) for seed, name in enumerate(["north", "south", "hours"])}
    keys = KEYS[kind] | {"job": "check"}
    assert run_job(sites, keys).findings.warnings == ()
    leaking = {name: frame.assign(bill=frame.get("died", frame["y"]) * 3.5) for name, frame in sites.items()}
    assert "'bill' gives the target 'y' away" in run_job(leaking, keys).findings.warnings[0]
    sites["hours"]["y"] = 240 * (sites["hours"]["y"] + 1)
    (warning,) = run_job(sites, keys).findings.warnings
    assert re.search("'y' .*higher.* 'hours'", warning)
