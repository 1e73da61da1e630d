import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hedgerow.cli.applying import embed
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.run_folder import load
from tests.support import QUICK, patients, shares

SMALL = {"method": "tabfedsl", "rounds": 2, "local-epochs": 1, "width": 8}
UNITS = [f"embedding_{unit}" for unit in range(1, 9)]


def command(*words):
    done = subprocess.run([sys.executable, "-m", "hedgerow", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def flags(keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("tabfedsl") / "run"
    train(shares(patients()), SMALL | QUICK | {"target": "y"}).save(out)
    return out


def test_embed_keeps_each_row_as_typed_beside_its_embedding(folder, tmp_path):
    frame = patients(5000, seed=1).assign(id=[f"{number:06}" for number in range(5000)], embedding_1="mine")
    frame.loc[3, ["dose", "ward"]] = None
    frame.drop(columns="y").iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False, sep=";")
    embed(folder, tmp_path / "new.csv", tmp_path / "out.csv")
    written, model = pd.read_csv(tmp_path / "out.csv", dtype={"id": str}), load(folder)
    assert list(written) == ["embedding_1 (input)", "id", "ward", "age", "dose", *UNITS]
    assert written["id"].tolist() == frame["id"].tolist()
    expected = model.predictor.embed(model.schema, rows_of(model.schema, model.table(frame)))
    np.testing.assert_allclose(written[UNITS], expected, atol=1e-6)


def test_embed_replaces_its_own_output_and_no_other_table(folder, tmp_path):
    for name in ("new.csv", "north.csv"):
        patients(5).to_csv(tmp_path / name, index=False)
    for _ in range(2):
        embed(folder, tmp_path / "new.csv", tmp_path / "out.csv.gz")
    with pytest.raises(BadInput, match="table of another kind"):
        embed(folder, tmp_path / "new.csv", tmp_path / "north.csv")


@pytest.mark.parametrize(
    ("keys", "dropped", "out", "message"),
    [
        (None, [], "out.xlsx", "ends in .csv"),
        (None, [], "new.csv", "is the input file"),
        (None, ["dose"], "out.csv", "dose"),
        ({"method": "rvfl"}, [], "out.csv", "--method tabfedsl"),
        (SMALL | {"head": "columns"}, [], "out.csv", "head=columns"),
    ],
)
def test_embed_refuses_and_writes_nothing(folder, tmp_path, keys, dropped, out, message):
    if keys:
        train([patients()], keys | QUICK | {"target": "y"}).save(folder := tmp_path / "run")
    patients(5).drop(columns=dropped).to_csv(tmp_path / "new.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(BadInput, match=message):
        embed(folder, tmp_path / "new.csv", tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


@pytest.mark.slow
def test_predicting_and_embedding_load_no_torch(folder, tmp_path):
    patients(5).to_csv(tmp_path / "new.csv", index=False)
    script = f"""
import sys
from hedgerow.cli import app
for verb in ("predict", "embed"):
    app([verb, {str(folder)!r}, "new.csv", "--out", verb + ".csv"], standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert [len(pd.read_csv(tmp_path / name)) for name in ("predict.csv", "embed.csv")] == [5, 5]


@pytest.mark.extended
def test_an_encoder_trained_with_no_target_is_the_one_trained_with_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients().drop(columns="y").to_csv("rows.csv", index=False)
    command("train", "rows.csv", "--out", "run", *flags(SMALL))
    command("embed", "run", "rows.csv", "--out", "out.csv")
    labelled = train([patients()], SMALL | QUICK | {"target": "y"}).model
    expected = labelled.predictor.embed(labelled.schema, rows_of(labelled.schema, labelled.table(patients())))
    np.testing.assert_allclose(pd.read_csv("out.csv")[UNITS], expected, atol=1e-6)
    assert "no head was fitted" in Path("run/report.html").read_text()
    with pytest.raises(BadInput, match="hedgerow embed"):
        load("run").predict("rows.csv")


@pytest.mark.extended
@pytest.mark.flower
def test_flwr_run_trains_the_same_model_as_the_embedded_engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = patients(classes=3).assign(old=lambda own: own["age"] > 60).drop(columns="age")
    files = ["north.csv", "south.csv", "east.csv"]
    for name, own in zip(files, shares(frame), strict=True):
        own.to_csv(name, index=False)
    keys = SMALL | {"folds": 1, "head-exchanges": 8, "proximal-mu": 0.1, "participation": 0.7}
    command("train", *files, "--target", "y", "--target", "old", "--engine", "flower", "--out", "run", *flags(keys))
    embedded = train(files, keys | {"target": ["y", "old"]})
    found, expected = load("run").probabilities(frame), embedded.model.probabilities(frame)
    for target in ("y", "old"):
        np.testing.assert_allclose(found[target], expected[target], atol=1e-6)
    assert json.loads(Path("run/metrics.json").read_bytes())["rounds"] == embedded.metrics["rounds"]
