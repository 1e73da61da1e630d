"""What must agree between the sites' files, and between training and prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w

from hedgerow.data.rows import rows_of
from hedgerow.data.schema import Categorical, Schema
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.settings import resolve
from tests.support import QUICK, patients, shares, site_configs

CHECK = {"job": "check", "target": "y"}
A, B = shares(patients(80), 2)


def checked(a, b, **config):
    return run_job({"a": a, "b": b}, CHECK | config)


def with_unit(rows, unit):
    return rows.assign(age=rows["age"].astype(str) + unit)


@pytest.fixture(scope="module")
def model():
    rows = with_unit(patients(80), " kg").assign(born=[f"13/01/{1905 + n}" for n in range(80)])
    return train({"a": rows}, QUICK | {"target": "y", "features": 16}).model


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (with_unit(B, " lbs"), "'age' is in 'kg' at site 'a' and in 'lb' at site 'b'"),
        (with_unit(B[:3], " lb"), "'b'.*'age' is in 'kg', but 3 of its cells are in another unit"),
        (with_unit(B, np.resize([" kg", " lb"], len(B))), "'b'.*'age' holds numbers in more than one unit"),
    ],
)
def test_sites_with_different_units_are_refused(other, cause):
    with pytest.raises(BadInput, match=cause):
        checked(with_unit(A, " kg"), other)


def test_a_site_without_the_unit_is_named_and_another_spelling_is_not():
    result = checked(with_unit(A, " kg"), B)
    assert result.schema.units == {"age": "kg"}
    assert [warning[:50] for warning in result.metrics["warnings"]] == [
        "The column 'age' at site 'b' mostly lacks the unit"
    ]
    assert not checked(with_unit(A, " kg"), with_unit(B, " KGs")).metrics["warnings"]


@pytest.mark.parametrize("own", [["0 No"], ["3 months", "6 months"]])
def test_a_word_beside_a_code_stays_with_it_at_every_site(own):
    every = [*own, "1 year"]
    schema = checked(A.assign(c=np.resize(own, len(A))), B.assign(c=np.resize(every, len(B)))).schema
    assert set(schema.categorical[0].levels) == {level.lower() for level in every}


def test_codes_that_two_sites_pad_differently_are_reported():
    a, b = A.assign(c=np.resize(["0117", "5"], len(A))), B.assign(c=np.resize(["117", "V45"], len(B)))
    assert any("write a code of 'c' with zeros" in warning for warning in checked(a, b).metrics["warnings"])


def test_predict_refuses_another_unit_and_flags_a_new_one(model):
    row = pd.DataFrame({"age": ["60kg"], "dose": [0], "ward": "east", "born": "1950-01-13"})
    assert model.predict_table(row)["input_warning"][0] == ""
    assert model.predict_table(row.assign(dose="1 mg"))["input_warning"][0] == "new unit: dose"
    with pytest.raises(BadInput, match=r"'age' is in 'kg'.*'120 lb'") as refusal:
        model.predict(row.assign(age="120 lb"))
    assert "lb" not in refusal.value.public
    unrecorded = replace(model, schema=replace(model.schema, units=None))
    assert unrecorded.predict_table(row.assign(dose="1 mg"))["input_warning"][0] == ""


def test_the_model_settles_the_century_of_a_single_row(model):
    row = pd.DataFrame({"age": ["60 kg"], "dose": [0], "ward": "east"})
    short, full = (model.predict_proba(row.assign(born=born)) for born in ("13/01/10", "1910-01-13"))
    np.testing.assert_array_equal(short, full)


def test_an_earlier_model_keeps_the_dot_that_it_learned_as_a_category():
    schema = Schema((), (Categorical("c", (".", "a"), np.ones(2, np.int64), 0, 0),), (), 2, {})
    table = load_table(pd.DataFrame({"c": ["a", ".", ""]}), resolve({}), ["c"])
    assert rows_of(schema, table).codes[:, 0].tolist() == [1, 0, -1]


def test_the_advice_for_a_site_with_shifted_codes_works():
    a, b = (rows.assign(y=(rows["y"] == "yes") + shift) for rows, shift in ((patients(), 0), (B, 1)))
    sites = {"a": a, "b": b, "c": a[::2]}
    assert any("--recode b/y:1=0 --recode b/y:2=1" in each for each in run_job(sites, CHECK).metrics["warnings"])
    result = run_job(sites, CHECK | {"recode": ["b/y:1=0", "b/y:2=1"]})
    assert (result.schema.targets[0].classes, result.metrics["warnings"]) == (("0", "1"), [])
    with pytest.raises(BadInput, match=r"'d/y', which no site has.*'a', 'b', 'c'"):
        run_job(sites, CHECK | {"recode": "d/y:1=0"})


def test_predict_says_that_a_sites_rule_was_not_applied(model, caplog):
    limited = replace(model, config=model.config | {"missing": ["a/dose=0", "a/y=9"]})
    limited.predict(pd.DataFrame({"age": ["60 kg"], "dose": [0], "ward": "east", "born": "1950-01-13"}))
    assert "rules for 'a/dose' hold at one site" in caplog.text


@pytest.mark.slow
def test_a_deployed_site_has_its_own_rules_and_its_notices_quote_nothing(tmp_path):
    codes = np.resize(["0117", "117", "V45"], len(B))
    odd = B.assign(y=B["y"].map({"no": "néant", "yes": "oui"}), code=codes)
    configs = site_configs(tmp_path, [A.assign(code=np.resize(["117", "V45"], len(A))), odd])
    odd.to_csv(tmp_path / "b" / "data.csv", index=False, encoding="cp1252")
    own = {"encoding": "cp1252", "recode": ["y:néant=no", "y:oui=yes"]}
    configs[1].write_text(tomli_w.dumps(own) + configs[1].read_text() + "show-own-figures = false\n", "utf-8")
    result = run_as_deployed(configs, CHECK)
    assert result.schema.targets[0].classes == ("no", "yes")
    assert result.metrics["warnings"][0].startswith("The column 'code' at 1 site holds codes that differ only in")
    assert "117" not in result.metrics["warnings"][0]


def test_a_column_that_a_site_lacks_is_missing_there_on_request():
    lacking = B.drop(columns=["age", "ward"])
    with pytest.raises(BadInput, match=r"""--set 'optional-columns=\["age", "ward"\]'"""):
        checked(A, lacking)
    schema = checked(A, lacking, optional_columns='["age", "ward"]').schema
    assert (schema.numeric[0].missing, schema.categorical[0].missing) == pytest.approx((len(B), len(B)), abs=5)


def test_the_refusal_of_one_class_says_that_na_is_no_label():
    with pytest.raises(BadInput, match=r"only one class, 'EU'.*NA.*unlabelled.*--recode y:NA=NAME"):
        run_job([A.assign(y=np.resize(["EU", "NA"], len(A)))], CHECK)


def test_durations_in_minutes_are_not_pooled_with_those_in_days():
    clock = A.assign(stay=[f"{n % 15}:30:00" for n in range(len(A))])
    with pytest.raises(BadInput, match="'stay' is in 'day' at site 'b' and in 'min' at site 'a'"):
        checked(clock, B.assign(stay=pd.to_timedelta(range(len(B)), unit="h")))
