"""Deployed sites remember their runs, and stop one that would single out a few people beside earlier ones."""

import sqlite3
import stat
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error, Message

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.federation.pending import answer, pending_text
from hedgerow.jobs import JOBS
from hedgerow.jobs.preparing import include_rows, plan_of
from hedgerow.messages import from_content
from hedgerow.node import memory
from hedgerow.node.approvals import Approvals
from hedgerow.storage.records import unpack
from tests.support import QUICK, UNASKED, site_configs

pytestmark = pytest.mark.privacy

GUARDED = UNASKED | {"allow-singling-out": False}
SINGLES_OUT = "would single out a few people"
PICKS_OUT = "picks out a few people"


def clinic(seed, rows=80):
    """Ages are odd and cholesterols even, so that a test can give one person a value that nobody else has."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(10, 45, rows) * 2 + 1,
            "chol": rng.integers(75, 200, rows) * 2,
            "pulse": rng.integers(50, 120, rows),
            "sex": rng.choice(["f", "m"], rows),
            "y": rng.choice(["no", "yes"], rows),
        }
    )


def clinics(sites=3):
    frames = [clinic(seed) for seed in range(sites)]
    frames[0].loc[0, ["age", "chol", "pulse", "sex"]] = 50, 301, 173, "f"
    frames[0].loc[75:, ["age", "pulse", "sex"]] = 21, 173, "m"  # her pulse picks her out only beside another criterion
    return frames


def with_a_common_age():
    """Enough people are 21, even without the first site's, for a rule to name that age."""
    frames = clinics()
    frames[1].loc[75:, "age"] = 21
    return frames


def with_a_code():
    """One cholesterol is 999, which a first run may declare missing."""
    frames = clinics()
    frames[0].loc[0, "chol"] = 999
    return frames


class Network:
    """Sites that guard against differences, and otherwise allow any run."""

    def __init__(self, folder, frames=None, policies=None, base=GUARDED, **extra):
        self.frames = frames or clinics()
        self.configs = site_configs(folder, self.frames, policies, base, **extra)
        self.folders = [path.parent for path in self.configs]

    def run(self, sites=None, **keys):
        return run_as_deployed(self.configs[:sites], {"job": "describe"} | keys)

    def verdict(self, sites=None, **keys):
        """Take a `describe` as far as its first statistic, and give `passed` or the refusal."""

        def compare_only(site, inputs):
            table = JOBS["describe"].roles(inputs.table)
            include_rows(site, inputs, table, plan_of(site, inputs, table))
            site.gather(Release("that it has come so far", "status"), True)
            raise BadInput("passed")

        with pytest.MonkeyPatch.context() as patch, recorded() as self.messages, pytest.raises(BadInput) as ending:
            patch.setitem(JOBS, "describe", replace(JOBS["describe"], work=compare_only))
            self.run(sites, **keys)
        return str(ending.value)

    def rewrite(self, frame, site=0):
        frame.to_csv(self.folders[site] / "data.csv", index=False)

    def approve(self, folders=None):
        for folder in folders or self.folders:
            list(answer(folder, None, approved=True))


@pytest.mark.parametrize(
    "runs",
    [
        [{"where": "chol<=301"}, {"where": "chol<301"}],
        [{"missing": "age=21"}, {"missing": ["age=21", "age=50"]}],
        [{"recode": "sex:m=male"}, {"recode": "age:50=21"}],
        [{}, {"where": "age<50"}, {"where": "age>50"}],
        [{"where": "age<30"}, {"where": ["age>30", "age<50"]}, {"where": "age>50"}, {}],
        [{"by": "sex"}, {"where": ["sex=f", "pulse<173"]}],
        [{}, {"where": ["sex=f", "pulse<173"], "use": "age"}],
        [{"where": ["sex!=m", "pulse<173"]}, {}],
        [{"where": "pulse<173"}, {"where": "sex=f"}],
    ],
    ids=[
        "criterion",
        "missing",
        "recode",
        "three runs",
        "four runs",
        "subgroup",
        "level",
        "level first",
        "level apart",
    ],
)
@pytest.mark.extended
def test_the_run_that_completes_a_difference_of_one_person_is_stopped(tmp_path, runs):
    network = Network(tmp_path, with_a_common_age())
    *earlier, last = (network.verdict(**keys) for keys in runs)
    assert set(earlier) == {"passed"} and SINGLES_OUT in last


