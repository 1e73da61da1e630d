import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hedgerow.data.read import read_cells
from hedgerow.data.schema import MOST_COLUMNS
from hedgerow.data.table import load_table
from hedgerow.data.writing import write_csv
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from tests.data.files import plain, read

HEADER = "age,dose,ward,y\n"
BODY = "61,1.5,east,yes\n47,,far west,no\n35,0.25,east,no\n58,12,east,yes\n70,3,far west,no\n"
CLEAN = HEADER + BODY
EXPECTED = {
    "age": [61, 47, 35, 58, 70],
    "dose": [1.5, None, 0.25, 12, 3],
    "ward": ["east", "far west", "east", "east", "far west"],
    "y": ["yes", "no", "no", "yes", "no"],
}


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",,", ",NA,").replace("far west", '"far west"').replace(",", "   "),
    "a space after each comma": CLEAN.replace("far west", '"far west"').replace(",", ", "),
    "a separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title": "Doses, by ward\n\n" + CLEAN,
    "a padded title": "Doses,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nBy,pharmacy\n" + CLEAN,
    "group names": "patient,patient,stay,stay\n" + CLEAN,
    "sparse group names": "patient,,stay,outcome\n" + CLEAN,
    "blank rows": CLEAN.replace("\n35", "\n\n,,,\n   \n35") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the rows alone": HEADER + BODY.replace("\n", ",\n"),
    "a note below": CLEAN + "\nSource: the pharmacy\n",
    "a repeated header": CLEAN.replace("35,", HEADER + "35,"),
    "row numbers": "," + HEADER + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.splitlines())),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(saved, form):
    path = saved(FORMS[form])
    assert plain(read(path)) == EXPECTED
    assert pd.concat(read_cells(path))["age"].tolist() == ["61", "47", "35", "58", "70"]


