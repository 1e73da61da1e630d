"""One known person has a cell like nobody else's. No message without noise may say whether he meets a criterion.

Each test makes a run twice, and changes only whether he is kept.
"""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from tests.support import QUICK

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y", "ignore": "sick", "where": "sick=yes"}
GLM = CHECK | QUICK | {"job": "train", "method": "glm"}


def ward(is_sick, **cells):
    """He is the first of 180. The second is sick if he is not, since the number of the sick is no secret."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"chol": rng.integers(150, 300, 180), "smokes": rng.integers(2, size=180), "unit": 1})
    frame = frame.assign(drug=np.resize(list("aabbc"), 180), y=rng.choice(["no", "yes"], 180)).astype(object)
    frame["sick"] = np.resize(["yes", "yes", "yes", "no"], 180)
    frame.loc[:1, "sick"] = ["yes", "no"] if is_sick else ["no", "yes"]
    for name, value in cells.items():
        frame.loc[0, name] = value
    return frame.infer_objects()


def answers(frame, keys):
    """The yes-or-no totals, the exact counts of rows, and any refusal."""
    seen, anywhere, refusal = {}, Site.anywhere, ""

    def overheard(site, tag, flags):
        seen[tag] = (found := anywhere(site, tag, flags)).tolist()
        return found

    with pytest.MonkeyPatch.context() as patch, recorded() as messages:
        patch.setattr(Site, "anywhere", overheard)
        try:
            run_job([frame], keys)
        except BadInput as error:
            refusal = error.public
    exact = {each.tag: each.total for each in messages.sums.values() if each.release.exact}
    return seen, exact, refusal


@pytest.mark.parametrize(
    ("cells", "tag"),
    [
        ({"chol": -5, "smokes": 0.5, "unit": 2}, "kinds of number"),
        ({"drug": "a drug with a very long name, which only he takes"}, "unnamed values"),
        ({"chol": "about 200"}, ""),
    ],
    ids=["numbers", "category", "slip"],
)
def test_no_yes_or_no_total_says_whether_the_only_person_with_a_value_is_kept(cells, tag):
    (kept, _, refusal), (left_out, _, other) = (answers(ward(is_sick, **cells), CHECK) for is_sick in (True, False))
    assert (kept, refusal) == (left_out, other)
    usual, _, no_refusal = answers(ward(True), CHECK)
    assert kept[tag] != usual[tag] if tag else refusal != no_refusal


def test_a_criterion_on_the_column_itself_still_leaves_his_value_out():
    keys = CHECK | {"where": ["chol>0", "sick=yes"]}
    assert answers(ward(False, chol=-5), keys)[0] == answers(ward(False), keys)[0]


def test_a_value_that_many_who_are_left_out_hold_is_no_rare_term():
    frame = ward(True)
    frame.loc[frame["sick"] == "no", "drug"] = "none"
    assert not answers(frame, CHECK)[0]["unnamed values"][0]


def test_the_counts_of_rows_and_labels_do_not_differ_by_the_only_person_without_a_label():
    for is_sick in (True, False):
        _, exact, _ = answers(ward(is_sick, y=None), CHECK)
        assert exact["table sizes"].rows == exact["table sizes"].labelled_rows[0]
        assert "rows that meet the criteria" not in exact


@pytest.mark.slow
def test_a_regression_does_not_say_whether_the_only_person_without_a_value_is_kept():
    seen = []
    for is_sick in (True, False):
        frame = ward(is_sick, chol=None)
        frame.loc[20:59, "smokes"] = None
        flags, exact, refusal = answers(frame.drop(columns="unit"), GLM)
        assert not refusal and {"rows that meet the criteria", "incomplete rows"}.isdisjoint(exact)
        seen.append(flags["missing cells"])
    assert seen[0] == seen[1]
    assert {"rows that meet the criteria", "incomplete rows"} <= answers(ward(True), GLM)[1].keys()
