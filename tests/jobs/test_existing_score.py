"""`hedgerow evaluate --score`, and the meta-analysis of the sites' scores."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.api import GLM, add_constant, families
from statsmodels.stats.meta_analysis import combine_effects

from hedgerow import evaluate
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import limits_of_crowd
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from hedgerow.numerics.meta_analysis import pool
from tests.support import shares, site_configs

FORMULA = "risk=expit(-1.6+0.09*(age-60))"
SAFE = {"require-approval": False}


def admissions(rows=1500, seed=0):
    """About 9% die, where the formula predicts 23%."""
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 15, rows).round()
    died = rng.random(rows) < expit(-2.7 + (age - 60) / 15)
    frame = pd.DataFrame({"age": age, "chol": rng.integers(150, 300, rows), "died": np.where(died, "yes", "no")})
    frame.loc[0, "chol"] = 301
    return frame


def risks(frame):
    return expit(-1.6 + 0.09 * (frame["age"].to_numpy() - 60))


def recalibration(frame):
    """The pooled rows' slope and intercept, each with its standard error."""
    events, log_odds = 1.0 * (frame["died"] == "yes").to_numpy(), logit(risks(frame))
    free = GLM(events, add_constant(log_odds), families.Binomial()).fit()
    held = GLM(events, np.ones(len(frame)), families.Binomial(), offset=log_odds).fit()
    return {"calibration_slope": (free.params[1], free.bse[1]), "calibration_intercept": (held.params[0], held.bse[0])}


def metrics_of(frame, **keys):
    return evaluate(frame, **{"score": "risk", "target": "died"} | keys).attrs["metrics"]


def test_a_score_that_predicts_too_many_deaths_is_reported_as_miscalibrated(command):
    frame = admissions()
    for name, rows in zip("abc", shares(frame), strict=True):
        rows.to_csv(f"{name}.csv", index=False)
    words = "a.csv", "b.csv", "c.csv", "--derive", FORMULA, "--score", "risk", "--target", "died", "--out", "found"
    status, output, errors = command("evaluate", *words)
    assert status == 0, errors
    metrics, events = json.loads(Path("found/metrics.json").read_text()), frame["died"] == "yes"
    scores, details = metrics["scores"]["died"], metrics["details"]["died"]
    assert scores["auc"] == pytest.approx(roc_auc_score(events, risks(frame)), abs=0.001)
    for key, (value, _) in recalibration(frame).items():
        assert scores[key] == pytest.approx(value, abs=0.002)
    for line in details["decision_curve"][1:8]:
        acted, odds = risks(frame) >= line["threshold"], line["threshold"] / (1 - line["threshold"])
        assert line["model"] == pytest.approx((acted & events).mean() - odds * (acted & ~events).mean(), abs=0.003)
    assert len(details["reliability"]) == 10
    assert all(110 <= point["rows"] <= 190 for point in details["reliability"])

    assert output.splitlines()[2].startswith(f"Calibration: miscalibrated: {risks(frame).mean():.1%} predicted")
    assert "miscalibrated for 'died' over all the rows" in errors
    page = Path("found/report.html").read_text()
    assert re.findall('<section id="(.*?)"', page)[0] == "summary"
    assert "Average site" in page
    assert not re.search(r"\b(nan|None|inf)\b", page)
    assert "already exists" in command("evaluate", *words)[2]
    assert "`hedgerow evaluate` wrote it" in command("evaluate", "found", "a.csv")[2]


def test_a_true_score_is_not_called_miscalibrated():
    warnings = metrics_of(admissions(), derive="risk=expit(-2.7+(age-60)/15)")["warnings"]
    assert not any("miscalibrated" in warning for warning in warnings)


@pytest.mark.slow
def test_the_sites_are_pooled_as_statsmodels_pools_their_own_fits():
    frames = [admissions(600, seed) for seed in range(4)]
    frames = [frame.assign(age=frame["age"] + shift) for frame, shift in zip(frames, (0, 9, -8, 3), strict=True)]
    table = evaluate(frames, score="risk", target="died", derive=FORMULA).set_index("group")
    values, errors = np.transpose([recalibration(frame)["calibration_intercept"] for frame in frames])
    expected = combine_effects(values, errors**2, method_re="iterated")
    margins = stats.t.ppf(0.975, [3, 2]) * np.sqrt(expected.sd_eff_w_re**2 + np.array([0, expected.tau2]))
    assert expected.tau2 > 0.1
    for group, margin in zip(("average site", "new site"), margins, strict=True):
        ends = table.loc[group, ["calibration_intercept_lower", "calibration_intercept_upper"]].tolist()
        assert ends == pytest.approx(expected.mean_effect_re + np.array([-margin, margin]), abs=0.01)


