"""`predict --max-error`: the limits, what is sent for them, and the labels that they accept."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

from benchmarks.disclosure.wire import recorded
from benchmarks.labelling.bound import RATES, SCENARIOS, simulate
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.models.adaptation import Adaptation, SiteCorrection
from hedgerow.models.error_bound import upper_limits
from tests.support import QUICK, patients, shares

KEYS = {"target": "y", "method": "glm", "baselines": False}


@pytest.fixture(scope="module")
def sent():
    with recorded() as recording:
        return train(shares(patients(900)), KEYS), recording


def wrong_among_accepted(model, frame, rate):
    found = model.predict_table(frame, max_error=rate)
    return (found["y_predicted"] != frame["y"])[found["y_accepted"] == "yes"]


@pytest.mark.parametrize(("rows", "mistakes"), [(60, 0), (300, 0), (300, 4), (1000, 50), (200, 70)])
def test_one_exact_count_gets_clopper_and_pearsons_limit(rows, mistakes):
    [limit] = upper_limits(np.array([rows]), np.array([mistakes]), np.zeros(1), 0, 1)
    assert (
        beta.ppf(0.95, mistakes + 1, rows - mistakes) <= limit <= beta.ppf(0.97, mistakes + 1, rows - mistakes) + 1e-3
    )


def test_many_noisy_tiers_that_all_just_miss_the_rate_seldom_pass():
    rng = np.random.default_rng(0)
    counts = np.stack([np.full((400, 10), 100), rng.binomial(100, 0.0501, (400, 10))], 1) + rng.normal(
        0, 4, (400, 2, 10)
    )

    def passed(noise, expected=5.0, studies=400):
        limits = [upper_limits(*each, np.broadcast_to(expected, 10), noise, 1) for each in counts[:studies]]
        return np.mean(np.min(limits, axis=1) <= 0.05)

    assert passed(noise=4) <= 0.06 < 0.15 < passed(noise=0, studies=100)
    assert passed(noise=4, expected=np.repeat([0, 20], 5)) <= 0.06  # a false promise moves the first test


def test_the_turns_begin_where_the_model_expects_to_pass():
    rows, mistakes = np.array([400.0, 100, 100, 100, 300]), np.array([1.0, 2, 4, 8, 100])
    assert upper_limits(rows, mistakes, mistakes, 2, 1)[0] <= 0.02 < upper_limits(rows, mistakes, rows / 2, 2, 1)[0]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [SCENARIOS[at] for at in (0, 4, 7, 8)], ids=lambda each: each.name)
def test_simulated_studies_keep_the_rate_and_accept_half_of_what_hindsight_would(scenario):
    over, accepted, best, _ = simulate(scenario, 1000, 40).mean(axis=0).T
    assert over.max() <= 0.05
    assert (accepted > best / 2)[np.array(RATES) >= 0.05].all()


def test_the_report_and_the_command_accept_about_the_same_share(sent, command, tmp_path):
    (run, _), new = sent, patients(3000, seed=1)
    run.save(tmp_path / "run")
    new.drop(columns="y").to_csv("new.csv", index=False)
    status, out, _ = command("predict", "run", "new.csv", "--out", "out.csv", "--max-error", 0.05)
    found = pd.read_csv("out.csv")
    is_accepted = found["y_accepted"] == "yes"
    [share] = [line["share"] for line in run.metrics["acceptance"]["y"]["by_error"] if line["max_error"] == 0.05]
    assert (status, f"Accepted {is_accepted.sum():,} of" in out) == (0, True)
    assert 0.5 < is_accepted.mean() == pytest.approx(share, abs=0.06)
    assert (found["y_predicted"] != new["y"])[is_accepted].mean() < 0.05 < (found["y_predicted"] != new["y"]).mean()
    assert f"<td>{share:.0%}</td>" in (tmp_path / "run/report.html").read_text()
    assert "The lowest rate" in command("predict", "run", "new.csv", "--out", "out.csv", "--max-error", 0.001)[1]
    assert (
        "--threshold" in command("predict", "run", "new.csv", "--out", "o.csv", "--max-error=.1", "--threshold=.2")[2]
    )


def test_outcomes_are_counted_only_with_noise_and_in_bands_of_many_rows(sent):
    [exchange] = sent[1].tagged("mistakes by confidence")
    rows, mistakes = exchange.total
    assert exchange.release.noise >= 2
    assert rows.min() > 50
    assert (mistakes % 1 != 0).all()


def test_a_file_of_hard_rows_keeps_the_rate_too(sent):
    model, new = sent[0].model, patients(20_000, seed=2)
    confidences = model.predict_table(new)["y_confidence"]
    rate, least = model.bounds["y"].errors[-2], model.bounds["y"].confidences[-2]
    hard = new[confidences.between(least, 0.95) | (np.arange(len(new)) % 10 == 0)]
    assert (model.predict(hard) != hard["y"])[confidences[hard.index] >= least].mean() > rate  # by the cut alone
    assert 0 < wrong_among_accepted(model, hard, rate).mean() < rate
    assert wrong_among_accepted(model, new.assign(ward="moon"), 0.05).empty


def test_an_adapted_model_accepts_only_what_the_joint_one_agrees_with(sent):
    model, new = sent[0].model, patients(500, seed=3)
    reversed_site = model.adapted(Adaptation((SiteCorrection("classes", -1.0, np.zeros((1, 6))),)))
    assert wrong_among_accepted(reversed_site, new, 0.1).empty
    assert len(wrong_among_accepted(sent[0].model.adapted(next(iter(sent[0].adaptations.values()))), new, 0.1)) > 300


@pytest.mark.slow
def test_labels_of_unnamed_classes_count_as_mistakes():
    frame = patients(500)
    frame.loc[:99, "y"] = [f"rare {row // 2}" for row in range(100)]
    bound = train(shares(frame), KEYS | {"coefficients": False}).model.bounds["y"]
    assert bound.errors.min() > 0.2


def test_too_few_labels_send_nothing_and_accept_nothing():
    with recorded() as recording:
        run = train(shares(patients(45)), KEYS | {"coefficients": False})
    assert not recording.tagged("mistakes by confidence")
    assert run.metrics["acceptance"]["y"]["least_error"] is None
    assert wrong_among_accepted(run.model, patients(), 0.5).empty


def test_a_model_without_a_bound_is_refused_by_its_cause(sent, command, tmp_path):
    number = train([patients()], KEYS | QUICK | {"target": "dose", "outcome": "number"}).model
    for model, rate, words in [
        (sent[0].model, 5, "such as 0.05"),
        (replace(sent[0].model, bounds={}), 0.1, "scored no rows"),
        (number, 0.1, "outcome is 'number'"),
    ]:
        with pytest.raises(BadInput, match=words):
            model.predict_table(patients(), max_error=rate)
    shutil.unpack_archive(Path(__file__).parents[1] / "released/0.2.0.zip", tmp_path)
    status, _, error = command("predict", "rvfl", "new.csv", "--out", "out.csv", "--max-error", 0.1)
    assert (status, "0.2.0 or earlier" in error) == (2, True)
