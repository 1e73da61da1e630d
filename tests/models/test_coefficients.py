"""The coefficients and their errors are statsmodels' on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from benchmarks.study import cases
from benchmarks.study.coverage import Scenario
from benchmarks.study.regression import federated, pooled, worst_errors
from hedgerow.engines.embedded import train
from hedgerow.report.wording import regression_headline
from hedgerow.run_folder.tables import coefficient_table
from tests.models.studies import FAMILIES, fit, keys_of, study

slow = pytest.mark.slow
every_family = pytest.mark.parametrize("family", FAMILIES)


def families(*in_ci):
    cases = [each if each in in_ci else pytest.param(each, marks=pytest.mark.extended) for each in FAMILIES]
    return pytest.mark.parametrize("family", cases)


@every_family
@pytest.mark.parametrize("plain", [pytest.param(True, marks=slow), False])
def test_they_are_those_of_the_pooled_rows(family, plain):
    frame = study(family).replace({"site": {"c": "z"}})  # the last site is withheld with the lone one
    frame.loc[10::17, "age"], frame.loc[5::40, "y"] = np.nan, np.nan
    more = {
        "site-effects": "fixed",
        "group": "pair",
        "interaction": ["dose:ward", "age:age"],
        "reference": "WARD=south",
    }
    keys = keys_of(family) | ({"site-effects": "none"} if plain else more)
    metrics = federated(frame, keys)
    assert max(worst_errors(frame, keys, metrics)) < 1e-3
    terms = [term["term"] for term in metrics["coefficients"]["y"]["terms"]]
    levels = ["ward=North", "ward=South"] if plain else ["ward=East", "ward=North"]
    crossed = [] if plain else [*(f"dose:{level}" for level in levels), "age:age"]
    assert terms == [*["intercept"] * (plain and family != "survival"), "dose", "age", *levels, *crossed]
    complete = metrics["complete_rows"]
    assert (complete["rows"], complete["dropped"]) == (len(frame.dropna()), len(frame) - len(frame.dropna()))
    if not plain and family != "number":
        assert metrics["coefficients"]["y"]["sites_adding_nothing"]["named"] == ["quiet"]
        assert any("nothing to the estimates: 'quiet' and 1 site" in warning for warning in metrics["warnings"])


@slow
@pytest.mark.parametrize("family", ["classes", "number", "count"])
def test_intervals_tests_and_predictions_are_statsmodels(family):
    frame = study(family).assign(years=lambda own: 10 ** np.linspace(-1, 1, len(own)))
    keys = {"use": "dose", "site-effects": "none", "errors": "model"}
    keys |= {"exposure": "years"} if family == "count" else {}
    run, inputs = train([frame], keys_of(family) | keys | {"method": "glm"}), sm.add_constant(frame["dose"])
    peers = {
        "classes": lambda: sm.Logit(frame["y"], inputs).fit(disp=0),
        "number": lambda: sm.OLS(frame["y"], inputs).fit(),
        "count": lambda: sm.Poisson(frame["y"], inputs, exposure=frame["years"]).fit(disp=0),
    }
    peer, found = peers[family](), coefficient_table(run.metrics)
    np.testing.assert_allclose(found[["lower", "upper"]], peer.conf_int(), rtol=1e-4)
    np.testing.assert_allclose(np.log(found["p_value"] + 1e-99), np.log(peer.pvalues + 1e-99), rtol=1e-3)
    np.testing.assert_allclose(found["ratio_upper"], np.nan if family == "number" else np.exp(found["upper"]))
    predicted = run.model.predict_proba(frame)[:, 1] if family == "classes" else run.model.predict(frame)
    np.testing.assert_allclose(predicted, peer.predict(), rtol=1e-4)


@slow
@pytest.mark.parametrize("family", ["classes", pytest.param("number", marks=pytest.mark.extended), "count"])
def test_with_site_effects_the_joint_model_predicts_the_mean_label(family):
    frame = study(family)
    model = train([frame], keys_of(family) | {"method": "glm", "site-effects": "fixed"}).model
    predicted = model.predict_proba(frame)[:, 1] if family == "classes" else model.predict(frame)
    assert predicted.mean() == pytest.approx(frame["y"].mean(), rel=0.01)


@slow
@families("number", "survival")
def test_timestamps_and_tiny_units_change_only_the_units(family):
    frame, keys = study(family), keys_of(family) | {"errors": "robust"}
    moved = frame.assign(
        age=1.7e12 + frame["age"], dose=1e-9 * frame["dose"], y=frame["y"] + 4e9 * (family == "number")
    )
    moved = moved.rename(columns={"age": "time"})
    before, after = fit(frame, keys), fit(moved, keys | {"use": ["dose", "time", "ward"]})
    for term, name, unit in (("dose", "dose", 1e-9), ("age", "time", 1), ("ward=North", "ward=North", 1)):
        gaps = after.loc[name, ["estimate", "std_error"]] * unit - before.loc[term, ["estimate", "std_error"]]
        assert gaps.abs().max() < 1e-3 * before.loc[term, "std_error"]


@slow
@every_family
@pytest.mark.parametrize(
    "wild", [pytest.param(-99999, marks=pytest.mark.extended), pytest.param(300, marks=pytest.mark.extended), 99999]
)
def test_without_a_floor_a_wild_value_is_not_clipped(family, wild):
    frame, keys = study(family), keys_of(family) | {"folds": 2, "baselines": False}
    frame.loc[40, "dose"] = wild
    keys |= {"real": ["dose", f"dose={wild}"], "min-category-count": 1}
    keys |= {"site-effects": "none", "errors": "model"} if family == "count" else {}
    metrics = federated(frame, keys)
    found = coefficient_table(metrics).set_index("term")
    if family in ("classes", "number"):
        assert max(worst_errors(frame, keys, metrics)) < 1e-3
    else:  # statsmodels overflows on its way, so it only checks that the gradient is zero here
        inputs = pd.get_dummies(frame[["dose", "age", "ward"]], drop_first=True, dtype=float)
        if family == "count":
            model = sm.Poisson(frame["y"], sm.add_constant(inputs))
        else:
            kept = np.abs(found.loc["dose", "estimate"] * frame["dose"]) < 100
            model = sm.PHReg(
                frame["y"][kept], inputs[kept], frame["died"][kept], strata=frame["site"][kept], ties="efron"
            )
        covariance = np.linalg.inv(-model.hessian(weights := found["estimate"].to_numpy()))
        np.testing.assert_allclose(np.sqrt(np.diag(covariance)), found["std_error"], rtol=1e-3)
        assert np.abs(covariance @ model.score(weights) / found["std_error"]).max() < 1e-3
    assert metrics["rounds"] <= 22


def test_every_site_with_enough_rows_gives_its_own_estimate():
    frame, keys = study("classes", 900), keys_of("classes")
    by_site = federated(frame, keys | {"term": "ward=north"})["coefficients"]["y"]["by_site"]
    shown = {name: own for name, own in by_site["sites"].items() if own}
    assert by_site["term"] == "ward=North" and set(shown) == {"a", "b", "c"}
    for name, own in shown.items():
        expected = pooled(frame[frame["site"] == name], keys, ["intercept", "dose", "age", "ward=North", "ward=South"])
        assert [own["estimate"], own["std_error"]] == pytest.approx(expected.loc["ward=North"].tolist(), abs=1e-4)
    estimates, errors = np.transpose([(own["estimate"], own["std_error"]) for own in shown.values()])
    assert by_site["heterogeneity"]["q"] == pytest.approx(sm.stats.combine_effects(estimates, errors**2).q)


def test_a_site_is_shown_whatever_its_outcomes():
    frame = study("classes").query("site in ['a', 'b', 'c']").assign(arm=lambda own: own.index % 2)
    frame.loc[(frame["site"] == "a") & (frame["arm"] == 1), "y"] = 0
    metrics = federated(frame, keys_of("classes") | {"use": "arm", "term": "arm"})
    own = metrics["coefficients"]["y"]["by_site"]["sites"]
    assert all(own.values()) and own["a"]["upper"] < 0 and own["c"]["lower"] < 0 < own["c"]["upper"]


def test_without_a_floor_every_site_that_has_an_estimate_shows_it():
    metrics = federated(study("classes"), keys_of("classes") | {"use": "dose", "term": "dose", "min-category-count": 1})
    assert [name for name, own in metrics["coefficients"]["y"]["by_site"]["sites"].items() if own] == ["a", "b", "c"]


@pytest.mark.parametrize(("perturb", "tolerance"), [pytest.param(False, 1e-3, marks=slow), (True, 0.15)])
def test_the_test_of_proportional_hazards_is_the_score_test_of_a_trend(perturb, tolerance):
    """A row is split at each event's time, so that statsmodels can fit a term that changes with time."""
    frame = study("survival", 90).query("site in ['a', 'b']").reset_index(drop=True)
    frame["y"] += np.linspace(0, 0.5, len(frame))
    run = train([frame], keys_of("survival") | {"method": "glm", "use": "dose", "perturb": perturb})
    (target,), (entry,) = run.model.schema.targets, run.metrics["coefficients"].values()
    events = frame[frame["died"] == 1]
    positions = target.labels(events["y"].to_numpy(), np.ones(len(events)))[:, 0]
    before = np.cumsum([0, *target.counts[1 : 1 + target.intervals]])
    pieces = pd.concat(
        frame[(frame["site"] == row.site) & (frame["y"] >= row.y)].assign(
            risk_set=row.Index,
            died=lambda own, row=row: own.index == row.Index,
            trend=lambda own, rank=rank: own["dose"] * rank,
        )
        for row, rank in zip(events.itertuples(), np.interp(positions, np.arange(len(before)), before), strict=True)
    ).reset_index()
    model = sm.PHReg(np.ones(len(pieces)), pieces[["dose", "trend"]], pieces["died"], strata=pieces["risk_set"])
    score = model.score(weights := np.array([entry["terms"][0]["estimate"], 0]))
    expected = score @ np.linalg.solve(-model.hessian(weights), score)
    assert entry["proportional_hazards"]["all"]["chi_squared"] == pytest.approx(expected, rel=tolerance)


