"""An exported model reads cells as `predict` does. These models have a schema and rules, and nothing fitted."""

import numpy as np
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from hedgerow import BadInput
from hedgerow.data.cells import value_key
from hedgerow.data.flags import BLANK
from hedgerow.data.rows import DATE_PARTS, rows_of
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.export.encoding import Rows
from hedgerow.export.graph import Graph
from hedgerow.models.model import Model
from hedgerow.settings import resolve
from tests.export.runtime import run


def number(name, source="", part=""):
    return Numeric(name, 0, 1, 0, 30000, np.zeros(1), np.zeros(1), 0, source, part)


def category(name, *levels):
    return Categorical(name, tuple(map(value_key, levels)), np.ones(len(levels), int), 0, 0)


def model_of(numeric=(), categorical=(), **config):
    return Model(Schema(tuple(numeric), tuple(categorical), (), 1, {}), None, resolve(config).as_config(), "")


def read(model, frame):
    graph = Graph()
    rows = Rows.of(graph, model)
    outputs = {f"read {place}": each.cast() for place, each in enumerate([*rows.numbers, *rows.codes])}
    return run(graph.model(outputs, {}).SerializeToString(), frame).to_numpy()


def assert_reads_alike(model, **columns):
    frame = pd.DataFrame(columns)
    rows = rows_of(model.schema, model.table(frame))
    np.testing.assert_allclose(read(model, frame), np.hstack([rows.numbers, rows.codes]), rtol=1e-15)


def test_a_category_is_found_in_every_spelling_and_no_other():
    levels = [
        "North wing",
        "Straße",
        "café",
        "kg/m²",
        "µg",
        "a.b",
        "(x|y)*",
        "...",
        "Ⅲ",
        "İzmir",
        "한국",
        "😀",
        "1,000",
    ]
    cells = [*levels, *map(str.upper, levels), *map(str.lower, levels), *(f" {each}. " for each in levels)]
    cells += ["north\u00a0 WING\t", "northwing", "north\u200b wing", "STRASSE", "cafe\u0301", "cafe", "kg/m2", "axb"]
    cells += ["x", "....", "iii", "ii", "\uff2eorth wing", "", " ", "NA", "n/a ", "?", ".", ".a", "na.", "None", None]
    assert_reads_alike(model_of(categorical=[category("c", *levels)]), c=cells)


def test_a_code_is_found_however_its_number_is_written():
    levels = ["0", "1", "1.5", "-2", "0.25", "10", "1.234", "12000", "0.00001", "12345678901234567891"]
    cells = [*levels, "1.0", "01", "+1", "1.", "1,0", "1,00", "1,000", "1,0000", "1,5", "1.50", "1,500", "-0", ".25"]
    cells += ["\u22122", "2", "100", "1,234", "1,2340", "12E3", "1e-05", "12345678901234567892", "0.0", ".0", "15"]
    assert_reads_alike(model_of(categorical=[category("c", *levels)]), c=cells)


def test_rules_change_categories_at_once_and_a_ruled_cell_is_not_blank():
    columns = [category("sex", "m", "f"), category("box", "x", BLANK), category("code", "1", "a", "none")]
    recode = ["sex:M,male=f", "sex:f=m", "code:01=a", "code:=none"]
    assert_reads_alike(
        model_of(categorical=columns, missing=["-9", "box=skipped"], recode=recode),
        sex=["m", " MALE", "F", "-9.0", "", "other"],
        box=["X", "", "Skipped", "-9", "NA", "y"],
        code=["01", "1", "", "NA", "-9", "a"],
    )


def test_rules_change_numbers_and_one_that_names_a_word_makes_an_input_of_text():
    recode = ["age:> 89=90", "dose:1=2", "dose:2=1", "dose:=0"]
    model = model_of([number("age"), number("dose")], missing=["-1", "unknown"], recode=recode)
    assert_reads_alike(model, age=["> 89", " 41.5 ", "-1.0", "", "Unknown", "1e1"], dose=[1, 2, -1, np.nan, 0.1, 3])


def test_a_sites_rules_come_before_those_for_all():
    model = model_of([number("dose")], missing=["9"], recode=["b/dose:1=9"])
    assert_reads_alike(model, dose=[1, 2, 9])
    assert_reads_alike(model.at_site("b", {"recode": ["dose:2=1"]}), dose=[1, 2, 3, 9])


def test_dates_give_their_parts():
    days = pd.Timestamp("1890-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 7e9, 200), "s")
    cells = [*map(str, days), "2024-02-29", "2000-03-01T08:30", "1900-03-01", "9999-12-31", "1900-01-01 00:00:00", ""]
    model = model_of([number(part, "day", part) for part in DATE_PARTS], missing=["day=1900-01-01"])
    assert_reads_alike(model, day=cells)
    assert read(model, pd.DataFrame({"day": []})).shape == (0, 4)


@pytest.mark.parametrize(("column", "cell"), [("age", "12,5"), ("day", "01/02/2024"), ("day", "2023-02-29")])
def test_a_cell_that_cannot_be_read_stops_the_runtime_and_names_its_column(column, cell):
    model = model_of([number("age"), number("day", "day", "date")], recode=["age:old=90"])
    with pytest.raises(InvalidArgument, match=f"The column '{column}' takes"):
        read(model, pd.DataFrame([{"age": "1", "day": "2024-01-31", column: cell}]))


def test_derived_columns_are_those_of_predict():
    numbers = {
        "bmi": "`Weight (kg)`/Height**2",
        "stay": "left-came",
        "mixed": "max(x, 1)+min(x, Height, 3)*abs(-x)+sqrt(x)+expit(x)+exp(-x)+log(x)+1/x+x**0",
        "points": "(x>=1.2)+2*(ward in ('North', 3))+4*(came>'2024-01-31')+8*missing(ward)+16*missing(log(x))",
        "either": "1*(x>1 and ward!='north' or not 0<Height<=1.7)",
        "thousands": "1*(log10(x)>=3)",
    }
    words = {"band": "cut(bmi, 25, 30)", "old": "x>2", "named": "band if old else 'none'", "lean": "band=='under 25'"}
    levels = ["no", "yes", "under 25", "30 and over", "none"]
    categories = [*(category(name, *levels) for name in words), category("twice", "0", "2.4")]
    rules = [f"{name}={expression}" for name, expression in (numbers | words | {"twice": "2*x"}).items()]
    assert_reads_alike(
        model_of(map(number, ["x", *numbers]), categories, derive=rules, missing=["-1"]),
        **{"Weight (kg)": [100, 80, np.nan, 120, 60, -1, 90]},
        Height=[2, 1.7, 1.8, 0, 1.6, 1.7, 1.5],
        x=[1000, 1.2, 1.1999999999, 0, np.nan, -2, 3],
        ward=["north", " NORTH", "3.0", "", "east", "NA", "east"],
        came=["2024-01-31 23:00:00", "2024-02-01", "", "2023-12-31", "2024-01-31", "2024-03-01", "2024-03-01"],
        left=["2024-02-02"] * 7,
    )


@pytest.mark.parametrize(
    ("config", "named"),
    [({"derive": ["x=1*(weight>'70 kg')"]}, "'70 kg' in --derive 'x'"), ({"missing": ["x=9,999"]}, "'9,999'")],
)
def test_what_has_no_exact_form_is_refused_by_name(config, named):
    with pytest.raises(BadInput, match=named):
        Rows.of(Graph(), model_of([number("x")], **config))
