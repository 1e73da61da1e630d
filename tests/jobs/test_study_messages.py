"""The privacy page's section on studies, held against the recorded messages."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack
from tests.jobs.cohorts import described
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


def test_a_curves_totals_hold_each_time_and_a_lone_rows_subgroup_as_the_page_admits():
    frame = pd.DataFrame({"y": np.arange(1, 41), "died": 1, "arm": ["a", "b"] * 19 + ["rare", "a"]})
    with recorded() as messages:
        described(shares(frame), by="arm", masking=True, **KEYS["survival"])
    ((everyone, by_arm),) = messages.totals("follow-up by subgroup")
    assert everyone.rows.counts[0, 1].max() == 1
    (lone,) = np.flatnonzero(by_arm.rows.counts[-2, 1])
    assert everyone.rows.counts[0, 1, : lone + 1].sum() == 39
