"""`--weight`, `--entry` and `--competing`: how their columns are read, and who refuses them."""

import pandas as pd
import pytest

from hedgerow.data.criteria import included
from hedgerow.data.table import load_table
from hedgerow.data.weights import check_weights, weights_of, with_a_row_for_each_case
from hedgerow.errors import BadInput
from hedgerow.jobs import job_for
from hedgerow.node.policy import columns_read_by
from hedgerow.outcomes.survival.reading import competing_rows, read_entries, read_follow_up
from hedgerow.settings import resolve

ROWS = {"time": [5, 6, 7, 8], "end": [0, 1, 2, 1], "start": [0, 1, 2, 3], "w": [2, 1, 3, 1], "age": [50, 60, 70, 80]}
FOLLOW_UP = {"target": "time", "event": "end", "competing": "2"}


def table_of(keys, **columns):
    return load_table(pd.DataFrame(ROWS | columns), resolve(FOLLOW_UP | keys))


def test_the_columns_are_no_features_and_a_policy_sees_them():
    table = table_of({"weight": "W", "entry": "start"})
    assert table.features == ["age"]
    assert {"w", "start"} <= set(columns_read_by(table, None))
    assert weights_of(table).tolist() == ROWS["w"]
    assert read_entries(table, "time").tolist() == ROWS["start"]


@pytest.mark.parametrize(("ends", "value"), [([0, 1, 2, 1], "2.0"), (["alive", "event", "Death", "event"], "death")])
def test_a_competing_event_ends_the_follow_up_without_the_event(ends, value):
    table = table_of({"competing": value}, end=ends)
    assert read_follow_up(table, "time", "end")[1].tolist() == [0, 1, 0, 1]
    assert competing_rows(table, "end").tolist() == [False, False, True, False]


def test_a_frequency_repeats_its_row():
    table = included(table_of({"weight": "w", "weights": "frequency", "where": "age>50"}, w=[2, 0, 3, 1]))
    cases = with_a_row_for_each_case(table)
    assert cases["age"].tolist() == [70, 70, 70, 80]
    assert len(cases.excluded[0]) == 2
    assert weights_of(cases) is None


@pytest.mark.parametrize(
    ("kind", "weight", "cause"),
    [
        ("sampling", 0, "0 or less"),
        ("sampling", None, "missing"),
        ("frequency", -1, "negative"),
        ("frequency", 1.5, "fractions"),
        ("frequency", 1e9, "counts over"),
    ],
)
def test_bad_weights_are_refused(kind, weight, cause):
    with pytest.raises(BadInput, match=cause):
        check_weights(table_of({"weight": "w", "weights": kind}, w=[1, 1, 1, weight]))


@pytest.mark.parametrize(("start", "cause"), [(None, "missing"), (-1, "negative"), (8, "never at risk")])
def test_bad_entries_are_refused(start, cause):
    with pytest.raises(BadInput, match=cause):
        read_entries(table_of({"entry": "start"}, start=[0, 0, 0, start]), "time")


@pytest.mark.parametrize(
    ("job", "keys", "cause"),
    [
        ("train", {"target": "y", "weight": "w"}, "rvfl.*no allowance for --weight"),
        ("train", FOLLOW_UP | {"method": "glm", "coefficients": False}, "only predicts.*--competing"),
        ("evaluate", {"target": "y", "weight": "w"}, "evaluate makes no allowance for --weight"),
        ("describe", {"weight": "w", "epsilon": 1, "codebook": "{}"}, "privacy does not cover 'weight'"),
        ("describe", {"entry": "start"}, "--entry needs one follow-up"),
        ("describe", {"weights": "frequency"}, "Name it with --weight"),
        ("describe", {"weight": "w", "by": "W"}, "another role"),
    ],
)
def test_a_run_that_cannot_allow_for_them_says_so(job, keys, cause):
    with pytest.raises(BadInput, match=cause):
        job_for(job, resolve(keys))
