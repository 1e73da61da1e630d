"""A finding that would falsify a run stops it, and each way out that the refusal names works."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.false_alarms import centre
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.jobs.check.findings import Kind
from hedgerow.run_folder.tables import coefficient_table
from tests.jobs.cohorts import figures

slow = pytest.mark.slow
DESCRIBE = {"job": "describe"}
CURVES = DESCRIBE | {"target": "days", "event": "died", "use": "age"}
GLM = {"method": "glm", "folds": 0, "use": "age"}


def sites(odd="", count=3, **change):
    """Sites that are alike, but for a change at those named in `odd`."""
    rng, names = np.random.default_rng(3), "abcdef"[:count]
    columns = ["age", "weight", "sex", "stage", "days", "died", "cured", "score"]
    frames = {name: centre(rng, 0, 200, 0, 12)[columns] for name in names}
    return {name: frame.assign(**change) if name in odd else frame for name, frame in frames.items()}


def in_some(column, value, every=10):
    return {column: lambda rows: rows[column].mask(rows.index % every == 0, value)}


def refusal(frames, keys):
    with pytest.raises(BadInput) as refused:
        run_job(frames, keys)
    return str(refused.value)


def advised(message, option):
    """The values that a message gives for an option, as a shell would read them."""
    found = re.findall(rf"--{option} ('[^']*'|\S+)", message)
    assert found
    return {option: [shlex.split(each.rstrip("."))[0] for each in found]}


def mean(result, column):
    return figures(result.cohort.cells)["all", column, "", "mean"]


def as_printed(values):
    """The mean as a table prints it: to one decimal, or to none if the standard deviation reaches 100."""
    return pytest.approx(round(values.mean(), 0 if values.std() >= 100 else 1))


def pooled(frames):
    return pd.concat(frames.values())


@pytest.mark.parametrize("name", ["age", pytest.param("age, at=entry", marks=pytest.mark.extended)])
def test_a_code_stops_a_description_until_it_is_declared_missing_or_real(name):
    frames = {site: own[["age"]].set_axis([name], axis=1) for site, own in sites("b", **in_some("age", 999)).items()}
    message, ages = refusal(frames, DESCRIBE), pooled(frames)[name]
    assert mean(run_job(frames, DESCRIBE | advised(message, "missing")), name) == as_printed(ages[ages < 999])
    assert mean(run_job(frames, DESCRIBE | advised(message, "real")), name) == as_printed(ages)


@slow
def test_a_code_in_many_columns_takes_one_rule():
    ages = sites()["a"]["age"]
    frames = {"a": pd.DataFrame({f"lab {n}": (ages + n).mask(ages.index % 9 == n, -1) for n in range(8)})}
    rule = advised(refusal(frames, DESCRIBE), "missing")["missing"][-1]
    result = run_job(frames, DESCRIBE | {"missing": rule})
    assert mean(result, "lab 7") == as_printed(ages[ages.index % 9 != 7] + 7)


@slow
def test_a_declaration_holds_only_for_its_value_and_its_site():
    frames = sites("ab", **in_some("age", 999))
    assert "at site 'b' (999)" in refusal(frames, DESCRIBE | {"use": "age", "real": ["a/age=999", "age=-9"]})


@slow
@pytest.mark.parametrize("method", [pytest.param("glm", marks=pytest.mark.extended), "rvfl"])
def test_a_code_in_a_target_stops_every_method(method):
    frames, keys = (
        sites("a", **in_some("score", -999)),
        GLM | {"method": method, "target": "score", "outcome": "number"},
    )
    model = train(frames, keys | advised(refusal(frames, keys), "missing")).model
    assert model.predict(frames["b"]).mean() == pytest.approx(frames["b"]["score"].mean(), abs=2)


@slow
def test_a_code_in_a_feature_only_warns_where_the_scores_stay_honest():
    result = run_job(sites("a", **in_some("age", 999)), GLM | {"target": "cured", "coefficients": False})
    assert [(each.kind, each.column, each.stops) for each in result.findings.found] == [(Kind.SENTINEL, "age", False)]


@pytest.mark.privacy
def test_one_wild_code_stops_the_run_without_being_quoted_or_placed():
    frames, keys = sites("b", **in_some("score", -999, every=1000)), DESCRIBE | {"use": "score", "masking": True}
    message = refusal(frames, keys)
    assert "at 1 site." in message and "999" not in message
    (rule,), scores = advised(message, "missing")["missing"], pooled(frames)["score"]
    result = run_job(frames, keys | {"missing": rule.replace("VALUE", "-999")})
    assert mean(result, "score") == as_printed(scores[scores > -999])


@slow
def test_a_code_in_a_criterions_column_stops_the_run_only_if_its_rows_are_kept():
    frames, keys = sites("b", **in_some("age", 999)), DESCRIBE | {"use": "weight"}
    ages, old = pooled(frames)["age"], keys | {"where": "age>=65"}
    result = run_job(frames, old | advised(refusal(frames, old), "missing"))
    assert result.cohort.everyone.rows == ages.between(65, 120).sum()
    assert run_job(frames, keys | {"where": "age<65"}).cohort.everyone.rows == (ages < 65).sum()


SPELLED_OUT = {"sex": lambda rows: rows["sex"].map({"f": "female", "m": "male"})}


@slow
@pytest.mark.parametrize(
    ("odd", "count", "change", "keys", "words"),
    [
        ("c", 3, {"days": lambda rows: (rows["days"] / 30.4).round(1)}, CURVES, "'days' is far lower at site 'c'"),
        ("bd", 5, {"weight": lambda rows: rows["weight"] * 2.2}, {"where": "weight>80"}, "'weight' is far higher at 2"),
        ("c", 3, {"weight": 0}, {"use": "weight"}, "--missing weight=0"),
        pytest.param(
            "c",
            3,
            {"days": lambda rows: np.ceil(rows["days"] / 365)},
            CURVES,
            "'days' is far lower at site 'c'",
            marks=pytest.mark.extended,
        ),
        ("c", 3, in_some("cured", -1), GLM | {"job": "train", "target": "cured"}, "--missing cured=-1"),
        ("c", 3, SPELLED_OUT, {"by": "sex"}, "'sex' may be coded differently at site 'c'"),
        pytest.param(
            "c",
            3,
            {"stage": lambda rows: rows["stage"] + 1},
            {"where": "stage>=2"},
            "'stage' may be coded differently",
            marks=pytest.mark.extended,
        ),
        pytest.param(
            "ab",
            4,
            {"cured": lambda rows: rows["cured"] + 1},
            GLM | {"job": "train", "target": "cured"},
            "'cured' may",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_other_units_and_codes_stop_a_run_unless_they_are_real(odd, count, change, keys, words):
    frames, keys = sites(odd, count, **change), DESCRIBE | {"use": "age"} | keys
    assert words in (message := refusal(frames, keys))
    assert not any(each.stops for each in run_job(frames, keys | advised(message, "real")).findings.found)


@pytest.mark.parametrize(("odd", "where"), [("c", "sex=f"), pytest.param("bc", "sex!=f", marks=slow)])
def test_a_site_that_spells_a_criterions_value_otherwise_is_not_dropped(odd, where):
    frames, keys = sites(odd, **SPELLED_OUT), DESCRIBE | {"use": "age", "where": where}
    (rule,) = advised(refusal(frames, keys), "recode")["recode"]
    rules = [rule.replace("SITE", site).replace("OLD", "female").replace("NEW", "f") for site in odd] + ["sex:male=m"]
    women = (pooled(sites())["sex"] == "f").sum()
    assert run_job(frames, keys | {"recode": rules}).cohort.everyone.rows == (600 - women if "!" in where else women)


@slow
@pytest.mark.parametrize(("rows", "levels"), [(4, 2), (200, 25)])
def test_neither_a_small_site_nor_a_long_list_of_levels_hides_another_spelling(rows, levels):
    frames = {name: own.assign(code=[f"c{n % levels}" for n in range(200)]) for name, own in sites().items()}
    frames["c"] = frames["c"].assign(code=frames["c"]["code"].str.replace("c", "code "))[:rows]
    assert "never found at 1 site" in refusal(frames, DESCRIBE | {"use": "age", "where": "code=c1"})


@slow
@pytest.mark.parametrize(
    "levels", [pytest.param(10, marks=pytest.mark.extended), pytest.param(20, marks=pytest.mark.extended), 100]
)
def test_one_level_of_many_that_is_spelled_otherwise_does_not_drop_its_site(levels):
    names = ["Type 2 diabetes" if n % 5 < 2 else f"dx{n // 2 % levels}" for n in range(200)]
    frames = {name: own[["age"]].assign(dx=names) for name, own in sites().items()}
    frames["c"]["dx"] = frames["c"]["dx"].replace("Type 2 diabetes", "T2DM")
    keys = DESCRIBE | {"use": "age", "where": "dx=Type 2 diabetes"}
    (rule,) = advised(refusal(frames, keys), "recode")["recode"]
    rule = rule.replace("OLD=NEW", "T2DM=Type 2 diabetes")
    assert run_job(frames, keys | {"recode": rule}).cohort.everyone.rows == 240


@slow
def test_classes_under_other_numbers_are_set_right_by_the_advised_rules():
    frames, keys = sites("c", cured=lambda rows: rows["cured"] + 1), GLM | {"target": "cured"}
    message = refusal(frames, keys)
    assert "swapped" not in message
    found = run_job(frames, keys | advised(message, "recode"))
    assert found.metrics["coefficients"] == run_job(sites(), keys).metrics["coefficients"]


@slow
@pytest.mark.parametrize("in_one_file", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_real_is_advised_for_one_site_and_never_hides_a_code(in_one_file):
    def study(frames):
        return [pd.concat(own.assign(centre=name) for name, own in frames.items())] if in_one_file else frames

    frames = sites("c", age=lambda rows: rows["age"] * 12)
    keys = DESCRIBE | {"use": "age"} | ({"site-column": "centre"} if in_one_file else {})
    assert (real := advised(refusal(study(frames), keys), "real")) == {"real": ["c/age"]}
    assert mean(run_job(study(frames), keys | real), "age") == as_printed(pooled(frames)["age"])
    frames["a"] = frames["a"].assign(**in_some("age", 999))
    assert "at site 'a' (999)" in refusal(study(frames), keys | {"real": "age"})


@slow
@pytest.mark.parametrize(
    ("scale", "end"),
    [(2000, 180), pytest.param(120, 1800, marks=pytest.mark.extended)],
    ids=["joined late", "palliative"],
)
def test_short_follow_up_with_another_share_of_events_is_no_other_unit(scale, end):
    rng = np.random.default_rng(0)

    def followed(scale, end):
        event, last = rng.exponential(scale, 200), rng.uniform(0.3, 1, 200) * end
        return {"days": np.ceil(np.minimum(event, last)), "died": (event <= last).astype(int)}

    frames = {name: own.assign(**followed(2000, 1800)) for name, own in sites().items()}
    frames["c"] = frames["c"].assign(**followed(scale, end))
    assert run_job(frames, CURVES).cohort.everyone.rows == 600


@slow
@pytest.mark.parametrize(("column", "keys"), [("died", CURVES), ("cured", GLM | {"target": "cured"})])
def test_a_reversed_outcome_is_set_right_by_the_advised_rules(column, keys):
    frames = sites("b", **{column: lambda rows: 1 - rows[column]})
    rules = advised(refusal(frames, keys), "recode")
    assert [rule[:2] for rule in rules["recode"]] == ["b/", "b/"]
    found, right = run_job(frames, keys | rules).metrics, run_job(sites(), keys).metrics
    key = "survival" if column == "died" else "coefficients"
    assert found[key] == right[key]


@slow
@pytest.mark.parametrize(
    ("start", "ends", "keys"),
    [
        (0.3, (500, 1800), CURVES),
        pytest.param(0.3, (1800, 900), CURVES, marks=pytest.mark.extended),
        (0, (500, 1800), CURVES | GLM | {"job": "train"}),
    ],
)
def test_a_reversed_event_shows_at_a_site_with_much_shorter_or_longer_follow_up(start, ends, keys):
    """If follow-up may end at any time, only the features can tell."""
    rng = np.random.default_rng(0)

    def followed(age, end):
        event, last = rng.exponential(2000 * np.exp((60 - age) / 15)), rng.uniform(start, 1, 200) * end
        return {"days": np.ceil(np.minimum(event, last)), "died": (event <= last).astype(int)}

    right = {name: own.assign(**followed(own["age"], ends[name != "c"])) for name, own in sites().items()}
    frames = right | {"c": right["c"].assign(died=1 - right["c"]["died"])}
    message = refusal(frames, keys)
    assert "'died' may be the wrong way round at site 'c'" in message
    key = "survival" if start else "coefficients"
    assert run_job(frames, keys | advised(message, "recode")).metrics[key] == run_job(right, keys).metrics[key]


def respelled(column, old, new, rows=60):
    return {column: lambda own: own[column].mask((own.index < rows) & (own[column] == old), new)}


def test_letter_case_and_stray_spaces_make_no_second_level():
    frames = sites("b", count=2, **respelled("sex", "f", " F  "))
    result = run_job(frames, DESCRIBE | {"use": "age", "by": "sex", "where": "sex=F"})
    assert result.cohort.everyone.rows == (pooled(sites(count=2))["sex"] == "f").sum()
    assert len(result.cohort.by["sex"]) == 1


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        ("f", "Female", DESCRIBE | {"use": "age", "where": "sex=f"}),
        pytest.param(
            "never smoked", "never-smoked", DESCRIBE | {"use": "age", "by": "sex"}, marks=pytest.mark.extended
        ),
        pytest.param("type 2", "Type2", GLM | {"target": "cured", "use": "sex"}, marks=slow),
        pytest.param("y", "yes", GLM | {"target": "sex"}, marks=pytest.mark.extended),
    ],
)
def test_two_spellings_at_one_site_stop_a_run_and_the_advised_rule_joins_them(old, new, keys):
    right = {name: own.replace({"sex": {"f": old}}) for name, own in sites(count=2).items()}
    frames = right | {"b": right["b"].assign(**respelled("sex", old, new))}
    message = refusal(frames, keys)
    assert "spell one level in two ways" in message
    found, expected = run_job(frames, keys | advised(message, "recode")), run_job(right, keys)
    if found.cohort:
        assert sorted(figures(found.cohort.cells).values()) == sorted(figures(expected.cohort.cells).values())
    else:
        np.testing.assert_allclose(*(coefficient_table(each.metrics)["estimate"] for each in (found, expected)))


@slow
@pytest.mark.parametrize("spellings", [("not male", "not-male"), ("F", "Female")])
@pytest.mark.parametrize(
    "keys",
    [
        DESCRIBE | {"use": "age", "by": "sex"},
        pytest.param(GLM | {"target": "cured", "use": "sex"}, marks=pytest.mark.extended),
    ],
)
def test_sites_that_spell_one_level_differently_are_not_kept_apart(keys, spellings):
    frames = {name: own.replace("f", spellings[name != "c"]) for name, own in sites().items()}
    found = run_job(frames, keys | advised(refusal(frames, keys), "recode"))
    assert len(found.cohort.by["sex"] if found.cohort else found.schema.categorical[0].levels) == 2


def test_only_the_site_with_the_unusual_spelling_is_named():
    frames = {name: own.replace("f", "Female" if name == "c" else "f") for name, own in sites().items()}
    warnings = run_job(frames, {"job": "check", "target": "cured", "use": "sex"}).findings.warnings
    (told,) = (each for each in warnings if "two ways" in each)
    assert "'c'" in told and "'a'" not in told and "sex:female=f" in told


@slow
@pytest.mark.privacy
def test_a_rare_spelling_stops_the_run_without_being_quoted():
    message = refusal(sites("b", **in_some("sex", "woman", every=1000)), DESCRIBE | {"use": "sex"})
    assert "'f' and a rare spelling" in message and "woman" not in message


@pytest.mark.parametrize("column", ["PARAMCD", pytest.param("endpoint", marks=pytest.mark.extended)])
def test_sites_that_hold_different_endpoints_are_not_pooled(column):
    frames = {name: own.assign(**{column: "PFS" if name == "c" else "OS"}) for name, own in sites().items()}
    with recorded() as messages:
        message = refusal(frames, CURVES | {"masking": True})
    assert "different endpoints at 3 sites: 'a' ('os'), 'b' ('os'), 'c' ('pfs')" in message
    assert messages.totals("checkup endpoints")[0].shape == (3, 4)
    (criterion,) = advised(message, "where")["where"]
    assert run_job(frames, CURVES | {"where": criterion.replace("VALUE", "OS")}).cohort.everyone.rows == 400
    assert run_job(frames, CURVES | advised(message, "real")).cohort.everyone.rows == 600


@slow
@pytest.mark.parametrize(
    ("name", "count"), [("Cholesterol (mg/dL)", 1), pytest.param("marker", 3, marks=pytest.mark.extended)]
)
def test_zero_far_under_the_measurements_is_a_code(name, count):
    frames = {site: pd.DataFrame({name: 3 * own["weight"]}) for site, own in sites(count=count).items()}
    frames["a"] = frames["a"].assign(**in_some(name, 0))
    values, rule = pooled(frames)[name], advised(refusal(frames, DESCRIBE), "missing")
    assert mean(run_job(frames, DESCRIBE | rule), name) == as_printed(values[values > 0])


@slow
def test_the_advice_for_a_code_spares_other_sites_real_values():
    rng = np.random.default_rng(0)
    frames = {name: pd.DataFrame({"beats": rng.normal(95, 12, 120).round()}) for name in "ab"}
    frames["c"] = pd.DataFrame({"beats": np.r_[[99] * 36, rng.normal(65, 6, 84).round()]})
    rule = advised(refusal(frames, DESCRIBE), "missing")
    measured = pooled(frames | {"c": frames["c"][36:]})["beats"]
    assert mean(run_job(frames, DESCRIBE | rule), "beats") == as_printed(measured)
    beds = {
        name: own[["age"]].assign(beds=size)
        for (name, own), size in zip(sites(count=4).items(), (0, 300, 450, 380), strict=True)
    }
    assert advised(refusal(beds, DESCRIBE), "missing") == {"missing": ["beds=0"]}


def test_a_code_is_not_compared_with_a_name_and_ranges_of_stages_are_no_spellings():
    frames = {
        name: own[["age"]].assign(PARAM="Survival", test_name=name, stage=["I-II", "III"] * 100)
        for name, own in sites(count=2).items()
    }
    frames["a"]["PARAMCD"] = "OS"
    assert run_job(frames, DESCRIBE | {"use": "stage"}).cohort.everyone.rows == 400


@slow
def test_a_rule_that_wipes_another_sites_events_stops_the_run():
    frames = sites("b", died=lambda rows: rows["died"] + 1)
    (rule,) = advised(refusal(frames, CURVES | {"recode": ["died:1=0", "died:2=1"]}), "recode")["recode"]
    rules = [rule.replace("SITE", "b").replace("OLD=NEW", change) for change in ("1=0", "2=1")]
    assert (
        run_job(frames, CURVES | {"recode": rules}).metrics["survival"] == run_job(sites(), CURVES).metrics["survival"]
    )


@slow
@pytest.mark.parametrize(
    "leak",
    [
        lambda rows: rows["days"] // 30,
        pytest.param(lambda rows: -rows["days"].where(rows["died"] == 1), marks=pytest.mark.extended),
    ],
)
def test_a_feature_that_repeats_the_follow_up_stops_training(leak):
    frames = {name: own[["age", "days", "died"]].assign(seen=leak) for name, own in sites().items()}
    keys = {"target": "days", "event": "died", "folds": 0, "rounds": 3}
    assert "'seen' repeats the follow-up time 'days'" in (message := refusal(frames, keys))
    assert run_job(frames, keys | advised(message, "ignore")).schema.columns == ["age"]


@slow
def test_evaluate_stops_for_a_target_and_only_notes_a_saved_rule(tmp_path):
    keys = GLM | {"target": "score", "outcome": "number", "recode": "score:none="}
    model = train(sites("a", score=lambda rows: rows["score"].astype(object).mask(rows.index < 9, "none")), keys)
    model.save(tmp_path / "run")
    keys |= {"job": "evaluate", "model": str(tmp_path / "run")}
    assert "--missing score=-999" in refusal(sites("b", **in_some("score", -999)), keys)
    assert "The model's --recode 'score:none=' matches no cell" in run_job(sites(), keys).metrics["warnings"][0]


@slow
def test_sites_that_differ_by_nature_are_not_stopped():
    rng = np.random.default_rng(0)
    frames = {
        name: own.assign(ward=[f"{name} {n}" for n in own["stage"]], region=name, beds=100 * 3**place)
        for place, (name, own) in enumerate(sites(count=4).items())
    }
    frames["a"]["age"] = rng.normal(28, 5, 200).round()  # a maternity hospital
    frames["a"]["sex"] = "f"
    frames["b"]["days"], frames["b"]["died"] = np.ceil(frames["b"]["days"] / 3), rng.random(200) < 0.8  # a hospice
    keys = CURVES | {"use": [], "by": "region", "where": "sex=f"}
    assert run_job(frames, keys).cohort.everyone.rows == (pooled(frames)["sex"] == "f").sum()


def test_an_idle_recode_is_refused_and_an_idle_missing_is_noted():
    frames = {name: own[["age"]] for name, own in sites(count=2).items()}
    assert "'age:<60=59' matches no cell" in refusal(frames, DESCRIBE | {"recode": "age:<60=59"})
    assert "For bands, use --derive" in refusal(frames, DESCRIBE | {"recode": "age:<60=low"})
    (note,) = run_job(frames, DESCRIBE | {"missing": ["-9", "age=60"], "recode": "b/age:61,200=62"}).metrics["warnings"]
    assert note.startswith("--missing '-9' matches no cell")


@slow
@pytest.mark.privacy
def test_a_rule_cannot_ask_whether_someone_is_in_the_table():
    frames = {name: own[["age"]].assign(mrn=[f"{name}{n}" for n in range(200)]) for name, own in sites().items()}

    def answer(number):
        with recorded() as messages:
            run_job(frames, DESCRIBE | {"recode": f"mrn:{number}=x"})
        return (messages.totals("rules that match")[0] % (2**31 - 1)).tolist()  # the rest is a random cover

    assert answer("a17") == answer("z17") == [[0, 0]]


@slow
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("tcga-brca", {"site-column": "region", "target": "T", "event": "E"}),
        pytest.param("opt", {"site-column": "Clinic", "by": "Clinic"}, marks=pytest.mark.extended),
    ],
)
def test_real_studies_are_not_stopped(shared_data, name, keys):
    assert run_job([shared_data / f"multicentre/{name}.csv.gz"], DESCRIBE | keys).cohort.everyone.rows > 800
