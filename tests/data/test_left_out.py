"""A column that is left out has a typed cause, and no sentence decides anything."""

import json
from pathlib import Path
from typing import get_args
from zipfile import ZipFile

import numpy as np
import pytest

from hedgerow.data import left_out
from hedgerow.data.left_out import Cause, LeftOut
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.storage.migrations import migrated
from hedgerow.storage.records import join
from tests.support import patients

AS_RELEASED = {
    "--ignore names it": ("ignored", None),
    "it is empty": ("empty", None),
    "max-features-per-row leaves no room for it": ("no_room", None),
    "it is an identifier": ("identifier", None),
    "it is an identifier that repeats": ("repeated_identifier", None),
    "its values are identifiers or free text": ("free_text", None),
    "its values are identifiers or free text, or too rare for min-category-count=5": ("rare_values", 5),
    "it has fewer values than min-category-count=10": ("few_values", 10),
    "it is constant": ("constant", None),
    "it is constant, but for fewer rows than min-category-count=3": ("nearly_constant", 3),
    "it is constant, or varies too little for its rows to show": ("narrow_range", None),
    "the codebook gives it no range, and the noise hides its values": ("no_range", None),
}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_every_sentence_that_a_release_stored_becomes_its_cause(release):
    with ZipFile(Path(__file__).parents[1] / f"released/{release}.zip") as archive:
        stored = json.loads(archive.read("rvfl/model.json"))
    stored["model"]["fields"]["schema"]["fields"]["left_out"] = {"dict": {each: each for each in AS_RELEASED}}
    found = join(migrated(stored["model"], stored["format"])["fields"]["schema"]["fields"]["left_out"], [])
    assert {sentence: (why.cause, why.floor) for sentence, why in found.items()} == AS_RELEASED
    assert all(str(LeftOut(cause, 3)) for cause in get_args(Cause))


def test_rewording_the_causes_changes_no_model_and_no_refusal(monkeypatch):
    frame, config = patients(60).assign(unit=1), {"target": "y", "method": "glm", "folds": 0}
    before = train([frame], config)
    monkeypatch.setattr(left_out, "_SENTENCES", dict.fromkeys(get_args(Cause), "other words"))
    after = train([frame], config)
    assert after.model.model_id == before.model.model_id
    assert before.metrics["left_out"] == {"unit": "it is constant"}
    assert after.metrics["left_out"] == {"unit": "other words"}
    with pytest.raises(BadInput, match="A term of 'rare' is under the floor"):
        train([frame.assign(rare=np.arange(60) == 7)], config)
