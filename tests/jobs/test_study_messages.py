"""The privacy page's section on studies, held against the recorded messages."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks.disclosure.wire import recorded
from benchmarks.study.regression import federated
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.messages import from_content
from hedgerow.numerics.sums import narrowed, symmetric
from hedgerow.storage.records import unpack
from tests.jobs.cohorts import described, figures, visits
from tests.models.studies import keys_of, study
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


def test_the_totals_hold_the_small_cells_that_the_table_suppresses_as_the_page_admits():
    frame = visits(120)[["arm"]].assign(ward=np.resize(["North", "South"], 120))
    frame.loc[:4, "ward"], frame.loc[:4, "arm"] = "West", ["Active", *["Placebo"] * 4]
    with recorded() as messages:
        cells = described(shares(frame), by="arm", masking=True).cohort.cells
    assert figures(cells)["Active", "ward", "West", "count"] is None
    (totals,) = messages.totals("counts by subgroup")
    by_arm = totals["ward"][1].rows
    assert sorted(by_arm[(by_arm > 0) & (by_arm < 5)]) == [1, 4]


def test_a_curves_totals_hold_each_time_and_a_lone_rows_subgroup_as_the_page_admits():
    frame = pd.DataFrame({"y": np.arange(1, 41), "died": 1, "arm": ["a", "b"] * 19 + ["rare", "a"]})
    with recorded() as messages:
        described(shares(frame), by="arm", masking=True, **KEYS["survival"])
    ((everyone, by_arm),) = messages.totals("follow-up by subgroup")
    assert everyone.rows.counts[0, 1].max() == 1
    (lone,) = np.flatnonzero(by_arm.rows.counts[-2, 1])
    assert everyone.rows.counts[0, 1, : lone + 1].sum() == 39


def test_a_regression_gives_away_a_small_cell_of_two_columns_as_the_page_admits():
    """Twelve rows of a level, of which one has the event and one is flagged. One further row is incomplete."""
    frame = study("classes", 120).assign(rare=0, flag=np.resize([0, 1.0], 120))
    frame.loc[20:31, ["rare", "y", "flag"]] = 1, 0, 0
    frame.loc[20, "y"], frame.loc[21, "flag"], frame.loc[50, "age"] = 1, 1, np.nan
    frame[["rare", "flag"]] = frame[["rare", "flag"]].astype(int).replace({0: "a", 1: "b"})
    keys = keys_of("classes") | {"site-column": None}
    with recorded() as messages:
        metrics = federated(frame, keys | {"use": ["rare", "flag", "age"]})
    ((_, labelled, complete, *_),) = messages.totals("complete rows")
    assert labelled == complete == 0 and metrics["complete_rows"]["dropped"] is None
    hessian = symmetric(narrowed(messages.totals("regression step")[0][0])[0].likelihood.triangle)
    assert hessian[1, 2] / hessian[0, 0] * complete == pytest.approx(1)
    terms = federated(frame, keys | {"use": "rare"})["coefficients"]["y"]["terms"]
    risk = expit(terms[0]["estimate"] + terms[1]["estimate"])
    assert 1 / (terms[1]["std_error"] ** 2 - terms[0]["std_error"] ** 2) / (1 - risk) == pytest.approx(1, rel=1e-3)


def test_an_exact_mean_and_a_curve_give_a_suppressed_count_as_the_page_admits():
    frame = table("survival", 120).assign(age=np.arange(120.0) ** 2 % 61)
    frame.loc[0, "age"], frame.loc[1, "y"] = np.nan, np.nan
    result = described([frame], **KEYS["survival"])
    cells = figures(result.cohort.cells)
    totals = {missing: cells["all", "age", "", "mean"] * (120 - missing) for missing in (1, 2)}
    assert cells["all", "age", "", "missing"] is None
    assert [missing for missing, total in totals.items() if abs(total - round(total)) < 1e-6] == [1]
    assert result.cohort.everyone.rows - result.metrics["survival"]["y"]["curves"]["all"]["rows"] == 1
