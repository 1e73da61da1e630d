"""Camps of sites, codes among measurements, mixed units and swapped labels, and their harmless look-alikes."""

import numpy as np
import pytest

from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.errors import BadInput
from hedgerow.jobs.check.missing_codes import sentinels
from hedgerow.jobs.check.site_differences import SiteLevels, of_categories
from tests.support import patients, shares, site_configs

CHECK = {"job": "check", "target": "y", "method": "glm"}


def sites(count, odd="", classes=2, **change):
    """Sites that are alike, but for a change at those named in `odd`."""
    rng, size = np.random.default_rng(1), 120 * count
    rows = patients(size, classes=classes).assign(
        weight=rng.normal(75, 11, size).round(1), stage=rng.integers(0, 4, size)
    )
    named = zip("abcdefgh", shares(rows, count), strict=False)
    return {name: own.assign(**change) if name in odd else own for name, own in named}


def warnings_for(frames):
    return run_job(frames, CHECK).findings.warnings


def in_some(column, change):
    return {column: lambda rows: rows[column].mask(np.arange(len(rows)) % 4 == 0, change(rows[column]))}


def swapped(first, second):
    return {"y": lambda rows: rows["y"].replace({first: second, second: first})}


@pytest.mark.parametrize(
    ("count", "odd", "change", "warning"),
    [
        (5, "bd", {"weight": lambda rows: rows["weight"] * 2.2}, "'weight' is far higher at 2 sites: 'b' (about 1"),
        (5, "bd", {"ward": lambda rows: rows["ward"].str[0]}, "'ward' may be coded differently at 2 sites: 'b' ('e',"),
        (3, "c", {"stage": lambda rows: rows["stage"] + 1}, "'stage' may be coded differently at site 'c' (codes 1 to"),
        (3, "b", in_some("stage", lambda _: 9), "at site 'b' (9). If it means 'not measured', add --missing stage=9."),
        (1, "a", in_some("weight", lambda _: -1), "add --missing weight=-1."),
        (3, "c", in_some("weight", lambda own: own * 2.2), "'weight' is on two scales within site 'c'"),
        (1, "a", in_some("weight", lambda own: own * 1000), "'weight' is on two scales within site 'a'"),
        (3, "a", swapped("yes", "no"), "'y' may have its classes swapped at site 'a' ('no' and 'yes')"),
        (2, "a", swapped("yes", "no"), "'y' may have its classes swapped at 2 sites"),
    ],
)
def test_a_difference_is_told_once(count, odd, change, warning):
    (found,) = warnings_for(sites(count, odd, **change))
    assert warning in found


def test_one_rule_is_offered_for_a_code_that_many_columns_hold():
    coded = {f"lab{n}": in_some("weight", lambda _: -1)["weight"] for n in range(7)}
    assert "one rule will do: --missing -1." in " ".join(warnings_for(sites(1, "a", **coded)))


def test_two_spellings_are_told_once_of_the_site_with_the_rarer_one():
    frames = {name: own.assign(sex=["female", "male"] * 60) for name, own in sites(3).items()}
    found = " ".join(warnings_for(frames | {"c": frames["c"].assign(sex=["F", "M"] * 60)}))
    assert "at site 'c' ('f', 'female'; 'm', 'male')." in found


def test_a_shift_shows_although_the_last_code_is_under_the_floor():
    frames = sites(3, "abc", stage=np.repeat(range(5), [50, 40, 20, 8, 2]))
    (found,) = warnings_for(frames | {"b": frames["b"].assign(stage=frames["b"]["stage"] + 1)})
    assert "'stage' may be coded differently at site 'b'" in found


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (in_some("stage", lambda _: -1), "at site 'b' (-1). If it means 'not measured'"),
        ({"stage": lambda rows: 2 * rows["stage"] - 1}, "'stage' may be coded differently at site 'b'"),
    ],
)
def test_minus_one_beside_zero_and_one_shows_against_the_other_sites(change, warning):
    frames = sites(3, "abc", stage=lambda rows: rows["stage"] % 2)
    (found,) = warnings_for(frames | {"b": frames["b"].assign(**change)})
    assert warning in found


