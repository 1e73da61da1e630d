"""`--impute` gives the estimates of multiple imputation, and gives away neither an imputed cell nor whose it is."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, softmax

from benchmarks.disclosure.wire import recorded
from benchmarks.study.imputation import OUTCOMES, TRUTH, against_pooled, estimates, study
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from hedgerow.numerics import rubin
from hedgerow.outcomes.families import Poisson
from hedgerow.regression.imputation import Imputer, lattice
from hedgerow.report.equation import equations_of
from hedgerow.run_folder.tables import coefficient_table
from hedgerow.settings import resolve_run
from hedgerow.storage.records import split
from tests.export.runtime import assert_predicts_alike
from tests.support import site_configs

IMPUTE = {"method": "glm", "impute": 5, "target": ["y"], "folds": 0}
BY_SITE = IMPUTE | {"site-column": "site"}


def lacking(by_site, rows=300):
    """A study in which so many people at each site lack their severity."""
    frame = study(0, "number", rows)
    frame["severity"] = frame["severity"].fillna(frame["age"] ** 2)
    return frame.assign(
        severity=frame["severity"].mask(frame.groupby("site").cumcount() < np.array(by_site)[frame["site"]])
    )


@pytest.mark.parametrize("terms", [1, 3])
def test_the_pooled_test_keeps_its_level_with_few_imputations(terms):
    # Half the information is missing. Each imputation's estimate scatters around that of the observed cells.
    rng, count, p_values = np.random.default_rng(0), 5, []
    for _ in range(2000):
        points = rng.normal(size=terms) * np.sqrt(2) + rng.normal(size=(count, terms))
        rise = rubin.relative_rise(np.eye(terms), np.atleast_2d(np.cov(points.T)), count)
        statistic = (points.mean(axis=0) ** 2).mean() / (1 + rise)
        p_values.append((statistic, terms, rubin.degrees_of_freedom(rise, count, terms=terms)))
    assert (stats.f.sf(*np.transpose(p_values)) < 0.05).mean() == pytest.approx(0.05, abs=0.015)


def imputed_tables(frame, recording):
    values = {call.site: call.result[0] for call in recording.calls if call.result is not None}
    for number in range(len(values[0])):
        filled = frame.copy()
        for site, own in values.items():
            filled.loc[frame["severity"].isna() & (frame["site"] == site), "severity"] = own[number]
        yield filled.assign(site=filled["site"] + 3 * number)  # each has its own intercepts


def fitted_apart(frame, recording, terms):
    """The estimates of each recorded imputation, their variance between imputations, and Rubin's total."""
    fits = []
    for filled in imputed_tables(frame, recording):
        inputs = pd.get_dummies(filled.drop(columns="y"), columns=["site"], dtype=float)
        fits.append(sm.Logit(filled["y"], inputs).fit(disp=False))
    points = pd.DataFrame([fit.params[terms] for fit in fits])
    between = (1 + 1 / len(fits)) * points.var()
    return points, between, pd.DataFrame([fit.bse[terms] ** 2 for fit in fits]).mean() + between


@pytest.mark.slow
def test_a_rare_value_beside_a_rare_event_keeps_its_variance_between_imputations():
    rng, rows = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"site": rng.integers(2, size=rows), "severity": 1.0 * (rng.random(rows) < 0.04)})
    frame["y"] = 1 * (rng.random(rows) < 0.05 + 0.1 * frame["severity"])
    frame["severity"] = frame["severity"].mask(rng.random(rows) < 0.4)
    with recorded([(Imputer, "run")]) as recording:
        table = coefficient_table(run_job([frame], BY_SITE | {"impute": 10}).metrics).set_index("term")
    total = fitted_apart(frame, recording, table.index)[2]
    assert table["std_error"].to_numpy() == pytest.approx(np.sqrt(total), rel=0.04)


@pytest.mark.slow
def test_the_estimates_are_those_of_fitting_each_imputation_and_pooling():
    frame, count = study(3), 12
    with recorded([(Imputer, "run")]) as recording:
        table = estimates(frame, imputations=count, perturb=False)
    points, between, total = fitted_apart(frame, recording, table.index)
    margins = stats.t.ppf(0.975, (count - 1) * (total / between) ** 2) * np.sqrt(total)
    # The estimate is that of all the imputations' rows together. The mean of their own differs in the second order.
    stacked = pd.get_dummies(pd.concat(imputed_tables(frame, recording)), columns=["site"], dtype=float)
    together = sm.Logit(stacked.pop("y"), stacked).fit(disp=False).params[table.index]
    assert table["estimate"].to_numpy() == pytest.approx(together, abs=1e-4)
    assert ((table["estimate"] - points.mean()).abs() < 0.06 * table["std_error"]).all()
    assert table["std_error"].to_numpy() == pytest.approx(np.sqrt(total), rel=0.02)
    assert (table["upper"] - table["estimate"]).to_numpy() == pytest.approx(margins, rel=0.02)

    complete = pd.get_dummies(frame.dropna(), columns=["site"], dtype=float)
    alone = sm.Logit(complete.pop("y"), complete).fit(disp=False)
    assert table["complete_estimate"].to_numpy() == pytest.approx(alone.params[table.index], abs=1e-4)
    assert table["complete_std_error"].to_numpy() == pytest.approx(alone.bse[table.index], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["number", "survival"])
