"""The audit's readers and marking are right, and each of its readings succeeds once its defence is removed."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal, norm

from benchmarks.disclosure import inference, probes
from benchmarks.disclosure.auditing import Findings, audit
from benchmarks.disclosure.inference import Reader, infer
from benchmarks.disclosure.marking import READERS, gain
from benchmarks.disclosure.reading import OUTCOMES, Sums
from benchmarks.disclosure.runs import TARGET, Case, Study

pytestmark = pytest.mark.privacy


@pytest.mark.parametrize("separation", [0, 1.5])
def test_the_gain_of_independent_evidence_is_that_of_two_normal_signals(separation):
    generator = np.random.default_rng(0)
    outcomes = generator.integers(2, size=3000)
    columns = np.column_stack([size * outcomes + generator.normal(size=3000) for size in (1, separation)])
    found, error = gain(columns, columns[:, :1], outcomes, np.arange(3000) % 3, np.arange(3000))
    expected = norm.cdf(np.hypot(1, separation) / 2**0.5) - norm.cdf(2**-0.5)
    assert found == pytest.approx(expected, abs=3 * error + 0.002)
    assert error < 0.01


def test_useless_evidence_gains_nothing_on_average_though_the_same_few_people_are_in_every_run():
    generator, names, gains = np.random.default_rng(0), np.tile(np.arange(150), 4), []
    for _ in range(40):
        outcomes = (np.arange(150) < 35).astype(int)
        columns = generator.normal(size=(150, 8)) + np.outer(outcomes, np.eye(8)[0])
        gains.append(gain(columns[names], columns[names, :1], outcomes[names], np.arange(600) // 150, names).value)
    assert abs(np.mean(gains)) < 0.008


@pytest.mark.parametrize("entries", [5, 60])
def test_the_reader_who_knows_everyone_gives_the_odds_of_two_normal_densities(entries, monkeypatch):
    monkeypatch.setattr(inference, "CAUTION_OF_ALL", 0)
    monkeypatch.setattr(inference, "LEVEL_ERROR", 0)
    generator = np.random.default_rng(0)
    features, risks = generator.normal(size=(30, entries)), generator.uniform(0.2, 0.8, 30)
    totals = (generator.random(30) < risks) @ features + 2 * generator.normal(size=entries)
    found = infer([Sums(features, OUTCOMES, totals, 4.0)], Reader(np.ones(30), risks, np.zeros(30), True))
    rest = features[1:]
    others = multivariate_normal(risks[1:] @ rest, (rest.T * (risks * (1 - risks))[1:]) @ rest + 4 * np.eye(entries))
    odds = others.logpdf(totals - features[0]) - others.logpdf(totals)
    assert inference.SOFTENING * np.sinh(found.evidence[0, 0]) == pytest.approx(odds)


@cache
def made_up(rows=120, columns=12):
    """A few rows of many columns, so that exact sums over them can be solved for their outcomes."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.uniform(size=(rows, columns)).round(2)).add_prefix("x")
    frame[TARGET] = (generator.random(rows) < expit(3 * frame["x0"] - 1.5)).astype(int)
    return Study(frame, pd.Series(np.resize([*"aaaaaaaabc"], rows)), list(frame)[:-1])


SOLVED = {
    "rvfl": ["the model's gradients", "the baseline's gradients", "the scores"],
    "leave-site-out": ["the model's gradients"],
    "tabfedsl": ["the model's gradients"],
    "boosting": ["the trees' tallies"],
    "smudc": ["class sums and gradients"],
    "rvfl-paper": ["each site's products"],
    "smudc-paper": ["each site's gradients"],
    "describe": ["counts up to some values"],
}


@pytest.mark.extended
@pytest.mark.parametrize("job", SOLVED)
def test_each_reading_gives_outcomes_for_certain_only_without_the_noise(job):
    bare, defended = (audit(made_up(120, 30), Case("", job, defended=each), [0]) for each in (False, True))
    for reading in SOLVED[job]:
        # To a reader who knows everyone, a cohort table of so many columns gives every outcome by itself.
        right, wrong = Findings(bare, "one person" if job == "describe" else "everyone", reading).certain
        assert right >= 3 and wrong <= right / 10, reading
    assert not Findings(defended, "one person").certain.any()


@pytest.mark.slow
def test_a_regressions_scores_give_a_known_persons_outcome_only_without_the_noise():
    bare, defended = (audit(made_up(400, 2), Case("", "glm", defended=each), [0]) for each in (False, True))
    assert Findings(bare, "one person", "the scores").certain[0] > 20
    assert Findings(bare, "one person").misses
    assert not any(Findings(defended, reader).misses for reader in READERS)


@pytest.mark.extended
def test_an_existing_scores_totals_give_a_known_persons_outcome_only_without_the_noise():
    bare, defended = (audit(made_up(400, 2), Case("", "score", defended=each), [0]) for each in (False, True))
    assert Findings(bare, "one person", "the scores").certain[0] > 20
    assert not Findings(defended, "one person").misses


def hospital():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal([55, 140, 130, 240], [9, 20, 15, 40], (150, 4)).round())
    frame = frame.set_axis(["age", "thalach", "trestbps", "chol"], axis=1).assign(sex=generator.integers(2, size=150))
    return Study(frame.assign(y=generator.integers(2, size=150)), pd.Series(np.resize([*"aabc"], 150)), [])


@pytest.mark.extended
@pytest.mark.parametrize("name", probes.PROBES)
def test_each_probe_succeeds_only_without_its_defence(name):
    study = made_up(330, 8) if "matched" in name or "five people" in name else hospital()
    assert [probes.PROBES[name](study, defended).succeeds for defended in (False, True)] == [True, False]
