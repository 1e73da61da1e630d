"""Deployed sites judge what `--derive` reads, and stop a derived column that singles people out."""

import numpy as np
import pytest

from hedgerow.data.expressions import derivations
from hedgerow.data.packing import could_pack
from hedgerow.federation.pending import pending_text
from tests.node.test_memory import GUARDED, PICKS_OUT, SINGLES_OUT, Network, clinics, with_a_common_age

pytestmark = pytest.mark.privacy

# One woman has a cholesterol of 301 and an age of 50. Every other cholesterol is even, and every other age odd.
PICKING = {
    "multiple": "x=age+1e6*pulse*(chol==301)",
    "small multiple": "x=age+1e-6*pulse*(chol==301)",
    "two limits": "x=age+pulse*(chol>300)-pulse*(chol>301)",
    "two columns": ["x=pulse*(chol>=301)", "z=2*pulse*(chol>301)"],
    "product": "x=age+pulse*(chol>300)*(chol<=302)*(age<=50)*(age>=50)",
    "branch": "x=age+(pulse if 49<age<51 else 0)",
    "band": "x=cut(age, 49.5, 50.5)",
    "kink": "x=age+pulse*max(0, 1-abs(chol-301))",
    "pole": "x=age+1e-9*pulse/(chol-301.0001)",
    "hidden pole": "x=age+((chol-301)**2+2e-6)/((chol-301)**2+1e-6)",
    "bell": "x=cut(age+pulse*exp(-9*(chol-301)**2), 60)",
    "steep steps": "x=cut(age+pulse*expit(99*(chol-300.5))-pulse*expit(99*(chol-301.5)), 60)",
    "gap": "x=pulse+0*log(abs(chol-301))",
}
IN_CI = {"multiple": (), "two limits": pytest.mark.slow, "pole": pytest.mark.slow}


def are_statistics(messages):
    return any(each.release.kind == "moments" or each.tag == "histograms" for each in messages.exchanges)


@pytest.mark.parametrize("name", [pytest.param(name, marks=IN_CI.get(name, pytest.mark.extended)) for name in PICKING])
def test_a_column_that_picks_out_one_person_is_stopped(tmp_path, name):
    network = Network(tmp_path)
    assert PICKS_OUT in network.verdict(derive=PICKING[name])
    assert not are_statistics(network.messages)


@pytest.mark.extended
def test_neither_the_stop_nor_the_first_round_answers_a_question_about_her(tmp_path):
    seen = []
    for sex in "fm":
        (tmp_path / sex).mkdir()
        network = Network(tmp_path / sex)
        rules = [f"x=1/(chol==301 and sex=='{sex}')", f"t=-(chol==301 and sex=='{sex}')"]
        verdict = network.verdict(derive=rules, target="t", event="y")
        assert PICKS_OUT in verdict
        seen.append((verdict, [(each.tag, each.numbers) for each in network.messages.exchanges]))
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    ("rules", "is_time", "packs"),
    [
        ("x=sick*2**-max(chol-300, 0)", False, True),
        ("x=pulse*expit(99*(chol-300.5))", False, True),
        ("x=sick/max(chol-299, 1)**40", False, True),
        ("a=max(chol-299, 1); b=a*a; c=b*b; x=sick/c", False, True),
        ("x=(140-age)*weight/(72*creatinine)*(0.85 if sex=='f' else 1)", False, False),
        ("a=weight/height**2; x=log(a)+2*(age>60)", False, False),
        ("a=expit(age); x=cut(a, 0.5)", False, False),
        ("x=1000*chol+pulse", True, True),
        ("a=chol+chol; b=a+a; x=b+sick", True, True),
        ("x=time+(sick=='y')/2", True, True),
        ("x=min((min(died, seen)-admitted+1)/365.25, 5)", True, False),
        ("x=(died if dead==1 else '2024-01-01')-admitted", True, False),
    ],
)
def test_what_could_pack_values_into_digits_is_told_from_ordinary_formulas(rules, is_time, packs):
    assert could_pack(derivations(tuple(rules.split("; "))), ["x"], ["x"] * is_time) == ["x"] * packs


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param({"derive": "x=(y=='yes')*2**(-max(chol-280, 0)/2)"}, marks=pytest.mark.slow),
        pytest.param({"derive": "t=1000*chol+pulse", "target": "t", "event": "y"}, marks=pytest.mark.extended),
    ],
    ids=["total", "time"],
)
def test_a_column_that_packs_values_into_digits_is_stopped(tmp_path, keys):
    network = Network(tmp_path)
    assert "in the digits of an exact figure" in network.verdict(**keys)
    assert not are_statistics(network.messages)


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        pytest.param("x=(y=='yes')*max(chol-360, 0)", "could be solved", marks=pytest.mark.slow),
        pytest.param("x=(y=='yes')*max(chol-280, 0)", "passed", marks=pytest.mark.extended),
        pytest.param("x=(y=='yes')+2*(chol>360)", "passed", marks=pytest.mark.extended),
    ],
)
def test_a_total_of_a_dozen_peoples_measurements_is_stopped(tmp_path, rule, verdict):
    network = Network(tmp_path)
    assert verdict in network.verdict(derive=rule)
    assert not are_statistics(network.messages)


