"""What the totals of the scores tell of one person, and what the published tables show."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks.disclosure.__main__ import audit
from benchmarks.disclosure.readings.scores import READINGS
from benchmarks.disclosure.runs import Case, Study
from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_job, train
from hedgerow.storage.records import pack
from tests.outcomes.tables import KEYS, table
from tests.outcomes.test_scores import score, simulate
from tests.support import QUICK, shares

pytestmark = pytest.mark.privacy
DEFAULTS = {"perturb": True, "min_category_count": 3}


@pytest.mark.slow
def test_a_known_persons_outcome_is_read_only_without_the_noise():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(400, 2)).round(3), columns=["a", "b"])
    rows["y"] = (generator.random(400) < expit(rows["a"])).astype(int)
    study = Study(rows, pd.Series(np.arange(400) % 3), ["a", "b"])
    defended, undefended = (audit(study, Case("", "glm", defended=each), READINGS, 1)[0] for each in (True, False))
    assert (defended.marks.right, undefended.marks.wrong) == (0, 0)
    assert not defended.leaks
    assert undefended.gains[0][0] > 0.1
    assert undefended.marks.right > 40


@pytest.mark.parametrize(("floor", "is_read"), [(3, False), (1, True)])
def test_a_model_made_to_single_one_person_out_says_nothing_more_of_them(floor, is_read):
    """Everyone else gets even odds, so only that person's outcome could move a loss."""
    truth, risks = np.arange(600) % 2, np.r_[0.99, np.full(599, 0.5)]
    with recorded() as messages:
        scores = score((truth, np.c_[1 - risks, risks]), sites=2, perturb=True, min_category_count=floor)["scores"][
            "y0"
        ]
    assert not messages.totals("summed scores")  # no sum of a model that was sent is exact
    exact = score((truth, np.c_[1 - risks, risks]), min_category_count=floor)["scores"]["y0"]
    assert (exact["brier"] != 0.25) == is_read
    assert scores["intervals"]["brier"][0] < 0.25 < scores["intervals"]["brier"][1]


def test_a_wild_label_moves_no_total_further_than_a_large_one(tmp_path):
    train([table("number")], KEYS["number"] | QUICK | {"method": "glm"}).save(tmp_path / "model")
    config, totals = KEYS["number"] | {"job": "evaluate", "model": str(tmp_path / "model"), "method": "glm"}, []
    for label in (900, 9000):
        frame = table("number", 300, seed=1)
        frame.loc[0, "y"] = label
        with recorded() as messages:
            assert run_job(shares(frame), config | {"real": ["y"]}).metrics["scores"]["y"]["rmse"] < 5
        totals.append(pack(messages.totals("scores")))
    assert totals[0] == totals[1]


@pytest.mark.parametrize(("rows", "is_exact"), [((300, 300), True), ((580, 20), False), ((200, 200), False)])
def test_a_sum_is_exact_only_if_many_of_its_rows_are_unknown_to_every_site(rows, is_exact):
    frames = [table("number", size, seed) for seed, size in enumerate(rows)]
    with recorded() as messages:
        train(frames, KEYS["number"] | {"method": "glm", "folds": 2, "baselines": False})
    assert bool(messages.totals("summed scores")) == is_exact


@pytest.mark.parametrize(("rows", "error"), [(60, 0.3), (900, 0.03)])
def test_the_table_of_thresholds_is_full_and_near_the_truth(rows, error):
    truth, probabilities = simulate(rows, 2, signal=1.2)
    metrics = score((truth, probabilities), sites=2, **DEFAULTS)
    scores, details = metrics["scores"]["y0"], metrics["details"]["y0"]
    for line in details["by_threshold"]:
        flagged = probabilities[:, 1] >= line["threshold"]
        found = line["sensitivity"], line["specificity"]
        assert found == pytest.approx((flagged[truth == 1].mean(), 1 - flagged[truth == 0].mean()), abs=error)
    assert details["by_threshold"][9]["sensitivity"] == pytest.approx(scores["sensitivity"], abs=0.002)
    assert all(cell % 5 == 0 for line in details["confusion"] for cell in line)
    assert scores["auc"] == round(scores["auc"], 3)


def test_without_noise_a_small_cell_is_hidden_and_the_others_are_rounded():
    truth, risks = np.repeat([0, 1, 1], [21, 23, 2]), np.repeat([0.1, 0.9, 0.2], [21, 23, 2])
    metrics = score((truth, np.c_[1 - risks, risks]), min_category_count=3)
    assert metrics["details"]["y0"]["confusion"] == [[20, 0], [None, 25]]
    assert (metrics["scores"]["y0"]["rows"], metrics["scores"]["y0"]["sensitivity"]) == (45, 1)


def test_many_rows_of_two_patients_are_a_small_cell():
    truth, risks = np.repeat([0, 1, 1], [30, 30, 10]), np.repeat([0.1, 0.9, 0.2], [30, 30, 10])
    drawn, groups = (truth, np.c_[1 - risks, risks]), np.arange(70) // 5
    assert score(drawn, min_category_count=3)["details"]["y0"]["confusion"] == [[30, 0], [10, 30]]
    grouped = score(drawn, groups=groups, group="patient", min_category_count=3)
    assert grouped["details"]["y0"]["confusion"] == [[30, 0], [None, 30]]


def test_two_scored_rows_have_no_scores():
    metrics = score(simulate(2, 2), **DEFAULTS)
    assert not any(character.isdigit() for character in json.dumps([metrics["scores"]["y0"], metrics["all_targets"]]))
    assert metrics["validation"]["rows"] is None


@pytest.mark.parametrize(("rows", "classes"), [(4, 2), (12, 2), (20, 5)])
def test_tiny_samples_get_scores_within_their_limits_and_wide_intervals(rows, classes):
    for seed in range(4):
        metrics = score(simulate(rows, classes, seed=seed), sites=2, seed=seed, **DEFAULTS)["scores"]["y0"]
        low, high = metrics["intervals"]["accuracy"]
        assert 0 <= low <= metrics["accuracy"] <= high <= 1
        assert high - low > 0.2
