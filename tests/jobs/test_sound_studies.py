"""Sound files that resemble faulty ones are not refused."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from benchmarks.study import survival
from hedgerow import GLM
from hedgerow.engines.embedded import run_job, train
from hedgerow.jobs.check.scales import two_scales
from hedgerow.outcomes.classes.event_class import event_class
from tests.support import QUICK, patients

pytestmark = pytest.mark.slow

KEYS = {"target": "y", "method": "glm", **QUICK}
COX = KEYS | {"target": "days", "event": "died"}


def trial(rows, seed=0):
    random = np.random.default_rng(seed)
    death, leaving = random.exponential(400, rows), random.uniform(100, 900, rows)
    return patients(rows, seed)[["age"]].assign(days=np.ceil(np.minimum(death, leaving)), died=(death < leaving) * 1)


@pytest.mark.parametrize("kept", [0, 2])
def test_rows_that_the_criteria_leave_out_are_not_judged(kept):
    sites = [trial(120, seed) for seed in range(3)]
    sites[2]["age"] = np.where(np.arange(120) < kept, 70, 20 + np.arange(120) % 45)
    sites[2].loc[119, "days"] = -3
    expected = sum((site.age >= 65).sum() for site in sites)
    assert train(sites, COX | {"where": "age>=65"}).model.schema.rows == expected


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("salary", 38_000, 46_000), ("patients_seen", 9_500, 30_000), ("f_weight", 2_000, 4_500), ("measure", 30, 90)],
)
def test_a_measurement_is_no_date_no_weight_and_no_endpoint(name, low, high):
    frame = patients(150).assign(patient_id=np.repeat([f"P{n:04}" for n in range(50)], 3))
    frame[name] = np.random.default_rng(0).integers(low, high, 150)
    assert name in train([frame], KEYS | {"group": "patient_id"}).model.schema.columns


def test_an_acute_event_with_a_fixed_window_has_no_filler():
    random = np.random.default_rng(0)
    died = random.random(200) < 0.3
    frame = trial(200).assign(days=np.where(died, random.integers(1, 6, 200), 30), died=died * 1)
    assert train([frame], COX).model.schema.rows == 200


def test_sites_may_label_different_codes_for_no_answer_and_predict_takes_real(command):
    for name, labels in {"a": {9999: "Missing"}, "b": {9998: "Refused", 9999: "Missing"}}.items():
        frame = patients(100, seed=ord(name)).assign(grams=np.r_[[9999] * 8, np.linspace(2000, 4500, 92).round()])
        pyreadstat.write_sav(frame, f"{name}.sav", variable_value_labels={"grams": labels})
    assert command("train", "a.sav", "b.sav", "--target", "y", "--method", "glm", "--folds", 0, "--out", "run")[0] == 0
    frame.loc[50, "grams"] = 10_400
    pyreadstat.write_sav(frame, "new.sav", variable_value_labels={"grams": labels})
    status, _, errors = command("predict", "run", "new.sav", "--out", "out.csv")
    assert (status, "--real" in errors) == (2, True)
    assert command("predict", "run", "new.sav", "--out", "out.csv", "--real", "grams=9999")[0] == 0


def test_the_estimator_takes_a_censoring_flag_with_several_reasons():
    frame = trial(150)
    flagged = pd.DataFrame({"AVAL": frame.days, "CNSR": (1 - frame.died) * np.resize([1, 2], 150)})
    found = GLM(outcome="survival", censored="CNSR").fit(frame[["age"]], flagged)
    expected = GLM(outcome="survival").fit(frame[["age"]], frame[["days", "died"]])
    np.testing.assert_allclose(found.coef_, expected.coef_)


@pytest.mark.parametrize("classes", [["Stable", "Unstable"], ["Continued", "Discontinued"], ["Safe", "Unsafe"]])
def test_the_loss_of_a_good_state_is_the_event(classes):
    assert (event_class(classes), event_class(classes[::-1])) == (1, 0)


@pytest.mark.parametrize(
    "columns",
    [
        {"PWT": np.linspace(8, 13, 120).round(1)},
        {"endpoint": ["Yes", "No", "No"] * 40},
        {"patient_id": np.arange(120) + 700_000, "endpoint": ["discharged", "died", "moved"] * 40},
        {"outcome_type": ["discharged", "died", "moved"] * 40},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_a_feature_that_is_named_like_a_weight_or_an_endpoint_is_a_feature(columns):
    assert list(columns)[-1] in train([patients(120).assign(**columns)], KEYS).model.schema.columns


def test_a_measured_count_in_a_designed_study_is_no_frequency():
    design = pd.MultiIndex.from_product([["none", "low", "high"], ["m", "f"], range(8)], names=["dose", "sex", "cage"])
    random = np.random.default_rng(0)
    mice = design.to_frame(index=False).assign(wbc_count=random.normal(7, 1.5, 48).round(2))
    assert run_job([mice], {"job": "describe"}).cohort.everyone.rows == 48


def test_a_gap_in_one_sites_times_is_no_second_unit_because_noise_hides_the_others_early_times():
    frame, keys = survival.simulated(187)
    assert two_scales(frame["time"][frame["site"] == 2].to_numpy()).converts
    assert not run_job([frame.drop(columns="arm")], keys | {"job": "describe"}).findings.found


@pytest.mark.parametrize("seed", [2, 3])
def test_sites_that_hold_very_unlike_shares_of_many_classes_are_not_coded_differently(seed):
    counts = [
        [135, 187, 4, 0, 7, 197, 124],
        [27, 48, 2, 0, 229, 8, 19],
        [72, 0, 26, 170, 0, 2, 0],
        [13, 8, 118, 12, 11, 21, 0],
        [0, 5, 98, 65, 0, 19, 105],
    ]
    random = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"age": random.integers(20, 90, sum(own)), "class": np.repeat(range(7), own)}) for own in counts
    ]
    found = run_job(frames, {"job": "check", "target": "class", "folds": 0, "seed": seed}).findings.found
    assert found and not any(each.stops for each in found)


@pytest.mark.parametrize(
    "counts",
    [
        [
            [8, 33, 17, 5, 71, 85, 15, 85, 15, 0],
            [23, 47, 28, 13, 18, 32, 77, 85, 99, 48],
            [73, 12, 7, 75, 88, 38, 38, 9, 8, 230],
        ],
        [[14, 281, 187, 50, 0, 2, 5, 140], [286, 1, 41, 0, 0, 282, 149, 50], [0, 18, 72, 250, 300, 16, 146, 110]],
    ],
    ids=["many of class 9", "all of a middle class"],
)
def test_a_site_may_hold_most_of_a_numbered_class(counts):
    random = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"age": random.integers(20, 90, sum(own)), "y": np.repeat(range(len(own)), own)}) for own in counts
    ]
    assert not any(each.stops for each in run_job(frames, {"job": "check", "target": "y", "folds": 0}).findings.found)


@pytest.mark.parametrize(("elsewhere", "stops"), [([0, 219, 8, 46], False), ([0, 100, 100, 100], True)])
def test_a_class_at_one_site_alone_is_another_spelling_unless_the_sites_shares_are_skewed(elsewhere, stops):
    counts = [[0, 81, 98, 110], [300, 0, 194, 144], elsewhere]
    classes = [np.repeat(["flu", "cold", "asthma", "none"], own) for own in counts]
    frames = [pd.DataFrame({"age": np.resize(np.arange(20, 87), len(own)), "cause": own}) for own in classes]
    findings = run_job(frames, {"job": "check", "target": "cause", "folds": 0}).findings
    assert any(each.column == "cause" for each in findings.found)
    assert any(each.stops for each in findings.found) == stops
