"""Files as survey tools, statistics packages and spreadsheets export them."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlwt

from hedgerow.data.read import read_cells
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.table import load_table
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from tests.data.files import notices, plain, read
from tests.support import patients

ROWS = patients(40)
CLEAN = ROWS.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def numbered(names):
    return HEADER + "\n" + "".join(f"{name},{row}\n" for name, row in zip(names, BODY.splitlines(), strict=True))


EXPORTS = {
    "comments as wide as the table": "# one, two, three, four\n# five, six, seven, eight\n" + CLEAN,
    "a comment with one quotation mark": '# screens of,"12 inches\n' + CLEAN,
    "hundreds of comments": "## key=a;b;c\n" * 300 + CLEAN,
    "comments and a blank line": "// a\n\n// b, c, d, e\n\n" + CLEAN,
    "files joined with their byte order marks": f"\ufeff{CLEAN}\ufeff{HEADER}\n",
    "row numbers from R": numbered(range(3, 83, 2)),
    "row names from R": numbered(f"car {n}" for n in range(40)),
    "R's defaults": numbered(f'"{n}"' for n in range(1, 41)).replace(",", " "),
    "a survey's questions and keys": f"{HEADER}\nHow much?,How old?,Where?,Ill?\n"
    + ",".join(['"' + json.dumps({"ImportId": "QID"}).replace('"', '""') + '"'] * 4)
    + f"\n{BODY}",
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_gives_the_clean_table(saved, form):
    assert plain(read(saved(EXPORTS[form]))) == plain(ROWS)


def test_a_sign_of_comments_may_start_a_header_or_a_value(saved):
    assert list(read(saved("# made by NumPy\n# " + CLEAN))) == ["# dose", "age", "ward", "y"]
    assert read(saved("#," + numbered(f"#{n}" for n in range(40)))).shape == (40, 5)


SUMS = f"{ROWS.dose.sum():.3f},{ROWS.age.sum()}"
ANSWERS = ROWS[["ward", "y"]].to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("q1,q2\nWhere do you live?,Are you ill?\n" + ANSWERS, "Rows 1 and 2 both look like headers"),
        ("dose,age,ward\n" + BODY, "3 names, one fewer"),
        ("id,dose,age,ward\n" + numbered(range(40)).split("\n", 1)[1] * 2, "4 names, one fewer"),
        (f"{CLEAN}{SUMS},,\n", "last row holds the totals.*row 42"),
        (f"{CLEAN}\n,{ROWS.age.sum()},,\n", "last row holds the totals.*row 43"),
        (f"{CLEAN}{SUMS},,\n,,Checked by,me\n", "A row holds the totals.*row 42"),
        (f"{CLEAN}{SUMS},East Total,\n{BODY}", "A row holds the totals.*row 42"),
        (f"{CLEAN}{SUMS},Total,\n{BODY}{SUMS},Total,\n", "holds the totals"),
        (f"{CLEAN}{ROWS.dose.mean():.2f},{ROWS.age.mean():.1f},,\n", "totals or means"),
        (f"{HEADER}\n,years,,\n{BODY}", "Rows 1 and 2 both look like headers"),
        ("id,q1,y\n,Response,Response\n" + "".join(f"{n},{row}\n" for n, row in enumerate(ANSWERS.split())), "both"),
        (f"{HEADER}\n{SUMS},All,\n{BODY}", "first row holds the totals"),
        (f"{CLEAN}{ROWS.dose.mean():.5f},{ROWS.age.mean():.2f},Average,\n", "totals or means"),
        (f"{CLEAN}{ROWS.dose.mean()},{ROWS.age.mean()},,\n", "totals or means"),
        ("\n".join([",".join(map(str, range(200_000)))] * 2), "200000 columns, and the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_layout_that_would_mislead_is_refused(saved, content, cause):
    with pytest.raises(BadInput, match=cause):
        read(saved(content))


def test_a_row_that_is_a_sum_or_unusual_by_chance_is_data(saved):
    assert len(read(saved("a,b\n" + "0,0\n" * 30 + "1,1\n1,1\n2,2\n"))) == 33
    assert len(read(saved("a,b\n" + "1,x\n-1,y\n" * 20 + "1,x\n1,y\n"))) == 42
    assert len(read(saved("q1,q2\nwest,maybe\n" + ANSWERS))) == 41


def test_a_repeated_name_can_be_ignored_and_is_written_back(saved):
    path = saved("age,Complete?,y,complete?\n50,01/02/2024,a,01/02/2024\n60,no,b,03/04/2024\n")
    assert list(read(path, ignore="Complete?")) == ["age", "Complete?", "y"]
    assert list(next(read_cells(path))) == ["age", "Complete?", "y", "complete?"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet"])
def test_a_row_is_numbered_as_the_users_sheet_shows_it(tmp_path, name):
    rows, path = ROWS.astype({"age": "str"}), tmp_path / name
    rows.loc[9, "age"], rows.loc[2, "ward"] = "old", "two\nlines"
    rows.loc[5] = None
    if name == "rows.csv":
        path.write_text("A title\n\n\n" + rows.to_csv(index=False).replace(",,,", ""))
    elif name == "rows.xlsx":
        rows.to_excel(path, index=False, startrow=3)
    else:
        rows.to_parquet(path)
    with pytest.raises(BadInput, match=r"row 9 of the data\." if name == "rows.parquet" else r"in row 14\."):
        numbers_of(load_table(path, resolve({})), "age")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac-roman"])
def test_the_encoding_setting(saved, encoding):
    path = saved(f"Étude\n{CLEAN}".replace("east", "Zürich").encode(encoding))
    assert plain(read(path, encoding=encoding)) == plain(ROWS.replace("east", "Zürich"))
    with pytest.raises(BadInput, match="--set encoding="):
        read(path)


@pytest.mark.parametrize(("written", "stated"), [("utf-8", "cp1252"), ("utf-8-sig", "utf-16")])
def test_an_encoding_for_another_sites_file_does_not_garble_utf8(saved, written, stated):
    path = saved(CLEAN.replace("east", "Zürich").encode(written))
    assert plain(read(path, encoding=stated)) == plain(ROWS.replace("east", "Zürich"))


def test_spss_text_outlasts_another_sites_encoding_and_a_blank_label_keeps_its_code(tmp_path):
    frame = pd.DataFrame({"town": ["Zürich", "Bern"], "arm": [1.0, 2]})
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_value_labels={"arm": {1: " ", 2: " "}})
    assert plain(read(path, encoding="cp1252")) == plain(frame)


def test_an_unknown_encoding_is_refused():
    with pytest.raises(BadInput, match="no such encoding"):
        resolve({"encoding": "base64"})


def test_spss_labels_and_missing_codes(tmp_path):
    frame = pd.DataFrame({"age": [50.0, 999], "sex": [1.0, 2], "seen": [date(2024, 1, 31), None]})
    labels = {"sex": {1: "male", 2: "female"}, "age": {999: "refused"}}
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"age": [999]})
    assert plain(read(path)) == {
        "age": [50, None],
        "sex": ["male", "female"],
        "seen": [pd.Timestamp(2024, 1, 31), None],
    }


def test_stata_labels_missing_codes_and_single_precision(tmp_path):
    frame = pd.DataFrame({"age": [50, "a"], "sex": [1, 2]})
    labels = {"sex": {1: "male", 2: "female"}, "age": {"a": "refused"}}
    pyreadstat.write_dta(
        frame, path := tmp_path / "a.dta", variable_value_labels=labels, missing_user_values={"age": ["a"]}
    )
    assert plain(read(path)) == {"age": [50, None], "sex": ["male", "female"]}
    ROWS.astype({"dose": "float32"}).to_stata(path, write_index=False)
    assert plain(read(path)) == plain(ROWS)


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(ROWS, path := tmp_path / "a.xpt")
    assert plain(read(path)) == plain(ROWS)


def test_an_old_workbook(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Cover").write(0, 0, "Notes")
    sheet = book.add_sheet("Data")
    for row, cells in enumerate([["n", "seen"], [1.234, date(2024, 1, 31)], [7, date(2024, 2, 1)]], start=2):
        sheet.write(row, 1, cells[0])
        sheet.write(row, 2, cells[1], xlwt.easyxf(num_format_str="D-MMM-YY"))
    book.save(path := tmp_path / "a.xls")
    assert plain(read(path)) == {"n": [1.234, 7], "seen": [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 1)]}
    assert load_table(path, resolve({})).row_name(1) == "row 5"


def test_a_stray_comma_in_arff_is_named(saved):
    with pytest.raises(BadInput, match=r"Line 6 .*stray comma"):
        read(saved("@relation r\n@attribute a real\n@attribute b real\n@data\n1,2\n3,4,\n", "a.arff"))


@pytest.mark.parametrize(
    ("content", "config", "cost"),
    [
        ('boxes,cost\n"1,3","1,250"\n2,950\n', {"decimal_mark": "point"}, [1250, 950]),
        ("dose;cost\n0,5;1,250\n2;950\n", {"decimal_mark": "point"}, [1250, 950]),
        ("dose;cost\n0.5;1.250\n2;950\n", {"decimal_mark": "comma"}, [1250, 950]),
        ("dose;cost\n0,5;1.250\n2;0.5\n", {}, [1.25, 0.5]),
        ('boxes,dose,cost\n"1,3",0.5,"1,250"\n2,1,950\n', {}, [1250, 950]),
        ('note,cost\n"12,5",1.250\nfine,2\npale,3\n', {}, [1.25, 2, 3]),
        ('boxes,cost\n"1,3","1,250"\n2,"2,000"\n', {}, None),
        ("dose;cost\n0,5;1,250\n2;950\n", {}, None),
        ("a;b;cost\n0,5;0.5;1,250\n", {}, None),
    ],
)
def test_the_decimal_mark_comes_from_the_column_then_the_setting_then_the_file(saved, content, config, cost):
    if cost is None:
        with pytest.raises(BadInput, match=r"'cost'.*--set decimal-mark="):
            read(saved(content), **config)
    else:
        assert read(saved(content), **config)["cost"].tolist() == cost


def test_a_workbooks_stored_numbers_and_its_text_each_keep_their_own_mark(tmp_path):
    columns = {"dose": ["0,5", "1,5"], "typed": ["1.234", "950"], "stored": [1.234, "none"]}
    pd.DataFrame(columns).to_excel(path := tmp_path / "a.xlsx", index=False)
    assert plain(read(path, missing="none")) == {"dose": [0.5, 1.5], "typed": [1234, 950], "stored": [1.234, None]}


@pytest.mark.parametrize(
    ("name", "cells", "config", "kind"),
    [
        ("code", ["0117", "117"], {}, "zeros"),
        ("code", ["0117", "117", "V45"], {}, "zeros"),
        ("code", ["1.1", "1.10"], {"target": "code"}, "zeros"),
        ("code", ["0117", "117"], {"recode": "code:0117=A"}, None),
        ("code", ["01", "02", "10"], {"categorical": "code"}, None),
        ("code", ["1", "1.0", "2"], {"target": "code"}, None),
        ("dose", ["1.1", "1.10"], {}, None),
        ("code", ["250.0", "250.00", "V45"], {}, "zeros"),
        ("zone", ["NA", "EMEA", "APAC"], {"target": "zone"}, "class NA"),
        ("ill", ["NA", "YES", "NO"], {"target": "ill"}, None),
        ("x", [10**17, 10**17 + 5], {}, "digits"),
        ("x", [10**17, 2 * 10**17], {}, None),
        ("well", ["2E1", "20", "B3"], {}, "zeros"),
        ("gene", ["AA", "Aa", "aa"], {}, "case"),
        ("ill", ["No", "no", "Yes", "YES"], {}, None),
        ("boxes", ["1,2", "1,3", "2"], {}, "lists"),
        ("born", [f"13/01/{(date.today().year + 3) % 100}"], {}, "century"),
        ("born", ["13/01/75", "13/01/99"], {}, None),
        ("visitDate", [25000, 44000.5], {}, "serial dates"),
        ("x", range(44001, 44400, 7), {}, "serial dates"),
        ("x", range(44000, 44100), {}, None),
        ("cost_to_date", range(25001, 45000, 307), {}, None),
        ("zip", range(44101, 44144, 2), {}, None),
        ("salary", range(25001, 45000, 307), {}, None),
        ("update count", range(25001, 45000, 307), {}, None),
    ],
)
def test_a_reading_that_may_not_be_meant_draws_a_notice(saved, name, cells, config, kind):
    path = saved(pd.DataFrame({name: cells, "note": "n"}).to_csv(index=False))
    assert [found for found, _ in notices(path, **config)] == [kind] * bool(kind)


def test_months_of_stata_and_sas_are_dates_and_other_codes_are_not(saved):
    found = plain(read(saved('a,b,c,d\n1999m3,MAR1999,"Mar 01, 99",ABC1999\n1999m12,dec1999,"Dec 1, 99",XYZ1999\n')))
    assert found["a"] == found["b"] == found["c"] == [pd.Timestamp(1999, 3, 1), pd.Timestamp(1999, 12, 1)]
    assert found["d"] == ["ABC1999", "XYZ1999"]


@pytest.mark.parametrize("cells", [("1 LBS", "2lb."), ("1 inch", "2 inches"), ("1 umol/L", "2 \u00b5mol/l")])
def test_spellings_of_one_unit_are_one(cells):
    assert plain(read(pd.DataFrame({"x": cells})))["x"] == [1, 2]


def test_a_setting_that_other_columns_contradict_draws_a_notice(saved):
    assert notices(saved("dose;cost\n0,5;1,250\n"), decimal_mark="point") == [("decimal mark", "cost")]


def test_empty_group_cells_are_refused_until_a_setting_says_what_they_mean():
    def groups(cells, **config):
        return groups_of(load_table(pd.DataFrame({"g": cells}), resolve({"group": "g", **config})))

    merged = [1, None, None, 2, None, 3]
    with pytest.raises(BadInput, match="'g' has empty cells, as merged cells leave"):
        groups(merged)
    np.testing.assert_array_equal(groups(merged, empty_group="above"), groups([1, 1, 1, 2, 2, 3]))
    np.testing.assert_array_equal(groups(["a", '"', "b", "Ditto"], empty_group="above"), groups(list("aabb")))
    assert len(set(groups(merged, empty_group="alone"))) == 6
    assert len(set(groups(gap := [1, 1, 1, None, 2, 2, 3, 3]))) == 4
    assert notices(pd.DataFrame({"g": gap}), group="g") == [("empty group", "g")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        pytest.param("bank", marks=pytest.mark.extended),
        "credit-approval",
        pytest.param("flare1", marks=pytest.mark.extended),
        "multicentre/indo-rct",
    ],
)
def test_samples_of_a_clean_table_draw_no_refusal_and_no_notice(shared_data, saved, table):
    rows = pd.read_csv(shared_data / f"{table}.csv.gz", dtype="str", keep_default_na=False)
    for size in (12, 150):
        assert not notices(saved(rows.sample(size, random_state=0).to_csv(index=False)))