def test_two_swapped_classes_among_more_are_named():
    (found,) = warnings_for(sites(3, "b", classes=3, **swapped("grade 0", "grade 1")))
    assert "at site 'b' ('grade 0' and 'grade 1')" in found


def test_a_held_out_auc_far_under_a_half_is_pointed_out():
    config = {"target": "y", "method": "glm", "folds": 2, "baselines": False, "real": "y"}
    warnings = run_job(sites(3, "b", **swapped("yes", "no")), config).metrics["warnings"]
    assert [each for each in warnings if "far worse than chance at site 'b' (AUC 0." in each]


def test_sixty_classes_are_no_coding_difference():
    rows = patients(720).assign(y=[f"class {n}" for n in np.random.default_rng(0).integers(60, size=720)])
    assert not [each for each in warnings_for(shares(rows, 6)) if "site" in each]


@pytest.mark.parametrize(
    ("usual", "codes"),
    [
        (np.arange(20, 90), [99]),
        (np.arange(20, 90), [-9, -8, 998, 999]),
        (np.arange(-400, 400) / 10, [-999]),
        (np.arange(3000), [999]),
        (np.arange(100) / 7, [32767]),
        (np.repeat([1, 2], 40), [-1]),
        (np.repeat(range(6), [14, 27, 27, 18, 9, 4]), [-1]),
        (np.arange(-400, 400) / 7 + 0.01, [-1]),
        (np.repeat(range(-1, 6), [10, 50, 100, 100, 50, 10, 2]), []),
        (np.repeat([-2, -1, 1, 2, 3, 4], [1, 3, 4, 5, 4, 3]), []),
        (np.repeat([-1, 1], 40), []),
        (np.repeat(np.arange(-2, 10), 20), []),
        (np.repeat(np.arange(100), 5), []),
    ],
)
def test_codes_are_told_from_measurements(usual, codes):
    assert sentinels(np.r_[usual, np.repeat(codes, 20 + len(usual) // 20)].astype(float), 3) == codes


@pytest.mark.slow
@pytest.mark.privacy
def test_a_code_is_quoted_only_above_the_floor_of_a_site_that_shows_its_figures(tmp_path):
    first, second, third, last = sites(4).values()
    first = first.assign(**in_some("age", lambda _: 999))
    third = third.assign(weight=third["weight"].mask(np.arange(120) < 6, 888))
    configs = site_configs(tmp_path, [first, second, third, last], {0: {"show-own-figures": False}})
    found = run_as_deployed(configs, CHECK | {"min-category-count": 8}).findings
    assert [(each.column, each.sites, each.shown) for each in found.found] == [("age", 1, {}), ("weight", 1, {})]
    assert not [warning for warning in found.warnings if "999" in warning or "888" in warning]


@pytest.mark.parametrize(("shared", "is_fault"), [(2, True), (4, False)])
def test_a_list_in_other_words_shares_hardly_a_level_and_the_towns_around_a_site_do(shared, is_fault):
    own, rest = np.array([30, 20, 10, 0, 0, 0, *[1] * shared]), np.array([0, 0, 0, 200, 90, 50, *[12] * shared])
    levels = SiteLevels(list("abc"), np.arange(3), np.ones(3, bool))
    assert [each.is_fault for each in of_categories("town", levels, own, rest)] == [is_fault]


def test_hospitals_that_each_lie_within_a_site_stop_no_table_but_three_spellings_of_a_flag_do():
    frames = {name: patients(420, seed)[["age"]] for seed, name in enumerate("abc")}
    for place, own in enumerate(frames.values()):
        own["hospital"] = np.resize([f"h{6 * place + each}" for each in [0, 1] * 12 + [2, 3, 4, 5]], len(own))
    result = run_job(frames, {"job": "describe", "where": "hospital!=h0", "use": "age"})
    assert result.cohort.everyone.rows == 3 * 420 - 180
    for own, (no, yes) in zip(frames.values(), [("low", "high"), ("lo", "hi"), ("normal", "raised")], strict=True):
        own["flag"] = np.resize([no] * 11 + [yes], len(own))
    with pytest.raises(BadInput, match="'flag' may be coded differently at 3 sites"):
        run_job(frames, {"job": "describe", "use": "flag"})
