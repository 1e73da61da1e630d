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
    arguments += "--set", "perturb=false", "--set", "min-category-count=1"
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
def test_a_subgroup_is_scored_by_its_size_alone_and_a_small_one_is_never_summed(saved):
    frame = noisy(300, 3)
    frame.loc[:39, "sex"], frame.loc[:39, "y"] = "X", ["yes"] + ["no"] * 39
    frame.loc[40:51, "sex"] = "Y"
    frame = frame.sample(frac=1, random_state=0)
    with recorded() as messages:
        metrics = run_job(shares(frame), GLM | {"job": "evaluate", "model": str(saved[1]), "by": "sex"}).metrics
    assert [name for name, own in metrics["subgroups"]["sex"].items() if not own] == ["Y"]
    scored = sorted(sizes[-1, 0] for sizes in messages.totals("labels scored"))
    assert scored == [*sorted(frame["sex"].value_counts().drop("Y")), 300]
    assert any("'Y' has too few scored rows" in warning for warning in metrics["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "calibration"),
    [
        ("classes", "Calibration slope"),
        pytest.param("count", "Mean error", marks=pytest.mark.extended),
        ("survival", "Observed over expected"),
    ],
)
def test_training_reports_held_out_scores_by_subgroup(kind, calibration, tmp_path):
    frame, keys = (noisy(240, 0), {"target": "y"}) if kind == "classes" else (table(kind), KEYS[kind])
    run = train(
        shares(frame, 2),
        keys | {"by": "ward", "use": "dose", "folds": 2, "baselines": False, "out": str(tmp_path / "run")},
    )
    rows = {name: own["scores"]["y"]["rows"] for name, own in run.metrics["subgroups"]["ward"].items()}
    assert rows == pytest.approx(frame["ward"].value_counts().to_dict(), abs=2.5)
    page = Path(tmp_path / "run/report.html").read_text("utf-8")
    assert calibration in page.partition('id="subgroups"')[2]
    assert ("Decision curve" in page) == (kind == "classes")
