import numpy as np
import pandas as pd
import pytest

from hedgerow.data import cells, dates
from hedgerow.data.notation import Conventions
from hedgerow.errors import BadInput


def retyped(*texts, **conventions):
    return cells.retype(pd.Series(texts, name="x", dtype="str"), Conventions(**conventions))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234.5", "22,000"], [1234.5, 22000]),
        (["1.234,5", "22.000"], [1234.5, 22000]),
        (["1\u00a0234,5", "-0,25"], [1234.5, -0.25]),
        (["1'234.50", "7"], [1234.5, 7]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["12,34,567", "5"], [1234567, 5]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["\u22123", "(4.5)", "6-", "+2"], [-3, -4.5, -6, 2]),
        (["1,5E+03", "2e-2"], [1500, 0.02]),
        (["\uff11\uff12", " 007 "], [12, 7]),
        (["$1,200.00", "-$3"], [1200, -3]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["70 kg", "81.5kg", "64"], [70, 81.5, 64]),
        (["7%", "12.3 %", "0"], [0.07, 0.123, 0]),
        (["1", "NA", "n/a", "NaN", "null", "?", "#N/A", "#DIV/0!", " "], [1, *[np.nan] * 8]),
        (["1", ".", ".a", ".Z", "._"], [1, *[np.nan] * 4]),
        (["5.5mmol/L", "6 mmol/l"], [5.5, 6]),
        (["1 day", "2 Days"], [1, 2]),
        (["61 beats", "70 beats", "80"], [61, 70, 80]),
        (["", "NA"], [np.nan, np.nan]),
    ],
)
def test_numbers_as_people_write_them(texts, values):
    np.testing.assert_array_equal(retyped(*texts).to_numpy(), np.array(values, dtype=float), strict=True)


@pytest.mark.parametrize(
    "texts",
    [
        ["70 kg", "150 lb"],
        ["0 No"],
        ["1 Never", "2", "3"],
        ["5%", "5"],
        ["1.5", "2,5"],
        ["1", "inf"],
        ["1", "1e999"],
        ["1", "<5"],
        ["1", "None"],
        ["A1", "A2"],
        ["1.2.3", "1.2.10"],
        ["2024-01-31", "2024-02-30"],
        ["2024-01-31", "2024-13-01"],
    ],
)
def test_what_is_not_plainly_a_number_or_date_stays_text(texts):
    assert retyped(*texts).tolist() == texts


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01-31", "2024-02-03"],
        ["2024/1/31", "2024/2/3"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/2024", "2/3/2024"],
        ["31.01.24", "03.02.24"],
        ["31 Jan 2024", "3rd February 2024"],
        ["31-JAN-24", "03-FEB-24"],
        ["31jan2024", "03feb2024 00:00:00"],
        ["31JAN2024:00:00:00.000", "3FEB24:0:00"],
        ["Jan 31, 2024", "Saturday, February 3, 2024"],
        ["2024-01-31 00:00:00", "2024-02-03T01:00+01:00"],
        ["1/31/2024 12:00 AM", "2024-02-03"],
    ],
)
def test_dates_as_people_write_them(texts):
    assert retyped(*texts).tolist() == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 3)]


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("seen", 1935, 1989),
        ("seen", 1995, 2026),
        ("seen", 1940, 2024),
        ("seen", 1919, 1990),
        ("due", 2022, 2031),
        ("birth date", 1921, 1933),
    ],
)
def test_two_digit_years_keep_their_order_and_put_no_birth_in_the_future(monkeypatch, name, first, last):
    monkeypatch.setattr(dates, "this_year", lambda: 2026)
    years = list(range(first, last + 1))
    for form in ("13/01/{:02d}", "13JAN{:02d}", "13-Jan-{:02d} 08:30"):
        column = pd.Series([form.format(year % 100) for year in years], name=name)
        assert cells.retype(column).dt.year.tolist() == years


@pytest.mark.parametrize(
    ("texts", "key", "readings"),
    [
        (["1,234", "5"], "decimal_mark", {"point": 1234, "comma": 1.234}),
        (
            ["01/02/2024", "03/04/2024"],
            "date_order",
            {"day-first": pd.Timestamp(2024, 2, 1), "month-first": pd.Timestamp(2024, 1, 2)},
        ),
    ],
)
def test_an_ambiguous_column_is_refused_until_a_setting_settles_it(texts, key, readings):
    with pytest.raises(BadInput, match=f"'x'.*--set {key.replace('_', '-')}=") as refusal:
        retyped(*texts)
    assert texts[0] in str(refusal.value)
    assert texts[0] not in refusal.value.public
    for choice, first in readings.items():
        assert retyped(*texts, **{key: choice})[0] == first


def test_a_setting_never_overrules_the_column():
    assert retyped("31/01/2024", "01/02/2024", date_order="month-first")[1] == pd.Timestamp(2024, 2, 1)
    assert retyped("1,5", "1,234", decimal_mark="point")[1] == 1.234


def test_dates_in_both_orders_are_refused():
    with pytest.raises(BadInput, match="day first in some dates and the month first"):
        retyped("31/01/2024", "01/31/2024", date_order="day-first")


def test_keys_join_spellings_and_keep_values_apart():
    assert {cells.value_key(value) for value in (1, 1.0, np.float32(1), "01", " 1.00", "1e0", "1,0")} == {"1"}
    assert cells.value_key("Caf\u00e9  Noir") == cells.value_key("cafe\u0301 noir ")
    assert cells.value_key("-0") == cells.value_key(0)
    apart = ["10", "1", "100", "9007199254740992", "9007199254740993", "+", "-", "1e99999999"]
    assert len(set(map(cells.value_key, apart))) == len(apart)


def test_cells_of_any_python_type_become_words():
    column = pd.Series([1, True, 2.0, None, [1], "None"], dtype=object)
    assert cells.words(column).astype(object).fillna("-").tolist() == ["1", "True", "2", "-", "[1]", "None"]
