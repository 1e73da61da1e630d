"""Identifiers never leave a site, whatever a run's settings are."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hedgerow import run_folder
from hedgerow.engines import embedded
from hedgerow.errors import BadInput
from tests.node.recording import only_greeted, outside, recording
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

NAMES = np.array([f"marker{a}{b}x" for a in "abcdefghijkl" for b in "abcdefghij"])
NUMBERS = np.random.default_rng(1).choice(np.arange(100_000, 1_000_000), 150, replace=False)


def visits(**identifiers):
    """Three sites, with three visits by each of 120 people."""
    people = patients(120).assign(**identifiers)
    return [
        part.loc[part.index.repeat(3)].assign(dose=patients(120, seed=1).dose.to_numpy()) for part in shares(people)
    ]


def train(folder, sites, **config):
    return embedded.run_as_deployed(
        sites, {"target": "y", "method": "glm", "out": str(folder / "run"), **QUICK, **config}
    )


def leaked(numbers, everything):
    return [n for n in numbers if struct.pack("d", n) in everything or f'"{n}"'.encode() in everything]


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {},
        pytest.param({"min-category-count": 1}, marks=pytest.mark.extended),
        pytest.param({"categorical": "who", "ignore": ["age", "ward"]}, marks=pytest.mark.extended),
    ],
)
def test_e_names_with_three_visits_each_stay_home(tmp_path, wire, config):
    log = recording(wire)
    result = train(tmp_path, site_configs(tmp_path, visits(who=NAMES)), **config)
    everything = outside(log, tmp_path / "run")
    assert not [name for name in NAMES if name.encode() in everything]
    assert any("'who' repeats" in warning for warning in result.metrics["warnings"])
    assert len(run_folder.load(tmp_path / "run").predict(patients(5))) == 5


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({}, marks=pytest.mark.extended),
        {"categorical": "ref", "min-category-count": 1},
        {"recode": [f"ref:{number}={place}.5" for place, number in enumerate(NUMBERS[:3])]},
    ],
    ids=["plain", "categorical", "recoded"],
)
@pytest.mark.slow
def test_f_six_digit_numbers_stay_home(tmp_path, wire, config):
    log = recording(wire)
    train(tmp_path, site_configs(tmp_path, shares(patients(150).assign(ref=NUMBERS))), **config)
    assert not leaked(NUMBERS, outside(log, tmp_path / "run"))
    assert "ref" not in run_folder.load(tmp_path / "run").schema.columns


@pytest.mark.parametrize("where", ["policy", pytest.param("top", marks=pytest.mark.extended)])
@pytest.mark.slow
def test_what_one_site_declares_no_site_sends_under_any_name(tmp_path, wire, where):
    log = recording(wire)
    sites = site_configs(tmp_path, shares(patients(90).assign(badge=np.resize(NAMES[:4], 90))))
    text, line = sites[1].read_text(), 'identifiers = ["Badge"]\n'
    sites[1].write_text(line + text if where == "top" else text + line)
    train(tmp_path, sites, columns=["a", "b", "c", "y", "d"])
    assert b"marker" not in outside(log, tmp_path / "run")


@pytest.mark.slow
def test_renaming_does_not_hide_an_identifier_known_by_its_name(tmp_path, wire):
    log = recording(wire)
    sites = site_configs(tmp_path, shares(patients(90).assign(patient_id=np.resize(NAMES[:4], 90))))
    train(tmp_path, sites, columns=["a", "b", "c", "y", "price"])
    assert b"marker" not in outside(log, tmp_path / "run")


@pytest.mark.parametrize("config", [{"target": "who"}, {"sd-suffix": "_ref"}])
def test_an_identifier_takes_no_other_role(tmp_path, wire, config):
    log = recording(wire)
    with pytest.raises(BadInput, match="is an identifier"):
        train(tmp_path, site_configs(tmp_path, visits(who=NAMES, dose_ref=NUMBERS[:120])), **config)
    assert only_greeted(log)
    assert b"marker" not in outside(log, tmp_path / "run")


@pytest.mark.parametrize("policy", [{"identifiers": ["ward"]}, {"columns": ["dose", "age", "y"]}])
def test_a_model_to_evaluate_reads_nothing_that_training_may_not(tmp_path, wire, policy):
    embedded.train([patients()], {"target": "y", "method": "glm", **QUICK}).save(tmp_path / "model")
    sites = site_configs(tmp_path, shares(patients()), {1: policy}, **{"evaluation-data": "data.csv"})
    log, config = recording(wire), {"job": "evaluate", "method": "glm", "model": str(tmp_path / "model"), "target": "y"}
    with pytest.raises(BadInput, match=r"'b'.*'ward'"):
        embedded.run_as_deployed(sites, config | {"ignore": "ward"})
    assert only_greeted(log)


def left_out(frames, **config):
    return set(embedded.run_job(frames, {"job": "check", "target": "y", **config}).schema.left_out)


def test_identifiers_are_told_from_measurements_by_their_values_however_the_rows_are_dealt():
    rng = np.random.default_rng(0)
    identifiers = {
        "counter": rng.permutation(150) + 17,
        "phones": 7_700_000_000 + rng.integers(0, 10**8, 150),
        "plt sample": NUMBERS + 1,
        "with unknowns": np.where(np.arange(150) % 5, NUMBERS, 0),
    }
    measurements = {
        "unix": 1_700_000_000 + rng.integers(0, 10**7, 150),
        "ymd": pd.date_range("2020-01-01", periods=150).strftime("%Y%m%d").astype(int),
        "houses": rng.integers(100, 999, 150) * 1000,
        "bunched": rng.normal(400_000, 60_000, 150).round(),
        "price": NUMBERS,
        "PLT": NUMBERS + 2,
        "grams": rng.normal(3300, 500, 150).round(),
        "phone": rng.integers(0, 2, 150),
        "ward_id": rng.integers(0, 9, 150),
    }
    frame = patients(150).assign(**identifiers, **measurements)
    assert left_out([frame]) == left_out([frame], sites=15) == set(identifiers)
    assert left_out([frame[:3], frame[3:]]) == set(identifiers)


def test_what_repeats_with_a_person_is_no_identifier_itself():
    rng = np.random.default_rng(0)
    frames = visits(
        serial=np.arange(120) + 500, grams=rng.normal(3300, 500, 120).round(), pulse=rng.integers(50, 99, 120)
    )
    assert left_out(frames) == {"serial"}


@pytest.mark.slow
def test_use_gets_a_count_that_repeats_with_its_patient_and_never_a_record_number():
    frames = visits(patient_id=np.arange(120), PLT=NUMBERS[:120], ref=NUMBERS[30:])
    config = {"job": "describe", "group": "patient_id", "use": ["PLT", "ref", "age"]}
    assert {cell.column for cell in embedded.run_job(frames, config).cohort.cells} == {"PLT", "age"}


@pytest.mark.slow
def test_a_value_label_that_few_rows_hold_stays_home_although_an_option_names_its_code(tmp_path, wire):
    frames = [part.assign(y=np.resize([1.0, 2.0], len(part))) for part in shares(patients(120))]
    frames[0].iloc[0, frames[0].columns.get_loc("y")] = 54321
    configs, labels = (
        site_configs(tmp_path, frames),
        {"y": {1: "well", 2: "ill", 54321: str(NAMES[0]), 98765: str(NAMES[1])}},
    )
    for config, frame in zip(configs, frames, strict=True):
        pyreadstat.write_sav(frame, config.parent / "data.sav", variable_value_labels=labels)
        config.write_text(config.read_text().replace("data.csv", "data.sav"))
    log = recording(wire)
    with pytest.raises(BadInput, match="must be a class"):
        train(tmp_path, configs, positive="54321")
    everything = outside(log, tmp_path / "run")
    assert not [secret for secret in (*NAMES[:2], "98765") if secret.encode() in everything]
