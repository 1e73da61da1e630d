"""A rule changes the value that it names, and no other."""

import pandas as pd
import pytest

from hedgerow.data.harmonise import SiteReading
from hedgerow.errors import BadInput
from tests.data.files import plain, read


@pytest.mark.parametrize(
    ("cells", "config", "values"),
    [
        ("1.99 1.99. 3", {"missing": "x=1.99."}, [1.99, None, 3]),
        ("1.99 1.99. 3", {"missing": "1.99."}, [1.99, None, 3]),
        ("1.99 3", {"missing": "x=1.99."}, [1.99, 3]),
        ("1.99 3", {"missing": "1.99."}, [1.99, 3]),
        ("1.99 1.99. 3", {"recode": "x:1.99.=2"}, [1.99, 2, 3]),
        ("5 5. 3", {"missing": "x=5."}, [5, None, 3]),
        ("0117 117 V45", {"missing": "x=0117"}, [None, "117", "V45"]),
        ("0117 117 V45", {"missing": "x=117"}, ["0117", None, "V45"]),
        ("0117 117 3", {"missing": "0117"}, [None, 117, 3]),
        ("117 V45", {"recode": "x:0117=A"}, ["117", "V45"]),
        ("1.1 1.10", {"recode": "x:1.10=ten"}, ["1.1", "ten"]),
        ("1.1 1.10", {"recode": "x:1.1=one", "target": "x"}, ["one", "1.10"]),
        ("1.1 1.10 A", {"missing": "x=1.10"}, ["1.1", None, "A"]),
        ("AA Aa aa", {"recode": ["x:AA=p", "x:Aa=q", "x:aa=r"]}, ["p", "q", "r"]),
        ("0.05 -1 9", {"missing": ["5%", "(1)", "9 kg"]}, [0.05, -1, 9]),
        ("5% 6%", {"missing": "5%"}, [None, 0.06]),
        ("1.000 1 2,5", {"missing": "x=1.000"}, [None, 1, 2.5]),
        ("1.000 1 2,5", {"missing": "x=1"}, [1000, None, 2.5]),
        ("1.000 1 2,5", {"missing": "1.000"}, [None, 1, 2.5]),
        ("-9 -9.0 -9,00 1", {"missing": "x=-9"}, [None, None, None, 1]),
        ("99.9 99.90 1", {"missing": "x=99.90"}, [None, None, 1]),
        ("99kg 70kg", {"missing": "99"}, [None, 70]),
        ("01 02", {"recode": "x:1=a"}, ["a", "02"]),
        ("1.0 2.0", {"recode": "x:1=a", "target": "x"}, ["a", "2.0"]),
        ("Yes yes. no", {"recode": "x:YES=1", "target": "x"}, ["1", "1", "no"]),
        ("<1 2,5 3,5", {"recode": "x:<1=0.5"}, [0.5, 2.5, 3.5]),
        ("1900-01-01T00:00 2024-01-31T00:00", {"missing": "x=1900-01-01"}, [None, pd.Timestamp(2024, 1, 31)]),
        (". a", {"recode": "x:.=none"}, ["none", "a"]),
    ],
)
def test_a_rule_matches_its_value_and_no_other(saved, cells, config, values):
    path = saved("x;note\n" + "".join(f"{cell};n\n" for cell in cells.split()))
    assert plain(read(path, **config))["x"] == values


def test_a_rule_finds_numbers_that_a_frame_stores():
    frame = pd.DataFrame({"x": [99.9, 1.234, 1], "n": [-9, 2, 3]})
    found = read(frame, missing=["x=99.90", "-9.0"], decimal_mark="comma")
    assert plain(found) == {"x": [None, 1.234, 1], "n": [None, 2, 3]}


def test_a_sites_rules_hold_only_there_and_come_first():
    frame = pd.DataFrame({"y": [1, 2], "age": [999, 50]})
    config = {"recode": ["b/y:1=0", "b/y:2=1", "y:0=no", "y:1=yes"], "missing": "B/age=999"}
    assert plain(read(frame, site=SiteReading("b"), **config)) == {"y": ["no", "yes"], "age": [None, 50]}
    assert plain(read(frame, site=SiteReading("a"), **config)) == {"y": ["yes", "2"], "age": [999, 50]}
    own = SiteReading("c", missing=("999",), recode=("y:1=0", "y:2=1"))
    assert plain(read(frame, site=own, **config)) == {"y": ["no", "yes"], "age": [None, 50]}


def test_a_column_that_is_really_named_like_a_sites_wins():
    frame = pd.DataFrame({"mg/dl": [0, 5], "dl": [0, 5]})
    assert plain(read(frame, site=SiteReading("mg"), missing="mg/dl=0")) == {"mg/dl": [None, 5], "dl": [0, 5]}


def test_a_sites_own_rule_must_name_one_of_its_columns():
    with pytest.raises(BadInput, match="own rules name the column 'agee'"):
        read(pd.DataFrame({"age": [1]}), site=SiteReading("a", missing=("agee=0",)))
