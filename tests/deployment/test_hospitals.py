"""Three hospitals in the federation that `hedgerow federation try` brings up."""

import json
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import tomli_w

from hedgerow import load
from hedgerow.engines import embedded
from hedgerow.engines.bundles import stage_app
from hedgerow.federation.site import read_config
from tests.deployment.harness import SEEDED_HEDGEROW, Machine, copy_of_site, has_ended, wait_for, without_a_network
from tests.support import QUICK

pytestmark = pytest.mark.deployment


@pytest.fixture(scope="module")
def trial(hospitals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    hub = folder / 'St Mary\'s "hub" $x; {é}'
    with Machine(folder) as machine:
        services = machine.start(*SEEDED_HEDGEROW, "federation", "try", hub, *hospitals.values())
        services.says("All sites are connected")
        yield SimpleNamespace(machine=machine, hub=hub, sites=hub / "trial", services=services, restarted={})
        started = services.descendants()
        services.process.terminate()
        services.ends(0)
        wait_for(lambda: all(map(has_ended, started)), "every process of the federation to end")


@pytest.fixture(autouse=True)
def no_earlier_runs(trial):
    for memory in trial.sites.glob("*/work/memory.sqlite"):
        memory.unlink()


def in_one_process(trial, keys):
    return without_a_network(sorted(trial.sites.iterdir()), keys)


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


@contextmanager
def allowing(trial, rule):
    with ExitStack() as stack:
        for site in trial.sites.iterdir():
            stack.enter_context(configured(site, bottom=rule))
        yield


def test_the_default_method_predicts_as_embedded_and_labels_each_sites_rows(
    trial, hospitals, tmp_path, tmp_path_factory
):
    keys, copies = {"folds": 2, "rounds": 4}, tmp_path_factory.mktemp("copies")
    run = train(trial, tmp_path / "run", keys)
    sites = [copy_of_site(trial.sites / name, copies) for name in hospitals]
    expected = embedded.run_as_deployed(sites, keys | {"target": "disease"})
    run.ends(0, "Round 2")
    wanted, metrics = probabilities(expected.model, hospitals), metrics_of(tmp_path / "run")
    np.testing.assert_allclose(probabilities(load(tmp_path / "run"), hospitals), wanted, atol=1e-9)
    assert metrics["masked"]
    assert metrics["scores"]["disease"]["accuracy"] == expected.metrics["scores"]["disease"]["accuracy"] > 0.7
    for name in hospitals:
        results = trial.sites / name / "work" / "runs" / metrics["run"]
        np.testing.assert_allclose(probabilities(load(results), hospitals), wanted, atol=1e-9)
        labels = pd.read_csv(results / "labels.csv")
        assert len(labels) == pd.read_csv(hospitals[name])["disease"].isna().sum()
        copy = copies / name / "work" / "runs" / expected.metrics["run"]
        assert list(labels["disease_predicted"]) == list(pd.read_csv(copy / "labels.csv")["disease_predicted"])
        adapted = probabilities(load(copy, name), hospitals)
        np.testing.assert_allclose(probabilities(load(results, name), hospitals), adapted, atol=1e-3)
        assert (results / "report.html").is_file()
        assert not (trial.sites / name / "work" / "checkpoints" / metrics["run"]).exists()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


SMALL = {
    "rvfl": QUICK | {"rounds": 3},
    "smudc": QUICK | {"method": "smudc", "centres": 8, "penalty": 1, "confidence-weight": 1, "steps": 2},
    "tabfedsl": QUICK | {"method": "tabfedsl", "rounds": 3, "width": 8, "head-exchanges": 8},
}


def assert_as_embedded(trial, hospitals, out, keys):
    train(trial, out, keys).ends(0)
    expected = in_one_process(trial, keys | {"target": "disease"})
    found, metrics = probabilities(load(out), hospitals), metrics_of(out)
    np.testing.assert_allclose(found, probabilities(expected.model, hospitals), atol=1e-9)
    assert (metrics["masked"], len(metrics["fedavg"])) == (True, 3 if keys.get("method") == "tabfedsl" else 0)


@pytest.mark.extended
@pytest.mark.parametrize("method", ["smudc", "tabfedsl"])
def test_the_other_methods_predict_as_embedded(trial, hospitals, tmp_path, method):
    assert_as_embedded(trial, hospitals, tmp_path / "run", SMALL[method])
    assert not list(trial.sites.glob("*/flower/apps"))  # the quick workers answered


PAPERS = {
    "rvfl": {"layers": 1, "admm-steps": 10},
    "smudc": {"steps": 20},
    "tabfedsl": {"rounds": 2, "width": 32, "projection-width": 8, "head-exchanges": 8},
}


@pytest.mark.extended
@pytest.mark.parametrize("method", PAPERS)
def test_the_papers_preset_runs_under_the_default_policy(trial, hospitals, tmp_path, method):
    train(trial, tmp_path / "run", QUICK | {"method": method, "preset": "paper"} | PAPERS[method]).ends(0)
    truth = pd.concat(map(pd.read_csv, hospitals.values()))["disease"]
    found = probabilities(load(tmp_path / "run"), hospitals)[truth.notna(), 1]
    assert metrics_of(tmp_path / "run")["masked"]
    assert found[truth.dropna() == "yes"].mean() > found[truth.dropna() == "no"].mean() + 0.1


@pytest.mark.extended
def test_a_number_is_predicted_as_embedded(trial, hospitals, tmp_path):
    words = ["--federation", trial.hub, "--target", "thalach", "--outcome", "number", "--out", tmp_path / "run"]
    trial.machine.hedgerow("train", *words).ends(0)
    expected = in_one_process(trial, {"target": "thalach", "outcome": "number"})
    assert load(tmp_path / "run").model_id == expected.model.model_id
    results = trial.sites / "va/work/runs" / metrics_of(tmp_path / "run")["run"]
    assert "RMSE" in (results / "report.html").read_text("utf-8")


@contextmanager
def absent(trial, name):
    """Stop a site's service, and start it again afterwards."""
    services = [*trial.services.descendants(f"site start {trial.sites / name}"), *trial.restarted.pop(name, ())]
    for service in services:
        service.terminate()
        wait_for(partial(has_ended, service), "the site to stop")
    yield
    service = trial.machine.hedgerow("site", "start", trial.sites / name).says("is connected")
    trial.restarted[name] = [psutil.Process(service.process.pid)]


@contextmanager
def stock_supernode(trial, name):
    """Flower's own command in place of a site's service."""
    folder = trial.sites / name
    (folder / "node.toml").write_text(tomli_w.dumps({"site": str(folder / "site.toml")}), "utf-8")
    words = ["--superlink", read_config(folder).server, "--root-certificates", folder / "ca.crt", "--port", "9094"]
    words += ["--auth-supernode-private-key", folder / "site.key", "--node-config", folder / "node.toml"]
    runs_the_bundle = configured(folder, bottom="installed-code-only = false")
    with absent(trial, name), runs_the_bundle, trial.machine.start("flower-supernode", *words) as node:
        yield node.says("SuperNode ID")


@pytest.mark.extended
def test_a_cohort_is_described_and_a_glm_fitted_as_embedded(trial, hospitals, tmp_path):
    words = "--federation", trial.hub, "--by", "sex", "--missing", "chol=0", "--out", tmp_path / "live"
    trial.machine.hedgerow("describe", *words).ends(0)
    keys = {"job": "describe", "by": "sex", "missing": "chol=0", "masking": True, "out": str(tmp_path / "here")}
    in_one_process(trial, keys)
    assert (tmp_path / "live/cohort.csv").read_bytes() == (tmp_path / "here/cohort.csv").read_bytes()
    often_filled = '["age", "sex", "chol", "oldpeak"]'  # two of the hospitals have hardly a complete row
    assert_as_embedded(trial, hospitals, tmp_path / "glm", {"method": "glm", "missing": "chol=0", "use": often_filled})


@pytest.mark.extended
def test_every_method_predicts_as_embedded_with_a_stock_supernode_among_the_sites(trial, hospitals, tmp_path):
    with stock_supernode(trial, "va"):
        for method, keys in SMALL.items():
            assert_as_embedded(trial, hospitals, tmp_path / method, keys)


@pytest.mark.extended
def test_a_run_starts_with_named_sites_or_a_quorum(trial):
    check = partial(trial.machine.hedgerow, "check", "--federation", trial.hub, "--target", "disease")
    check("--only", "zurich").ends(2, "not an admitted site")
    with allowing(trial, "min-sites = 2"):
        assert "hungarian" not in check("--only", "VA", "--only", "cleveland").ends(0, "All 2 sites").output
        with absent(trial, "va"):
            check("--quorum", "2").ends(0, "(?s)'va' is not connected.*All 2 sites.*went without site 'va'")


@pytest.mark.extended
@pytest.mark.usefixtures("slow_disks")
def test_tabfedsl_trains_and_its_fedavg_goes_on_without_a_lost_site(trial, hospitals, tmp_path):
    keys = QUICK | {"method": "tabfedsl", "masking": False, "rounds": 12, "width": 8, "head-exchanges": 8}
    with allowing(trial, "require-masking = false\nmin-sites = 2"):
        run = train(trial, tmp_path / "run", keys).says(" 1 of 12")
        with absent(trial, "va"):
            run.says("12 of 12.*without 'va'").ends(1, "Site 'va' was lost")
        train(trial, tmp_path / "run", keys, "--resume").ends(0)

    took_part = [entry["sites"] for entry in metrics_of(tmp_path / "run")["fedavg"]]
    assert (took_part[0], took_part[-1]) == (list(hospitals), ["cleveland", "hungarian"])
    truth = pd.concat(map(pd.read_csv, hospitals.values()))["disease"].to_numpy()
    predicted = np.where(probabilities(load(tmp_path / "run"), hospitals)[:, 1] > 0.5, "yes", "no")
    assert (predicted == truth)[pd.notna(truth)].mean() > 0.75  # the commoner class is about half


@pytest.mark.parametrize("one_is_stock", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_a_model_is_evaluated_at_sites_that_never_trained_it(trial, hospitals, tmp_path, one_is_stock):
    model = tmp_path / "model"
    embedded.train([hospitals["cleveland"]], SMALL["rvfl"] | {"target": ["disease"], "sites": 2}).save(model)
    quarters = [tmp_path / f"{name}.csv" for name in hospitals]
    with ExitStack() as stack:
        for (name, path), quarter in zip(hospitals.items(), quarters, strict=True):
            pd.read_csv(path).tail(50).to_csv(quarter, index=False)
            stack.enter_context(configured(trial.sites / name, top=f"evaluation-data = '{quarter}'"))
        expected = in_one_process(trial, load(model).evaluation_config | {"job": "evaluate", "model": str(model)})
        node = stack.enter_context(stock_supernode(trial, "va")) if one_is_stock else None
        output = trial.machine.hedgerow("evaluate", model, "--federation", trial.hub).ends(0).output
        assert node is None or node.output.count("Sent successfully") >= 3
    rows = pd.concat(map(pd.read_csv, quarters)).dropna(subset="disease")
    predicted = np.where(load(model).probabilities(rows)["disease"][:, 1] > 0.5, "yes", "no")
    scores = json.JSONDecoder().raw_decode(output, output.index("\n{") + 1)[0]["scores"]
    assert scores["disease"]["accuracy"] == expected.metrics["scores"]["disease"]["accuracy"]
    assert scores["disease"]["accuracy"] == pytest.approx((predicted == rows["disease"]).mean(), abs=0.08)  # the noise


@pytest.mark.extended
def test_a_sites_policy_refuses_a_run(trial, tmp_path):
    with configured(trial.sites / "hungarian", bottom="min-rows = 1000"):
        train(trial, tmp_path / "run", {}).ends(2, "'hungarian'.*'min-rows'")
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