@slow
@families("count")
def test_twenty_terms_take_few_rounds_and_bytes(family):
    random, frame = np.random.default_rng(0), study(family, 3000)
    frame = frame.assign(**{f"x{at}": random.normal(size=len(frame)) for at in range(15)})
    keys = {"use": None, "ignore": "pair", "folds": None, "interaction": "dose:age", "where": "age>22"}
    metrics = federated(frame, keys_of(family) | keys | {"site-effects": "fixed"})
    assert len(metrics["coefficients"]["y"]["terms"]) == 20 and metrics["validation"]["fits"] == 5
    assert metrics["rounds"] <= 18 and metrics["bytes_per_site"] < 1.2e6


@slow
@pytest.mark.parametrize("name", [pytest.param("indo-rct", marks=pytest.mark.extended), "ncctg-lung"])
def test_real_studies(shared_data, name):
    frame, (*_, keys) = cases.read(shared_data, name), cases.variants(name, cases.REGRESSIONS[name][0] | {"folds": 0})
    assert max(worst_errors(frame, keys, federated(frame, keys))) < 1e-3


@pytest.mark.extended
def test_intervals_cover_where_sites_differ_only_with_site_effects():
    fixed, ignored = (Scenario("", "count", effects).coverage(100) for effects in ("fixed", "none"))
    assert fixed.between(0.88, 1).all() and 0.92 < fixed.mean() < 0.98 and ignored.mean() < 0.8


