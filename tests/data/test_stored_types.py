"""Dates, durations, precision, weights and text, as statistics packages and Parquet store them."""

import struct
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from hedgerow.data.cells import retype, spellings
from hedgerow.data.dates import parse_each_date
from hedgerow.data.notation import Conventions
from hedgerow.data.read import Wanted, read_table
from hedgerow.data.read.precision import from_truncated
from hedgerow.data.rows import numbers_of
from hedgerow.data.table import load_table
from hedgerow.data.units import common_unit
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from tests.data.files import notices, plain, read

WRITERS = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav, ".xpt": pyreadstat.write_xport}
DAY = 22006  # 1 April 2020, from 1960
SPSS_DAY = (np.datetime64("2020-04-01") - np.datetime64("1582-10-14")).astype(int) * 86400


def stored(folder, suffix, formats):
    frame = pd.DataFrame({f"x{n}": [float(value), np.nan] for n, value in enumerate(formats.values())})
    WRITERS[suffix](
        frame.assign(n=1.0), path := folder / f"a{suffix}", variable_format=dict(zip(frame, formats, strict=True))
    )
    return dict(zip(formats, plain(read(path)).values(), strict=False))


@pytest.mark.parametrize(
    ("suffix", "formats", "moment"),
    [
        (".dta", dict.fromkeys(["%td", "%tdDD/NN/CCYY", "%-tdMonth_dd,_CCYY", "%d", "%dD_m_Y"], DAY), "2020-04-01"),
        (".dta", {"%tm": 723, "%tmCCYY-NN": 723, "%tq": 241}, "2020-04-01"),
        (".dta", {"%th": 121}, "2020-07-01"),
        (".dta", {"%tw": 60 * 52 + 2}, "2020-01-15"),
        (".dta", {"%tm": -1, "%td": -31}, "1959-12-01"),
        (".dta", dict.fromkeys(["%tc", "%tcDDmonCCYY_HH:MM"], DAY * 864e5 + 18e5), "2020-04-01 00:30"),
        (".sav", dict.fromkeys(["DATE11", "ADATE10", "QYR8", "MOYR8", "WKYR10", "DATETIME20"], SPSS_DAY), "2020-04-01"),
        (
            ".xpt",
            dict.fromkeys(["DATE9.", "MONYY7.", "WORDDATE18.", "YYQ6.", "JULIAN7.", "NLDATE20."], DAY),
            "2020-04-01",
        ),
        (".xpt", dict.fromkeys(["DATETIME20.", "DTDATE9.", "E8601DZ20.", "NLDATM30."], DAY * 86400), "2020-04-01"),
    ],
)
def test_every_declared_date_format_is_a_date(tmp_path, suffix, formats, moment):
    assert stored(tmp_path, suffix, formats) == {display: [pd.Timestamp(moment), None] for display in formats}


def test_other_display_formats_leave_numbers(tmp_path):
    assert stored(tmp_path, ".dta", {"%ty": 2020, "%9.2f": 2020}) == {"%ty": [2020, None], "%9.2f": [2020, None]}
    assert stored(tmp_path, ".sav", {"MONTH9": 4, "DOT8": 4}) == {"MONTH9": [4, None], "DOT8": [4, None]}


@pytest.mark.parametrize(
    ("suffix", "formats"),
    [
        (".dta", dict.fromkeys(["%tcHH:MM", "%tcHH:MM:SS", "%tcHh:MM_am"], 108_030_000)),
        (".sav", dict.fromkeys(["TIME8", "DTIME12", "MTIME8"], 108_030)),
        (".xpt", dict.fromkeys(["TIME8.", "HHMM5.", "MMSS8.", "HOUR4."], 108_030)),
    ],
)
def test_a_duration_of_over_a_day_is_read_in_minutes(tmp_path, suffix, formats):
    assert stored(tmp_path, suffix, formats) == {display: [1800.5, None] for display in formats}


def test_durations_are_numbers_with_a_unit_and_keep_their_spelling_as_categories(tmp_path, saved):
    book = openpyxl.Workbook()
    for row in [["length", "n"], *[[timedelta(minutes=90), 1], [timedelta(hours=30), 1], [time(8, 30), 1]] * 2]:
        book.active.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert plain(read(path))["length"][:3] == [90, 1800, 510]
    assert plain(read(path, text=["length"]))["length"][:3] == ["1:30:00", "1 day, 6:00:00", "08:30:00"]
    assert common_unit(load_table(path, resolve({})), "length") == "min"
    stays = pd.DataFrame({"stay": pd.to_timedelta([5, 1.125, -0.5, None], unit="D")})
    assert plain(read(stays))["stay"] == [5, 1.125, -0.5, None]
    found = plain(read(saved("a;dose;titre\n0:01:07.5;0,5;1:40\n-0:30:00;1;1:16\n")))
    assert found == {"a": [1.125, -30], "dose": [0.5, 1], "titre": ["1:40", "1:16"]}