def test_a_prediction_interval_holds_a_new_sites_true_value():
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        truths, errors = rng.normal(0, 0.4, 11), rng.uniform(0.1, 0.3, 10)
        low, high = pool(rng.normal(truths[1:], errors), errors).prediction
        held.append(low <= truths[0] <= high)
    assert 0.91 <= np.mean(held) <= 0.98


@pytest.mark.slow
def test_a_percentage_scores_as_its_probability_does():
    frame = admissions(600)
    frame = frame.assign(risk=risks(frame), risk_pct=100 * risks(frame), apache=100 * risks(frame))
    expected = metrics_of(frame)["scores"]["died"]["calibration_intercept"]
    for keys in ({"score": "risk_pct"}, {"score": "apache", "scale": "percent"}):
        assert metrics_of(frame, **keys)["scores"]["died"]["calibration_intercept"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_points_are_ranked_and_cut_but_have_no_calibration(tmp_path):
    frame = admissions().assign(risk=lambda rows: rows["age"] // 10)
    frame.loc[::10, "risk"] = np.nan
    metrics, known = metrics_of(frame, out=tmp_path / "found"), frame.dropna()
    scores, events = metrics["scores"]["died"], known["died"] == "yes"
    assert metrics["evaluation"] == {"column": "risk", "scale": "points", "share_missing": 0.1}
    assert scores["auc"] == pytest.approx(roc_auc_score(events, known["risk"]), abs=0.001)
    assert scores["calibration_slope"] is scores["brier"] is scores["intervals"]["accuracy"] is None
    cutoffs = metrics["details"]["died"]["by_cutoff"]
    assert {5, 6, 7} <= {line["cutoff"] for line in cutoffs}
    for line in cutoffs:
        assert line["specificity"] == pytest.approx((known["risk"][~events] < line["cutoff"]).mean(), abs=0.005)
    assert "Choosing a cut-off" in (tmp_path / "found" / "report.html").read_text()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"epsilon": 1}, "does not cover --score"),
        ({"event": "chol"}, "two classes"),
        ({"score": "apache"}, "which --score names"),
        ({"derive": "risk=0.2 if died=='yes' else 0.1"}, "derived from the target"),
        ({"derive": "risk=age>60"}, "does not hold numbers"),
        ({"derive": "risk=0.9 if chol==301 else 0.1"}, "or differ in it"),
        ({"derive": "risk=age/85"}, "outside 0 to 1"),
        ({"derive": ["risk=age/200", "band=cut(chol, 200, 250)"], "target": "band"}, "two classes"),
    ],
)
def test_what_cannot_be_validated_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        metrics_of(admissions(300), **keys)


def test_a_lone_value_is_drawn_in_and_an_ordinary_tail_is_not():
    cells, counts = np.array([-3.0, -2.0, -1.0, 0.5, 9.0]), np.array([200.0, 500, 200, 4, 1])
    assert limits_of_crowd(cells, cells, counts, Floor(3), noise=2) == (-6, 2)


@pytest.mark.slow
def test_safe_sites_validate_a_formula_from_noisy_sums_alone(tmp_path):
    frame = admissions(3000)
    sites = site_configs(tmp_path, shares(frame), base=SAFE)
    config = {"job": "evaluate", "score": "risk", "target": "died"}
    metrics = run_as_deployed(sites, config | {"derive": FORMULA}).metrics
    assert metrics["rounds"] <= 16
    for key, (value, error) in recalibration(frame).items():
        assert metrics["scores"]["died"][key] == pytest.approx(value, abs=error)
    ledger = (sites[0].parent / "work" / "ledger.txt").read_text()
    exact = set(re.findall(r"'([^']+)' \(sum\), [^\n]*exact", ledger))
    assert exact and not exact & {"labels scored", "summed scores", "kinds of number", "reference for the ranks"}
    assert "'labels scored' (sum), shape 2, with noise" in ledger
    with pytest.raises(BadInput, match="approve"):
        run_as_deployed(sites, config | {"derive": "risk=expit(0.001*age-2+9*(chol==301))"})


@pytest.mark.parametrize("formula", ["-age", "expit(-2+0.002*age)"])
def test_the_interval_of_the_auc_is_delongs_however_miscalibrated_the_score(formula):
    frame = admissions()
    ages, events = frame["age"].to_numpy(), (frame["died"] == "yes").to_numpy()
    pairs = np.sign(ages[events, None] - ages[~events]) / 2
    error = np.sqrt(pairs.mean(axis=1).var() / events.sum() + pairs.mean(axis=0).var() / (~events).sum())
    lower, upper = metrics_of(frame, derive={"risk": formula})["scores"]["died"]["intervals"]["auc"]
    assert (upper - lower) / 2 == pytest.approx(1.96 * error, rel=0.15)
