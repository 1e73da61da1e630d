"""A regression that cannot be trusted says so, by the column and with the way out."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.study.regression import federated, pooled
from hedgerow import GLM, load
from hedgerow.counting.distributions import Distribution
from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.errors import BadInput
from hedgerow.models.glm.wording import unproportional
from hedgerow.outcomes.survival.cox import RiskSets
from hedgerow.regression.estimates import ProportionalHazards, ScoreTest
from hedgerow.storage.records import split
from tests.models.studies import FAMILIES, fit, keys_of, study
from tests.node.recording import outside, recording
from tests.support import patients, site_configs

slow, privacy = pytest.mark.slow, pytest.mark.privacy
LOGISTIC = keys_of("classes")


@pytest.mark.parametrize(
    "family", ["classes", pytest.param("count", marks=pytest.mark.extended), pytest.param("survival", marks=slow)]
)
@pytest.mark.slow
def test_a_level_without_events_has_no_estimate_and_the_others_keep_theirs(family):
    frame, keys = study(family), keys_of(family)
    frame.loc[20:31, ["ward", "died" if family == "survival" else "y"]] = "West", 0
    found = fit(frame, keys)
    assert "separation by 'ward'" in found.attrs["warnings"] and "penalty=1" in found.attrs["warnings"]
    assert found.loc["ward=West"].drop("target").isna().all() and found.attrs["rounds"] <= 22
    others = found.drop("ward=West")[["estimate", "std_error"]]
    np.testing.assert_allclose(others, pooled(frame[frame["ward"] != "West"], keys, list(others.index)), atol=1e-4)
    penalised = fit(frame, keys | {"penalty": 1})
    assert -4 < penalised.loc["ward=West", "estimate"] < -1 and "separation" not in penalised.attrs["warnings"]


@pytest.mark.parametrize("effects", ["none", pytest.param("fixed", marks=slow)])
def test_complete_separation_leaves_no_estimate_and_a_model_that_predicts(effects):
    frame = study("classes").assign(y=lambda own: own["dose"] > 0.2)
    run = train([frame], LOGISTIC | {"method": "glm", "site-effects": effects})
    assert all(term["estimate"] is None for term in run.metrics["coefficients"]["y"]["terms"])
    assert "separation by 'dose'" in run.metrics["warnings"][0] and run.metrics["rounds"] <= 24
    assert (run.model.predict(frame) == frame["y"]).mean() > 0.93


@privacy
@pytest.mark.parametrize(("values", "cause"), [(2, "'a:b' together pick out"), (4, "would give one row's value")])
def test_estimates_that_would_give_one_rows_label_are_refused(values, cause):
    frame = study("number", 120).assign(a=np.arange(120) % values)
    frame["b"] = frame["a"].mask(frame.index == 20, 1)
    with pytest.raises(BadInput, match=cause):
        fit(frame, keys_of("number") | {"use": ["a", "b"]})


def test_collinear_columns_are_named():
    frame = study("number").assign(months=lambda own: 12 * own["age"] + 6, big=lambda own: (own["site"] == "a") * 1)
    frame["near"] = frame["dose"] + np.resize([0.01, 0, -0.01], len(frame))
    found = fit(frame, keys_of("number") | {"use": ["age", "months", "big", "dose", "near"], "site-effects": "fixed"})
    assert found["estimate"].isna().tolist() == [False, True, True, False, False]
    for sentence in (
        "'months', which is collinear with 'age'",
        "'big', which is constant within each site",
        "--ignore",
    ):
        assert sentence in found.attrs["warnings"]
    assert {"'dose'", "'near'"} <= set(
        found.attrs["warnings"].partition("nearly collinear in")[2].replace(",", "").split()[:2]
    )


@slow
@pytest.mark.parametrize(
    ("family", "change", "keys", "sentence"),
    [
        ("classes", lambda own: own[:70], {"real": "y"}, "too few events for the model's 4 terms: under 10 for each"),
        ("count", lambda own: own.assign(y=own["y"] * 4), {"errors": "model"}, "overdispersion: they vary"),
        ("count", lambda own: own, {"exchanges": 2}, "did not converge in 2 sums, so it has no estimates"),
        (
            "survival",
            lambda own: own.assign(y=own["y"].mask(own["ward"] == "East", 14 + own["y"] / 9)),
            {},
            "hazards of 'ward'",
        ),
        ("number", lambda own: own.assign(pair=own["pair"] // 27), {"group": "pair"}, "'pair' has few groups"),
    ],
)
def test_each_fault_is_warned_of_and_a_sound_study_is_not(family, change, keys, sentence):
    frame, common = study(family).query("site in ['a', 'b', 'c']"), keys_of(family) | {"site-effects": "fixed"}
    assert sentence in fit(change(frame), common | keys).attrs["warnings"]
    assert "For 'y'" not in fit(frame, common).attrs["warnings"]


@pytest.mark.parametrize(("overall", "named"), [(0.004, ["age"]), (0.2, [])])
def test_hazards_that_fail_only_together_are_warned_of_by_the_worst_column(overall, named):
    columns = {"dose": ScoreTest(3.5, 1, 0.06), "age": ScoreTest(4.7, 1, 0.03), "ward": None}
    warnings = " ".join(unproportional(ProportionalHazards(ScoreTest(8.0, 2, overall), columns)))
    assert re.findall("hazards of '(.*?)'", warnings) == named


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reference": "ward=West"}, "names no level.*'east', 'north', 'south'"),
        ({"reference": "age=20"}, "'age' holds numbers.*--categorical"),
        ({"interaction": "dose:pair"}, "'pair' is not a column of the model"),
        ({"term": "ward"}, "not one term of the model"),
        ({"exposure": "age"}, "Add --outcome count"),
        ({"exposure": "dose", "outcome": "count"}, "'dose' is zero or negative"),
        ({"coefficients": False, "penalty": 2}, "'penalty' shapes the coefficients"),
        ({"target": "ward", "use": "dose", "site-effects": "fixed"}, "only a target of two classes"),
        ({"use": ["dose", "left", "right"]}, "too few are complete.*'left', 'right'.*coefficients=false"),
        ({"use": "wild"}, "'wild' holds a value over"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keys, message):
    frame = study("classes", 60).assign(left=lambda own: own["age"][:30], right=lambda own: own["age"][30:])
    frame["wild"] = frame["dose"].mask(frame.index == 9, 1e15)
    with pytest.raises(BadInput, match=message):
        federated(frame, LOGISTIC | {"site-column": None} | keys)


def rare(kind):
    frame = study("classes", 120).assign(flag=np.resize([0, 1], 120))
    if kind == "level":
        frame.loc[20:21, "ward"] = "Kuru"
    elif kind == "second level":
        frame["ward"] = np.where(frame.index.isin([20, 21]), "Kuru", "North")
    elif kind == "flag":
        frame["flag"] = frame.index.isin([20, 21]) * 1
    elif kind == "level of complete rows":
        frame.loc[20:29, "ward"], frame.loc[22:29, "age"] = "Kuru", np.nan
    elif kind == "level where it counts":
        frame.loc[[1, 2, 3, 20], "ward"] = "Kuru"
    else:
        frame.loc[frame["ward"] == "East", "flag"] = 1 * (np.arange((frame["ward"] == "East").sum()) < 2)
    return frame


@privacy
@pytest.mark.parametrize(
    ("kind", "keys", "name"),
    [
        ("level", {}, "'ward' is under the floor.*'ward=Kuru'"),
        ("second level", {}, "'ward' is under the floor.*include 'ward=Kuru'\\.$"),
        ("flag", {}, "'flag' (is under the floor|rests on fewer rows)"),
        ("level of complete rows", {}, "'ward' is under the floor"),
        ("level where it counts", {"site-effects": "fixed", "perturb": False}, "'ward=Kuru' rests on fewer rows"),
        ("cell", {"interaction": "ward:flag", "site-effects": "none"}, "'ward=East:flag' rests on fewer rows"),
    ],
)
def test_a_term_under_the_floor_is_refused_by_name_before_any_sum_of_it(kind, keys, name):
    frame = rare(kind)
    with recorded() as messages, pytest.raises(BadInput, match=name):
        federated(frame, LOGISTIC | {"use": ["age", "ward", "flag"], "masking": False} | keys)
    assert messages.sums and not messages.totals("regression step")


@slow
@privacy
def test_a_deployed_site_keeps_the_rare_level_to_itself(tmp_path, wire):
    log, frames = recording(wire), [own.drop(columns="site") for _, own in rare("level")[9:].groupby("site")]
    with pytest.raises(BadInput, match="'ward' is under the floor") as refusal:
        run_as_deployed(site_configs(tmp_path, frames), LOGISTIC | {"method": "glm", "site-column": None})
    assert b"kuru" not in outside(log, tmp_path / "run").lower() and "kuru" not in str(refusal.value).lower()


def totals(frame, keys, *tags):
    with recorded() as messages:
        federated(frame, keys)
    sums = [each.total for each in messages.sums.values() if not tags or each.tag in tags]
    return np.concatenate([array.ravel() for array in split(sums, numbers_too=True)[1]])


@slow
@privacy
def test_no_total_holds_a_dropped_row():
    frame, keys = study("classes", 150), LOGISTIC | {"folds": 2, "masking": False}
    frame.loc[30, "age"] = np.nan
    changed = frame.copy()
    changed.loc[30, ["dose", "ward", "y"]] = 123.0, "Kuru", 1 - frame.loc[30, "y"]
    np.testing.assert_array_equal(totals(frame, keys), totals(changed, keys))


@slow
@privacy
def test_a_sites_intercept_and_its_times_are_in_no_sum_of_the_fit():
    frame, keys = study("number", 150), keys_of("number") | {"site-effects": "fixed", "use": "dose"}
    shifts = (
        frame["site"].map({"a": 1 / (frame["site"] == "a").sum(), "b": -1 / (frame["site"] == "b").sum()}).fillna(0)
    )
    sent = [
        totals(own, keys, "regression step", "regression errors")
        for own in (frame, frame.assign(y=frame["y"] + shifts / 100))  # so little that the agreed scale stays
    ]
    np.testing.assert_allclose(*sent, rtol=1e-7, atol=1e-9)

    frame, keys = study("survival", 150), keys_of("survival") | {"masking": False}
    nudged = frame.assign(y=frame["y"] + 0.3137)  # off any round unit of time, which the sites do agree
    sent = [totals(own.assign(y=own["y"] + shift), keys) for own, shift in ((nudged, 0), (nudged, 1e-4))]
    np.testing.assert_array_equal(*sent)


@privacy
@pytest.mark.parametrize(
    "family", ["classes", pytest.param("count", marks=pytest.mark.extended), pytest.param("survival", marks=slow)]
)
@pytest.mark.slow
def test_no_fold_is_summed_exactly_and_the_hessian_only_once(family):
    keys = keys_of(family) | {"folds": 3, "errors": "robust"}
    with recorded() as messages:
        federated(study(family, 200), keys)
    first = next(place for place, each in enumerate(messages.exchanges) if each.release.tag == "rows of each term")
    exact = Counter(each.release.tag for each in messages.exchanges[first:] if each.release.exact)
    assert exact["regression errors"] == exact["robust errors"] == 1 and 1 <= exact["regression step"] <= 5
    assert "regression curvature" not in exact and "noisy regression step" not in exact
    sizes = {array.size for array in split(messages.totals("regression step"), numbers_too=True)[1]}
    assert sizes == {1, 4}
    # Four variances, and the covariance of the two levels of the ward.
    assert {part.size for part in messages.totals("robust errors")[0]} == {5}


@privacy
@pytest.mark.parametrize(("family", "column"), [("classes", "dose"), ("number", "y"), ("count", "y")])
def test_a_wild_value_is_refused_before_any_exact_sum_of_it(family, column):
    frame = study(family, 120)
    frame.loc[40, column] = 54321
    with recorded() as messages, pytest.raises(BadInput, match=f"'{column}' has a value so far.*--missing"):
        federated(frame, keys_of(family) | {"real": [column, f"{column}=54321"], "site-effects": "none"})
    assert not messages.totals("regression step")


@slow
@privacy
def test_a_site_that_withholds_its_figures_sends_no_estimate_and_is_not_named(tmp_path, wire):
    frames = [study("classes", 200, seed)[9:].drop(columns="site") for seed in range(5)]
    frames[1], log = frames[1].assign(y=0.0), recording(wire)
    keys = LOGISTIC | {"method": "glm", "site-column": None, "site-effects": "fixed", "term": "dose"}
    policies = {place: {"show-own-figures": False} for place in (0, 1)}
    entry = run_as_deployed(site_configs(tmp_path, frames, policies), keys).metrics["coefficients"]["y"]
    assert [name for name, own in entry["by_site"]["sites"].items() if own] == ["c", "d", "e"]
    assert entry["sites_adding_nothing"] == {"count": 1, "named": []}
    everything = outside(log, tmp_path / "run")
    alone = [
        f"{fit(own, LOGISTIC | {'site-column': None}).loc['dose', 'estimate']:.9f}"[:7].encode() for own in frames[::2]
    ]
    assert [each in everything for each in alone] == [False, True, True]


def mostly_incomplete(complete):
    frames = [study("classes", 100, seed)[9:].drop(columns="site") for seed in range(4)]
    frames[1] = frames[1].assign(age=frames[1]["age"][:complete])
    return frames, LOGISTIC | {"method": "glm", "site-column": None}


@slow
@privacy
@pytest.mark.parametrize("rule", ["min-rows", pytest.param("min-labelled-rows", marks=pytest.mark.extended)])
def test_a_policy_counts_the_complete_rows(tmp_path, rule):
    frames, keys = mostly_incomplete(5)
    sites = site_configs(tmp_path, frames, {1: {rule: 20}})
    with recorded() as messages, pytest.raises(BadInput, match=f"Site 'b'.*'{rule}'.*only complete rows"):
        run_as_deployed(sites, keys)
    assert all(each.total is None for each in messages.sums.values())
    assert run_as_deployed(sites, keys | {"use": "dose"}).metrics["complete_rows"]["rows"] == 4 * 91


@slow
@privacy
def test_a_site_with_few_complete_rows_sends_no_figure_of_its_own(tmp_path):
    frames, keys = mostly_incomplete(2)
    keys |= {"folds": 2, "site-effects": "fixed", "term": "dose"}
    result = run_as_deployed(site_configs(tmp_path, frames), keys)
    assert result.metrics["withheld"] == {"b": "few"}
    ledgers = [(tmp_path / name / "work/ledger.txt").read_text("utf-8") for name in "abcd"]
    sent = [set(re.findall("sent own figures '(.*?)'", ledger)) for ledger in ledgers]
    assert sent[1] == {"rows left out"}  # the lines of the file that were no rows
    assert sent[0] == sent[3] >= {"checkup", "site estimates", "site scores"}


def test_a_site_that_lacks_a_column_is_not_dropped_unnoticed():
    frame = study("number")
    frame.loc[frame["site"] == "quiet", "age"] = np.nan
    assert "1 site has none. The most cells are missing in 'age'" in fit(frame, keys_of("number")).attrs["warnings"]


def test_many_classes_or_no_coefficients_still_give_a_model():
    frame = patients(120, classes=3)
    frame.loc[:1, "ward"], frame.loc[::9, "age"] = "west", np.nan
    run = train([frame], {"target": "y", "method": "glm", "folds": 0})
    assert "coefficients" not in run.metrics and any("no coefficients.csv" in each for each in run.metrics["warnings"])
    both = train(
        [frame.assign(y=frame["y"] > "grade 0")], {"target": "y", "method": "glm", "folds": 0, "coefficients": False}
    )
    assert (run.model.schema.rows, both.model.schema.rows) == (106, 120)


@slow
def test_the_command_writes_the_table_the_plot_and_a_model_that_predicts(command):
    frame = study("count").assign(other=lambda own: own["y"][::-1].to_numpy(), days=lambda own: 1 + own["pair"] % 4)
    frame = frame.rename(columns={"dose": "=dose<i>"}).assign(ward=lambda own: own["ward"].replace("North", "<u>N"))
    frame.to_csv("rows.csv", index=False)
    columns = (
        "--use",
        "=dose<i>",
        "--use",
        "ward",
        "--reference",
        "ward=South",
        "--exposure",
        "days",
        "--term",
        "=dose<i>",
    )
    targets = "--target", "y", "--target", "other", "--outcome", "count"
    status, output, _ = command(
        "train",
        "rows.csv",
        "--site-column",
        "site",
        *targets,
        *columns,
        "--method",
        "glm",
        "--folds",
        2,
        "--out",
        "run",
    )
    assert status == 0 and "Rate ratio (95% interval)" in output
    table, page = pd.read_csv("run/coefficients.csv"), Path("run/report.html").read_text("utf-8")
    assert " ".join(table) == "target term estimate std_error lower upper p_value ratio ratio_lower ratio_upper"
    assert table["term"].tolist() == ["'=dose<i>", "ward=<u>N", "ward=East"] * 2
    assert "<u>N" not in page and "dose<i>" not in page and "We fitted Poisson regression" in page
    assert page.index("Forest plot") < page.index("at each site") < page.index('id="scores"')
    frame.loc[0, "ward"], frame.loc[1, "=dose<i>"] = "new", np.nan
    twice = load("run").predict(frame.assign(days=2 * frame["days"]))
    np.testing.assert_allclose(twice, 2 * load("run").predict(frame))
    assert json.loads(command("evaluate", "run", "rows.csv")[1])["scores"]["y"]["rows"] == 300
    assert (
        command(
            "train", "rows.csv", "--target", "ward", "--method", "glm", "--folds", 0, "--out", "run", "--overwrite"
        )[0]
        == 0
    )
    assert not Path("run/coefficients.csv").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_estimator_gives_the_commands_table(family, tmp_path):
    frame = study(family, 120).query("site in ['a', 'b']")
    X, y = frame[["dose", "ward"]], frame["y"]
    if family == "survival":
        y = np.array(list(zip(frame["died"], y, strict=True)), [("died", bool), ("y", float)])
    model = GLM(outcome="count" if family == "count" else None, reference={"ward": "South"}).fit(
        X, y, sites=frame["site"]
    )
    expected = pooled(frame, keys_of(family), list(model.coefficients_["term"]))["estimate"]
    np.testing.assert_allclose(model.coef_, expected[["dose", "ward=East", "ward=North"]], atol=1e-5)
    assert model.intercept_ == pytest.approx(expected.get("intercept")) and model.outcome_ == family
    assert hasattr(model, "predict_proba") == (family == "classes") and model.score(X, y) > 0.1
    model.save(tmp_path / "run")
    np.testing.assert_allclose(load(tmp_path / "run").predict(X), model.predict(X))
    assert (tmp_path / "run/coefficients.csv").exists()


@slow
@pytest.mark.parametrize("effects", [pytest.param("none", marks=pytest.mark.extended), "fixed"])
@pytest.mark.parametrize("copied", ["age", "ward"])
def test_a_dropped_copy_in_an_interaction_changes_no_estimate(copied, effects):
    frame, keys = study("number"), keys_of("number") | {"site-effects": effects}
    frame["dose"] += 5
    frame["twin"] = frame[copied]
    expected = fit(frame, keys | {"interaction": f"{copied}:dose"})
    found = fit(frame, keys | {"use": [*keys["use"], "twin"], "interaction": "twin:dose"}).dropna(subset="estimate")
    np.testing.assert_allclose(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-5)


@slow
def test_separation_by_an_interaction_says_to_drop_it():
    frame = study("classes").assign(arm=lambda own: np.where(own["dose"] > 0, "drug", "none"))
    frame.loc[(frame["arm"] == "none") & (frame["ward"] == "South"), "y"] = 0
    warnings = fit(frame, LOGISTIC | {"use": ["arm", "ward"], "interaction": "arm:ward"}).attrs["warnings"]
    assert re.search("separation by 'arm:ward'[^.]*\\. [^.]*drop the interaction", warnings)


def test_only_a_column_with_levels_is_sent_to_describe_by():
    failed = ScoreTest(10.8, 1, 0.001)
    number, category = unproportional(ProportionalHazards(failed, {"age": failed, "ward": failed}), ["ward"])
    assert "--by" not in number and "--where" in number and "describe --by ward" in category


def test_under_heavy_ties_the_robust_error_is_the_spread_of_the_estimates():
    random, estimates, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        dose = random.normal(size=(300, 1))
        ends, lost = np.ceil(1.2 * random.exponential(size=300) / np.exp(dose[:, 0] / 2)), random.integers(1, 5, 300)
        order, estimate = np.argsort(-np.minimum(ends, lost)), 0.0
        times, died = np.minimum(ends, lost)[order], (ends <= lost)[order]
        for _ in range(4):
            sets = RiskSets(order, times, died, estimate * dose[order, 0], dose[order], np.ones(len(order)))
            sums = sets.sums(np.ones(died.sum()))
            estimate -= sums.gradient[0] / sums.triangle[0]
        estimates.append(estimate)
        errors.append(np.linalg.norm(sets.score_residuals()) / sums.triangle[0])
    assert np.mean(errors) == pytest.approx(np.std(estimates), rel=0.08)


def test_under_heavy_ties_the_rows_shares_add_up_to_efrons_gradient():
    random = np.random.default_rng(0)
    times, scores = np.sort(random.integers(1, 4, 60))[::-1].astype(float), random.normal(size=60)
    sets = RiskSets(np.arange(60), times, random.random(60) < 0.7, scores, random.normal(size=(60, 2)), np.ones(60))
    assert sets.score_residuals().sum(axis=0) == pytest.approx(-sets.sums(np.ones(sets.died.sum())).gradient)


def test_the_estimators_coefficients_follow_the_columns_of_x():
    frame = study("number", 60)
    X = frame[["dose", "age"]]
    model = GLM().fit(X, frame["y"])
    assert model.coefficients_["term"].tolist() == ["intercept", "dose", "age"]
    np.testing.assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))


@slow
def test_a_cap_on_the_features_is_named_only_if_it_binds():
    frame = study("classes")
    assert "max-features-per-row" not in fit(frame, LOGISTIC | {"max-features-per-row": 0.33}).attrs["warnings"]
    frame["bed"] = np.resize(list("aabbccddeefg"), len(frame))
    keys = LOGISTIC | {"use": "bed", "max-features-per-row": 0.025}
    with pytest.raises(BadInput, match="leaves room for 7 features"):
        fit(frame, keys)


@slow
@privacy
@pytest.mark.parametrize(("unlabelled", "incomplete"), [(0, 1), (2, 42), (42, 1)])
def test_the_counts_of_the_rows_left_out_give_no_small_one_back(unlabelled, incomplete, command):
    frame = study("classes").assign(adult=lambda own: own.index < 280)
    frame.loc[frame.index[20 : 20 + unlabelled], "y"] = np.nan
    frame.loc[frame.index[100 : 100 + incomplete], "dose"] = np.nan
    frame.to_csv("rows.csv", index=False)
    options = "--target", "y", "--method", "glm", "--use", "dose", "--where", "adult=true", "--folds", 0
    assert command("train", "rows.csv", *options, "--out", "run")[0] == 0
    metrics, page = json.loads(Path("run/metrics.json").read_bytes()), Path("run/report.html").read_text()
    complete, inclusion = metrics["complete_rows"], metrics["inclusion"]
    # Under a criterion these counts have noise, and are then rounded to 5.
    shown = {0: [0], 1: [None], 2: [None], 42: [40, 45]}
    assert complete["unlabelled"] in shown[unlabelled] and complete["missing"]["dose"] in shown[incomplete]
    # A total of 44 beside a rounded 40 would be 42 and 2, and so would 280 rows kept less 236 complete ones.
    assert (inclusion["rows"], inclusion["kept"], inclusion["rounded"]) == (None, None, True)
    assert complete["dropped"] in ([40, 45, 50] if unlabelled else [None]) and inclusion["excluded"] in (15, 20, 25)
    assert f"excluded {inclusion['excluded']} by" in page and "counts are approximate" in page
    assert "kept 280" not in page and (f"About {complete['dropped']} rows were" in page) == bool(unlabelled)
    assert ("for a missing cell, in the target" in page) == bool(unlabelled)
    assert ("Missing cells leave only" in page) == (incomplete == 42)
    assert "(42)" not in page


@slow
def test_a_column_that_the_sites_intercepts_take_up_can_still_modify_an_effect():
    frame = study("number").assign(beds=lambda own: own["site"].map({"a": 100, "b": 250}).fillna(400))
    keys = keys_of("number") | {"site-effects": "fixed", "use": ["dose", "beds"], "interaction": "dose:beds"}
    found = fit(frame, keys).drop("beds")[["estimate", "std_error"]]
    by_hand = frame.assign(product=frame["dose"] * frame["beds"])
    expected = fit(by_hand, keys | {"use": ["dose", "product"], "interaction": []})[["estimate", "std_error"]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_a_model_of_nothing_but_the_sites_own_columns_is_refused_with_a_way_out_that_works():
    frame = study("number").assign(beds=lambda own: own["site"].map({"a": 100, "b": 250}).fillna(400))
    keys = keys_of("number") | {"use": "beds"}
    with pytest.raises(BadInput, match=r"'beds', which is constant within each site.*site-effects=random"):
        fit(frame, keys)
    assert fit(frame, keys | {"site-effects": "none"})["estimate"].notna().all()


@slow
def test_tiny_sites_are_refused_unless_the_run_chooses():
    frame = study("classes", 24).assign(y=np.resize([0, 1], 24))
    keys = LOGISTIC | {"site-column": "pair", "use": "dose", "masking": False}
    with pytest.raises(BadInput, match="sites average under 10 rows"):
        fit(frame, keys)
    assert "dose" in fit(frame, keys | {"site-effects": "none"}).index


@pytest.mark.parametrize(
    ("keys", "limit"), [pytest.param({}, "the limit of 256", marks=slow), ({"max-levels": 5}, "max-levels=5")]
)
def test_too_many_levels_are_not_blamed_on_the_floor(keys, limit):
    levels = keys.get("max-levels", 256) + 4
    frame = study("classes", 20 * levels).assign(ward=lambda own: [f"w{at % levels}" for at in own.index])
    with pytest.raises(BadInput, match=f"'ward' has too many levels: more than {limit}"):
        fit(frame, LOGISTIC | keys)


def test_events_that_only_incomplete_rows_hold_are_traced_to_the_missing_column():
    frame = study("survival", 60)
    frame.loc[frame["died"] == 1, "age"] = np.nan
    with pytest.raises(BadInput, match=r"among those the column 'died' has no event.*no value in 'age'"):
        fit(frame, keys_of("survival") | {"site-column": None})


def test_few_groups_widen_the_interval_to_students_on_the_spare_groups():
    import statsmodels.formula.api as smf
    from scipy.stats import t

    random, group = np.random.default_rng(0), np.repeat(np.arange(10), 8)
    frame = pd.DataFrame({"ward": group, "arm": group % 2, "dose": random.normal(size=80).round(2)})
    frame["y"] = (random.normal(size=10)[group] + random.normal(size=80)).round(2)
    found = fit(frame, {"target": "y", "outcome": "number", "group": "ward", "sites": 1, "folds": 0}).loc["arm"]
    reference = smf.ols("y ~ arm + dose", frame).fit(cov_type="cluster", cov_kwds={"groups": group})
    assert found["std_error"] == pytest.approx(reference.bse["arm"])
    # The intercept and the arm each use up a group. The dose varies within groups, and uses none.
    assert found["upper"] - found["estimate"] == pytest.approx(t.ppf(0.975, 8) * found["std_error"] * (9 / 8) ** 0.5)


def test_a_measurement_with_only_two_knots_is_not_taken_for_a_rare_flag(monkeypatch):
    monkeypatch.setattr(Distribution, "knots", lambda *_: (np.array([4.0, 14.0]), np.array([0.25, 0.75])))
    frame = pd.DataFrame({"dose": range(20), "y": ["no"] * 10 + ["yes"] * 9 + [None]})
    model = train([frame], {"target": "y", "method": "glm", "folds": 0, "baselines": False}).model
    assert len(model.schema.numeric[0].knots) == 2
    assert model.predict(frame[::19]).tolist() == ["no", "yes"]


@slow
@privacy
def test_terms_that_pick_out_one_group_are_refused_before_any_exact_step():
    frame = study("number").assign(person=lambda own: own.groupby("site").cumcount() // 6)
    frame["again"] = frame["dose"] + ((frame["person"] == 3) & (frame["site"] == "a"))
    keys = keys_of("number") | {"use": ["dose", "again"], "group": "person", "masking": False}
    with recorded() as messages, pytest.raises(BadInput, match="would give one row's value"):
        federated(frame, keys)
    assert not messages.totals("regression step")


@pytest.mark.parametrize("seed", range(3))
def test_a_measurement_of_twenty_rows_is_not_taken_for_two_levels(seed):
    frame = pd.DataFrame({"dose": range(20), "y": np.arange(20) * 7 % 5 + np.arange(20) / 2})
    keys = {"target": "y", "outcome": "number", "method": "glm", "folds": 0, "seed": seed, "site-effects": "fixed"}
    terms = train({"north": frame[::2], "south": frame[1::2]}, keys).metrics["coefficients"]["y"]["terms"]
    inputs = np.column_stack([frame["dose"], np.eye(2)[np.arange(20) % 2]])
    assert terms[-1]["estimate"] == pytest.approx(np.linalg.lstsq(inputs, frame["y"])[0][0], abs=1e-5)