@pytest.mark.parametrize("none", ["9999-12-31", "31/12/9999", "2999-12-31 23:59:59", "0001-01-01"])
def test_a_year_of_9999_is_no_date(saved, none):
    path = saved(f"left,n\n2021-03-04,1\n{none},2\n")
    assert plain(read(path))["left"] == [pd.Timestamp("2021-03-04"), None]
    assert notices(path) == [("no date", "left")]
    assert not notices(path, missing=f"left={none}")
    as_text = load_table(path, resolve({"ignore": "left"}))
    np.testing.assert_array_equal(numbers_of(as_text, "left", "month"), [3, np.nan])
    assert np.isnan(parse_each_date(pd.Series([none]), None, 20_000)).all()


def test_far_dates_do_not_wrap_round(tmp_path):
    moments = pa.array(np.array(["2021-03-04", "2500-01-01", "9999-12-31"], "datetime64[us]"))
    pq.write_table(pa.table({"x": moments}), path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert plain(read(path))["x"] == [pd.Timestamp("2021-03-04"), pd.Timestamp("2500-01-01"), None]
    pq.write_table(pa.table({"x": pa.array([0, 2**31 - 1, None], pa.date32()), "n": [1, 2, 3]}), path)
    assert plain(read(path))["x"] == [pd.Timestamp("1970-01-01"), None, None]
    assert stored(tmp_path, ".dta", {"%td": 1e12}) == {"%td": [None, None]}


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "UTC"])
def test_the_ends_of_the_calendar_in_a_time_zone_are_no_dates_even_as_text(tmp_path, zone):
    moments = np.array(["2021-03-04T12", "9999-12-31T23:59:59", "0001-01-01"], "datetime64[us]")
    pq.write_table(pa.table({"x": pa.array(moments, pa.timestamp("us", zone))}), path := tmp_path / "a.parquet")
    assert plain(read(path))["x"] == [pd.Timestamp("2021-03-04 12:00"), None, None]
    texts = read(path, text=["x"])["x"].astype("str")
    np.testing.assert_array_equal(parse_each_date(texts, None, 20_000), [18690, np.nan, np.nan])


def test_one_cell_decides_neither_the_encoding_nor_the_columns_nor_a_spelling(tmp_path):
    def by_cell(content):
        (path := tmp_path / "a.csv").write_bytes(content)
        raw = read_table(path, (), Wanted(all_spelled=True), Conventions(encoding="cp1252", by_cell=True))
        return {name: column.iloc[0] for name, column in raw.columns.items()}

    rows = "town,,n\nUmeå,,1\n".encode()
    assert by_cell(rows) == by_cell(rows + b"Malm\xf6,note,2\n") == {"town": "UmeÃ¥", "n": "1"}
    assert spellings(pd.Series([-0.0, 0.0])).tolist() == ["0", "0"]


def test_arff_integers_keep_their_fractions_and_its_dates_are_read(saved):
    head = "@relation r\n@attribute 'an integer' INTEGER\n@attribute seen date \"yyyy-MM-dd\"\n@data\n"
    found = plain(read(saved(head + "1.9,2021-03-04\n", "a.arff")))
    assert found == {"an integer": [1.9], "seen": [pd.Timestamp("2021-03-04")]}


@pytest.mark.parametrize("form", ["float32", "Float32", "parquet", "widened"])
def test_single_precision_is_read_as_the_decimal_that_was_typed(tmp_path, form):
    meant = [1.2, -0.7, 0.5, 1234.56, 2.0**30]
    source = pd.DataFrame({"x": meant}).astype("Float32" if form == "Float32" else "float32")
    if form == "parquet":
        source.to_parquet(source := tmp_path / "a.parquet")
    if form == "widened":
        pyreadstat.write_sav(source.astype(float), source := tmp_path / "a.sav")
    assert plain(read(source))["x"] == meant