def test_rows_that_are_passed_over_are_counted(saved):
    table = load_table(saved(CLEAN + CLEAN + "The end\n"), resolve({}))
    assert table.rows_left_out == {"a repeated header": 1, "a note under the table": 1}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "rows.csv", "is empty"),
        (HEADER, "rows.csv", "a header but no rows"),
        (BODY, "rows.csv", "Row 1 looks like data.*--set columns="),
        ("1.5,2,0\n0.5,7,1\n2.5,4,1\n", "rows.csv", "Row 1 looks like data"),
        ("a,x\nb,x\na,z\na,z\nb,x\n", "rows.csv", "Row 1 looks like data"),
        (HEADER + "years,mg,,\n" + BODY, "rows.csv", "Rows 1 and 2 both look like headers"),
        (CLEAN + "Total,16.75,,\n", "rows.csv", "last row holds the totals"),
        (CLEAN.replace("dose", " AGE"), "rows.csv", "Columns 1 and 2 have the same name"),
        (CLEAN.replace("0.25", "0,25"), "rows.csv", "Line 4 has 5 cells"),
        (CLEAN + "44,2", "rows.csv", "Line 7 has 2 cells"),
        (CLEAN.replace(",no\n35", ',"no\n35'), "rows.csv", "quotation mark is never closed"),
        (CLEAN + '1,1,"' + "x" * 200_000, "rows.csv", "from line 7 on has over"),
        ("income;y\n1.234;a\n950;b\n", "rows.csv", "'income'.*decimal-mark=comma"),
        (CLEAN.replace("east", "Zürich").encode("cp1252"), "rows.csv", "not UTF-8"),
        (CLEAN.encode("utf-16"), "rows.csv", "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "rows.csv.gz", "damaged"),
        (CLEAN, "rows.xlsx", "damaged"),
        (CLEAN, "rows.parquet", "damaged"),
        (CLEAN, "rows.arff", "not valid ARFF"),
        (CLEAN, "rows.xls", "if it holds text, rename it"),
        (CLEAN, "rows.rds", "Save the table as CSV"),
        (CLEAN, "rows.dta", "cannot be read as a .dta file"),
        (",".join(f"x{n}" for n in range(MOST_COLUMNS + 1)), "rows.csv", f"limit is {MOST_COLUMNS}"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_file_and_the_cause(saved, content, name, message):
    with pytest.raises(BadInput, match=f"{name}.*{message}"):
        read(saved(content, name))


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(BadInput, match="There is no file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(BadInput, match="cannot be read"):
        read(tmp_path)


@pytest.mark.parametrize("content", [BODY, "| a comment\n" + BODY, CLEAN, "A,B,C,D\n" + BODY])
def test_given_names_serve_with_or_without_a_header(saved, content):
    assert plain(read(saved(content), columns=list(EXPECTED))) == EXPECTED


def test_given_names_must_fit(saved):
    with pytest.raises(BadInput, match=r"4 cells.*3 names"):
        read(saved(BODY), columns="a,b,c")
    assert list(next(read_cells(saved(BODY), ["a,b,y,c,d"], optional=["Y"]))) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("header", ["0,1,2", "2019,2021,y", "400.5,410.5,y"])
def test_names_may_be_numbers(saved, header):
    assert list(read(saved(f"{header}\n5,9,1\n3,4,0\n8,1,1\n"))) == header.split(",")


def test_one_column_settles_the_decimal_mark_of_another(saved):
    assert plain(read(saved("a;b;c\n0,5;1,234;1.234\n"))) == {"a": [0.5], "b": [1.234], "c": [1234]}
    assert plain(read(saved('a,b\n0.5,"1,234"\n'))) == {"a": [0.5], "b": [1234]}


def test_a_setting_made_for_another_site_does_not_change_what_a_file_shows(saved, tmp_path):
    assert read(saved("a,b\n0.5,1.234\n"), decimal_mark="comma")["b"][0] == 1.234
    pd.DataFrame({"a": [1], "b": [1.234]}).to_excel(path := tmp_path / "rows.xlsx", index=False)
    assert read(path, decimal_mark="comma")["b"][0] == 1.234


def test_text_columns_keep_their_spelling_and_are_never_ambiguous(saved):
    table = read(saved("Code,seen\n007,01/02/2024\nNA,03/04/2024\n"), text=["code", "SEEN"])
    assert plain(table) == {"Code": ["007", None], "seen": ["01/02/2024", "03/04/2024"]}


def test_a_word_or_an_irregular_row_far_down_changes_nothing_above(saved):
    rows = "".join(f"{n},007,{'x' * 100}\n" for n in range(25_000))
    table = read(saved(f"n,code,pad\n{rows}  \n25000,B12,x\n"))
    np.testing.assert_array_equal(table["n"], np.arange(25_001))
    assert table["code"].value_counts().to_dict() == {"007": 25_000, "B12": 1}


def test_notes_may_span_lines(saved):
    assert plain(read(saved('a,note\n1,"tired, pale\nsent home"\n2,fine\n')))["a"] == [1, 2]


def test_a_workbook_with_a_cover_a_title_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Data")
    for row in [["Doses"], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "rows.XLSX")
    assert plain(read(path)) == EXPECTED
    book.copy_worksheet(sheet).title = "Last year"
    book["Last year"]["B4"] = 60
    book.save(path)
    with pytest.raises(BadInput, match=r"'Data', 'Last year'.*--set sheet="):
        read(path)
    assert read(path, sheet="last year")["age"][0] == 60


def test_eight_digits_in_a_date_cell_are_a_date_among_dates_and_never_missing(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["mixed", "typed", "ratio"])
    for row in [[20240131, 20240131, "#N/A"], [45292, 20240201, 2]]:
        book.active.append(row)
    for cell in ("A2", "A3", "B2", "B3"):
        book.active[cell].number_format = "yyyy-mm-dd"
    book.save(path := tmp_path / "rows.xlsx")
    assert plain(read(path, recode="ratio:#N/A=0")) == {
        "mixed": [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 1, 1)],
        "typed": [20240131, 20240201],
        "ratio": [0, 2],
    }


def test_dense_and_sparse_arff(saved):
    head = "% note\n@relation r\n@attribute 'a b' numeric\n@attribute c {x,'y z'}\n@data\n"
    for data in ("0,'y z'\n?,x\n", "{1 'y z'}\n{0 ?}\n"):
        assert plain(read(saved(head + data, "rows.arff"))) == {"a b": [0, None], "c": ["y z", "x"]}


def test_parquet_keeps_long_identifiers_and_drops_its_index(tmp_path):
    ids = pd.array([2**60 + 1, None, 2**60 + 2], dtype="Int64")
    pd.DataFrame({"id": ids, "x": [1, 2, 3]}, index=[9, 4, 7]).to_parquet(path := tmp_path / "rows.parquet")
    assert plain(read(path, text=["id"])) == {"id": [str(2**60 + 1), None, str(2**60 + 2)], "x": [1, 2, 3]}


def test_a_frame_keeps_every_row_and_is_left_alone():
    frame = pd.DataFrame({0: ["1,5", None], " b": pd.array([True, None]), "c": pd.array([3, None])}, index=[5, 5])
    before = frame.copy()
    assert plain(read(frame)) == {"0": [1.5, None], "b": ["True", None], "c": [3, None]}
    pd.testing.assert_frame_equal(frame, before)


def test_formulas_are_written_as_text_and_numbers_as_they_are(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\uff1d1"]
    harmless = ["-1.5", "+44", "-1e-3", "-0,25", "+", "-", "a=b", 'say "x", twice']
    write_csv(pd.DataFrame({"=name": [*risky, *harmless, "a\r=1"]}), path := tmp_path / "out.csv")
    with path.open(encoding="utf-8", newline="") as file:
        written = [cell for (cell,) in csv.reader(file)]
    assert written == ["'=name", *(f"'{cell}" for cell in risky), *harmless, "a\r=1"]


def test_a_name_in_capitals_is_compressed_as_it_says(tmp_path):
    write_csv(pd.DataFrame({"a": [1]}), path := tmp_path / "OUT.CSV.GZ")
    assert gzip.decompress(path.read_bytes()) == b"a\n1\n"


def test_a_failed_write_leaves_the_old_file_and_no_draft(saved, tmp_path):
    def parts():
        yield pd.DataFrame({"a": [1]})
        raise BadInput("late")

    path = saved("old")
    with pytest.raises(BadInput, match="late"):
        write_csv(parts(), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("rows.csv", "old")]
