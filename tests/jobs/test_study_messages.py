"""The privacy page's section on studies, held against the recorded messages."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.study.cohort import cell_errors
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
def test_a_partner_sees_the_follow_up_of_a_lone_row_and_the_files_do_not(arm):
    frame = pd.DataFrame(
        {"y": np.random.default_rng(0).exponential(30, 61).round(1), "died": 1, "arm": ["a", "a", "b"] * 20 + [arm]}
    )
    with recorded() as messages:
        entry = described(shares(frame, 2), by="arm", **KEYS["survival"]).metrics["survival"]["y"]
    ((_, by_arm),) = messages.totals("follow-up by subgroup")
    assert by_arm.rows.counts.sum(axis=(1, 2)).tolist() == [40, 20, bool(arm), not arm]
    assert {name: curve["rows"] for name, curve in entry["curves"].items()} == {"all": 60, "a": 40, "b": 20}
    assert all(step["survival"] == round(step["survival"], 2) for step in entry["curves"]["all"]["steps"])


@pytest.mark.parametrize("kind", ["spread", "tied", "tied at one site"])
def test_exact_counts_of_the_subgroups_leave_rows_of_each_at_another_site_in_every_stretch(kind):
    random = np.random.default_rng(0)
    values = random.integers(0, 200, 640) if kind == "spread" else np.arange(640) // 80
    frame = pd.DataFrame({"value": values, "arm": np.resize(["a", "b"], 640)})
    homes = (np.arange(640) // 2 % 2) * ((kind != "tied at one site") | (frame["arm"] == "a") | (values == 7))
    with recorded() as messages:
        cohort = described([frame[homes == home] for home in (0, 1)], by="arm").cohort
    for reader in (0, 1):
        sums = messages.tagged("rows beside the quartiles")
        others = [np.concatenate([each.terms[1 - reader][line] for each in sums]) for line in (1, 2)]
        assert all((np.diff(np.sort(own), prepend=0) >= 3).all() for own in others)
    errors = cell_errors(frame, "arm", cohort.cells, cohort.quantile_errors)
    assert errors["hidden"] == 0 and errors["of_stated"] <= 1
    if kind == "tied":
        assert errors["quartiles"] <= 0.501 and cohort.quantile_errors == {"value": 0}


@pytest.mark.parametrize(
    "family", ["number", *(pytest.param(each, marks=pytest.mark.slow) for each in FAMILIES if each != "number")]
)
def test_a_row_that_the_terms_pick_out_is_refused_before_any_exact_sum_of_labels(family):
    frame = study(family, 120).assign(a=np.resize([0, 1], 120))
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
    assert len(steps) == 5 and max(each.terms[0][1].max() for each in steps) < 16
    assert level.terms[0][0] == pytest.approx(400 / 201, abs=0.02) and level.terms[1][0] == 200


def test_a_subgroup_is_counted_near_its_quartiles_and_has_no_histogram():
    random = np.random.default_rng(0)
    died = np.arange(1000) % 5 == 0
    frame = pd.DataFrame({"value": random.normal(died, 1).round(3), "died": died, "ward": ["a"] * 999 + ["b"]})
    with recorded() as messages:
        cohort = described(shares(frame, 2), by="died").cohort
    counted = np.concatenate(
        [sum(own[2] for own in each.terms.values()) for each in messages.tagged("rows up to some values")]
    )
    rows_off = np.abs(counted[:, None] - [0, 50, 100, 150, 200]).min(axis=1)
    assert len(counted) <= 23 and np.count_nonzero(rows_off > 10) <= 4
    errors = cell_errors(frame, "died", cohort.cells, cohort.quantile_errors)
    assert errors["of_stated"] <= 1 and errors["quartiles_in_deviations"] < 0.1