def test_a_model_of_an_earlier_release_gets_its_columns_as_it_learned_them(tmp_path):
    frame = pd.DataFrame({"seen": [float(DAY)], "left": ["9999-12-31"], "smoker": [9.0], "town": ["Umeå"]})
    stated = {"variable_format": {"seen": "%tdDD/NN/CCYY"}, "variable_value_labels": {"smoker": {9: "Nine", 1: "One"}}}
    pyreadstat.write_dta(frame, path := tmp_path / "a.dta", version=13, **stated)
    assert plain(read(path, rules=("release-0.2",), missing="9")) == {
        "seen": [DAY],
        "left": [pd.Timestamp("9999-12-31")],
        "smoker": ["Nine"],
        "town": ["UmeÃ¥"],
    }
    single = pd.DataFrame({"x": np.array([1.2], "float32")})
    assert plain(read(single, rules=("release-0.2",)))["x"] == [float(np.float32(1.2))]


def test_doubles_are_left_exact(tmp_path):
    values = [*np.random.default_rng(0).normal(size=200), 2.0**-10, 1 / 3]
    pd.DataFrame({"x": values}).to_parquet(path := tmp_path / "a.parquet")
    assert plain(read(path))["x"] == values


@pytest.mark.parametrize("length", [4, 5, 6])
def test_short_numbers_of_sas_are_read_as_typed(tmp_path, length):
    meant = np.array([1.2, -0.7, 98.6, 0.013, 250, 0])
    cut = (meant.view(np.uint64) >> np.uint64(64 - 8 * length) << np.uint64(64 - 8 * length)).view(np.float64)
    assert from_truncated(pd.Series(cut), length, is_transport=False).tolist() == meant.tolist()
    unit = 16.0 ** np.ceil(np.log(np.abs(meant) + 1e-9) / np.log(16)) / 256.0 ** (length - 1)
    assert (
        from_truncated(pd.Series(np.trunc(meant / unit) * unit), length, is_transport=True).tolist() == meant.tolist()
    )


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_two_tables_needs_a_choice(tmp_path, version):
    parts = []
    for name in ("FIRST", "SECOND"):
        frame = pd.DataFrame({name.lower(): [1.5, 2.5]})
        pyreadstat.write_xport(frame, path := tmp_path / "a.ssp", file_format_version=version, table_name=name)
        parts.append(path.read_bytes())
    path.write_bytes(parts[0] + parts[1][240:])
    with pytest.raises(BadInput, match=r"several tables: 'FIRST'.*'SECOND'.*--set sheet="):
        read(path)
    assert [plain(read(path, sheet=name)) for name in ("first", "second")] == [
        {"first": [1.5, 2.5]},
        {"second": [1.5, 2.5]},
    ]


@pytest.mark.parametrize("towns", [["Malmö", "Umeå"], ["Umeå", "Lund"], ["Café", "Lund"]])
def test_an_old_stata_file_may_hold_western_text_or_utf8(tmp_path, towns):
    frame = pd.DataFrame({"town": towns})
    frame.to_stata(western := tmp_path / "a.dta", write_index=False, version=114)
    pyreadstat.write_dta(frame, unicode := tmp_path / "b.dta", version=13)
    for path in (western, unicode):
        assert plain(read(path)) == plain(read(path, encoding="cp1252")) == {"town": towns}


@pytest.mark.parametrize(("place", "name"), [(0, None), (4, "a"), (5, "people"), (6, "b")])
def test_the_weight_of_an_spss_file_is_known(tmp_path, place, name):
    frame = pd.DataFrame({"note": ["x" * 20], "a": 1.0, "people": 40.0, "b": 2.0})
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav")
    struct.pack_into("<i", content := bytearray(path.read_bytes()), 76, place)
    path.write_bytes(content)
    assert load_table(path, resolve({})).weight_column == name


@pytest.mark.parametrize("by_cell", [False, True])
def test_a_workbook_clock_of_over_a_day_is_minutes(tmp_path, by_cell):
    book, minutes = openpyxl.Workbook(), [90, 1500, 100_000]
    book.active.append(["x", "born"])
    for row, length in enumerate(minutes, start=2):
        book.active.append([length / 1440, pd.Timestamp(1900, 1, row)])
        book.active.cell(row, 1).number_format = "h:mm"
    book.save(tmp_path / "a.xlsx")
    columns = read_table(tmp_path / "a.xlsx", (), Wanted(), Conventions(by_cell=by_cell)).columns
    assert retype(columns["x"]).tolist() == pytest.approx(minutes)
    assert retype(columns["born"]).dt.day.tolist() == [2, 3, 4]


def test_the_nuls_that_pad_a_cell_do_not_count(tmp_path):
    (tmp_path / "a.csv").write_text("town,n\nLund\0\0,1\0\nLund,2\n\0,3\n")
    assert plain(read(tmp_path / "a.csv")) == {"town": ["Lund", "Lund", None], "n": [1, 2, 3]}
