"""The schema that sites agree, against what the pooled table shows."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.encoding import input_names, standardise
from hedgerow.data.rows import rows_of
from hedgerow.data.rules import parse_rules
from hedgerow.data.splits import deal, hide_labels
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job
from hedgerow.errors import BadInput
from hedgerow.outcomes.task import labels_of
from hedgerow.settings import resolve
from hedgerow.storage.records import pack
from tests.support import patients, shares


def agreed(frames, **config):
    return run_job(frames, {"job": "check", "target": "y", **config}).schema


@pytest.mark.parametrize(("perturb", "error"), [(True, 0.1), (False, 0.03)])
def test_the_schema_has_each_columns_centre_scale_and_range(perturb, error):
    rng = np.random.default_rng(0)
    frame = patients(900).assign(
        tiny=rng.normal(-5e-7, 1e-8, 900),
        timestamp=1.7e9 + rng.uniform(-1000, 1000, 900),
        large=1e12 + rng.normal(0, 5, 900),
        whole=rng.integers(-3, 4, 900),
        mostly_zero=rng.uniform(1, 9, 900) * (rng.random(900) < 0.1),
    )
    columns = agreed(shares(frame), perturb=perturb).numeric
    assert len(columns) == 7
    for found in columns:
        values = frame[found.name].to_numpy()
        spread, median = values.std(), np.median(values)
        assert found.centre == pytest.approx(values.mean(), abs=error * spread)
        assert found.scale == pytest.approx(spread, rel=0.08)
        assert found.low < np.quantile(values, 0.01) + 0.1 * spread
        assert found.high > np.quantile(values, 0.99) - 0.1 * spread
        rank = (values < median).mean() + (values == median).mean() / 2
        assert np.interp(median, found.knots, found.ranks) == pytest.approx(rank, abs=0.03)


def test_one_wild_value_leaves_the_exact_scale_of_a_dozen_rows_alone():
    ages = np.linspace(20, 90, 12)
    frame = patients(13).assign(high=np.append(ages, 1e30), low=np.append(ages, -1e30))
    for found in agreed(shares(frame), perturb=False).numeric[2:]:
        assert found.scale == pytest.approx(ages.std(), rel=0.2)
        assert 15 < found.low < found.high < 100


def test_the_schema_does_not_depend_on_the_split():
    frame = patients(300, classes=3).assign(seen=pd.date_range("2020-01-01", periods=300, freq="31h"))
    frame.loc[:3, "ward"], frame.loc[5, "ward"], frame.loc[6, "y"] = "west", "annex", "grade 9"
    schemas = [agreed([frame], **dealing) for dealing in ({}, {"sites": 7, "split": "label-skew", "masking": True})]
    assert pack(schemas[0]) == pack(schemas[1])
    assert [c.name for c in schemas[0].numeric] == [
        "age",
        "dose",
        "seen",
        "seen (month)",
        "seen (weekday)",
        "seen (hour)",
    ]


def test_rare_values_identifiers_and_constants_stay_out():
    frame = patients(120).assign(note=[f"text {n}" for n in range(120)], PatientID=range(120), unit="mg", none=np.nan)
    frame.loc[:1, "ward"] = "west"
    schema = agreed([frame])
    assert sorted(schema.left_out) == ["PatientID", "none", "note", "unit"]
    (ward,) = schema.categorical
    assert (ward.levels, ward.other, ward.counts.sum()) == (("east", "north", "south"), 0, 120)


def test_a_category_of_one_patient_stays_home_however_many_visits():
    frame = patients(480).assign(patient=np.arange(480) // 12)
    frame.loc[:11, "ward"] = "west"
    assert "west" in agreed([frame], ignore="patient", real="patient").categorical[0].levels
    assert "west" not in agreed([frame], group="patient").categorical[0].levels


def test_only_the_commonest_levels_are_kept():
    kinds = np.repeat([f"k{n}" for n in range(300)], [24] * 256 + [9] * 44)
    found = agreed([patients(len(kinds)).assign(kind=kinds)]).categorical[0]
    assert set(found.levels) == {f"k{n}" for n in range(256)}
    assert found.other == pytest.approx(396, abs=8)


def test_rules_and_missing_cells_reach_the_inputs():
    frame = pd.DataFrame(
        {"x": [1, 3, -9, 0] * 3, "c": ["a", " A", "b", None] * 3, "y": ["<=4", "<=5.", ">5", None] * 3}
    )
    config = {"target": "y", "missing": ["-9", "x=0"], "recode": "y:<=4=<=5", "perturb": False}
    schema, table = agreed([frame], **config), load_table(frame.head(4), resolve(config))
    assert input_names(schema) == ["x", "x missing", "c=a", "c=b", "c missing"]
    expected = [[-1, 0, 1, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 1, 0, 0, 1]]
    np.testing.assert_allclose(standardise(schema, rows_of(schema, table)), expected)
    assert labels_of(schema, table)[:, 0].tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize(
    ("rules", "counts"),
    [
        ({"recode": "y:NA=North America"}, {"AS": 10, "EU": 10, "North America": 10}),
        ({"missing": "y=NA"}, {"AS": 10, "EU": 10}),
        ({"recode": "y:=unknown"}, {"AS": 10, "EU": 10, "unknown": 30}),
    ],
)
def test_a_rule_says_whether_na_is_a_class(rules, counts):
    (target,) = agreed([patients(50).assign(y=["EU", "NA", "AS", "?", None] * 10)], perturb=False, **rules).targets
    assert dict(zip(target.classes, target.counts, strict=True)) == counts


@pytest.mark.parametrize(
    ("change", "config", "cause"),
    [
        (lambda f: f.drop(columns="age"), {}, r"'site-2' has no column 'age'"),
        (lambda f: f.drop(columns="y"), {}, r"'site-2'.*no column 'y'"),
        (lambda f: f.assign(dose="high"), {}, r"'dose' holds numbers at site 'site-1' and text at site 'site-2'"),
        (lambda f: f.assign(dose=[*f.dose[1:], "about 5"]), {}, r"'site-2'.*'dose'.*'about 5'"),
        (lambda f: f.assign(dose=f.dose.astype(str).mask(f.dose < 0, "<0")), {}, r"'site-2'.*'dose'.*'<0'"),
        (lambda f: f, {"ignore": "y"}, "both ignored and a target"),
        (lambda f: f.assign(y=f.dose), {}, "continuous"),
        (lambda f: f.assign(y=f.index), {}, "identifier"),
        (lambda f: f.assign(y=np.resize(["EU", "NA", "AS"], len(f))), {}, "'site-2'.*--recode COL:NA=NAME"),
        (lambda f: f, {"ignore": "wrad"}, r"--ignore.*'wrad'.*'ward'"),
        (lambda f: f, {"positive": "maybe"}, r"--positive 'maybe'"),
        (lambda f: f, {"recode": "y=1"}, "COL:OLD"),
        (lambda f: f, {"ignore": ["age", "dose", "ward"]}, "No column is left"),
    ],
)
def test_what_cannot_be_agreed_is_refused(change, config, cause):
    first, second = shares(patients(), 2)
    with pytest.raises(BadInput, match=cause):
        agreed([first, change(second)], **config)


@pytest.mark.parametrize("split", ["iid", "label-skew", "dirichlet"])
@pytest.mark.parametrize("sites", [1, 2, 7, 40])
def test_dealing_gives_every_row_to_one_site_and_every_site_a_row(split, sites):
    labels = np.array([0] * 30 + [1] * 2 + [2] * 5 + [-1] * 3)
    parts = deal(labels, sites, split, seed=0, alpha=0.01)
    assert sorted(np.concatenate(parts)) == list(range(40))
    assert len(parts) == sites
    assert all(map(len, parts))


def test_label_skew_gives_a_site_one_class_and_groups_stay_whole():
    labels, groups = np.arange(300) // 100, np.arange(300) // 4
    parts = deal(labels, 6, "label-skew", 0, groups=groups)
    assert [len(set(labels[part])) for part in parts] == [1] * 6
    assert sum(len(set(groups[part])) for part in parts) == 75


def test_hiding_labels_keeps_a_share_of_each_class():
    labels = np.array([0] * 200 + [1] * 3)
    assert np.bincount(labels[~hide_labels(labels, 0.1, 0)]).tolist() == [20, 1]


def test_a_backslash_lets_a_rule_hold_its_own_separators():
    assert parse_rules([r"a\=b=0"], [r"w\:x:1\,5,12:30=c\=d"]) == {
        "a=b": {"0": ""},
        "w:x": {"1,5": "c=d", "12:30": "c=d"},
    }


def test_a_class_is_spelled_as_most_sites_spell_it():
    first, *others = shares(patients())
    assert agreed([first.assign(y=first.y.str.upper()), *others]).targets[0].classes == ("no", "yes")


def test_two_copies_of_one_file_are_pointed_out():
    warnings = run_job([patients(), patients(seed=1), patients()], {"job": "check", "target": "y"}).metrics["warnings"]
    assert any("'site-1', 'site-3' hold copies" in warning for warning in warnings)