@pytest.mark.slow
def test_a_second_run_with_a_nearly_equal_expression_is_stopped(tmp_path):
    network = Network(tmp_path)
    assert network.verdict(derive="a=pulse*(chol>=301)") == "passed"
    assert SINGLES_OUT in network.verdict(derive="b=age+2*pulse*(chol>301)")


@pytest.mark.extended
@pytest.mark.parametrize(
    "runs",
    [
        [{"derive": "a=pulse*(chol>=301)"}, {"where": "chol>301"}],
        [{"derive": "a=pulse*age", "use": "a"}, {"derive": "b=pulse*age", "use": "b", "recode": "age:50=21"}],
    ],
    ids=["criterion", "source"],
)
def test_other_runs_that_differ_by_her_are_stopped(tmp_path, runs):
    network = Network(tmp_path, with_a_common_age())
    assert network.verdict(**runs[0]) == "passed"
    assert SINGLES_OUT in network.verdict(**runs[1])


@pytest.mark.extended
@pytest.mark.parametrize("keys", [{"where": "age<=50"}, {"by": "half"}], ids=["criterion", "subgroup"])
def test_a_part_is_judged_in_the_rows_of_each_total(tmp_path, keys):
    frames = [frame.assign(half=frame.age <= 50) for frame in clinics()]
    assert PICKS_OUT in Network(tmp_path, frames).verdict(derive="x=chol+pulse*(age>=50)", **keys)


@pytest.mark.extended
def test_ordinary_columns_pass_and_are_described(tmp_path):
    network = Network(tmp_path)
    rules = [
        "ratio=chol/pulse**2",
        "old=age>=65",
        "band=cut(age, 40, 60, 80)",
        "risk=cut(expit(-3+0.04*age+0.5*(sex=='m')), 0.4)",
    ]
    assert network.verdict() == "passed"
    cells = network.run(derive=rules, by="old").cohort.cells
    mean = next(cell.value for cell in cells if (cell.column, cell.statistic) == ("ratio", "mean"))
    assert mean == pytest.approx(np.mean([each.chol / each.pulse**2 for each in network.frames]), rel=0.01)


@pytest.mark.extended
def test_no_site_shows_its_own_table_if_a_part_picks_out_someone_in_one(tmp_path):
    frames = [frame.assign(smokes=frame.index < smokers) for frame, smokers in zip(clinics(), (1, 30, 30), strict=True)]
    assert not Network(tmp_path, frames).run(derive="x=age+pulse*(smokes==True)").cohort.site_cells


@pytest.mark.extended
def test_a_column_that_only_one_site_adds_to_is_stopped(tmp_path):
    frames = [frame.assign(beds=beds) for frame, beds in zip(clinics(), (100, 200, 500), strict=True)]
    assert PICKS_OUT in Network(tmp_path, frames).verdict(derive="x=age+pulse*(beds==500)")


@pytest.mark.slow
def test_the_policy_judges_the_columns_that_it_reads(tmp_path):
    policy = {"columns": ["age", "pulse"], "identifiers": ["pulse"]}
    network = Network(tmp_path, base=GUARDED | policy)
    assert "does not allow 'chol'" in network.verdict(derive="x=chol+age", use="x")
    assert "'pulse', which is an identifier" in network.verdict(derive="x=pulse+0", use="x")
    assert network.verdict(derive="x=age/10", use="x") == "passed"


@pytest.mark.slow
def test_a_request_shows_the_expression_and_its_columns(tmp_path):
    network = Network(tmp_path)
    network.verdict(derive="x=age+(chol==301)", use="x")
    shown = "\n".join(pending_text(network.folders[0]))
    assert "Derives     The column 'x=age+(chol==301)'." in shown and "Columns     'age', 'chol'" in shown
