"""`site-effects=random` gives the estimates of a mixed model of the pooled rows, and no site's intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import t

from benchmarks.disclosure.wire import recorded
from benchmarks.study.mixed import CASES, compare
from hedgerow import GLM
from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.errors import BadInput
from hedgerow.outcomes.families import Binomial, Sample
from hedgerow.regression.random_intercept import marginal
from hedgerow.run_folder.tables import coefficient_table
from hedgerow.settings import resolve_run
from tests.support import site_configs

RANDOM = {"method": "glm", "site-effects": "random", "target": ["y"], "folds": 0}
NUMBER = RANDOM | {"outcome": "number", "site-column": "site"}


def hospitals(outcome="number", sizes=(8, 25, 40, 60, 150), deviation=0.7, seed=0):
    """Patients with a `dose`, in hospitals with so many `beds`."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    beds, intercepts = rng.normal(size=(2, len(sizes)))[:, site]
    dose = rng.normal(size=len(site)) + 0.5 * intercepts
    scores = 0.5 * dose + 0.3 * beds + deviation * intercepts
    labels = {
        "number": rng.normal(scores),
        "classes": rng.binomial(1, expit(scores)),
        "count": rng.poisson(np.exp(scores)),
    }
    return pd.DataFrame({"site": site, "dose": dose.round(3), "beds": beds.round(2), "y": labels[outcome]})


def test_a_sites_derivatives_are_those_of_its_integrated_likelihood():
    inputs, labels = np.array([[1, 0.5], [1, -1.0], [1, 2.0]]), np.array([1.0, 0, 1])
    sample, at = Sample(inputs, np.zeros(3), labels, labels, None, False, np.ones(3)), np.array([0.2, -0.4, 1.5])

    def loss(parameters):
        def density(intercept):
            chances = expit((2 * labels - 1) * (inputs @ parameters[:2] + intercept))
            return chances.prod() * np.exp(-(intercept**2) / parameters[2] / 2) / np.sqrt(parameters[2])

        return -np.log(quad(density, -15, 15, epsabs=1e-13)[0])

    def slopes(function):
        return np.array([(function(at + step) - function(at - step)) / 2e-4 for step in 1e-4 * np.eye(3)])

    found = marginal(Binomial(), sample, at)
    assert found.gradient == pytest.approx(slopes(loss), abs=1e-6)
    assert found.hessian == pytest.approx(slopes(lambda each: marginal(Binomial(), sample, each).gradient), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["number", "classes", "count"])
def test_the_estimates_are_the_pooled_rows_for_a_column_of_the_sites_too(outcome):
    found = compare(hospitals(outcome), "site", "y", outcome, ["dose", "beds"])
    most = 0.001 if outcome == "number" else 0.005
    assert found["estimates"] < most and found["errors"] < most and found["rounds"] <= 16
    assert found["sd(site)"] == pytest.approx(found["pooled"], rel=0.005)


@pytest.mark.slow
def test_sites_that_explain_nearly_everything_leave_the_variance_above_the_noise():
    found = compare(hospitals(deviation=20), "site", "y", "number", ["dose", "beds"], real=["y"])
    assert found["estimates"] < 0.001 and found["errors"] < 0.005


@pytest.mark.extended
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[2])
def test_the_estimates_of_real_tables(case, shared_data):
    found = compare(pd.read_csv(shared_data / "multicentre" / f"{case[0]}.csv.gz"), *case[1:])
    assert found["estimates"] < 0.001 and found["errors"] < 0.001 and found["rounds"] <= 16


@pytest.mark.slow
def test_sites_of_one_size_give_a_column_of_theirs_the_test_of_their_means():
    frame = hospitals(sizes=[40] * 5, deviation=1.5)
    model = GLM(site_effects="random").fit(frame[["beds"]], frame["y"], sites=frame["site"])
    table, means = model.coefficients_.set_index("term"), frame.groupby("site").mean()
    (slope, intercept), covariance = np.polyfit(means["beds"], means["y"], 1, cov=True)
    assert list(table.index) == ["intercept", "beds", "sd(site)"]
    assert (model.coef_.tolist(), model.intercept_) == (pytest.approx([slope]), pytest.approx(intercept, abs=1e-5))
    assert table.loc["beds", "upper"] - slope == pytest.approx(t.ppf(0.975, 3) * covariance[0, 0] ** 0.5, rel=0.05)
    assert table.loc["sd(site)", "lower"] < 1.5 < table.loc["sd(site)", "upper"]