def test_numbers_and_a_category_are_imputed_without_the_bias_of_the_complete_rows(outcome):
    table = estimates(study(0, outcome, 4000, several=True), outcome, imputations=5)
    truth = table.index.map(TRUTH).to_numpy()
    assert ((table["estimate"] - truth).abs() < 3 * table["std_error"]).all()
    assert ((table["complete_estimate"] - truth).abs() > 2 * table["complete_std_error"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["count", "overdispersed", "survival", "interaction"])
def test_a_strong_effect_is_not_drawn_towards_none(outcome):
    rng, rows = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"severity": rng.normal(size=rows), "treated": rng.integers(2, size=rows)})
    scores, years = frame["severity"].to_numpy(), rng.lognormal(0, 1, rows)
    if outcome == "survival":
        frame["y"], frame["died"] = 100 * rng.exponential(np.exp(-scores)), 1 * (rng.random(rows) < 0.98)
    elif outcome == "interaction":
        frame["y"] = scores * frame["treated"] + 0.3 * rng.normal(size=rows)
    else:
        frailties = rng.gamma(2, 1 / 2, rows) if outcome == "overdispersed" else 1
        frame["y"], frame["years"] = rng.poisson(3 * years * frailties * np.exp(scores)), years
    frame["severity"] = frame["severity"].mask(rng.random(rows) < 0.5)
    table = coefficient_table(run_job([frame], IMPUTE | OUTCOMES[outcome] | {"impute": 3}).metrics).set_index("term")
    found = table.loc["treated:severity" if outcome == "interaction" else "severity"]
    assert found["estimate"] == pytest.approx(1, abs=3 * found["complete_std_error"])


@pytest.mark.slow
def test_a_site_without_any_value_does_not_weaken_an_effect_under_one_intercept():
    rng, rows = np.random.default_rng(0), 1200
    frame = pd.DataFrame({"site": rng.integers(3, size=rows), "severity": rng.normal(size=rows)})
    frame["y"] = 0.3 * frame["severity"] + rng.normal(size=rows)
    frame["severity"] = frame["severity"].mask(frame["site"] == 2)
    keys = BY_SITE | {"outcome": "number", "site-effects": "none", "impute": 10}
    found = coefficient_table(run_job([frame], keys).metrics).set_index("term").loc["severity"]
    complete = sm.OLS.from_formula("y ~ severity", frame).fit()
    assert found["estimate"] == pytest.approx(complete.params["severity"], abs=0.7 * complete.bse["severity"])
    assert found["std_error"] == pytest.approx(complete.bse["severity"], rel=0.2)


def test_a_number_is_drawn_from_its_equation_times_its_outcomes_likelihood():
    offsets, labels, grid = (np.arange(200) + 0.5) / 200, np.array([0.0, 3, 400]), np.linspace(-8, 8, 16001)
    for label in labels:
        loss_at = partial(Poisson().loss, labels=label)
        candidates, logs = lattice(
            np.full(200, 0.3), np.array(0.8), np.array(1.0), np.array(1.5), loss_at, 1.25, offsets
        )
        exact = stats.norm.pdf(grid, 0.3, np.sqrt(0.8)) * stats.poisson.pmf(label, np.exp(1 + 1.5 * grid))
        mean = np.average(grid, weights=exact)
        deviation, chances = np.sqrt(np.average((grid - mean) ** 2, weights=exact)), softmax(logs, axis=0)
        assert np.average(candidates, weights=chances) == pytest.approx(mean, abs=0.01 * deviation)
        assert np.sqrt(np.average((candidates - mean) ** 2, weights=chances)) == pytest.approx(deviation, rel=0.01)


@pytest.mark.slow
def test_the_saved_model_predicts_the_risk_of_rows_with_gaps_and_without():
    frame = study(0, rows=3000, several=True)
    run = train([frame], BY_SITE | {"impute": 2})
    risks = pd.Series(run.model.predict_proba(frame)[:, 1])
    for column in ("severity", "smoker", "marker"):
        predicted, observed = (each.groupby(frame[column].isna()).mean() for each in (risks, frame["y"]))
        assert predicted.to_numpy() == pytest.approx(observed, abs=0.02)
    assert_predicts_alike(run.model, frame[:200])

    (equation,) = equations_of(run.model, run.metrics).values()
    cells = {name: float(missing.replace("\u2212", "-")) for name, _, missing in equation.variables}
    cells |= {"[age]": 1.0, "[treated]": 0.0}
    score = float(equation.summands[0].replace("\u2212", "-"))
    for summand in equation.summands[1:]:
        slope, name = summand.replace("\u2212 ", "-").replace("+ ", "").split(" \u00d7 ")
        score += float(slope) * cells[name]
    row = frame[:1].assign(age=1.0, treated=0, severity=np.nan, smoker=np.nan, marker=np.nan)
    assert run.model.predict_proba(row)[0, 1] == pytest.approx(expit(score))


