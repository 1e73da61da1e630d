"""A family that Hedgerow does not have needs one class, and no other edit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import xlogy

from hedgerow import GLM, load
from hedgerow.engines.embedded import train
from hedgerow.extend import CountFamily, Loss
from hedgerow.run_folder.tables import coefficient_table

ALPHA = 0.6
KEYS = {"target": "visits", "outcome": "negative-binomial", "site-column": "site"}


class NegativeBinomial(CountFamily):
    """Counts whose variance is `mean + ALPHA * mean**2`."""

    title = "negative binomial regression"

    def loss(self, scores, labels):
        means = self.mean(scores)
        spread = 1 + ALPHA * means
        value = xlogy(labels, labels / means) - (labels + 1 / ALPHA) * np.log((1 + ALPHA * labels) / spread)
        return Loss(value, (means - labels) / spread, means * (1 + ALPHA * labels) / spread**2)


class WithExpectedCurvature(NegativeBinomial):
    def loss(self, scores, labels):
        exact, means = super().loss(scores, labels), self.mean(scores)
        return Loss(exact.value, exact.gradient, means / (1 + ALPHA * means))


@pytest.fixture
def visits(install_family):
    install_family("negative-binomial", NegativeBinomial)
    random, rows = np.random.default_rng(0), 450
    frame = pd.DataFrame(
        {
            "site": random.choice(list("abc"), rows),
            "age": random.integers(20, 90, rows),
            "smokes": random.choice(["no", "yes"], rows),
            "years": random.uniform(0.5, 2, rows).round(2),
        }
    )
    scores = 0.02 * frame["age"] + 0.6 * (frame["smokes"] == "yes") + 0.5 * (frame["site"] == "a")
    return frame.assign(visits=random.poisson(frame["years"] * np.exp(scores) * random.gamma(1 / ALPHA, ALPHA, rows)))


@pytest.mark.parametrize("site_effects", ["none", "fixed"])
def test_its_estimates_and_errors_are_statsmodels(visits, site_effects):
    keys = {"method": "glm", "exposure": "years", "site-effects": site_effects, "folds": 0, "masking": True}
    run = train([visits], KEYS | keys)
    found = coefficient_table(run.metrics).set_index("term")

    columns = ["age", "smokes", "site"] if site_effects == "fixed" else ["age", "smokes"]
    inputs = pd.get_dummies(visits[columns], drop_first=True, prefix_sep="=", dtype=float).assign(intercept=1.0)
    family = sm.families.NegativeBinomial(alpha=ALPHA)
    peer = sm.GLM(visits["visits"], inputs, family, exposure=visits["years"]).fit(method="newton")
    assert list(found.index) == (
        ["age", "smokes=yes"] if site_effects == "fixed" else ["intercept", "age", "smokes=yes"]
    )
    np.testing.assert_allclose(found["estimate"], peer.params[found.index], rtol=1e-4)
    np.testing.assert_allclose(found["std_error"], peer.bse[found.index], rtol=1e-4)
    assert "We fitted negative binomial regression" in run.model.predictor.describe()


@pytest.mark.slow
def test_it_trains_the_default_method(visits, tmp_path):
    training, held_out = visits[:300], visits[300:]
    run = train([training], KEYS | {"folds": 1})
    run.save(tmp_path / "run")
    means = load(tmp_path / "run").predict(held_out)

    def held_out_loss(means):
        return NegativeBinomial().loss(np.log(means), held_out["visits"].to_numpy()).value.mean()

    inputs = sm.add_constant(pd.get_dummies(visits[["age", "smokes", "years"]], drop_first=True, dtype=float))
    peer = sm.GLM(training["visits"], inputs[:300], sm.families.NegativeBinomial(alpha=ALPHA)).fit()
    null_loss = held_out_loss(np.full(len(held_out), training["visits"].mean()))
    peers_gain = null_loss - held_out_loss(peer.predict(inputs[300:]).to_numpy())
    assert null_loss - held_out_loss(means) > 0.8 * peers_gain > 0
    as_poisson = train([training], KEYS | {"outcome": "count", "folds": 0}).model.predict(held_out)
    assert np.abs(means / as_poisson - 1).max() > 0.01  # so the family decided the fit
    assert run.metrics["validation"]["linear"]["converged"]


def test_the_estimator_takes_it_as_its_outcome(visits):
    fitted = GLM(outcome="negative-binomial").fit(visits[["age"]], visits["visits"])
    peer = sm.GLM(visits["visits"], sm.add_constant(visits["age"]), sm.families.NegativeBinomial(alpha=ALPHA)).fit()
    np.testing.assert_allclose(fitted.predict(visits[["age"]]), peer.predict(), rtol=1e-4)


@pytest.mark.parametrize("seed", [0, 5])
def test_an_expected_curvature_converges_slowly_and_yet_gives_estimates(install_family, seed):
    install_family("scoring", WithExpectedCurvature)
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(random.normal(size=(200, 3)), columns=list("abc"))
    counts = random.negative_binomial(0.3, 0.3 / (0.3 + np.exp(1 + 0.5 * inputs["a"])))
    found = GLM(outcome="scoring").fit(inputs, counts).coefficients_
    peer = sm.GLM(counts, sm.add_constant(inputs), sm.families.NegativeBinomial(alpha=ALPHA)).fit()
    np.testing.assert_allclose(found["estimate"], peer.params, atol=0.01 * peer.bse.min())
    np.testing.assert_allclose(found["std_error"], peer.bse, rtol=1e-3)


def test_its_robust_errors_are_statsmodels(visits):
    found = GLM(outcome="negative-binomial", errors="robust").fit(visits[["age"]], visits["visits"]).coefficients_
    peer = sm.GLM(visits["visits"], sm.add_constant(visits["age"]), sm.families.NegativeBinomial(alpha=ALPHA))
    for_few_rows = np.sqrt(len(visits) / (len(visits) - 2))
    np.testing.assert_allclose(found["std_error"], for_few_rows * peer.fit(cov_type="HC0").bse, rtol=1e-4)
