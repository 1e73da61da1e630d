"""Flags, labels and orders of levels, which the sites must read alike."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow.data.flags import BLANK
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from tests.jobs.cohorts import described, figures

RANDOM = np.random.default_rng(0)
AGE, TICKED = RANDOM.integers(20, 90, 300), RANDOM.random(300) < 0.4
ILL = (RANDOM.random(300) < 0.2 + 0.4 * TICKED).astype(int)


def three_sites(**columns):
    frame = pd.DataFrame({"age": AGE, **columns})
    return [frame.iloc[start : start + 100] for start in (0, 100, 200)]


def counts(sites, column, **config):
    cells = described(sites, **config).cohort.cells
    return [(c.level, c.value) for c in cells if (c.group, c.column, c.statistic) == ("all", column, "count")][1:]


def saved_with_labels(path, codes, labels):
    pyreadstat.write_dta(
        pd.DataFrame({"x": codes, "age": AGE[: len(codes)]}), path, variable_value_labels={"x": labels}
    )
    return path


def test_blanks_are_a_level_only_where_the_whole_network_has_one_value():
    answers = np.where(TICKED, "Y", "")
    answers[:20] = "Maybe"
    sites = three_sites(
        flag=np.where(TICKED, "Y", ""), one=np.where(TICKED, 1, np.nan), answer=answers, gap=np.where(TICKED, "F", "")
    )
    found = figures(described(sites, missing="gap=").cohort.cells)
    for column, level in (("flag", "Y"), ("one", "1")):
        assert found["all", column, level, "percent"] == pytest.approx(100 * TICKED.mean(), abs=0.06)
        assert found["all", column, BLANK, "count"] == (~TICKED).sum()
    assert found["all", "answer", "", "missing"] == (answers == "").sum()
    assert found["all", "gap", "", "missing"] == (~TICKED).sum()


@pytest.mark.slow
@pytest.mark.parametrize("tick", ["Asthma", pytest.param(1.0, marks=pytest.mark.extended)])
def test_a_flag_has_the_odds_ratio_of_its_table_and_predicts_its_blank_rows(tick):
    sites = three_sites(flag=pd.Series(tick, range(300)).where(TICKED), ill=ILL)
    result = train(sites, {"target": "ill", "use": "flag", "method": "glm", "folds": 0, "site-effects": "none"})
    risks = result.model.probabilities(pd.concat(sites))["ill"][:, 1]
    np.testing.assert_allclose(risks, np.where(TICKED, ILL[TICKED].mean(), ILL[~TICKED].mean()), atol=1e-4)
    assert result.model.schema.rows == 300
    assert (rows_of(result.model.schema, result.model.table(sites[0])).codes >= 0).all()


def test_the_order_of_a_categorical_outlasts_a_site_without_one_and_a_recode():
    levels = ["none", "mild", "severe", "fatal"]
    sites = three_sites(x=pd.Categorical(np.resize(levels, 300), levels))
    sites[0] = sites[0].astype({"x": "str"}).replace("none", "absent")
    assert [level for level, _ in counts(sites, "x", recode="x:mild=slight")] == [
        "none",
        "slight",
        "severe",
        "fatal",
        "absent",
    ]


@pytest.mark.slow
def test_labels_keep_the_order_of_their_codes_and_yield_to_another_sites_bare_codes(tmp_path):
    first = saved_with_labels(tmp_path / "a.dta", [1.0, 2, 3] * 30, {1: "low", 2: "medium", 3: "high"})
    assert counts([first], "x") == [("low", 30), ("medium", 30), ("high", 30)]
    pd.DataFrame({"x": [1, 3] * 20, "age": AGE[:40]}).to_csv(second := tmp_path / "b.csv", index=False)
    assert counts([first, second], "x") == [("1", 50), ("2", 30), ("3", 50)]


@pytest.mark.slow
def test_a_scale_stays_numbers_although_one_site_holds_only_its_labelled_ends(tmp_path):
    ends, codes = {1: "never", 7: "always"}, [np.resize(np.arange(1.0, 8), 140), np.resize([1.0, 7, 7], 60)]
    sites = [saved_with_labels(tmp_path / f"{name}.dta", own, ends) for name, own in zip("ab", codes, strict=True)]
    assert figures(described(sites).cohort.cells)["all", "x", "", "mean"] == pytest.approx(4.3, abs=0.01)


def share_ticked(sites, level="Y", **config):
    return figures(described(sites, **config).cohort.cells)["all", "x", level, "percent"] / 100


@pytest.mark.slow
@pytest.mark.parametrize(("yes", "no"), [("Y", "N"), pytest.param("1", "0", marks=pytest.mark.extended)])
def test_blanks_at_one_site_beside_noes_at_another_are_refused_and_both_ways_out_work(yes, no):
    a, b, _ = three_sites(x=np.where(TICKED, yes, no))
    sites = {"a": a.assign(x=a["x"].replace(no, "")), "b": b}
    with pytest.raises(BadInput, match=r"Site 'a'.*--recode a/x:=NO.*--missing a/x="):
        described(sites)
    assert "--missing" not in " ".join(run_job(sites, {"job": "check"}).metrics["warnings"])
    assert share_ticked(sites, yes, recode=f"a/x:={no}") == pytest.approx(TICKED[:200].mean(), abs=0.001)
    assert figures(described(sites, missing="a/x=").cohort.cells)["all", "x", "", "missing"] == (~TICKED[:100]).sum()


@pytest.mark.slow
def test_a_flag_that_is_empty_at_a_large_site_is_refused_and_both_ways_out_work():
    a, b, _ = three_sites(x=np.where(TICKED, "Y", ""))
    sites, ticks = {"a": a, "b": b.assign(x="")}, TICKED[:100].sum()
    with pytest.raises(BadInput, match=r"Site 'b'.*is empty here.*--recode x:=N.*--missing b/x="):
        described(sites)
    assert share_ticked(sites, missing="b/x=") == pytest.approx(ticks / 100, abs=0.001)
    assert share_ticked(sites, recode="x:=N") == pytest.approx(ticks / 200, abs=0.001)
    assert share_ticked(sites | {"b": sites["b"][:5]}) == pytest.approx(ticks / 105, abs=0.001)


@pytest.mark.slow
def test_a_flag_that_is_empty_at_one_site_of_a_file_is_refused_until_that_site_is_left_out():
    rows = pd.concat(three_sites(x=np.where(TICKED & (np.arange(300) < 200), "Y", ""), at=np.repeat([*"abc"], 100)))
    with pytest.raises(BadInput, match=r"Site 'c'.*--where 'at!=c'"):
        described([rows], site_column="at")
    assert share_ticked([rows], site_column="at", where="at!=c") == pytest.approx(TICKED[:200].mean(), abs=0.001)


@pytest.mark.parametrize(("labels", "level"), [({1: "Yes", 2: "No"}, "Yes"), ({9: "Unknown"}, "1")])
def test_a_column_whose_file_could_have_said_otherwise_is_no_flag(tmp_path, labels, level):
    path = saved_with_labels(tmp_path / "a.dta", [1, np.nan] * 30, labels)
    assert counts([path], "x") == [(level, 30)]


@pytest.fixture
def sexes(tmp_path):
    """Sites a and b label their codes the opposite way, and c has no labels. Each has 60 rows of 1 and 30 of 2."""
    codes = [1.0, 1, 2] * 30
    return {
        "a": saved_with_labels(tmp_path / "a.dta", codes, {1: "Male", 2: "Female"}),
        "b": saved_with_labels(tmp_path / "b.dta", codes, {1: "Female", 2: "Male"}),
        "c": pd.DataFrame({"x": codes, "age": AGE[:90]}),
    }


@pytest.mark.parametrize(
    ("names", "config"),
    [
        ("abc", {}),
        ("abc", {"by": "x"}),
        ("ab", {"where": "x=1", "use": "age"}),
        ("ab", {"where": "x<2"}),
        ("ab", {"missing": "x=1"}),
        ("ab", {"recode": "x:1=man"}),
        ("ab", {"job": "check", "target": "x", "positive": "1"}),
    ],
)
def test_a_code_that_the_sites_label_differently_is_refused_where_it_counts(sexes, names, config):
    with pytest.raises(BadInput, match="the code 1 has one value label at site 'a' and another at site 'b'"):
        run_job({name: sexes[name] for name in names}, {"job": "describe"} | config)


@pytest.mark.slow
def test_labels_or_rules_bring_sites_with_opposite_labels_together(sexes):
    assert counts(sexes, "x", recode=["b/x:1=2", "b/x:2=1"]) == [("1", 150), ("2", 120)]
    assert dict(counts(sexes, "x", recode=["c/x:1=Male", "c/x:2=Female"])) == {"Male": 150, "Female": 120}
    del sexes["c"]
    assert described(sexes, where="x=Male", use="age").cohort.everyone.rows == 90


def test_scales_that_run_opposite_ways_are_not_pooled(tmp_path):
    ends = {"a": {1: "never", 5: "always"}, "b": {1: "always", 5: "never"}}
    sites = {at: saved_with_labels(tmp_path / f"{at}.dta", [1.0, 2, 3, 4, 5] * 9, own) for at, own in ends.items()}
    with pytest.raises(BadInput, match="pooled by its codes"):
        described(sites)
    assert [group.title for group in described([sites["a"]], by="x").cohort.by["x"]] == [*"12345"]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["by", pytest.param("categorical", marks=pytest.mark.extended)])
def test_labelled_categories_are_matched_to_another_sites_bare_codes(sexes, role):
    del sexes["b"]
    assert counts(sexes, "x", **{role: "x"}) == [("1", 120), ("2", 60)]


@pytest.mark.slow
def test_labels_beside_bare_codes_are_refused_in_a_target_and_beside_words(sexes):
    sexes["b"] = sexes["c"].assign(x=np.resize(["Male", "Female"], 90))
    with pytest.raises(BadInput, match="--recode c/x:CODE=LABEL"):
        described(sexes)
    del sexes["b"]
    config = {"job": "check", "target": "x"}
    with pytest.raises(BadInput, match="--recode c/x:CODE=LABEL"):
        run_job(sexes, config)
    target = run_job(sexes, config | {"recode": ["c/x:1=Male", "c/x:2=Female"], "positive": "1"}).schema.targets[0]
    assert (target.counts.tolist(), target.classes[target.positive]) == (pytest.approx([120, 60], abs=4), "Male")


@pytest.mark.slow
def test_a_criterion_for_a_flags_blanks_is_refused_with_a_rule_that_works():
    sites = three_sites(x=np.where(TICKED, "Y", ""))
    with pytest.raises(BadInput, match="--recode x:=N"):
        described(sites, where="x!=Y", use="age")
    assert described(sites, where="x!=Y", use="age", recode="x:=N").cohort.everyone.rows == (~TICKED).sum()


@pytest.mark.slow
def test_a_reference_may_be_a_code_and_evaluate_holds_a_criterions_code_to_its_labels(tmp_path):
    rows, sites = pd.DataFrame({"x": 1.0 + TICKED, "ill": ILL}), {}
    for name, labels in (("a", {1: "Male", 2: "Female"}), ("b", {1: "Female", 2: "Male"})):
        sites[name] = tmp_path / f"{name}.dta"
        pyreadstat.write_dta(rows, sites[name], variable_value_labels={"x": labels})
    config = {"target": "ill", "method": "glm", "folds": 0, "reference": "x=2", "out": str(tmp_path / "run")}
    train([sites["a"]], config)
    terms = pd.read_csv(tmp_path / "run" / "coefficients.csv").set_index("term")
    odds = [ILL[own].mean() / (1 - ILL[own].mean()) for own in (~TICKED, TICKED)]
    assert terms.loc["x=Male", "estimate"] == pytest.approx(np.log(odds[0] / odds[1]), abs=1e-3)
    with pytest.raises(BadInput, match="the code 1 has one value label"):
        run_job(sites, {"job": "evaluate", "model": str(tmp_path / "run"), "where": "x=1"})