@pytest.mark.slow
def test_sites_that_are_alike_give_no_deviation_and_a_collinear_column_no_estimate():
    frame = hospitals(deviation=0).drop(columns="beds")
    frame["y"] = (
        0.5 * frame["dose"]
        + (errors := frame["y"] - 0.5 * frame["dose"])
        - errors.groupby(frame["site"]).transform("mean")
    )
    table = coefficient_table(run_job([frame.assign(twice=2 * frame["dose"])], NUMBER).metrics).set_index("term")
    (slope, _), covariance = np.polyfit(frame["dose"], frame["y"], 1, cov=True)
    assert table.loc["sd(site)", "estimate"] == 0 and np.isnan(table.loc["twice", "estimate"])
    assert table.loc["dose", "estimate"] == pytest.approx(slope, abs=1e-5)
    assert table.loc["dose", "std_error"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.001)


@pytest.mark.slow
def test_small_and_large_hospitals_are_not_taken_to_differ_in_their_units():
    frame = hospitals(sizes=[40] * 6)
    frame["beds"] = np.array([12, 15, 20, 600, 750, 900])[frame["site"]]
    assert not run_job([frame], NUMBER).metrics["warnings"]


@pytest.mark.slow
def test_safe_sites_send_one_exact_hessian_and_nothing_of_their_own(tmp_path):
    frames = [rows.drop(columns=["site", "beds"]) for _, rows in hospitals("classes", (30, 60, 90)).groupby("site")]
    with recorded() as recording:
        metrics = run_as_deployed(site_configs(tmp_path, frames, base={"require-approval": False}), RANDOM).metrics
    assert metrics["rounds"] <= 16 and metrics["coefficients"]["y"]["site_deviation"]["estimate"] > 0
    # A step has a loss, three derivatives and one more slope, each in two parts.
    assert {each.numbers for each in recording.tagged("regression step")} == {10}
    assert all(each.release.per_row for each in recording.tagged("regression curvature"))
    assert not recording.tagged("site estimates")


@pytest.mark.slow
def test_safe_sites_stop_for_a_tiny_site_however_many_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("hedgerow.models.glm.fit.mixed.SITES_TO_HIDE_AMONG", 4)
    frames = [rows.drop(columns=["site", "beds"]) for _, rows in hospitals(sizes=(1, 30, 30, 30)).groupby("site")]
    sites = site_configs(tmp_path, frames, base={"require-approval": False})
    with recorded() as recording, pytest.raises(BadInput, match=r"could work out its intercept.*approve this risk"):
        run_as_deployed(sites, RANDOM | {"outcome": "number"})
    assert not recording.tagged("regression step")


@pytest.mark.parametrize(
    ("frame", "keys", "words"),
    [
        (hospitals(sizes=(2, 40, 40, 40)), {}, "would give its intercept away"),
        (hospitals(sizes=(40, 40, 40)), {}, "needs 4 sites with complete rows, since 'beds'"),
        pytest.param(
            hospitals("count").assign(y=lambda rows: 5 * rows["y"]),
            {"outcome": "count"},
            "too narrow",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_the_rows_cannot_support_is_refused(frame, keys, words):
    with pytest.raises(BadInput, match=words):
        run_job([frame], NUMBER | keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"event": ["died"]}, "a follow-up time"),
        ({"group": "patient"}, "--group"),
        ({"impute": 5}, "--impute"),
        ({"weight": "w"}, "--weight"),
        ({"penalty": 1}, "a penalty"),
        ({"errors": "robust"}, "errors=robust"),
        ({"epsilon": 1, "codebook": "{}"}, "does not cover site-effects=random"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(keys, words):
    with pytest.raises(BadInput, match=words):
        resolve_run(RANDOM | keys)


@pytest.mark.slow
@pytest.mark.parametrize("events", [0, 1])
def test_a_level_has_an_estimate_only_if_it_has_an_event(events):
    frame = hospitals("classes", sizes=(40, 50, 60, 70, 80, 90), deviation=0.4)
    is_rare = ((frame["y"] == 0) & (frame.index % 5 == 0)) | (frame["y"].cumsum() * frame["y"]).between(60, 59 + events)
    metrics = run_job([frame.assign(ward=np.where(is_rare, "b", "a"))], RANDOM | {"site-column": "site"}).metrics
    estimates = coefficient_table(metrics).set_index("term")["estimate"]
    assert metrics["rounds"] <= 16
    assert estimates.isna().to_dict() == {term: term == "ward=b" and not events for term in estimates.index}
    assert any("separation by 'ward'" in warning for warning in metrics["warnings"]) == (not events)
