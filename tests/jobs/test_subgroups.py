"""Scores by subgroup, and the decision curve."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_job, train
from tests.outcomes.tables import KEYS, table
from tests.support import QUICK, patients, shares

GLM = {"target": "y", "method": "glm"}


def noisy(rows, seed):
    frame = patients(rows, seed)
    return frame.assign(y=frame["y"].mask(frame.index % 5 == 0, "no"), sex=np.resize(["F", "M", "M"], rows))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run = train([noisy(200, 1).drop(columns="sex")], GLM | QUICK)
    run.save(folder := tmp_path_factory.mktemp("subgroups") / "run")
    return run.model, folder


def test_each_subgroup_gets_the_scores_of_its_rows_and_the_curve_is_the_net_benefit(saved, command):
    (model, folder), frame = saved, noisy(400, 2)
    frame.to_csv("rows.csv", index=False)
    arguments = "--by", "sex", "--by", "ward", "--set", "sites=3", "--set", "masking=true"
    metrics = json.loads(command("evaluate", folder, "rows.csv", *arguments)[1])
    events, risks = (frame["y"] == "yes").to_numpy(), model.predict_proba(frame)[:, 1]
    assert list(metrics["subgroups"]["ward"]) == ["east", "north", "south"]
    for column in ("sex", "ward"):
        for name, rows in frame.groupby(column).indices.items():
            scores = metrics["subgroups"][column][name]["scores"]["y"]
            assert scores["brier"] == pytest.approx(brier_score_loss(events[rows], risks[rows]))
            assert scores["auc"] == pytest.approx(roc_auc_score(events[rows], risks[rows]), abs=1e-3)
            for key in ("auc", "calibration_slope", "calibration_intercept"):
                assert scores["intervals"][key][0] < scores[key] < scores["intervals"][key][1]
    curve = metrics["details"]["y"]["decision_curve"]
    assert len(curve) > 8
    for point in curve:
        gains = np.where(events, 1, -point["threshold"] / (1 - point["threshold"]))
        assert (point["model"], point["treat_all"]) == pytest.approx(
            ((gains * (risks >= point["threshold"])).mean(), gains.mean())
        )
    table_rows = {row["threshold"] for row in metrics["details"]["y"]["by_threshold"] if row["sensitivity"] is not None}
    assert {point["threshold"] for point in curve} == {0, *table_rows}


@pytest.mark.privacy
def test_a_subgroup_with_few_events_is_never_tallied_and_nor_is_its_cover(saved):
    frame = noisy(300, 3)
    frame.loc[:19, "sex"], frame.loc[:19, "y"] = "X", ["yes"] + ["no"] * 19
    with recorded() as messages:
        metrics = run_job(shares(frame), GLM | {"job": "evaluate", "model": str(saved[1]), "by": "sex"}).metrics
    assert {name: bool(own) for name, own in metrics["subgroups"]["sex"].items()} == {"F": False, "M": True, "X": False}
    ((by_sex,),) = messages.totals("subgroup scores")
    assert [own and own.rows for own in by_sex] == [None, (frame["sex"] == "M").sum(), None]
    assert any("'F', 'X' are not shown" in warning for warning in metrics["warnings"])


@pytest.mark.privacy
def test_a_region_less_its_shown_sites_does_not_leave_a_small_site(saved):
    frames = [
        noisy(rows, seed).assign(region=region)
        for seed, (rows, region) in enumerate([(2, "a"), (60, "a"), (60, "b"), (60, "c")])
    ]
    metrics = run_job(frames, GLM | {"job": "evaluate", "model": str(saved[1]), "by": "region"}).metrics
    assert list(metrics["withheld"]) == ["site-1", "site-4"]
    assert [name for name, own in metrics["subgroups"]["region"].items() if own] == ["b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "calibration"),
    [("classes", "Calibration slope"), ("count", "Mean error"), ("survival", "Observed over expected")],
)
def test_training_reports_held_out_scores_by_subgroup(kind, calibration, tmp_path):
    frame, keys = (noisy(240, 0), {"target": "y"}) if kind == "classes" else (table(kind), KEYS[kind])
    run = train(
        shares(frame, 2),
        keys | {"by": "ward", "use": "dose", "folds": 2, "baselines": False, "out": str(tmp_path / "run")},
    )
    rows = {name: own["scores"]["y"]["rows"] for name, own in run.metrics["subgroups"]["ward"].items()}
    assert rows == frame["ward"].value_counts().to_dict() and run.metrics["rounds"] <= 12
    page = Path(tmp_path / "run/report.html").read_text("utf-8")
    assert calibration in page.partition('id="subgroups"')[2]
    assert ("Decision curve" in page) == (kind == "classes")
