"""The privacy page's section on studies, held against the recorded messages."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack
from tests.jobs.cohorts import described
from tests.models.studies import FAMILIES, fit, keys_of, study
from tests.node.recording import recording
from tests.node.test_what_leaves import NOT_MASKED
from tests.outcomes.tables import KEYS, table
from tests.support import shares, site_configs

pytestmark = pytest.mark.privacy


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"job": "describe"}, {"method": "glm", "folds": 2, "term": "dose"}])
def test_every_sum_of_a_study_is_masked_and_little_else_leaves(tmp_path, wire, keys):
    log, keys = recording(wire), KEYS["survival"] | {"by": "ward", "where": "dose>-1"} | keys
    run_as_deployed(site_configs(tmp_path, shares(table("survival", 300))), keys)
    replies = [from_content(reply.content) for _, _, reply in log]
    words = np.concatenate([unpack(parts["sum"]) for parts in replies if "sum" in parts])
    assert len(np.unique(words)) == len(words) > 1000  # bare counts would be mostly zeros
    ledger = (tmp_path / "a/work/ledger.txt").read_text("utf-8")
    tags = {tag for _, tag in re.findall(r"""(['"])(.*)\1 \(.* NOT masked""", ledger)}
    assert tags == NOT_MASKED


@pytest.mark.parametrize("arm", [None, "rare"])
def test_the_files_do_not_show_the_follow_up_of_a_lone_row(arm):
    frame = pd.DataFrame(
        {"y": np.random.default_rng(0).exponential(30, 61).round(1), "died": 1, "arm": ["a", "a", "b"] * 20 + [arm]}
    )
    entry = described(shares(frame, 2), by="arm", **KEYS["survival"]).metrics["survival"]["y"]
    assert {name: curve["rows"] for name, curve in entry["curves"].items()} == {"all": 60, "a": 40, "b": 20}
    assert all(step["survival"] == round(step["survival"], 2) for step in entry["curves"]["all"]["steps"])


@pytest.mark.parametrize(
    "family", ["number", *(pytest.param(each, marks=pytest.mark.slow) for each in FAMILIES if each != "number")]
)
def test_a_row_that_the_terms_pick_out_is_refused_before_any_exact_sum_of_labels(family):
    frame = study(family, 120).assign(a=np.resize([0, 1, 2, 3], 120))
    frame["b"] = frame["a"].mask(frame.index == 20, 1)
    with recorded() as messages, pytest.raises(BadInput, match="would give one row's value exactly"):
        fit(frame, keys_of(family) | {"use": ["a", "b"]})
    assert messages.tagged("noisy regression step")
    assert not messages.tagged("regression step") and not messages.tagged("regression errors")


def test_a_huge_group_adds_no_more_to_a_regressions_noisy_sums_than_an_average_one():
    frame = study("number", 400).assign(family=np.maximum(np.arange(400) - 200, 0), site=np.repeat(["a", "b"], 200))
    with recorded() as messages:
        fit(frame, keys_of("number") | {"use": "dose", "group": "family", "site-effects": "fixed", "perturb": False})
    steps, (level,) = messages.tagged("noisy regression step"), messages.tagged("level of a regression")
    assert len(steps) == 4 and max(each.terms[0][1].max() for each in steps) < 16
    assert level.terms[0][0] == pytest.approx(400 / 201, abs=0.02) and 198 < level.terms[1][0] <= 200
