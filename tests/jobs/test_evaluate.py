"""`hedgerow evaluate`."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as reference

from hedgerow.engines.embedded import train
from tests.support import QUICK, patients, shares


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    frame = patients().assign(patient=np.arange(240) // 2)
    frame.loc[:60, "y"] = frame["y"].replace("yes", "ill")
    run = train(shares(frame), {"target": "y", "group": "patient", "threshold": 0.3, "recode": "y:ill=yes", **QUICK})
    run.save(folder := tmp_path_factory.mktemp("evaluate") / "run")
    return folder, run.model


@pytest.fixture
def evaluate(command, saved):
    def run(frames, *options, status=0):
        for place, frame in enumerate(frames):
            frame.to_csv(f"new-{place}.csv", index=False)
        code, output, errors = command("evaluate", saved[0], *(f"new-{n}.csv" for n in range(len(frames))), *options)
        assert code == status, errors
        return errors if status else json.loads(output)

    return run


def test_files_are_scored_together_and_one_by_one(evaluate, saved):
    frame, model = patients(seed=1).assign(patient=np.arange(240) // 3), saved[1]
    printed = evaluate([frame[:150], frame[150:].replace("yes", "ill")], "--set", "perturb=false")
    assert printed["model_id"] == model.model_id
    assert printed["validation"]["groups"] == 80
    for scores, rows in ((printed["scores"], frame), (printed["site_scores"]["new-1"]["scores"], frame[150:])):
        events, probability = rows["y"] == "yes", model.probabilities(rows)["y"][:, 1]
        assert scores["y"]["accuracy"] == pytest.approx(reference.accuracy_score(events, probability >= 0.3), abs=5e-4)
        assert scores["y"]["auc"] == pytest.approx(reference.roc_auc_score(events, probability), abs=0.002)


def test_the_threshold_can_be_overridden(evaluate):
    usual, strict = (evaluate([patients(seed=1)], *options)["scores"]["y"] for options in ((), ("--threshold", 0.9)))
    assert strict["sensitivity"] < usual["sensitivity"]
    assert strict["auc"] == pytest.approx(usual["auc"], abs=0.005)


def test_a_file_without_the_group_column_is_scored_with_a_warning(evaluate):
    assert any("take the rows as independent" in warning for warning in evaluate([patients(seed=1)])["warnings"])


def test_unknown_labels_are_refused_until_they_are_recoded(evaluate):
    frame = patients(seed=1)
    respelled = frame.replace({"yes": "sick", "no": "well"})
    assert "--recode" in evaluate([respelled], status=2)
    recoded = evaluate([respelled], "--recode", "y:sick=yes", "--recode", "y:well=no")
    assert recoded["scores"] == evaluate([frame])["scores"]


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        ([patients().drop(columns="y")], (), "no column 'y'"),
        ([patients().drop(columns="dose")], (), "no column 'dose'"),
        ([patients().assign(y=None)], (), "No row has a label"),
        ([patients()], ("--threshold", 1.5), "'threshold'"),
        ([patients()], ("--set", "positive=no"), "The saved model decides 'positive'"),
        ([], (), "at least one data file"),
    ],
)
def test_bad_input_names_its_cause(evaluate, frames, options, cause):
    assert cause in evaluate(frames, *options, status=2)


@pytest.mark.slow
def test_a_report_warns_of_miscalibration_and_of_unseen_levels(evaluate, saved):
    frame = patients(600, seed=1)
    assert not any("unseen level" in warning for warning in evaluate([frame])["warnings"])
    shifted = frame.assign(dose=frame["dose"] + 1, ward=frame["ward"].replace("east", "annexe"))
    printed = evaluate(shares(shifted), "--out", "found")
    assert json.loads(Path("found/metrics.json").read_text())["scores"] == printed["scores"]
    page, share = Path("found/report.html").read_text(), (frame["ward"] == "east").mean()
    for phrase in ("miscalibrated for", "over all the rows", f"about {share:.0%} in", "A new site"):
        assert phrase in page
    assert "model's own folder" in evaluate([frame], "--out", saved[0], "--overwrite", status=2)
