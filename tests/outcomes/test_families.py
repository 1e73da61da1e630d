"""The families against SciPy's likelihoods, and how another package's family becomes an outcome."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, log_softmax

import hedgerow
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.extend import Loss, NumberFamily
from hedgerow.numerics.intervals import Estimate, loss_interval
from hedgerow.outcomes.families import Binomial, Multinomial, Normal, Poisson
from hedgerow.settings import resolve
from tests.outcomes.tables import score_of, table
from tests.support import QUICK


@pytest.mark.parametrize(
    ("family", "outputs", "log_likelihood"),
    [
        (Binomial(), 1, lambda scores, labels: stats.bernoulli.logpmf(labels, expit(scores[0]))),
        (Multinomial(), 3, lambda scores, labels: log_softmax(scores, axis=0)[labels, np.arange(7)]),
        (Normal(), 1, lambda scores, labels: stats.norm.logpdf(labels, scores[0]) - stats.norm.logpdf(0)),
        (
            Poisson(),
            1,
            lambda s, labels: stats.poisson.logpmf(labels, np.exp(s[0])) - stats.poisson.logpmf(labels, labels),
        ),
    ],
)
def test_a_loss_is_half_the_deviance_and_has_its_own_derivatives(family, outputs, log_likelihood):
    generator = np.random.default_rng(0)
    scores, labels = 2 * generator.normal(size=(outputs, 7)), generator.integers(max(outputs, 2), size=7)
    loss, here = family.loss(scores, labels), log_likelihood(scores, labels)
    assert loss.value[0] == pytest.approx(-here)
    for output, nudge in enumerate(1e-3 * np.eye(outputs)[:, :, None]):
        below, above = log_likelihood(scores - nudge, labels), log_likelihood(scores + nudge, labels)
        assert loss.gradient[output] == pytest.approx((below - above) / 2e-3, abs=1e-5)
        assert loss.curvature[output] == pytest.approx((2 * here - below - above) / 1e-6, abs=1e-5)
    assert family.mean(family.link(family.mean(scores))) == pytest.approx(family.mean(scores))


class LogCosh(NumberFamily):
    title = "log-cosh regression"

    def loss(self, scores, labels):
        """It is so sharp that a row a few deviations out has no curvature left."""
        errors = 4 * (scores - labels)
        return Loss((np.logaddexp(errors, -errors) - np.log(2)) / 16, np.tanh(errors) / 4, 1 - np.tanh(errors) ** 2)


class Squares(NumberFamily):
    title = "least squares"

    def loss(self, scores, labels):
        return Loss((scores - labels) ** 2 / 2, scores - labels, np.ones_like(scores))


def test_an_installed_family_of_numbers_gets_the_sandwichs_errors(install_family):
    install_family("squares", Squares)
    frame = table("number")[["dose", "y"]]
    run = train([frame], QUICK | {"target": "y", "outcome": "squares", "method": "glm"})
    found = run.metrics["coefficients"]["y"]
    expected = sm.OLS(frame["y"], sm.add_constant(frame["dose"])).fit(cov_type="HC1").bse
    assert found["errors"] == "robust"
    assert [term["std_error"] for term in found["terms"]] == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_loss_whose_margin_dwarfs_it_gets_no_absurd_upper_end():
    assert loss_interval(Estimate(1.0, 1e4, units=100)) == pytest.approx((0, 1 + 100 * stats.t.ppf(0.975, 99)))


class NoFamily:
    pass


@pytest.mark.parametrize("keys", [{}, {"method": "tabfedsl", "head": "columns"}])
def test_an_installed_family_of_numbers_trains_adapts_and_is_saved(install_family, tmp_path, keys):
    install_family("log-cosh", LogCosh)
    sites = {"usual": table("number", 300), "high": table("number", 60, seed=1, shift=0.5)}
    run = train(sites, QUICK | keys | {"target": "y", "outcome": "log-cosh", "out": str(tmp_path / "run")})
    new, saved = table("number", seed=2), hedgerow.load(tmp_path / "run")
    assert "log-cosh" in saved.predictor.describe()
    assert np.abs(saved.predict(new) - 50 - 10 * score_of(new)).mean() < 1.6
    assert np.mean(run.site_models["high"].predict(new) - 10 * score_of(new)) == pytest.approx(55, abs=1.5)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"outcome": "count", "family": "log-cosh"}, "is of a number"),
        ({"outcome": "count", "family": "absent"}, "is not installed here"),
        ({"outcome": "none-such"}, "cannot be loaded from .*NoFamily.*must derive from"),
        ({"outcome": "log-cosh", "epsilon": 1}, "does not cover the family"),
        ({"outcome": "log-cosh", "method": "smudc"}, "smudc predicts"),
    ],
)
def test_a_family_that_a_run_cannot_use_is_refused(install_family, keys, cause):
    install_family("log-cosh", LogCosh)
    install_family("none-such", NoFamily)
    with pytest.raises(BadInput, match=cause):
        resolve({"target": "y"} | keys)