@pytest.mark.extended
def test_a_limit_sets_a_level_apart_only_among_a_few_values(tmp_path):
    frames = [frame.assign(stage=np.resize([1, 2, 3], 80)) for frame in clinics()]
    for frame in frames:
        frame.loc[:9, ["age", "stage"]] = 15, 1
    frames[0].loc[0, "stage"] = 3  # the only child with a late stage
    network = Network(tmp_path, frames)
    assert network.verdict() == "passed"
    assert SINGLES_OUT in network.verdict(where=["stage>2", "age>=18"], use="pulse")
    assert network.verdict(where=["chol>250", "age>=18"], use="pulse") == "passed"


@pytest.mark.extended
def test_a_large_difference_does_not_hide_a_small_one_within_a_subgroup_or_a_column(tmp_path):
    frames = clinics()
    for frame in frames[1:]:
        frame.loc[:11, ["chol", "sex", "pulse"]] = 301, "m", np.nan
    network = Network(tmp_path, frames)
    assert network.verdict(by="sex") == "passed"
    assert SINGLES_OUT in network.verdict(where="chol!=301", use="age", by="sex")
    assert SINGLES_OUT in network.verdict(where="chol!=301", use="pulse")
    assert network.verdict(where="chol!=301", use="age") == "passed"


@pytest.mark.slow
def test_people_are_counted_over_all_the_sites_and_by_their_groups(tmp_path):
    frames = [clinic(seed).assign(visitor=np.arange(80) // 2 + 100 * seed) for seed in range(4)]
    for frame in frames:
        frame.loc[:7, "age"] = 16
    frames[0].loc[10:17, "chol"] = 301
    network, keys = Network(tmp_path, frames), {"group": "visitor"}
    assert network.verdict(**keys) == network.verdict(where="age>=18", **keys) == "passed"  # four at each site
    assert SINGLES_OUT in network.verdict(where="chol!=301", ignore="visitor")  # eight rows of four people


@pytest.mark.parametrize(
    ("edit", "is_stopped"),
    [
        (lambda frame: frame[::-1].assign(note=1).drop(columns="sex"), False),
        (lambda frame: pd.concat([clinic(9, rows=30), frame]), False),
        (lambda frame: frame[1:][::-1].assign(pulse=frame["pulse"] / 60), True),
        (lambda frame: frame.assign(age=frame["age"].mask(frame.index < 4, 99))[::-1], True),
    ],
    ids=["sorted", "many added", "one deleted", "four edited"],
)
@pytest.mark.extended
def test_an_edited_file_counts_by_the_people_who_changed(tmp_path, edit, is_stopped):
    network = Network(tmp_path)
    assert network.verdict(use="age") == "passed"
    network.rewrite(edit(network.frames[0]))
    assert (SINGLES_OUT in network.verdict(use="age")) == is_stopped


@pytest.mark.parametrize("consents", [False, True])
@pytest.mark.extended
def test_a_site_is_left_out_of_the_same_totals_only_if_it_has_consented(tmp_path, consents):
    network = Network(tmp_path, clinics(4), {3: {"allow-going-on-without": consents}})
    assert network.verdict() == network.verdict(sites=3, where="age>60") == "passed"
    assert ("would give away the sums of site 'd'" in network.verdict(sites=3)) != consents


@pytest.mark.extended
def test_a_tiny_site_cannot_be_added_to_the_same_totals(tmp_path):
    network = Network(tmp_path, [*clinics(), clinic(3, rows=2)])
    assert network.verdict(sites=3) == "passed" and SINGLES_OUT in network.verdict()


@pytest.mark.slow
def test_a_stop_tells_neither_the_site_nor_the_number_and_sends_no_statistic(tmp_path):
    network = Network(tmp_path, with_a_code())
    network.verdict()
    with recorded() as messages, pytest.raises(BadInput, match=r"^Set beside run \S+, this run would single out a few"):
        network.run(missing="chol=999")
    assert not any(each.release.kind == "moments" or each.tag == "histograms" for each in messages.exchanges)
    assert len({Approvals(folder / "work").pending()[0].risk for folder in network.folders}) == 1
    (are_spread,) = messages.totals("people between the runs, the result")
    assert not are_spread.any()


@pytest.mark.slow
def test_every_site_must_approve_the_risk_which_then_holds_for_that_run_alone(tmp_path):
    frames, risky = clinics(), {"where": "chol<400"}
    frames[0].loc[0, "chol"], frames[1].loc[0, "age"] = 401, 19
    network = Network(tmp_path, frames, policies={2: {"allow-singling-out": True}})
    assert network.verdict() == "passed" and SINGLES_OUT in network.verdict(**risky)
    first, second, trusting = network.folders
    assert "RISK" in "".join(pending_text(first)) and "No run is waiting" in "".join(pending_text(trusting))
    with pytest.raises(BadInput, match="one run at a time"):
        list(answer(first, None, approved=True, standing=True))
    network.approve([first])
    assert "yet to approve" in network.verdict(**risky)
    assert not network.messages.totals("how the runs overlap")
    network.approve([second])
    assert network.verdict(**risky) == network.verdict(use="age", **risky) == network.verdict() == "passed"
    assert SINGLES_OUT in network.verdict(where="age>20")


@pytest.mark.extended
def test_after_a_few_stops_no_further_question_is_answered_until_a_person_has_looked(tmp_path):
    network = Network(tmp_path, with_a_code())
    network.verdict()
    assert all(SINGLES_OUT in network.verdict(missing="chol=999", seed=seed) for seed in range(3))
    assert "yet to approve" in network.verdict(missing="chol=9999")
    assert network.verdict() == "passed"
    for folder in network.folders:
        list(answer(folder, Approvals(folder / "work").pending()[0].id, approved=False))
    assert network.verdict(missing="chol=9999") == "passed"


@pytest.mark.extended
def test_two_runs_that_begin_at_once_see_each_other(tmp_path, monkeypatch):
    network, let_pass, verdicts = Network(tmp_path, with_a_code()), memory.SiteMemory.let_pass, []

    def after_another(*arguments, **keys):
        monkeypatch.setattr(memory.SiteMemory, "let_pass", let_pass)
        verdicts.append(network.verdict(missing="chol=999"))
        let_pass(*arguments, **keys)

    monkeypatch.setattr(memory.SiteMemory, "let_pass", after_another)
    assert network.verdict() == "passed" and SINGLES_OUT in verdicts[0]


@pytest.mark.extended
def test_the_sites_own_tables_are_withheld_where_one_sites_would_differ_by_a_person(tmp_path):
    frames = clinics()
    frames[1].loc[:19, "chol"] = frames[2].loc[:19, "chol"] = 301
    network = Network(tmp_path, frames)

    def sites_shown(name, **keys):
        network.run(use="pulse", out=str(tmp_path / name), **keys)
        path = tmp_path / name / "cohort-by-site.csv"
        return set(pd.read_csv(path)["site"]) if path.exists() else set()

    assert sites_shown("all") == {"a", "b", "c"}
    assert not sites_shown("fewer", where="chol!=301") and not sites_shown("again", where="chol!=301")


@pytest.mark.slow
@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_second_regression_with_one_value_missing_gives_that_row_away_unless_it_is_stopped(tmp_path, is_guarded):
    network = Network(tmp_path, base=GUARDED if is_guarded else UNASKED)
    keys = QUICK | {"job": "train", "method": "glm", "outcome": "number", "use": "chol", "site-effects": "none"}
    everyone = pd.concat(network.frames)["chol"]

    def sums(**more):
        """A regression's line passes through the means, so its published estimates give each target's sum."""
        found = network.run(target=["age", "pulse"], **keys, **more).metrics["coefficients"]
        estimates = [[term["estimate"] for term in found[name]["terms"]] for name in ("age", "pulse")]
        return np.array(estimates) @ [len(everyone) - len(more), everyone.sum() - 301 * len(more)]

    first = sums()
    if is_guarded:
        with pytest.raises(BadInput, match=PICKS_OUT):
            sums(missing="chol=301")
    else:
        assert first - sums(missing="chol=301") == pytest.approx([50, 173], abs=0.5)


@pytest.mark.extended
def test_a_model_is_compared_by_its_labels_with_any_run_and_a_check_with_nothing(tmp_path):
    frames, keys = with_a_code(), QUICK | {"target": "y", "method": "glm", "coefficients": False}
    frames[0].loc[0, "y"] = "unknown"
    network = Network(tmp_path, frames)
    network.run(job="check", missing="y=unknown", **keys)
    assert network.verdict(recode="y:unknown=no") == "passed"
    with pytest.raises(BadInput, match=SINGLES_OUT):  # the classes' exact sizes would give her label
        network.run(job="train", missing="y=unknown", **keys)
    network.run(job="train", recode="y:unknown=no", missing="chol=999", **keys)


@pytest.mark.extended
def test_a_check_with_criteria_cannot_be_subtracted_from_a_table(tmp_path):
    network = Network(tmp_path)
    assert network.verdict(by="sex") == "passed"
    with pytest.raises(BadInput, match=SINGLES_OUT):
        network.run(job="check", target="y", where=["sex=f", "pulse<173"])


@pytest.mark.slow
def test_other_runs_cannot_push_one_out_of_the_memory_unless_the_sites_approve(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MOST_RUNS", 2)
    monkeypatch.setattr("hedgerow.jobs.earlier_runs.MOST_SETS", 3, raising=False)
    network, keys = Network(tmp_path, clinics(1)), {"use": "age"}
    assert {network.verdict(where=each, **keys) for each in ("chol<=301", "age>40", "age>60")} == {"passed"}
    assert "remember too many runs" in network.verdict(where="chol<301", **keys)
    network.approve()
    assert network.verdict(where="chol<301", **keys) == "passed"
    assert SINGLES_OUT in network.verdict(where="chol<=301", **keys)


def test_the_memory_is_private_and_bounded_and_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MOST_RUNS", 2)
    network = Network(tmp_path, clinics(1), base=UNASKED)
    assert {network.verdict(where=f"age>{age}") for age in (20, 40, 60)} == {"passed"}
    path = network.folders[0] / "work" / memory.FILE
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(sqlite3.connect(path)) as database:
        (runs,), (arrays,) = (
            database.execute(f"SELECT count(*) FROM {name}").fetchone() for name in ("runs", "arrays")
        )
        assert (runs, arrays) == (2, 2 + 1 + len(network.frames[0].columns))
        newer = "'$.choice', '$.regressors', '$.imputes'"  # an earlier memory lacks these
        database.executescript(f"UPDATE runs SET entry = json_remove(entry, {newer})")
        assert network.verdict(where="age>30") == "passed"
        database.execute(f"PRAGMA user_version = {memory.FORMAT + 1}")
    with pytest.raises(RunFailed, match="of a later Hedgerow"):
        network.run()


@pytest.mark.extended
def test_runs_with_criteria_are_compared_whatever_their_jobs_since_each_counts_its_rows_exactly(tmp_path):
    network = Network(tmp_path)
    assert network.verdict(where=["sex=f", "chol<=301"]) == "passed"
    with pytest.raises(BadInput, match=SINGLES_OUT):
        network.run(job="check", target="y", where=["sex=f", "chol<301"])


@pytest.mark.extended
def test_scoring_another_model_under_the_same_settings_is_no_repeat(tmp_path):
    frames, keys = clinics(), QUICK | {"target": "y", "method": "glm", "coefficients": False}
    for frame in frames[1:]:
        frame.loc[:11, ["chol", "pulse"]] = 301, np.nan
    network = Network(tmp_path, frames, **{"evaluation-data": "data.csv"})

    def evaluate(column):
        train(frames, keys | {"use": column}).save(tmp_path / column)
        network.run(job="evaluate", model=str(tmp_path / column), target="y", where="chol!=301")

    assert network.verdict() == "passed"
    evaluate("age")
    with pytest.raises(BadInput, match=SINGLES_OUT):
        evaluate("pulse")


@pytest.mark.parametrize("way", ["resume", "quorum"])
@pytest.mark.extended
def test_a_run_that_loses_a_site_goes_on_and_is_remembered(tmp_path, wire, way):
    network, lost = Network(tmp_path, clinics(4), {3: {"allow-going-on-without": True}}), []
    keys = {"use": "age", "where": "age>40", "out": str(tmp_path / "run")}

    def tap(message, context, answer):
        parts = from_content(message.content)
        if not lost and context.node_id == 5 and "turn" in parts and unpack(parts["turn"]).serial == 7:
            lost.append(True)
            return Message(Error(5, "node unavailable"), reply_to=message)
        return answer(message, context)

    assert network.verdict(use="age") == "passed"
    wire(tap)
    if way == "resume":
        with pytest.raises(RunFailed, match="was lost"):
            network.run(**keys)
    result = network.run(**keys, **({"resume": True} if way == "resume" else {"quorum": 3, "members": list("abcd")}))
    assert lost and len(result.metrics["sites"]) == (4 if way == "resume" else 3)
    assert SINGLES_OUT in network.verdict(sites=len(result.metrics["sites"]), use="age", where=["age>40", "pulse<173"])


@pytest.mark.extended
def test_the_sites_own_estimates_are_withheld_where_one_sites_would_differ_by_a_person(tmp_path):
    frames = clinics()
    frames[1].loc[:19, "chol"] = frames[2].loc[:19, "chol"] = 301
    network = Network(tmp_path, frames)

    def sites_shown(**keys):
        result = network.run(job="train", method="glm", target="y", use="sex", term="sex", **QUICK, **keys)
        return {name for name, own in result.metrics["coefficients"]["y"]["by_site"]["sites"].items() if own}

    assert sites_shown() == {"a", "b", "c"}
    assert not sites_shown(where="chol!=301")


@pytest.mark.extended
def test_a_column_of_very_many_values_cannot_push_the_earlier_subgroups_out(tmp_path):
    frames = [clinic(seed, rows=1100).assign(bed=np.arange(1100) // 5) for seed in range(2)]
    frames[0].loc[0, ["pulse", "sex"]] = 173, "f"
    frames[0].loc[1:5, ["pulse", "sex"]] = 173, "m"
    network = Network(tmp_path, frames)
    assert network.verdict(by="sex", use="age") == "passed"
    assert "too many values" in network.verdict(by="bed", use="age")
    assert SINGLES_OUT in network.verdict(where=["sex=f", "pulse<173"], use="age")


@pytest.mark.parametrize(
    "keys",
    [
        {"recode": "chol:301=99999", "where": "sex=f"},
        {"recode": "a/chol:301=99999", "where": "sex=m"},  # the stop must not tell which he is
        {"missing": "301", "where": "sex=m"},
        {"recode": "chol:301=99999", "by": "sex"},
        {"where": ["sex=m", "chol!=301"]},
    ],
    ids=str,
)
@pytest.mark.extended
def test_a_first_run_cannot_mark_one_person_and_ask_about_him(tmp_path, keys):
    assert PICKS_OUT in Network(tmp_path).verdict(**keys)


@pytest.mark.extended
def test_rules_that_mark_nobody_pass_and_an_approved_question_may_be_asked_again(tmp_path):
    frames = clinics()
    frames[0].loc[1, "sex"], frames[1].loc[:9, "pulse"], frames[2].loc[0, "chol"] = "female", 999, 999
    network, keys = Network(tmp_path, frames), {"where": "age>40", "recode": "sex:female=f"}
    assert network.verdict(missing=["999", "-9"], **keys) == "passed"
    assert PICKS_OUT in network.verdict(missing="chol=301", use="chol", **keys)
    network.approve()
    assert network.verdict(missing="chol=301", use="chol", **keys) == "passed"
    assert network.verdict(missing="chol=301", use=["chol", "y"], **keys) == "passed"
    with pytest.raises(BadInput, match=PICKS_OUT):
        network.run(job="train", method="glm", target="y", use="chol", recode="chol:301=2000")


@pytest.mark.extended
def test_a_limit_that_leaves_out_one_person_passes_alone_and_never_beside_another_column(tmp_path):
    frames = clinics()
    frames[0].loc[0, "age"] = 17
    network = Network(tmp_path, frames)
    assert network.verdict(where="age>=18") == network.verdict(where=["age>=18", "age<60"]) == "passed"
    assert all(PICKS_OUT in network.verdict(where=[f"sex={sex}", "age>=18"]) for sex in "fm")


@pytest.mark.extended
def test_a_level_is_compared_only_with_runs_that_counted_its_column(tmp_path):
    network = Network(tmp_path)
    assert network.verdict(use="age") == network.verdict(where=["sex=f", "pulse<173"]) == "passed"


@pytest.mark.extended
def test_renaming_the_levels_does_not_hide_that_one_person_has_moved_between_them(tmp_path):
    frames = clinics()
    frames[0].loc[0, "sex"] = "x"
    network, renaming = Network(tmp_path, frames), ["sex:f=woman", "sex:m=man"]
    assert network.verdict(recode="sex:x=f") == network.verdict(recode=[*renaming, "sex:x=woman"]) == "passed"
    assert SINGLES_OUT in network.verdict(recode=["sex:f=she", "sex:m=he", "sex:x=he"])


@pytest.mark.extended
def test_a_level_that_was_only_counted_does_not_excuse_a_difference_between_whole_runs(tmp_path):
    frames = clinics()
    frames[0].loc[0, "sex"] = None
    network = Network(tmp_path, frames)
    assert network.verdict(where="sex=f") == network.verdict() == "passed"
    assert SINGLES_OUT in network.verdict(where="sex=m")


@pytest.mark.parametrize("node", [2, 3, 4])
@pytest.mark.extended
def test_a_table_that_is_resumed_in_the_midst_of_its_comparisons_is_right(tmp_path, wire, node):
    frames = [frame.assign(sex=frame["sex"].mask(frame["chol"] == 301)) for frame in clinics()]
    network, lost = Network(tmp_path, frames), []
    keys, pooled = {"use": ["age", "sex"], "out": str(tmp_path / "run")}, pd.concat(frames)

    def tap(message, context, answer):
        parts, reply = from_content(message.content), answer(message, context)
        serial = unpack(parts["turn"]).serial if "turn" in parts else 0
        if context.node_id == node and serial == 6:  # so each start gets only a few rounds further
            lost.append(True)
            return Message(Error(5, "node unavailable"), reply_to=message)
        return reply

    wire(tap)
    result = None
    while result is None:
        with suppress(RunFailed):
            earlier, result = len(lost), None
            result = network.run(**keys, resume=bool(lost))
        assert result or earlier < len(lost) < 40
    found = {(cell.column, cell.level, cell.statistic): cell.value for cell in result.cohort.cells}
    assert len(lost) > 3 and found["age", "", "median"] == pooled["age"].median()
    assert found["age", "", "mean"] == pytest.approx(pooled["age"].mean(), abs=0.5)
    assert found["sex", "f", "count"] == 5 * round((pooled["sex"] == "f").sum() / 5)