@pytest.mark.slow
def test_a_spline_that_owes_nothing_to_the_imputed_column_keeps_its_band():
    # Its terms nearly cancel, so that a small error in one's variance would be a large one in the curve's.
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": rng.gamma(9, 3, 600).round(1), "dose": rng.normal(size=600), "y": rng.normal(size=600)}
    )
    keys = IMPUTE | {"outcome": "number", "spline": ["age=15,22,26,31,45"], "seed": 1}
    whole, imputed = (
        pd.Series(each["std_error"] for each in run_job([rows], keys).metrics["coefficients"]["y"]["contrasts"])
        for rows in (frame, frame.assign(dose=frame["dose"].mask(frame.index < 60)))
    )
    assert imputed.median() == pytest.approx(whole.median(), rel=0.05)
    assert imputed.max() == pytest.approx(whole.max(), rel=0.1)


@pytest.mark.slow
def test_one_seed_gives_the_same_imputations_however_the_rows_are_dealt():
    frame = study(1, "number", several=True).drop(columns="site")
    config = IMPUTE | {"outcome": "number", "impute": 3}
    first, second = (coefficient_table(run_job([frame], config | {"sites": sites}).metrics) for sites in (1, 2))
    pd.testing.assert_frame_equal(first, second, rtol=1e-5)


@pytest.mark.slow
def test_a_few_people_who_lack_a_value_are_left_out_so_that_two_runs_cannot_differ_in_them():
    config = BY_SITE | {"outcome": "number"}
    with recorded() as recording:
        metrics = run_job([lacking([1, 1, 0])], config).metrics
    assert not recording.tagged("imputation gradients") and metrics["coefficients"]["y"]["rows"] == 298

    # The first site could take its own people out of such a difference, and would be left with one.
    metrics = run_job([lacking([8, 1, 0])], config).metrics
    found = metrics["coefficients"]["y"]
    assert found["rows"] == 299 and metrics["complete_rows"]["dropped"] is None
    # The sums of the complete rows would leave those of eight people.
    assert found["imputation"]["complete_rows"] is None


@pytest.mark.slow
def test_safe_sites_send_no_imputed_value_and_no_exact_sum_of_one_imputation(tmp_path):
    frame = study(2, several=True)
    frame.loc[frame["site"] == 2, "marker"] = np.nan  # this site never measured it
    frames = [rows.drop(columns="site") for _, rows in frame.groupby("site")]
    sites, count = site_configs(tmp_path, frames, base={"require-approval": False}), 11
    with recorded([(Imputer, "run")]) as recording:
        metrics = run_as_deployed(sites, IMPUTE | {"impute": count}).metrics
    assert metrics["rounds"] <= 40
    assert set(metrics["complete_rows"]["imputed"]) == {"severity", "smoker", "marker"}
    # Two sites have complete rows, and the policy wants three in a sum.
    assert metrics["coefficients"]["y"]["imputation"]["complete_rows"] is None

    assert len(recording.tagged("regression errors")) == 1
    for each in (each for each in recording.sums.values() if each.release.kind == "moments"):
        assert each.release.per_row or all(count not in array.shape for array in arrays_of(each.terms[0])), each.tag
    imputed = np.concatenate([call.result[0] for call in recording.calls if call.result is not None], axis=None)
    sent = [array for each in recording.exchanges for term in each.terms.values() for array in arrays_of(term)]
    assert len(imputed) > 1000 and not np.isin(imputed, np.concatenate(sent, axis=None)).any()


def arrays_of(term):
    return split(term, numbers_too=True)[1]


@pytest.mark.extended
def test_a_real_table_agrees_with_mice_on_the_pooled_rows(shared_data):
    found = against_pooled(shared_data, imputations=50)
    own, other = found["Hedgerow"], found["normal draws"]
    assert ((own["estimate"] - other["estimate"]).abs() < 0.4 * other["std_error"]).all()
    assert own["std_error"].to_numpy() == pytest.approx(other["std_error"], rel=0.2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"spline": ["severity"]}, "cannot fill 'severity', whose effect bends"),
        ({"derive": ["severe=severity>1"]}, "--derive ties them together"),
    ],
)
def test_a_column_that_its_equation_would_contradict_is_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        run_job([study(0, rows=200).drop(columns="site")], IMPUTE | keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"weight": "w"}, "--weight"),
        ({"event": ["died"], "entry": "start"}, "--entry"),
        ({"target": ["y", "z"]}, "several targets"),
        ({"coefficients": False}, "'impute' shapes the coefficients"),
        ({"impute": 1}, "impute"),
        ({"method": "rvfl"}, "impute"),
        ({"epsilon": 1, "codebook": "{}"}, "does not cover --impute"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(keys, words):
    with pytest.raises(BadInput, match=words):
        resolve_run(IMPUTE | keys)
