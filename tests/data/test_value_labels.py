"""Codes with value labels, and a file's own order of levels."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow.data.codebook import Entry
from hedgerow.data.coded import load_coded
from hedgerow.data.criteria import included
from hedgerow.data.harmonise import SiteReading
from hedgerow.data.read import read_cells
from hedgerow.data.rows import codes_of, numbers_of
from hedgerow.data.splits import split_by_column
from hedgerow.data.table import load_table
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from tests.data.files import notices, plain, read

AGES = [20, 31, 45, 52, 67, 84]
SMOKER = {1: "Yes", 2: "No", 9: "Declined"}


@pytest.fixture
def labelled(tmp_path):
    def save(codes, labels, name="a.sav", **others):
        column = pd.Series(codes, dtype="str" if isinstance(codes[0], str) else float)
        frame = pd.DataFrame({"x": column, "n": 1.0, **others})
        write = pyreadstat.write_sav if name.endswith(".sav") else pyreadstat.write_dta
        write(frame, tmp_path / name, variable_value_labels={"x": labels})
        return tmp_path / name

    return save


@pytest.mark.parametrize("gap", [[], [None]])
@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([*AGES, 85], {85: "85 and over"}, None),
        ([0, *AGES, 85], {0: "Under one year", 85: "Oldest"}, None),
        ([1, 2, 3, 7], {1: "never", 7: "always"}, None),
        ([1, 2, 3], {1: "low", 3: "high"}, None),
        ([1, 2, 3, 4, 5], {1: "bad", 3: "fair", 5: "good"}, None),
        ([1, 2, 5, 8, 9], {1: "dislike", 9: "like"}, None),
        ([-3, -1, 0, 2, 3], {-3: "worse", 0: "same", 3: "better"}, None),
        ([0, 1, 2], {0: "none"}, None),
        ([*AGES, 99, -1], {99: "Don't know", -1: "REFUSED"}, [*AGES, None, None]),
        ([1, 2, 4, 7, 8], {1: "never", 7: "always", 8: "No answer"}, [1, 2, 4, 7, None]),
        ([1, 2, 3, 4, 5, 6], {1: "No response", 6: "Obeys commands"}, None),
        ([0, 1, 2, 5], {0: "No missing teeth"}, None),
        ([0, 3, 4, 5], {0: "Never skipped a dose"}, None),
        ([0, 1, 2, 9, 10], {0: "No decline", 10: "Severe decline"}, None),
        (list(range(11)), {0: "No pain", 1: "Mild", 4: "Moderate", 7: "Severe", 10: "Worst"}, None),
        ([0, 1, 2, 5, 7], {0: "None", 1: "Mild", 4: "Moderate", 7: "Severe", 10: "Worst"}, None),
        ([0, *AGES, 999], {0: "Unknown", 999: "Patient refused"}, [None, *AGES, None]),
        ([1, 2, 9], SMOKER, ["Yes", "No", "Declined"]),
        ([1, 5], {1: "Yes", 5: "No"}, ["Yes", "No"]),
        ([1, 2, 3, 4, 5], {1: "white", 2: "black", 3: "asian"}, ["white", "black", "asian", "4", "5"]),
        ([1, 2, 3], {1: "10", 2: "20", 3: "50"}, [10, 20, 50]),
        (["M", "NA"], {"M": "Mexico", "NA": "Namibia"}, ["Mexico", "Namibia"]),
    ],
)
def test_labels_make_categories_only_of_codes(labelled, codes, labels, expected, gap):
    assert plain(read(labelled(codes + gap, labels)))["x"] == (expected or codes) + gap


@pytest.mark.parametrize("code", [999, 99, -1])
def test_a_labelled_code_apart_from_a_measurement_is_refused_and_both_ways_out_work(labelled, code):
    path = labelled([*AGES, code], {code: "onbekend"})
    with pytest.raises(BadInput, match=f"value label.*--missing x=CODE.*--real x=CODE.*code is {code}"):
        read(path)
    assert plain(read(path, missing=f"x={code}"))["x"] == [*AGES, None]
    assert plain(read(path, real=f"x={code}"))["x"] == [*AGES, code]
    assert plain(read(path, ignore="x"))["n"] == [1] * 7


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 2, 3], {4: "Unknown"}),
        ([1, 2, 20], {9: "Refused"}),
        ([1, 2, 20], {32: "All teeth missing"}),
        ([1, 2, 3], {0: "No response"}),
        ([1, 2, 3, 5], {0: "No response", 1: "Minimal", 5: "Complete"}),
    ],
)
def test_a_label_alone_deletes_no_value_within_or_next_to_the_scale(labelled, values, labels):
    code, label = next(iter(labels.items()))
    path = labelled([*values, code], labels)
    with pytest.raises(BadInput, match=f"--missing x=CODE.*--real x=CODE.*code is {code}.*{label}"):
        read(path)
    assert plain(read(path, missing=f"x={code}"))["x"] == [*values, None]
    assert plain(read(path, real=f"x={code}"))["x"] == [*values, code]


def test_a_limit_on_labelled_codes_does_not_drop_the_lowest_in_silence(labelled):
    path = labelled([1, 2, 3], {1: "No response", 2: "To pain", 3: "To voice"})
    with pytest.raises(BadInput, match="--real x=CODE"):
        included(load_table(path, resolve({"where": "x<3"})))
    assert included(load_table(path, resolve({"where": "x<3", "real": "x=1"}))).positions.tolist() == [0, 1]


def test_a_model_of_an_earlier_release_keeps_both_ends_of_a_scale(labelled):
    path = labelled([0, 3, 4, 10], {0: "Unknown", 10: "All missing"})
    assert plain(read(path, rules=("release-0.2",)))["x"] == [0, 3, 4, 10]


def test_under_a_codebook_a_point_of_the_scale_is_kept_whatever_its_label(labelled):
    path = labelled([1, 2, 3], {1: "No response", 2: "Some teeth missing"})
    assert plain(load_coded(path, resolve({}), {"x": Entry(range=[1, 6])}, SiteReading()).columns)["x"] == [1, 2, 3]


def test_a_code_for_no_answer_in_a_measurement_draws_a_notice_until_a_rule_names_it(labelled):
    path = labelled([*AGES, 99], {99: "Refused"})
    assert notices(path) == [("no answer", "x")]
    assert not notices(path, missing="x=99")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"missing": "x=9"}, ["Yes", "No", None]),
        ({"missing": "9"}, ["Yes", "No", None]),
        ({"missing": "declined"}, ["Yes", "No", None]),
        ({"recode": "x:9=2"}, ["Yes", "No", "No"]),
        ({"recode": "x:Declined=no"}, ["Yes", "No", "No"]),
        ({"recode": "x:2,Declined=other"}, ["Yes", "other", "other"]),
        ({"recode": ["x:1=0", "x:2=1"], "missing": "9"}, [0, 1, None]),
        ({"recode": ["x:Yes=No", "x:No=Yes"]}, ["No", "Yes", "Declined"]),
    ],
)
def test_a_rule_takes_the_code_or_the_label(labelled, rules, expected):
    assert plain(read(labelled([1, 2, 9], SMOKER), **rules))["x"] == expected


def test_what_is_both_a_label_and_a_code_is_the_label(labelled):
    path = labelled([1, 2, 3], {1: "0", 2: "1", 3: "2 or more"})
    assert plain(read(path, missing="x=1"))["x"] == ["0", None, "2 or more"]
    assert included(load_table(path, resolve({"where": "x=1"}))).positions.tolist() == [1]


@pytest.mark.parametrize(("criterion", "rows"), [("x=9", [2]), ("x=declined", [2]), ("x!=1", [1, 2]), ("x<2", [0])])
def test_a_criterion_takes_the_code_or_the_label(labelled, criterion, rows):
    assert included(load_table(labelled([1, 2, 9], SMOKER), resolve({"where": criterion}))).positions.tolist() == rows


def test_a_model_finds_its_levels_and_numbers_by_label_or_code(labelled):
    table = load_table(labelled([0, 1, 1], {0: "Alive", 1: "Deceased"}, "a.dta"), resolve({}))
    assert (
        codes_of(table, "x", ["1", "0"]).tolist() == codes_of(table, "x", ["deceased", "alive"]).tolist() == [1, 0, 0]
    )
    np.testing.assert_array_equal(numbers_of(table.take(np.array([2, 0])), "x"), [1, 0])


def test_cells_are_written_back_as_the_package_shows_them(labelled):
    assert next(read_cells(labelled([1, 2], SMOKER)))["x"].tolist() == ["Yes", "No"]
    assert next(read_cells(labelled([*AGES, 85], {85: "85+"})))["x"].tolist() == [*AGES, 85]


def test_a_rule_for_the_site_column_takes_a_code(labelled):
    path = labelled([1, 2, 3], {1: "Leeds", 2: "York", 3: "Hull"})
    sites = split_by_column(path, resolve({"site_column": "x", "recode": "x:3=2"}))
    assert {name: rows.tolist() for name, rows in sites.items()} == {"Leeds": [0], "York": [1, 2]}


@pytest.mark.parametrize(
    ("entry", "rules", "expected"),
    [
        ({"range": [0, 90]}, {}, [40, 85, None, None]),
        ({"range": [0, 90]}, {"recode": "x:Refused=50"}, [40, 85, 50, None]),
        ({"categories": ["40", "85 and over", "9"]}, {}, ["40", "85 and over", "9", None]),
        ({"categories": ["40", "85 and over", "9"]}, {"missing": "x=85"}, ["40", None, "9", None]),
    ],
)
def test_under_a_codebook_each_labelled_cell_is_read_by_itself(labelled, entry, rules, expected):
    def coded(codes):
        path = labelled(codes, {85: "85 and over", 9: "Refused", 999: "onbekend"})
        return plain(load_coded(path, resolve(rules), {"x": Entry(**entry)}, SiteReading()).columns)["x"]

    codes = [40, 85, 9, 999]
    assert coded(codes) == [coded([code])[0] for code in codes] == expected
