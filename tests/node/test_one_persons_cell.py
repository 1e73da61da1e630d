"""One known person has a cell like nobody else's. No message without noise may say whether he meets a criterion.

Nor may a rule find out whether he is there. Each test makes a run twice, and changes only that.
"""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import introduce
from hedgerow.settings import Settings
from tests.node.test_memory import PICKS_OUT, Network, clinics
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


def answers(frame, keys, run=lambda frame, keys: run_job([frame], keys)):
    """The yes-or-no totals, the exact counts of rows, and any refusal."""
    seen, anywhere, refusal = {}, Site.anywhere, ""

    def overheard(site, tag, flags):
        seen[tag] = (found := anywhere(site, tag, flags)).tolist()
        return found

    with pytest.MonkeyPatch.context() as patch, recorded() as messages:
        patch.setattr(Site, "anywhere", overheard)
        try:
            run(frame, keys)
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


@pytest.mark.parametrize(
    ("cells", "keys", "cause"),
    [
        ({"unit": "lost"}, CHECK | {"target": "unit", "outcome": "number"}, "leaves out too"),
        pytest.param({"chol": 1500}, GLM | {"use": "chol"}, "extreme value", marks=pytest.mark.slow),
        pytest.param(
            {"chol": 9999}, {"job": "describe", "use": "chol", "where": "sick=yes"}, "a code", marks=pytest.mark.slow
        ),
    ],
    ids=["label", "far value", "code"],
)
def test_no_refusal_says_whether_the_only_person_with_a_faulty_cell_is_kept(tmp_path, cells, keys, cause):
    seen = []
    for is_sick in (True, False):
        (home := tmp_path / str(is_sick)).mkdir()
        frame = ward(is_sick, **cells)
        flags, _, refusal = answers(Network(home, [frame[:90], frame[90:]]), keys, lambda own, keys: own.run(**keys))
        seen.append((flags, refusal))
    assert seen[0] == seen[1] and cause in seen[0][1]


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


def with_and_without_her(folder, keys):
    """What two networks say of a run. In the first, one woman has a cholesterol of 301."""
    found = []
    for chol in (301, 300):
        (home := folder / str(chol)).mkdir()
        frames = [frame.assign(stage=np.resize([1, 2, 3], len(frame))) for frame in clinics(2)]
        frames[0].loc[0, ["chol", "stage"]] = chol, 4 if chol == 301 else 3
        flags, _, refusal = answers(Network(home, frames), keys, lambda network, keys: network.run(**keys))
        found.append((flags, refusal))
    return found


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"recode": "chol:301=high"}, "a value of another kind"),
        pytest.param({"job": "check", "target": "y", "recode": "chol:301=-1"}, PICKS_OUT, marks=pytest.mark.slow),
        pytest.param({"job": "check", "target": "y", "recode": "stage:4=3"}, "", marks=pytest.mark.extended),
        pytest.param({"job": "check", "target": "y", "missing": "chol=301"}, "", marks=pytest.mark.slow),
        pytest.param({"missing": "chol=301"}, PICKS_OUT, marks=pytest.mark.slow),
        pytest.param({"missing": "301"}, PICKS_OUT, marks=pytest.mark.extended),
        pytest.param({"where": "chol!=301"}, PICKS_OUT, marks=pytest.mark.extended),
        pytest.param({"recode": "chol:301=-1", "target": "chol", "event": "y"}, PICKS_OUT, marks=pytest.mark.extended),
    ],
    ids=str,
)
def test_a_rule_does_not_find_out_whether_anyone_holds_a_value(tmp_path, keys, cause):
    held, not_held = with_and_without_her(tmp_path, keys)
    assert held == not_held
    assert cause in held[1] and bool(held[1]) == bool(cause)


def test_a_columns_kind_does_not_say_which_site_holds_a_rules_value():
    settings = Settings(recode=["stage:4=late"])
    tables = [load_table(pd.DataFrame({"stage": [1, 2, last]}), settings) for last in (3, 4)]
    assert [introduce(table, {}).kinds for table in tables] == [{"stage": "text"}] * 2


@pytest.mark.extended
def test_a_deployed_run_warns_of_a_rule_that_matches_few_cells_or_none(tmp_path):
    rules = ["sex:femal=f", "y:yes=sick"]
    warnings = Network(tmp_path).run(job="check", target="y", recode=rules).findings.warnings
    assert [each.partition(" matches few")[0] for each in warnings if "--recode" in each] == ["--recode 'sex:femal=f'"]


@pytest.mark.parametrize("died", [1, None])
def test_the_curves_do_not_say_whether_the_only_person_without_a_follow_up_is_kept(died):
    seen = []
    for is_sick in (True, False):
        frame = ward(is_sick)[["smokes", "sick"]].assign(days=np.resize([9.0, 20, 35, 50, 70], 180), died=1.0)
        frame.loc[0, ["days", "died"]] = np.nan, died or np.nan
        keys = {"job": "describe", "target": "days", "event": "died", "use": "smokes", "where": "sick=yes"}
        result = run_job([frame], keys)
        curve = result.metrics["survival"]["days"]["curves"]["all"]
        seen.append((result.cohort.everyone.rows - curve["rows"], result.metrics["warnings"]))
    assert seen[0] == seen[1]


@pytest.mark.slow
def test_the_stop_for_a_criterion_gives_advice_that_a_site_can_follow(tmp_path):
    verdict = Network(tmp_path).verdict(where=["age!=50", "sex=f"])
    assert PICKS_OUT in verdict and "out of their files" in verdict and "site.toml" not in verdict


@pytest.mark.extended
@pytest.mark.parametrize("keys", [CHECK | {"where": ["sick=yes", "chol<=201", "smokes=1"]}, GLM], ids=["steps", "glm"])
def test_deployed_sites_count_exactly_only_the_rows_that_they_remember(tmp_path, keys):
    """The rows that a middle criterion leaves out, or incomplete ones, could differ by one person between two runs."""
    frame = ward(True).drop(columns="unit")
    frame.loc[np.arange(180) % 5 == 0, "drug"] = None
    network = Network(tmp_path, [frame[:90], frame[90:]])
    _, exact, refusal = answers(network, keys, lambda own, keys: own.run(**keys))
    assert not refusal and {"rows that meet the criteria", "incomplete rows"}.isdisjoint(exact)
