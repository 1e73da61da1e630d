"""Adapted models: where they are kept, which rows get them, and `hedgerow adapt`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import expit
from sklearn.metrics import log_loss

from hedgerow import BadInput, RVFLClassifier, load
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.run_folder import claims
from hedgerow.run_folder.ownership import check_unfinished, site_folder
from tests.node.recording import outside, recording
from tests.support import QUICK, site_configs

KEYS = QUICK | {"target": "y", "method": "glm"}
EXACT = "--set", "perturb=false", "--set", "min-category-count=1"
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0.zip"


def clinic(shift, rows=100, seed=0, labelled=1.0):
    """A site whose log-odds are `shift` above what its features say."""
    rng = np.random.default_rng(seed)
    dose = rng.normal(size=rows).round(3)
    labels = pd.Series(np.where(rng.random(rows) < expit(dose + shift), "yes", "no"))
    frame = pd.DataFrame({"dose": dose, "age": rng.integers(20, 90, rows), "y": labels})
    return frame.assign(y=labels.where(frame.index < labelled * rows))


def sites():
    return {"High": clinic(2, seed=1, labelled=0.8), "low": clinic(-2, seed=2), "bare": clinic(0, 20, labelled=0)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    parts = [*(frame.assign(centre=name) for name, frame in sites().items()), clinic(2, 40, seed=3)]
    return out, train([pd.concat(parts)], KEYS | {"site-column": "centre", "out": str(out)})


@pytest.fixture
def run(trained, command):
    shutil.copytree(trained[0].parent, ".", dirs_exist_ok=True)
    clinic(0, 6).to_csv("new.csv", index=False)
    clinic(-3, 80, seed=5).to_csv("late.csv", index=False)
    return trained[1]


def predicted(command, folder, *options, file="new.csv"):
    status, said, errors = command("predict", folder, file, "--out", "out.csv", *options)
    assert status == 0, errors
    return pd.read_csv("out.csv")["y_probability"].to_numpy(), said


def refusal(command, *arguments):
    status, _, errors = command(*arguments)
    assert status == 2
    return errors


def refused_site(command, folder, name):
    return refusal(command, "predict", folder, "new.csv", "--out", "out.csv", "--site", name)


def test_a_sites_model_fits_its_new_rows_and_labels_its_own(run, command):
    for name, shift in ("High", 2), ("low", -2):
        new = clinic(shift, 500, seed=9)
        joint, adapted = (log_loss(new.y, load("run", site).predict_proba(new)) for site in (None, name))
        assert adapted < 0.8 * joint
        assert load("run", name).model_id == run.site_models[name].model_id != run.model.model_id
    expected = load("run", "High").predict_proba(sites()["High"][80:])[:, 1]
    for labels in pd.read_csv("run.sites/High/labels.csv"), run.labels["High"]:
        assert labels["y_probability"].to_numpy() == pytest.approx(expected)
    found, said = predicted(command, "run", "--site", "high")
    assert found == pytest.approx(load("run", "High").predict_proba("new.csv")[:, 1])
    assert "adapted to site 'High'" in said
    assert "'bare' had no labels" in predicted(command, "run", "--site", "bare")[1]


def test_the_site_column_chooses_each_rows_model(run, command):
    joint, said = predicted(command, "run")
    assert "no column 'centre', so every row got the joint model" in said
    clinic(0, 6).assign(centre=["low", "HIGH", "elsewhere", None, "bare", "low"]).to_csv("new.csv", index=False)
    high, low = (predicted(command, "run", "--site", name)[0] for name in ("High", "low"))
    found, said = predicted(command, "run")
    assert found == pytest.approx([low[0], high[1], *joint[2:5], low[5]])
    assert "3 rows got their site's adapted model, and 3 the joint one" in said
    assert "no adapted model for 'elsewhere', 'bare'" in said
    shutil.rmtree("run.sites")
    assert predicted(command, "run")[0] == pytest.approx(joint)
    assert "run.sites/low. If the run folder was moved" in refused_site(command, "run", "low")


def test_a_wrong_name_or_a_wrong_file_is_refused(run, command):
    assert "Did you mean 'low'? Its sites are 'bare', 'High', 'low', 'no centre'" in refused_site(command, "run", "lo")
    train(sites(), KEYS).save("other")
    shutil.copytree("other.sites/low", "run.sites/low", dirs_exist_ok=True)
    assert f"and not model {run.model.model_id} to site 'low'" in refused_site(command, "run", "low")
    shutil.copytree("run.sites/High", "run.sites/bare", dirs_exist_ok=True)
    assert "to site 'High', and not" in refused_site(command, "run", "bare")
    stored = Path("run.sites/High/adaptation.json")
    stored.write_text(stored.read_text().replace('"High"', '"Huge"'))
    assert "do not match their checksum" in refused_site(command, "run", "High")
    stored.write_text(stored.read_text().replace('"format": ', '"format": 9'))
    assert "from a later Hedgerow" in refused_site(command, "run", "High")


def test_one_site_needs_no_adaptation(run, command):
    train({"only": clinic(0)}, KEYS | {"out": "one"})
    assert not list(Path("one.sites").rglob("adaptation.*"))
    assert "'only' was its only site" in predicted(command, "one", "--site", "only")[1]


def test_a_killed_write_and_a_long_name_leave_nothing_in_the_way(run, tmp_path):
    Path("run.sites/low/adaptation.safetensors").unlink()
    (draft := Path("run.sites/low/.draft-abcd1234")).mkdir()
    (draft / "adaptation.safetensors").touch()
    shutil.copytree("run.sites", "next.unfinished/sites")
    check_unfinished(Path("next"))
    for name in "\N{CJK UNIFIED IDEOGRAPH-9662}" * 40 + "a", "\N{CJK UNIFIED IDEOGRAPH-9662}" * 40 + "b":
        site_folder(tmp_path, name).mkdir(parents=True)


@pytest.mark.privacy
@pytest.mark.slow
@pytest.mark.parametrize("masking", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_a_deployed_sites_adaptation_is_in_no_message_and_only_its_copy_serves_it(tmp_path, wire, command, masking):
    log, keys = recording(wire), {"target": "y", "method": "glm", "folds": 2, "masking": masking, "out": "run"}
    frames = [frame.assign(y=frame.y.replace("yes", "ja")) for frame in sites().values()]
    frames[0].loc[90:, "age"] = -1
    configs = site_configs(tmp_path, frames, recode=["y:ja=yes"], missing=["age=-1"])
    result = run_as_deployed(configs, keys | {"missing": "a/dose=" + str(frames[0].dose[85])})
    copy = Path("a/work/runs", result.metrics["run"])

    everything = outside(log, Path("run"))
    own, joint = (safetensors.numpy.load_file(copy / f"{name}.safetensors") for name in ("adaptation", "model"))
    assert all(array.tobytes() in everything for array in joint.values())  # so this search would find an array
    numbers = [value for array in own.values() for value in array.ravel() if value != np.round(value, 3)]
    assert numbers
    for value in numbers:
        assert value.tobytes() not in everything
        assert repr(float(value)).encode() not in everything
    assert not any(name in everything for name in (b"SiteAdaptation", b"SiteEffects", b"AdaptedPredictor"))

    frames[0][80:].drop(columns="y").to_csv("new.csv", index=False)
    assert f"predict work/runs/{copy.name} FILE --site a" in refused_site(command, "run", "a")
    assert "is the copy of site 'a'" in refused_site(command, copy, "b")
    assert "Add --site a" in predicted(command, copy)[1]
    as_the_site_reads_them = pd.read_csv(copy / "labels.csv")["y_probability"].to_numpy()
    assert predicted(command, copy, "--site", "a")[0] == pytest.approx(as_the_site_reads_them)
    assert "not applied" not in command("predict", copy, "new.csv", "--out", "out.csv", "--site", "a")[2]


def test_an_estimator_predicts_with_the_joint_model_and_keeps_each_sites(tmp_path):
    frame = pd.concat([clinic(2, seed=1).assign(centre=7), clinic(-2, seed=2).assign(centre=8)], ignore_index=True)
    X = frame[["dose", "age"]]
    fitted = RVFLClassifier(features=16, baselines=False).fit(X, frame.y, sites=frame.centre)
    fitted.save(tmp_path / "run")
    high, low = (fitted.site_models_[name].predict_proba(X)[:, 1] for name in "78")
    assert low.mean() + 0.2 < fitted.predict_proba(X)[:, 1].mean() < high.mean() - 0.2
    assert (load(tmp_path / "run", site=7).predict_proba(X)[:, 1] == high).all()


def test_a_late_site_gets_a_folder_that_predicts_evaluates_and_loads(run, command):
    late = pd.read_csv("late.csv")
    late.assign(y=late.y.replace("yes", "ja")).to_csv("late.csv", index=False)
    assert "none of the model's classes" in refusal(command, "adapt", "run", "late.csv", "--out", "mine")
    status, said, _ = command("adapt", "run", "late.csv", "--out", "mine", "--recode", "y:ja=yes")
    assert (status, "on 80 labelled rows" in said, "Adapting helped" in said) == (0, True, True)
    model, new = load("mine"), clinic(-3, 500, seed=6)
    assert model.joint.model_id == run.model.model_id
    assert log_loss(new.y, model.predict_proba(new)) < 0.6 * log_loss(new.y, run.model.predict_proba(new))
    assert predicted(command, "mine")[0] == pytest.approx(model.predict_proba("new.csv")[:, 1])
    loss = log_loss(late.y, model.predict_proba(late))
    outputs = (command("evaluate", "mine", "late.csv", *keys)[1] for keys in (EXACT, ()))
    exact, noisy = (json.loads(output)["scores"]["y"] for output in outputs)
    assert exact["log_loss"] == pytest.approx(loss, abs=1e-4)
    assert noisy["intervals"]["log_loss"][0] < loss < noisy["intervals"]["log_loss"][1]
    assert "already adapted" in refused_site(command, "mine", "low")
    assert "not sent to other sites" in refusal(command, "evaluate", "mine", "--federation", "hub")

    status, _, errors = command("adapt", "mine", "late.csv", "--out", "again")
    assert (status, "adapted afresh" in errors, load("again").model_id) == (0, True, model.model_id)


def test_the_scores_of_adapt_are_held_out(run, command):
    """Two like rows with unlike labels, in two folds: learning either can only hurt the other."""
    pd.DataFrame({"dose": [0.1, 0.3], "age": 50, "y": ["no", "yes"]}).to_csv("two.csv", index=False)
    assert "too few to tell" in command("adapt", "run", "two.csv", "--out", "mine")[1]
    scores = json.loads(Path("mine/metrics.json").read_text())["adapting"]["y"]
    joint = json.loads(command("evaluate", "run", "two.csv", *EXACT)[1])["scores"]["y"]
    assert scores["joint"]["log_loss"] == pytest.approx(joint["log_loss"], abs=1e-5)
    assert scores["adapted"]["log_loss"] > scores["joint"]["log_loss"]


def test_adapt_says_what_is_wrong_with_the_labels(run, command):
    clinic(0, labelled=0).to_csv("none.csv", index=False)
    assert "nothing to adapt to" in refusal(command, "adapt", "run", "none.csv", "--out", "mine")
    clinic(0).drop(columns="y").to_csv("none.csv", index=False)
    assert "no column 'y'" in refusal(command, "adapt", "run", "none.csv", "--out", "mine")
    assert not Path("mine").exists()
    clinic(0, 10).assign(y="yes", centre=["a", "b"] * 5).to_csv("odd.csv", index=False)
    warnings = command("adapt", "run", "odd.csv", "--out", "mine")[2]
    assert "Every label in 'y' is 'yes'" in warnings
    assert "'centre' names 2 sites" in warnings


def test_adapt_obeys_the_folder_rules(run, command):
    adapt = ("adapt", "run", "late.csv", "--out")
    assert "itself" in refusal(command, *adapt, "run", "--overwrite")
    shutil.copytree("run", "old")
    Path("old/notes.txt").write_text("mine")
    assert "already exists" in refusal(command, *adapt, "old")
    assert "not a run folder" in refusal(command, *adapt, ".", "--overwrite")
    with claims.reserved(Path("old")):
        assert "Another run is writing" in refusal(command, *adapt, "old", "--overwrite")
    for _ in range(2):
        assert command(*adapt, "old", "--overwrite")[0] == 0
    left = ["metrics.json", "model.json", "model.safetensors", "notes.txt", "settings.json"]
    assert sorted(path.name for path in Path("old").iterdir()) == left


@pytest.mark.parametrize("method", ["rvfl", "smudc", pytest.param("tabfedsl", marks=pytest.mark.slow)])
def test_the_first_releases_models_have_no_adaptation_and_can_be_adapted(command, method):
    shutil.unpack_archive(RELEASED)
    with pytest.raises(BadInput, match=r"0\.1\.0 trained it"):
        load(method, site="a")
    assert command("adapt", method, "a/data.csv", "--out", "mine")[0] == 0
    before, after = load(method), load("mine")
    assert after.model_id.startswith(f"{before.model_id}-")
    assert np.array_equal(after.joint.predict_proba("new.csv"), before.predict_proba("new.csv"))
    assert not np.array_equal(after.predict_proba("new.csv"), before.predict_proba("new.csv"))
    assert command("evaluate", "mine", "a/data.csv")[0] == 0
    if method == "tabfedsl":
        for folder in method, "mine":
            assert command("embed", folder, "new.csv", "--out", f"{folder}.csv")[0] == 0
        assert Path("mine.csv").read_text() == Path("tabfedsl.csv").read_text()