@slow
def test_the_trials_odds_ratio_from_one_file_a_site_in_one_command(shared_data, command):
    files = []
    for site, rows in cases.read(shared_data, "indo-rct").groupby("site"):
        rows.drop(columns=["site", "cluster"]).to_csv(file := f"{site}.csv", index=False)
        files.append(file)
    status, output, _ = command(
        "train", *files, "--target", "outcome", "--method", "glm", "--use", "rx", "--out", "run"
    )
    assert status == 0 and "adjusted for site" in output and "0.50 (0.30 to 0.82)" in output
    options = "--target", "outcome", "--method", "glm", "--use", "rx", "--set", "site-effects=none", "--folds", 0
    assert "not adjusted for site" in command("train", *files, *options, "--out", "run", "--overwrite")[1]
    ratio = pd.read_csv("run/coefficients.csv").set_index("term").loc["rx=1_indomethacin", "ratio"]
    assert ratio == pytest.approx(27 * 255 / (268 * 52), rel=1e-6)


@pytest.mark.parametrize(
    "family", ["classes", *(pytest.param(each, marks=pytest.mark.extended) for each in ("number", "count"))]
)
def test_natural_sites_are_adjusted_for_by_default_and_dealt_ones_are_not(family):
    frame, keys = study(family), keys_of(family) | {"use": ["dose"]}
    run = train([frame], keys | {"method": "glm"})
    assert max(worst_errors(frame, keys | {"site-effects": "fixed"}, run.metrics)) < 1e-3
    assert (
        ", adjusted for site" in regression_headline(run.metrics, "y")
        and "adjusted for site" in run.model.predictor.describe()
    )
    dealt = federated(frame, keys | {"site-column": None, "sites": 3})
    assert max(worst_errors(frame, keys | {"site-effects": "none"}, dealt)) < 1e-3
    assert "not adjusted for site" in regression_headline(dealt, "y")


def test_overdispersed_counts_get_the_sandwich_by_default():
    frame = study("count").query("site in ['a', 'b', 'c']")
    frame["y"] *= np.random.default_rng(0).integers(0, 4, len(frame))
    found = fit(frame, keys_of("count") | {"use": "dose"})
    inputs = pd.get_dummies(frame["site"], dtype=float).assign(dose=frame["dose"])
    peer = sm.Poisson(frame["y"], inputs)
    sandwich, plain = (peer.fit(disp=0, cov_type=kind).bse["dose"] for kind in ("HC0", "nonrobust"))
    assert found.loc["dose", "std_error"] == pytest.approx(sandwich, rel=0.01) and sandwich > 1.5 * plain
