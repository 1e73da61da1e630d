"""Three hospitals in the federation that `hedgerow federation try` brings up."""

import json
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hedgerow import load
from hedgerow.engines import embedded
from hedgerow.engines.launcher import stage_app
from tests.deployment.harness import Machine, has_ended, wait_for
from tests.support import QUICK

pytestmark = pytest.mark.deployment


@pytest.fixture(scope="module")
def trial(hospitals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    hub = folder / 'St Mary\'s "hub" $x; {é}'
    with Machine(folder) as machine:
        services = machine.hedgerow("federation", "try", hub, *hospitals.values()).says("All sites are connected")
        yield SimpleNamespace(machine=machine, hub=hub, sites=hub / "trial", services=services)
        started = services.descendants()
        services.process.terminate()
        services.ends(0)
        wait_for(lambda: all(map(has_ended, started)), "every process of the federation to end")


def train(trial, out, keys, *options):
    settings = [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
    words = ["train", "--federation", trial.hub, "--target", "disease", "--out", out, *settings, *options]
    return trial.machine.hedgerow(*words)


def metrics_of(out):
    return json.loads((out / "metrics.json").read_text("utf-8"))


def probabilities(model, hospitals):
    return model.probabilities(pd.concat(map(pd.read_csv, hospitals.values())))["disease"]


@contextmanager
def configured(site, top="", bottom=""):
    """A site with more lines in its site.toml."""
    path = site / "site.toml"
    before = path.read_text("utf-8")
    path.write_text(f"{top}\n{before}\n{bottom}\n", "utf-8")
    try:
        yield
    finally:
        path.write_text(before, "utf-8")


def test_the_default_method_predicts_as_embedded_and_labels_each_sites_rows(trial, hospitals, tmp_path):
    train(trial, tmp_path / "run", {}).ends(0, "Round 2")
    expected = embedded.train(hospitals, {"target": ["disease"], "masking": True})
    wanted, metrics = probabilities(expected.model, hospitals), metrics_of(tmp_path / "run")
    np.testing.assert_allclose(probabilities(load(tmp_path / "run"), hospitals), wanted, atol=1e-9)
    assert metrics["masked"]
    assert metrics["scores"]["disease"]["accuracy"] == expected.metrics["scores"]["disease"]["accuracy"]
    for name in hospitals:
        results = trial.sites / name / "work" / "runs" / metrics["run"]
        np.testing.assert_allclose(probabilities(load(results), hospitals), wanted, atol=1e-9)
        labels = pd.read_csv(results / "labels.csv")
        assert len(labels) == pd.read_csv(hospitals[name])["disease"].isna().sum()
        assert list(labels["disease_predicted"]) == list(expected.labels[name]["disease_predicted"])
        adapted = probabilities(expected.site_models[name], hospitals)
        np.testing.assert_allclose(probabilities(load(results, name), hospitals), adapted, atol=1e-3)
    assert not (tmp_path / "run" / "sites").exists()


@pytest.mark.extended
def test_smudc_predicts_as_embedded(trial, hospitals, tmp_path):
    keys = QUICK | {"method": "smudc", "centres": 8, "penalty": 1, "confidence-weight": 1, "steps": 2}
    train(trial, tmp_path / "run", keys).ends(0)
    expected = embedded.train(hospitals, keys | {"target": ["disease"], "masking": True})
    found = probabilities(load(tmp_path / "run"), hospitals)
    np.testing.assert_allclose(found, probabilities(expected.model, hospitals), atol=1e-9)


@pytest.mark.extended
def test_tabfedsl_trains_and_its_fedavg_goes_on_without_a_lost_site(trial, hospitals, tmp_path):
    keys = QUICK | {"method": "tabfedsl", "masking": False, "rounds": 2, "width": 8, "penalty": 1, "head-exchanges": 8}
    run = train(trial, tmp_path / "run", keys).says("1 of 2")
    (site,) = trial.services.descendants(f"site start {trial.sites / 'va'}")
    site.terminate()
    run.says("2 of 2.*without 'va'").ends(1, "Site 'va' was lost")
    wait_for(lambda: has_ended(site), "the site to stop")
    trial.machine.hedgerow("site", "start", trial.sites / "va").says("is connected")
    train(trial, tmp_path / "run", keys, "--resume").ends(0)

    took_part = [entry["sites"] for entry in metrics_of(tmp_path / "run")["fedavg"]]
    assert took_part == [list(hospitals), ["cleveland", "hungarian"]]
    truth = pd.concat(map(pd.read_csv, hospitals.values()))["disease"].to_numpy()
    predicted = np.where(probabilities(load(tmp_path / "run"), hospitals)[:, 1] > 0.5, "yes", "no")
    assert (predicted == truth)[pd.notna(truth)].mean() > 0.75  # the commoner class is about half


def test_a_model_is_evaluated_on_each_sites_own_file_at_sites_that_never_trained_it(trial, hospitals, tmp_path):
    model = tmp_path / "model"
    embedded.train([hospitals["cleveland"]], QUICK | {"target": ["disease"], "sites": 2}).save(model)
    quarters = [tmp_path / f"{name}.csv" for name in hospitals]
    with ExitStack() as stack:
        for (name, path), quarter in zip(hospitals.items(), quarters, strict=True):
            pd.read_csv(path).tail(50).to_csv(quarter, index=False)
            stack.enter_context(configured(trial.sites / name, top=f"evaluation-data = '{quarter}'"))
        output = trial.machine.hedgerow("evaluate", model, "--federation", trial.hub).ends(0).output
    rows = pd.concat(map(pd.read_csv, quarters)).dropna(subset="disease")
    predicted = np.where(load(model).probabilities(rows)["disease"][:, 1] > 0.5, "yes", "no")
    scores = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["scores"]
    assert scores["disease"]["accuracy"] == pytest.approx((predicted == rows["disease"]).mean())


def test_a_sites_policy_refuses_a_run(trial, tmp_path):
    with configured(trial.sites / "hungarian", bottom="[policy]\nrequire-masking = true"):
        train(trial, tmp_path / "run", {"masking": False}).ends(2, "'hungarian'.*'require-masking'")
    assert not list(tmp_path.iterdir())


def test_a_run_config_that_names_another_file_is_refused(trial, hospitals, tmp_path):
    other = tmp_path / "other.csv"
    other.write_text("salary,disease\n1,yes\n2,no\n")
    members = json.dumps(list(hospitals))
    keys = f"files='{other}' target='disease' members='{members}' out='{tmp_path / 'run'}'"
    words = ["flwr", "run", stage_app(tmp_path / "app"), "--stream", "--run-config", keys]
    run = trial.machine.start(*words, FLWR_HOME=str(trial.hub / "flower")).says("Site .* reads only its own file")
    run.stop()
    assert "salary" not in run.output
    assert not (tmp_path / "run").exists()
