"""ONNX Runtime gives every column of `predict`, and what cannot be exported is refused by name."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.engines.embedded import train
from hedgerow.export import records, to_onnx
from hedgerow.models.glm.predictor import RegressionPredictor
from tests.export.runtime import assert_predicts_alike, run
from tests.export.studies import OUTCOMES, awkward_rows, study, trained
from tests.support import QUICK


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("method", ["glm", *(pytest.param(m, marks=pytest.mark.slow) for m in ("rvfl", "boosting"))])
def test_the_runtime_gives_the_columns_of_predict(method, outcome, tmp_path):
    trained(method, outcome).save(tmp_path / "run")
    joint, adapted = (hedgerow.load(tmp_path / "run", site) for site in (None, "site-1"))
    assert adapted.is_adapted
    assert method != "boosting" or joint.predictor.forests[0].size[1] > 1
    for model in (joint, adapted):
        assert_predicts_alike(model, awkward_rows(model))


@pytest.mark.slow
def test_the_default_reads_its_factors():
    frame = study().assign(twin=lambda rows: rows.age + np.arange(len(rows)) % 5)
    keys = QUICK | {"target": "y", "use": ["dose", "age", "twin"], "labelled": 0.2}
    model = train([frame], keys).model
    assert model.predictor.network.features.factors
    assert_predicts_alike(model, frame)


@pytest.mark.slow
def test_a_target_in_large_units_is_within_the_same_absolute_distance():
    model = trained("rvfl", "number").model
    targets = tuple(replace(target, scale=1e5) for target in model.schema.targets)
    model = replace(model, schema=replace(model.schema, targets=targets))
    exported, wanted = run(to_onnx(model), study()), model.predict_table(study())
    assert wanted.iloc[:, 0].std() > 1e4
    pd.testing.assert_frame_equal(exported, wanted, rtol=0, atol=1e-6)


@pytest.mark.slow
def test_the_default_blends_its_trees():
    model, forest = trained("rvfl", "number").model, trained("boosting", "number").model.predictor.forests[0]
    blends = (replace(model.predictor.blends[0], forest=forest, factor=0.4),)
    schema = trained("boosting", "number").model.schema
    model = replace(model, schema=schema, predictor=replace(model.predictor, blends=blends))
    assert_predicts_alike(model, awkward_rows(model))


@pytest.mark.slow
@pytest.mark.parametrize("archive", sorted(Path(__file__).parents[1].glob("released/*.zip")), ids=lambda p: p.stem)
def test_a_released_model_is_exported_or_refused_by_name(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    frame, refused = pd.read_csv(tmp_path / "new.csv"), {"tabfedsl": "tabfedsl", "smudc": "smudc", "private": "epsilon"}
    stored = [*tmp_path.glob("*/model.json"), *tmp_path.glob("studies/*/model.json")]
    assert len(stored) >= 3
    for folder in (path.parent for path in stored):
        model = hedgerow.load(folder, "site-1" if folder.name == "adapted" else None)
        if folder.name in refused:
            with pytest.raises(hedgerow.BadInput, match=refused[folder.name]):
                to_onnx(model)
        else:
            assert_predicts_alike(model, frame)


def test_an_unknown_record_or_field_is_refused(monkeypatch):
    class Later(RegressionPredictor):
        pass

    model = trained("glm", "number").model
    with pytest.raises(hedgerow.BadInput, match="its part 'Later'"):
        to_onnx(replace(model, predictor=Later(**vars(model.predictor))))
    monkeypatch.setitem(records._FIELDS, "Bend", "place level knots")
    with pytest.raises(hedgerow.BadInput, match="the field 'mix' of its part 'Bend'"):
        to_onnx(model)


@pytest.mark.slow
def test_a_model_that_predicts_no_risks_has_no_export_and_no_equation(tmp_path):
    frame = study().assign(died=lambda rows: rows.died * np.where(rows.index % 3, 1, 2))
    result = train([frame], QUICK | OUTCOMES["survival"] | {"method": "glm", "use": ["age"], "competing": ["2"]})
    result.save(tmp_path / "run")
    assert 'id="equation"' not in (tmp_path / "run/report.html").read_text("utf-8")
    with pytest.raises(hedgerow.BadInput, match="--competing"):
        to_onnx(result.model)


def test_the_command_takes_the_options_of_predict(command):
    result = trained("glm", "survival")
    result.save("run")
    frame, options = awkward_rows(result.model), ("--site", "site-2", "--horizon", 30)
    frame.to_csv("new.csv", index=False)
    assert command("predict", "run", "new.csv", "--out", "predicted.csv", *options)[0] == 0
    status, said, _ = command("export", "run", "--out", "model.onnx", *options)
    assert (status, Path("model.onnx").stat().st_mode & 0o077) == (0, 0)
    assert "keep it as private" in said
    np.testing.assert_allclose(run("model.onnx", frame).days_risk, pd.read_csv("predicted.csv").days_risk, atol=1e-6)


def test_the_command_names_what_it_lacks(command, monkeypatch):
    assert "ends in .onnx" in command("export", "run", "--out", "run/model.json")[2]
    monkeypatch.setitem(sys.modules, "onnx", None)
    status, _, error = command("export", "run", "--out", "model.onnx")
    assert (status, "pip install onnx" in error) == (2, True)
