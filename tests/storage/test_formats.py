"""What a saved model holds is a stored format, apart from the names in the code."""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow import run_folder
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.models.base import Predictor, learner_of
from hedgerow.settings.methods import BUILT_IN
from hedgerow.storage import migrations, records
from hedgerow.storage.records import pack, record, unpack
from tests.support import QUICK, patients, site_configs

PINNED = Path(__file__).with_name("stored_records.json")


@record
class Unnamed(Predictor):
    weights: np.ndarray


@pytest.fixture(scope="module")
def model():
    return train([patients(60)], QUICK | {"target": "y", "method": "glm", "seed": 7}).model


def stored_records():
    for method in BUILT_IN:
        learner_of(method)
    ours = {name: cls for name, cls in records._RECORDS.items() if cls.__module__.startswith("hedgerow.")}
    return {
        name: " ".join(field.name for field in fields(ours[name]))
        for name in sorted(ours)
        if not {":", "."} & set(name)  # a docstring's example has a dot
    }


def test_the_stored_names_and_fields_are_pinned():
    """Add a new record to the file. To rename or remove anything in it, raise FORMAT and write a migration."""
    assert stored_records() == json.loads(PINNED.read_text())


def test_a_stored_record_can_hold_only_stored_records():
    """Some fields are filled only under settings that no other test saves."""

    def within(annotation):
        return [annotation, *(inner for part in get_args(annotation) for inner in within(part))]

    for name in stored_records():
        held = [part for hint in get_type_hints(records._RECORDS[name]).values() for part in within(hint)]
        assert not [part for part in held if isinstance(part, type) and ":" in records._NAMES.get(part, "")]


def test_every_earlier_format_has_a_migration():
    assert sorted(migrations.MIGRATIONS) == list(range(1, migrations.FORMAT))


def test_a_record_without_a_stored_name_can_be_sent_but_not_saved(model, tmp_path):
    unnamed = replace(model, predictor=Unnamed(np.ones(2)))
    assert isinstance(unpack(pack(unnamed)).predictor, Unnamed)
    with pytest.raises(TypeError, match="Unnamed cannot be saved"):
        run_folder.write_model(unnamed, tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_module_cannot_take_a_stored_name():
    with pytest.raises(TypeError, match="Target is already a record"):
        record(stored="Target")(type("Mine", (), {"__module__": __name__}))


@pytest.mark.parametrize("saved", [{"retired-key": 3}, {"exchanges": 5000}, {"seed": -1}, {"date-order": "retired"}])
def test_a_setting_that_was_retired_or_limited_does_not_stop_prediction(model, command, saved):
    run_folder.write_model(replace(model, config=model.config | saved), Path("run"))
    patients(20).to_csv("new.csv", index=False)
    np.testing.assert_array_equal(hedgerow.load("run").predict_proba("new.csv"), model.predict_proba("new.csv"))
    assert command("predict", "run", "new.csv", "--out", "out.csv", "--missing", "age=0")[0] == 0
    assert pd.read_csv("out.csv")["y_predicted"].tolist() == model.predict("new.csv").tolist()


def test_a_model_of_an_earlier_format_keeps_its_reading_of_files_and_loses_removed_keys(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/0.2.0.zip", tmp_path)
    assert "self-training" in (tmp_path / "rvfl/model.json").read_text()
    ordinary, private = hedgerow.load(tmp_path / "rvfl"), hedgerow.load(tmp_path / "studies/private")
    assert not ordinary.config.keys() & set(migrations.REMOVED_KEYS)
    assert ordinary.settings.reading_rules == ("release-0.2",)
    assert private.settings.reading_rules == ("release-0.2", "strays-missing")


@pytest.mark.parametrize("deployed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sites_read_their_files_under_the_rules_of_the_model_that_they_score(model, tmp_path, deployed):
    frame = patients(60).astype({"age": object})
    frame.loc[3, "age"] = "ask the family"
    sites = site_configs(tmp_path, [frame] * 3, **{"evaluation-data": "data.csv"}) if deployed else None

    def evaluate(rules):
        run_folder.write_model(replace(model, reading_rules=rules), tmp_path / "run")
        config = model.evaluation_config | {"job": "evaluate", "model": str(tmp_path / "run")}
        return run_as_deployed(sites, config) if deployed else run_job([frame] * 3, config)

    with pytest.raises(BadInput, match="1 of its cells cannot be"):
        evaluate(())
    assert evaluate(("strays-missing",)).metrics["scores"]["y"]["rows"] == 3 * frame["y"].count()
