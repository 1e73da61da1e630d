"""The noise has the stated size, and buys the stated epsilon."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

from benchmarks.private.audit import EPSILON, audit
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.numerics import noise
from tests.private.support import CONFIG, on_totals, pinned_sites, words_in
from tests.support import patients, shares, site_configs

pytestmark = pytest.mark.privacy


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-5), pytest.param(8, 1e-9, marks=pytest.mark.extended)])
@pytest.mark.parametrize("person", ["trained on", "held out"])
def test_the_noise_that_a_run_drew_costs_its_epsilon_by_dp_accounting(seeded, epsilon, delta, person):
    import dp_accounting

    train([patients(3000)], CONFIG | {"epsilon": epsilon, "delta": delta})
    renyi = dp_accounting.rdp.RdpAccountant(orders=np.geomspace(1.1, 500, 2000))
    tight = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    histograms, *fit, scores = seeded
    for scale, drawn in [histograms, *(fit if person == "trained on" else [scores])]:
        event = dp_accounting.GaussianDpEvent(scale / (noise.STEPS + math.sqrt(len(drawn))))
        renyi.compose(event)
        tight.compose(event)
    assert 0.999 * epsilon < renyi.get_epsilon(delta) <= epsilon
    assert 0.85 * epsilon < tight.get_epsilon(delta) <= epsilon


def test_adding_up_the_sites_discrete_noise_costs_less_than_rho_is_rounded_down_by():
    """Kairouz, Liu and Steinke's tau, in logarithms, at the least scale, for the most sites and entries."""
    assert noise.shared_scale(1.0, 100) == noise.LEAST_SCALE
    log_tau = math.log(10 * 100) - math.pi**2 * noise.LEAST_SCALE**2
    assert (log_tau + math.log(1e9) / 2) / math.log(10) < -1000


@pytest.mark.slow
def test_opendp_draws_gaussian_noise_of_the_scale_asked_for():
    drawn = noise.discrete_gaussian(1e7, 20_000)
    assert drawn.std() == pytest.approx(1e7, rel=0.035)  # seven standard errors
    assert kstest(drawn / 1e7, "norm").pvalue > 1e-9


def test_the_seed_does_not_repeat_the_noise():
    first, second = (train([patients(60)], CONFIG | {"seed": 1}).model for _ in range(2))
    assert first.model_id != second.model_id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "policies", "masking", "variance", "against"),
    [
        (pinned_sites, {}, True, 4 / 3, "any one of the other sites"),
        (pinned_sites, {2: {"colluding-sites": 2}}, True, 4 / 2, "any 2 of the other sites"),
        pytest.param(
            pinned_sites, {0: {"colluding-sites": 9}}, True, 4, "all the other sites", marks=pytest.mark.extended
        ),
        (pinned_sites, {}, False, 4, "all the other sites"),
        (site_configs, {}, True, 4, "all the other sites"),
    ],
)
def test_the_totals_have_the_stated_variance(tmp_path, monkeypatch, make, policies, masking, variance, against):
    """No row is in any of the categories, so that their totals are noise alone. The noise is OpenDP's."""
    codebook = {"columns": {name: {"categories": list(map(str, range(200)))} for name in "abcdefghijklmno"}}
    frames, totals = [pd.DataFrame(dict.fromkeys(codebook["columns"], ("other",) * 5))] * 4, []
    on_totals(monkeypatch, lambda parts: totals.append(words_in(parts)))
    config = {"job": "describe", "epsilon": 1, "codebook": codebook, "masking": masking}
    metrics = run_as_deployed(make(tmp_path, frames, policies), config).metrics
    counts = totals[0][1 : 1 + 15 * 201].reshape(15, 201)[:, :200] / noise.STEPS * 4  # a row adds 1 to 16 counts
    stated = variance * 16 / (2 * 0.0305566)
    assert np.mean(counts**2) == pytest.approx(stated, rel=0.16)  # six standard errors
    assert metrics["cohort"]["margins"]["count"] == pytest.approx(1.96 * stated**0.5, rel=1e-3)
    assert metrics["privacy"]["against"].endswith(against)


def test_a_site_without_pinned_peers_adds_all_its_noise_while_the_others_share(tmp_path, seeded):
    sites = pinned_sites(tmp_path, shares(patients(30)))
    sites[1].write_text(sites[1].read_text().replace('peers = "../peers"', ""))
    run_as_deployed(sites, CONFIG | {"job": "describe", "use": "ward"})
    shared, _, whole = sorted(scale for scale, _ in seeded)
    assert whole == pytest.approx(shared * 2**0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [{}, {"job": "describe", "by": "y"}, {"codebook": {**CONFIG["codebook"], "columns": {"age": {}}}}]
)
def test_a_run_spends_its_whole_rho_in_at_most_twelve_rounds(seeded, config):
    metrics = run_job([patients(6000)], CONFIG | config).metrics
    of_one_person = seeded if "job" in config else seeded[:-1]  # training's last sum is of other people
    spent = sum(((noise.STEPS + len(drawn) ** 0.5) / scale) ** 2 / 2 for scale, drawn in of_one_person)
    assert 0.999 < spent / metrics["privacy"]["rho"] <= 1
    assert sum(metrics["privacy"]["shares"].values()) == pytest.approx(1)
    assert metrics["rounds"] <= 12


@pytest.mark.extended
@pytest.mark.slow
def test_an_audit_stays_under_epsilon_and_catches_a_tenth_of_the_noise(seeded):
    assert audit(50)[0] < EPSILON < audit(50, noise_factor=0.1)[0]
