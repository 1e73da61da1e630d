"""Was joining worth it? Whole runs on studies whose answer is known."""

import copy
import itertools
from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.jobs.results import Comparison, Difference, Joining, ScoreSheet
from hedgerow.jobs.validation.joining import judge_at_home, overall_verdict
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.classes import bends
from hedgerow.report import tables, wording
from hedgerow.report.cautions import cautions, miscalibrated_sites
from tests.jobs.joining_studies import ALIKE, FUTILE, USEFUL, Study, shared_slopes
from tests.support import patients, site_configs

pytestmark = pytest.mark.slow

KEYS = {"target": "y", "method": "glm"}


def headline(metrics):
    return wording.answer(metrics["joining"]["y"])[0]


@cache
def useful():
    return train(USEFUL.draw(0), KEYS).metrics


def test_small_sites_with_one_truth_gain():
    joining, adapted = useful()["joining"]["y"], useful()["adapted"]["y"]
    assert headline(useful()).startswith("Yes, for the sites taken together")
    change = joining["all_sites"]["differences"]["log_loss"]["value"]
    assert change == pytest.approx(adapted["log_loss"] - useful()["baselines"]["y"]["own"]["log_loss"], abs=0.0015)
    assert {tuple(site["adapted"]["y"]["against"]) for site in useful()["site_scores"].values()} == {("own",)}
    assert joining["all_sites"]["log_loss"] < adapted["against"]["frequencies"]["log_loss"]


def test_no_headline_says_yes_above_a_loss():
    joining = copy.deepcopy(useful()["joining"]["y"])
    entries = [joining["all_sites"], *(site["own_rows"] for site in joining["sites"].values())]
    for verdicts in itertools.product(("gain", "loss", "mixed", "no detectable gain", "not measured"), repeat=3):
        for entry, verdict in zip(entries, itertools.cycle(verdicts)):
            entry["verdict"] = verdict
        said, _ = wording.answer(joining | {"verdict": overall_verdict(verdicts)})
        assert said.startswith("Yes") == ("gain" in verdicts and not {"loss", "mixed"} & set(verdicts))


def test_recognising_the_site_is_no_gain():
    frames = FUTILE["Only the site matters"].draw(0)
    for frame, events in zip(frames.values(), (15, 2), strict=True):
        frame["y"] = np.arange(len(frame)) < events
    metrics = train(frames, KEYS | {"perturb": False}).metrics  # among so few rows, noise hides the site from the model
    assert metrics["scores"]["y"]["auc"] > 0.65
    assert not metrics["joining"]["y"]["informative"]
    assert not headline(metrics).startswith("Yes")


def test_tiny_sites_that_only_pool_their_event_rate_gain_nothing():
    metrics = train(Study((6,) * 12, 2, shared_slopes(0)).draw(0), KEYS | {"folds": 2, "site-effects": "none"}).metrics
    assert metrics["adapted"]["y"]["against"]["own"]["differences"]["log_loss"]["value"] < 0
    assert not metrics["joining"]["y"]["informative"]


@pytest.mark.extended
def test_one_row_of_a_third_class_does_not_make_a_good_model_a_guess():
    frames = ALIKE.draw(0)
    frames["site-00"].loc[0, "y"] = 2
    assert train(frames, KEYS | {"min-category-count": 1, "folds": 3}).metrics["joining"]["y"]["informative"]


def test_a_site_with_a_bent_truth_gets_a_real_model():
    metrics = train(FUTILE["An interaction at one site, noise at the other"].draw(0), KEYS).metrics
    own = metrics["joining"]["y"]["sites"]["site-00"]["own_rows"]
    assert own["log_loss"] < 0.6
    assert (own["verdict"], headline(metrics)) == ("loss", "No.")


@pytest.mark.parametrize(
    ("bend", "least", "most"),
    [(lambda x: 0, 0, 3), (lambda x: x[:, 1] * x[:, 2], 19, 20), (lambda x: 2.0 * (abs(x[:, 1]) < 0.5) - 0.8, 17, 20)],
    ids=["straight", "product", "bump"],
)
def test_a_richer_model_is_tried_where_the_errors_have_a_pattern(bend, least, most):
    generator, tried = np.random.default_rng(0), 0
    for _ in range(20):
        inputs = generator.normal(size=(400, 6))
        truth = (generator.random(400) < expit(inputs[:, 0] + bend(inputs))).astype(int)
        tried += bends.worth_more(expit(inputs[:, :1] * [-1, 1]), inputs, truth)
    assert least <= tried <= most


def test_a_masked_deployment_gives_the_rehearsals_verdict(tmp_path):
    frames = list(ALIKE.draw(1).values())[:3]
    keys, allowing = KEYS | {"folds": 3, "perturb": False}, {place: {"require-noise": False} for place in range(3)}
    rehearsed = train(dict(zip("abc", frames, strict=True)), keys).metrics
    deployed = run_as_deployed(site_configs(tmp_path, frames, allowing), keys).metrics
    assert (rehearsed["masked"], deployed["masked"]) == (False, True)
    assert wording.answer(deployed["joining"]["y"]) == wording.answer(rehearsed["joining"]["y"])
    for name in "abc":
        here, there = (run["joining"]["y"]["sites"][name]["own_rows"] for run in (rehearsed, deployed))
        for key in ("value", "p_value"):
            assert there["differences"]["log_loss"][key] == pytest.approx(
                here["differences"]["log_loss"][key], abs=1e-4
            )


