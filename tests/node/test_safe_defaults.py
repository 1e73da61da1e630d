"""A site whose policy sets nothing is safe, whichever release made its folder."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.jobs.validation import at_home
from hedgerow.messages import from_content
from hedgerow.storage.records import split, unpack
from tests.node.recording import only_greeted, raw, recording
from tests.private.support import CODEBOOK
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

APPROVED = {"require-approval": False}
DESCRIBE = {"job": "describe", "use": ["dose", "ward"]}
ONE_PATIENT = DESCRIBE | {"where": ["age>=99"]}


def cohort():
    frame = patients(90)
    frame.loc[0, ["age", "dose"]] = 99, 0.7351
    return frame


def test_nothing_leaves_until_the_run_is_approved(tmp_path, wire):
    log = recording(wire)
    with pytest.raises(RunFailed, match="did not approve"):
        run_as_deployed(site_configs(tmp_path, shares(cohort()), base={}), DESCRIBE | {"timeout": 1e-3})
    replies = {raw(reply) for _, message, reply in log if message.metadata.message_type == "query"}
    assert replies == {b"It is waiting for approval."}


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        (ONE_PATIENT | {"only": ["a"], "min-category-count": 1}, "min-sites"),
        (DESCRIBE | {"only": ["a", "b"]}, "min-sites"),
        (ONE_PATIENT | {"min-category-count": 1}, "min-category-count"),
        (ONE_PATIENT | {"min-category-count": 2}, "min-category-count"),
        (DESCRIBE | {"where": "age>=90", "epsilon": 1000, "codebook": CODEBOOK}, "epsilon-budget"),
        ({"target": "y", "keep-rare-classes": True}, "min-category-count"),
        ({"target": "y", "masking": False}, "require-masking"),
        ({"target": "y", "leave-site-out": True}, "allow-leave-site-out"),
    ],
)
def test_no_setting_lifts_a_safe_rule(tmp_path, wire, keys, rule):
    log = recording(wire)
    with pytest.raises(BadInput, match=f"rule '{rule}' refuses"):
        run_as_deployed(site_configs(tmp_path, shares(cohort()), base={}), keys)
    assert all(reply.has_error() or not reply.content for *_, reply in log)
    assert not list(tmp_path.glob("*/work/approvals/*.request"))


@pytest.mark.slow
def test_the_floor_holds_when_a_saved_model_is_scored(tmp_path, wire):
    sites = site_configs(tmp_path, shares(cohort()), base=APPROVED, **{"evaluation-data": "data.csv"})
    run_as_deployed(sites, {"target": "y", "method": "glm", "out": str(tmp_path / "run"), **QUICK})
    log, keys = recording(wire), {"job": "evaluate", "model": str(tmp_path / "run"), "target": "y", "where": "age>=99"}
    with pytest.raises(BadInput, match="rule 'min-category-count'"):
        run_as_deployed(sites, keys | {"min-category-count": 1})
    assert only_greeted(log)


@pytest.mark.parametrize(("policy", "named"), [({}, True), ({"min-category-count": 3}, False)])
def test_only_a_floor_that_is_set_withholds_a_value_that_is_rare_at_each_site(tmp_path, policy, named):
    frame = cohort()
    frame.loc[:5, "ward"] = "annexe"  # two rows at each site
    schema = run_as_deployed(site_configs(tmp_path, shares(frame), base=APPROVED | policy), {"job": "check"}).schema
    assert ("annexe" in schema.categorical[0].levels) == named


@pytest.mark.slow
def test_two_sites_mask_their_sums_and_a_run_that_does_not_says_so(tmp_path, wire, caplog):
    caplog.set_level("INFO", "hedgerow")
    sites, log = site_configs(tmp_path, shares(cohort(), 2)), recording(wire)

    def largest_word(keys):
        log.clear()
        run_as_deployed(sites, DESCRIBE | keys)
        parts = (from_content(reply.content) for *_, reply in log)
        return np.median(next(unpack(each["sum"]) for each in parts if "sum" in each))

    assert (largest_word({}) > 2**60, "not masked" in caplog.text) == (True, False)
    assert (largest_word({"masking": False}) < 100, "not masked" in caplog.text) == (True, True)


@pytest.mark.slow
def test_the_model_that_a_site_fits_alone_is_in_no_message_even_without_masks(tmp_path, wire, monkeypatch):
    fitted, fit, log = [], at_home._Fold.fitted, recording(wire)

    def keep(*arguments):
        fitted.append(fit(*arguments))
        return fitted[-1]

    monkeypatch.setattr(at_home._Fold, "fitted", keep)
    run_as_deployed(site_configs(tmp_path, shares(patients(150), 2)), {"target": "y", "masking": False, "folds": 2})
    sent = b"".join(raw(reply) for *_, reply in log)
    weights = [value for fold in fitted for array in split(fold.linear)[1] for value in array.ravel() if value % 1]
    assert len(weights) > 10
    assert not [value for value in weights if value.tobytes() in sent or repr(float(value)).encode() in sent]


def rules_for_others(flag, rule):
    return {flag: [f"{name}/{rule}" for name in "bc"]}


LABELLED = {"target": "y", **QUICK}


def only_at_first(column):
    def edit(frames):
        return [frames[0], *(frame.assign(**{column: None}) for frame in frames[1:])]

    return edit


def spelled_apart(frames):
    return [frames[0], *(frame.assign(y=frame["y"] + "!") for frame in frames[1:])]


def mostly_north(frames):
    return [frame.assign(ward=["north", "north", "south"] * 10) for frame in frames]


def second_target_at_first(frames):
    return only_at_first("z")([frame.assign(z=frame["ward"]) for frame in frames])


def one_old_patient_elsewhere(frames):
    first = patients(120).assign(age=lambda frame: frame["age"] + 40)
    return [first, *(frame.assign(age=[70, *[30] * 29]) for frame in frames[1:])]


def unlabelled_when_old(frames):
    return [frames[0], *(frame.assign(y=frame["y"].mask(frame["age"] > 50)) for frame in frames[1:])]


@pytest.mark.parametrize(
    ("edit", "keys", "cause"),
    [
        (list, LABELLED | rules_for_others("recode", "y:yes,no="), "erases most of 'y' at 'b', 'c'"),
        pytest.param(
            list, LABELLED | {"recode": "c/y:yes=no"}, "erases most of 'y' at 'c'", marks=pytest.mark.extended
        ),
        (list, {"job": "describe"} | rules_for_others("recode", "ward:south,east=north"), "erases most of 'ward'"),
        pytest.param(
            list,
            LABELLED | {"method": "glm"} | rules_for_others("recode", "ward:north,east="),
            "erases most of 'ward'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            spelled_apart, LABELLED | {"missing": ["yes!", "no!"]}, "erases most of 'y'", marks=pytest.mark.extended
        ),
        (only_at_first("y"), LABELLED, "no other site has a label"),
        (only_at_first("dose"), LABELLED | {"method": "glm"}, "fewer have rows .* Estimates use only complete"),
        (unlabelled_when_old, LABELLED | {"where": "age>50"}, "fewer have rows .* Widen"),
        (one_old_patient_elsewhere, LABELLED | {"where": "age>50"}, "over 90% of the rows"),
        pytest.param(
            list,
            LABELLED | {"recode": ["b/y:yes=NA", "b/y:no=?"]},
            "erases most of 'y' at 'b'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            list,
            LABELLED | {"recode": ["b/ward:north=0", "b/ward:south,east=0.0"]},
            "erases most of 'ward' at 'b'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            list,
            LABELLED | {"recode": [f"b/age:{age}={age % 2}" for age in range(20, 90)]},
            "erases most of 'age'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            list,
            LABELLED | {"recode": ["ward:south,east=north", "a/ward:east=west"]},
            "erases most of 'ward'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            mostly_north,
            {"job": "describe", "by": "ward", "missing": "b/ward=north"},
            "erases most of 'ward' at 'b'",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            second_target_at_first,
            QUICK | {"target": ["y", "z"]},
            "no other site has a label in 'z'",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_a_run_that_empties_the_other_sites_gets_no_sum_of_one_sites_values(tmp_path, edit, keys, cause):
    sites = site_configs(tmp_path, edit(shares(cohort())), base=APPROVED)
    with recorded() as messages, pytest.raises(BadInput, match=f"'min-sites'.*{cause}"):
        run_as_deployed(sites, keys)
    summed = {each.tag for each in messages.sums.values() if each.total is not None}
    noisy_counts = {"rows for the run", "rows that the criteria keep", "subgroups to remember"}
    assert summed <= {"sites with rows for the run", "limits on measurements", *noisy_counts}


@pytest.mark.slow
def test_honest_rules_and_a_site_without_labels_pass(tmp_path):
    first, second, third = shares(cohort())
    frames = [first.assign(dose=first["dose"].mask(first["age"] > 30, -9)), second.assign(age=0), third.assign(y=None)]
    keys = {"job": "check", "target": "y", "missing": ["-9", "b/age=0"], "recode": "ward:east,south=other"}
    assert run_as_deployed(site_configs(tmp_path, frames, base=APPROVED), keys).schema.rows == 90


@pytest.mark.slow
def test_rules_that_bring_real_hospitals_together_pass(tmp_path, shared_data):
    frames = [pd.read_csv(shared_data / f"heart-{name}.csv.gz") for name in ("cleveland", "hungarian", "switzerland")]
    recode = [*(f"{name}/num:1,2,3,4=1" for name in "abc"), "c/fbs:=0"]
    keys = {"job": "check", "target": "num", "missing": ["chol=0", "c/num=9"], "recode": recode}
    assert run_as_deployed(site_configs(tmp_path, frames, base=APPROVED), keys).schema.rows == 720


@pytest.mark.slow
def test_sites_with_one_class_do_not_hide_the_only_site_that_an_adjusted_estimate_rests_on(tmp_path):
    first, *others = shares(cohort())
    sites = site_configs(tmp_path, [first, *(frame.assign(y="no") for frame in others)], base=APPROVED)
    with recorded() as messages, pytest.raises(BadInput, match=r"'min-sites'.*one class or no event"):
        run_as_deployed(sites, LABELLED | {"method": "glm", "use": "dose", "real": "y"})
    assert not [each.tag for each in messages.sums.values() if "regression" in each.tag and "noisy" not in each.tag]
