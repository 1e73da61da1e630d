"""`--use`: only the named columns are features."""

import json

import pytest

from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from tests.support import QUICK, patients

KEYS = QUICK | {"target": "y", "method": "glm"}


def test_the_other_columns_may_be_anything_and_are_never_named(tmp_path, command):
    first, second = patients(60).assign(dose_sd=0.1, notes_sd=-1), patients(120)[60:].assign(dose_sd=0.2)
    first.assign(ambiguous="1,234", dated="01/02/2024").to_csv(tmp_path / "a.csv", index=False)
    second.assign(twice=1, again=2).rename(columns={"again": "twice"}).to_csv(tmp_path / "b.csv", index=False)
    files, keys = [tmp_path / "a.csv", tmp_path / "b.csv"], KEYS | {"sd-suffix": "_sd"}
    run = train(files, keys | {"use": ["AGE", "dose"], "out": str(tmp_path / "run")})
    plain = train([each[["age", "dose", "dose_sd", "y"]] for each in (first, second)], keys)
    assert run.model.model_id == plain.model.model_id
    assert not any(name in json.dumps(run.metrics) for name in ("ambiguous", "twice", "notes_sd"))
    assert len(run.model.predict(first[["age", "dose"]])) == 60
    assert json.loads(command("evaluate", tmp_path / "run", *files)[1])["scores"]["y"]["rows"] == 120


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use": "aeg"}, "no column 'aeg', which --use names. Did you mean 'age'"),
        ({"use": ["age", "Y"]}, "--use names 'Y', which is no feature"),
        ({"use": "age", "ignore": "Age"}, "--use names 'age', which is no feature"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(BadInput, match=message):
        train([patients(30)], KEYS | keys)
