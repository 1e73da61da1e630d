"""The app under a real `flwr run`, on Ray."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from hedgerow import load
from hedgerow.engines import embedded
from tests.engines.processes import adopted_processes, stock_environment, stock_run
from tests.outcomes.tables import FLAGS, KEYS, table

pytestmark = pytest.mark.flower

PATIENCE = 600
REPOSITORY = Path(__file__).resolve().parents[2]
HEDGEROW = (sys.executable, "-m", "hedgerow")


@pytest.fixture
def leftovers():
    with adopted_processes() as find:
        yield find


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """Two sites' files, with a target of three classes and one of two, and some rows unlabelled."""
    monkeypatch.chdir(tmp_path)
    wine = load_wine(as_frame=True).frame
    wine = wine.assign(grape=wine.pop("target").map(dict(enumerate("abc"))), strong=wine.pop("alcohol") > 13)
    wine["grape"] = wine["grape"].mask(wine.index % 5 == 0)
    paths = [Path("north.csv"), Path("St Mary's.csv")]
    for number, path in enumerate(paths):
        wine.iloc[number::2].to_csv(path, index=False)
    return paths


@pytest.fixture
def checkout(tmp_path):
    """The working tree's package, as a clone would hold it."""
    folder = tmp_path / "checkout"
    shutil.copytree(REPOSITORY / "hedgerow", folder / "hedgerow", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    return folder


def run(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def training(tables, keys):
    settings = [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
    return ["train", *map(str, tables), "--target", "grape", "--target", "strong", *settings]


def assert_same_predictions(model, other, table, tolerance=1e-9):
    found, wanted = (each.probabilities(pd.read_csv(table)) for each in (model, other))
    assert list(found) == list(wanted) == ["grape", "strong"]
    for target in wanted:
        np.testing.assert_allclose(found[target], wanted[target], atol=tolerance)


def as_wheel(checkout):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", checkout / "dist", checkout)
    return next((checkout / "dist").glob("*.whl"))


def test_an_installed_copy_trains_the_same_model_on_both_engines(tmp_path, checkout, tables, leftovers):
    target, keys = tmp_path / "installed", {"folds": 1, "rounds": 3}
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, as_wheel(checkout))
    environment = os.environ | {"PYTHONPATH": f"{target}{os.pathsep}{os.environ['PYTHONPATH']}"}
    found = run(sys.executable, "-c", "import hedgerow; print(hedgerow.__file__)", env=environment).stdout
    assert found.startswith(str(target))
    for engine in ("embedded", "flower"):
        run(target / "bin/hedgerow", *training(tables, keys), "--engine", engine, "--out", engine, env=environment)
    assert not leftovers()
    assert_same_predictions(load("flower"), load("embedded"), tables[0])
    flower, reference = (json.loads(Path(out, "metrics.json").read_bytes()) for out in ("flower", "embedded"))
    assert (flower["rounds"], flower["hops"]) == (reference["rounds"], reference["hops"])
    assert load("flower", "north").is_adapted
    assert len(pd.read_csv("flower.sites/north/labels.csv")) == pd.read_csv(tables[0])["grape"].isna().sum()


@pytest.mark.extended
def test_an_interrupted_run_leaves_no_process_and_resumes_to_the_same_model(tables, leftovers):
    keys = {"method": "tabfedsl", "rounds": 6, "width": 8, "folds": 0, "checkpoint-seconds": 0}
    command = [*HEDGEROW, *training(tables, keys), "--engine", "flower", "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any("2 of 6" in line for line in first.stderr)
        first.send_signal(signal.SIGTERM)
        first.communicate(timeout=PATIENCE)
    assert first.returncode != 0
    assert not leftovers()
    assert not Path("run").exists()

    assert "1 of 6" not in run(*command, "--resume").stderr
    unbroken = embedded.train(tables, keys | {"target": ["grape", "strong"]}).model
    assert_same_predictions(load("run"), unbroken, tables[0], tolerance=1e-4)  # float32, on other threads


@pytest.mark.extended
def test_the_papers_admm_over_consensus_completes(tmp_path, leftovers):
    table = load_breast_cancer(as_frame=True).frame
    table.to_csv(tmp_path / "table.csv", index=False)
    options = ["--sites", 3, "--topology", "star", "--folds", 1, "--set", "preset=paper", "--engine", "flower"]
    run(*HEDGEROW, "train", "table.csv", "--target", "target", "--out", "run", *options, cwd=tmp_path)
    metrics = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert metrics["settings"]["sum"] == "dac"
    assert metrics["scores"]["target"]["accuracy"] > 0.9
    assert not leftovers()


@pytest.mark.extended
def test_a_refusal_at_a_site_is_one_message_and_a_failing_status(tables, leftovers):
    pd.read_csv(tables[1]).drop(columns="grape").to_csv(tables[1], index=False)
    done = run(*HEDGEROW, *training(tables, {}), "--engine", "flower", "--out", "run", status=2)
    assert "St Mary's" in done.stderr
    assert "grape" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(Path().glob("run*"))
    assert not leftovers()


@pytest.mark.extended
def test_a_run_whose_superlink_is_killed_fails_and_leaves_no_process(tables, leftovers):
    command = [*HEDGEROW, *training(tables, {"preset": "paper"}), "--engine", "flower", "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        assert any("Round 2" in line for line in launcher.stderr)
        (superlink,) = psutil.Process(launcher.pid).children()
        superlink.kill()
        assert "The SuperLink was lost" in launcher.communicate(timeout=PATIENCE)[1]
    assert launcher.returncode == 1
    assert not leftovers()


@pytest.mark.usefixtures("leftovers")  # stock Flower leaves its SuperLink running
def test_stock_flwr_run_with_no_keys_runs_the_demo(tmp_path, checkout):
    output = stock_run(".", "--stream", cwd=checkout, env=stock_environment(tmp_path))
    assert "Accuracy for digit" in output
    (metrics,) = checkout.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_bytes())["scores"]["digit"]["accuracy"] > 0.85


@pytest.mark.extended
def test_a_follow_up_time_trains_the_same_model_on_both_engines(tmp_path, leftovers):
    table("survival").to_csv(file := tmp_path / "rows.csv", index=False)
    options = "--sites", 2, "--folds", 2, "--engine", "flower", "--out", tmp_path / "run"
    run(*HEDGEROW, "train", file, *FLAGS["survival"], *options)
    expected = embedded.train([file], KEYS["survival"] | {"sites": 2, "folds": 2}).model
    assert load(tmp_path / "run").model_id == expected.model_id
    assert not leftovers()


@pytest.mark.extended
@pytest.mark.parametrize(
    ("words", "tables"),
    [
        (["train", "--method", "glm", "--folds", 2, "--term", "dose"], ["coefficients.csv"]),
        (["describe"], ["cohort.csv", "cohort-by-site.csv", "survival.csv"]),
    ],
)
def test_a_study_gives_the_same_tables_on_both_engines(words, tables, command, leftovers):
    table("survival").to_csv("rows.csv", index=False)
    words = [*words, "rows.csv", *FLAGS["survival"], "--sites", 2, "--by", "ward", "--where", "dose>-1"]
    words += ["--set", "masking=true"]
    assert command(*words, "--out", "embedded")[0] == 0
    run(*HEDGEROW, *words, "--engine", "flower", "--out", "flower")
    for name in tables:
        pd.testing.assert_frame_equal(*(pd.read_csv(Path(out, name)) for out in ("flower", "embedded")), rtol=1e-6)
    flower, reference = (json.loads(Path(out, "metrics.json").read_bytes()) for out in ("flower", "embedded"))
    assert flower["masked"] and all(flower[key] == reference[key] for key in ("rounds", "inclusion", "warnings"))
    assert not leftovers()