def test_sites_that_lack_classes_gain_on_everyones_rows_and_adapt_to_their_own():
    metrics = train([patients(450, classes=6)], KEYS | {"sites": 3, "split": "label-skew", "folds": 2}).metrics
    assert [site["all_rows"]["verdict"] for site in metrics["joining"]["y"]["sites"].values()] == ["gain"] * 3
    assert metrics["adapted"]["y"]["accuracy"] >= metrics["scores"]["y"]["accuracy"]
    assert metrics["adapted"]["y"]["log_loss"] < 0.8 * metrics["scores"]["y"]["log_loss"]


def test_a_miscalibrated_site_is_named_with_the_remedy():
    shifted = Study((400, 400, 400, 200), 3, lambda numbers, place, _: numbers[:, 0] + 1.2 * (place == 3))
    metrics = train(shifted.draw(0), KEYS | {"folds": 2}).metrics
    (warning,) = (each for each in cautions(metrics) if "miscalibrated" in each)
    scores = metrics["site_scores"]["site-03"]["scores"]["y"]
    assert f"'site-03' ({scores['mean_probability']:.0%} predicted, {scores['events'] / 200:.0%} observed)" in warning
    assert "predict --site" in warning
    assert metrics["site_scores"]["site-03"]["adapted"]["y"]["log_loss"] < scores["log_loss"] - 0.04
    assert not [each for each in cautions(useful()) if "miscalibrated" in each]


def test_a_small_site_without_events_does_not_make_the_verdict_mixed():
    frames = USEFUL.draw(0)
    frames["site-04"]["y"] = 0
    joining = train(frames, KEYS | {"folds": 3}).metrics["joining"]["y"]
    own = joining["sites"]["site-04"]["own_rows"]
    assert own["verdict"] == "no detectable gain"
    assert joining["verdict"] not in ("mixed", "loss")


def test_a_small_site_whose_counts_are_all_zero_decides_nothing():
    frames, generator = ALIKE.draw(0), np.random.default_rng(0)
    for frame in frames.values():
        frame["y"] = generator.poisson(np.exp(frame["x0"] / 2 - 2.5))
    frames["site-04"] = frames["site-04"][:25].assign(y=0)
    keys = KEYS | {"outcome": "count", "folds": 3, "perturb": False, "site-effects": "none"}
    own = train(frames, keys).metrics["joining"]["y"]["sites"]["site-04"]["own_rows"]
    deviance = own["differences"]["deviance"]
    assert abs(deviance["value"]) > 0.002 and deviance["p_value"] < 0.005
    assert own["verdict"] == "no detectable gain"


@pytest.mark.parametrize(("few_events", "expected"), [(False, "loss"), (True, "no detectable gain")])
def test_a_model_that_denies_events_shows_no_loss_where_they_are_few(few_events, expected):
    alone = Comparison({}, {"log_loss": Difference(0.05, [0.04, 0.06], 1e-9)})
    scores = {"y": {"rows": 30, "sensitivity": None, "few_events": few_events}}
    sheet = ScoreSheet(scores, adapted_against={"y": {"own": alone}})
    joining = {"y": Joining("gain", True, None, {})}
    assert judge_at_home("small", sheet, joining, KINDS["classes"])["y"].verdict == expected


def test_a_long_table_of_sites_starts_with_its_findings():
    metrics = copy.deepcopy(useful())
    sites = metrics["joining"]["y"]["sites"]
    for site, verdict in zip(
        sites.values(), ["gain", "no detectable gain", "gain", "not measured", "loss"], strict=True
    ):
        site["own_rows"]["verdict"] = verdict
    del sites["site-00"]
    titles = [line.title for line in tables.joining_lines(metrics, "y")]
    assert titles == ["All sites", "site-04", "site-02", "site-01", "site-03", "site-00"]


def test_a_miscalibrated_model_that_is_already_adapted_gets_another_remedy(command):
    frames = Study((150, 150, 300), 2, lambda numbers, place, _: numbers[:, 0] + 2 * (place == 2)).draw(0)
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    train(["site-00.csv"], KEYS | {"folds": 0, "out": "joint"})
    assert command("adapt", "joint", "site-01.csv", "--out", "adapted")[0] == 0
    assert "with `hedgerow adapt`" in command("evaluate", "joint", "site-02.csv")[2]
    assert "already adapted to one site" in command("evaluate", "adapted", "site-02.csv")[2]


def test_a_model_that_ranks_nothing_is_not_faulted_for_its_slope():
    metrics = copy.deepcopy(useful())
    scores = metrics["site_scores"]["site-00"]["scores"]["y"]
    scores["calibration_slope"], scores["intervals"]["calibration_slope"] = -2.0, [-2.5, -1.5]
    assert any("'site-00' (too extreme" in caution for caution in cautions(metrics))
    metrics["scores"]["y"]["intervals"]["auc_within_sites"] = [0.44, 0.52]
    assert not miscalibrated_sites(metrics, "y")
