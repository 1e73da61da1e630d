"""The data check's judgements of units, codes and spellings, made on values and counts without running a job."""

from types import SimpleNamespace

import numpy as np
import pytest

from hedgerow.counting.numbers import cell_of
from hedgerow.jobs.check import missing_codes
from hedgerow.jobs.check.site_differences import of_numbers, spelled_otherwise
from hedgerow.jobs.check.tallies import CELLS


def lognormal(median, spread, rows=200):
    return (median * np.random.default_rng(rows).lognormal(0, spread, rows)).round(1)


def faults(name, here, elsewhere, event_ratio=1, **role):
    column = SimpleNamespace(**{"name": name, "is_time": False, "is_count": False, "has_limit": False} | role)
    cells = (cell_of(values.astype(float), CELLS) for values in (here, elsewhere))
    own, rest = (np.bincount(each, minlength=len(CELLS.starts)).astype(float) for each in cells)
    return [each.is_fault for each in of_numbers(column, here, own, rest, event_ratio)]


@pytest.mark.parametrize(
    ("name", "medians", "spread", "role", "is_fault"),
    [
        ("mass", (172, 78), 0.35, {"has_limit": True}, True),
        ("weight", (172, 78), 0.35, {}, True),
        ("hb", (8.4, 13.5), 0.1, {"has_limit": True}, True),
        ("hb", (8.4, 13.5), 0.1, {}, True),
        ("weight", (7.3, 3.3), 0.15, {}, True),
        ("weight", (29, 74), 0.22, {"has_limit": True}, False),
        ("age", (684, 57), 0.3, {}, True),
        ("age", (6, 57), 0.3, {}, False),
        ("visits", (120, 12), 0.4, {}, True),
        ("salary", (100_000, 46_000), 0.15, {}, False),
        ("days", (24, 740), 0.7, {"is_time": True, "event_ratio": 500}, False),
        ("visits", (120, 12), 0.4, {"is_count": True}, False),
        ("days", (105, 740), 0.7, {"is_time": True}, True),
        ("days", (105, 740), 0.7, {"is_time": True, "event_ratio": 10}, False),
        ("days", (24, 740), 0.7, {"is_time": True, "event_ratio": 10}, True),
    ],
)
def test_another_unit_is_told_from_other_patients(name, medians, spread, role, is_fault):
    assert faults(name, lognormal(medians[0], spread), lognormal(medians[1], spread, 400), **role) == [is_fault]


def test_a_sound_site_is_not_named_for_an_odd_one_among_the_rest():
    assert faults("stay", lognormal(5, 1.2), np.r_[lognormal(5, 1.2, 190), lognormal(1200, 1.2, 210)]) == []


def certain_codes(values):
    codes = missing_codes.sentinels(values, missing_codes.LEAST_OF_A_CODE)
    wild = missing_codes.wild_codes(values[~np.isin(values, codes)], np.zeros(0))
    return [code for code in codes if missing_codes.is_surely_a_code(code, codes, values)] + wild


@pytest.mark.parametrize(("code", "rows"), [(666, 6), (555, 1), (-66, 3), (-88, 1), (500, 4), (-100, 4)])
def test_a_code_far_outside_the_range_is_certain(code, rows):
    assert certain_codes(np.r_[lognormal(50, 0.12), [code] * rows]) == [code]


@pytest.mark.parametrize(
    ("counts", "codes"), [([33, 60, 54, 32, 14, 5, 2, 0, 0, 12], [9]), ([40, 40, 30, 20, 15, 10, 8, 6, 4, 12], [])]
)
def test_a_heap_of_nines_is_told_from_the_end_of_a_scale(counts, codes):
    assert certain_codes(np.repeat(np.arange(10.0), counts)) == codes


def test_a_long_tail_holds_no_code():
    rng = np.random.default_rng(0)
    assert not any(certain_codes(rng.lognormal(2, 1.2, 100).round()) for _ in range(100))


def test_a_few_values_of_a_long_tail_may_reach_a_code_but_not_a_far_one():
    stays = np.array([1.0, 2, 2, 3, 4, 5, 7, 9, 12, 15, 22])
    assert certain_codes(np.r_[stays, 99]) == certain_codes(np.r_[stays, 111]) == []
    assert certain_codes(np.r_[stays, 999]) == [999]
    assert certain_codes(np.r_[stays % 4, 99]) == [99]


@pytest.mark.parametrize(("shared", "rows"), [(1, 80), (20, 80), (200, 80), (30, 7)])
def test_a_level_spelled_otherwise_shows_among_any_number_of_levels(shared, rows):
    own, rest = np.r_[rows, 0, np.full(shared, 6.0)], np.r_[0, 2 * rows, np.full(shared, 12.0)]
    assert np.flatnonzero(spelled_otherwise(own, rest, rest > 0)).tolist() == [0]
