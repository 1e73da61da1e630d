"""The survival curves of `describe` are those of the pooled rows, at steps that hold several events."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.study import survival
from hedgerow.errors import BadInput
from hedgerow.report.cohort_table import curve_texts
from hedgerow.report.plots import kaplan_meier
from tests.jobs.cohorts import described

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")  # raised within lifelines
KEYS = {"target": "time", "event": "died"}
BLUR = 0.002  # of an interval, which is made from a rounded estimate and a blurred variance


def curves_of(times, died=1, **keys):
    metrics = described([pd.DataFrame({"time": times, "died": died})], **KEYS, **keys).metrics
    return metrics["survival"]["time"], metrics["warnings"]


@pytest.mark.parametrize(
    "seed",
    [
        *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(6)),
        pytest.param(6, marks=pytest.mark.slow),
        7,
    ],
)
def test_every_point_median_and_test_is_that_of_lifelines(seed):
    found = survival.compare(*survival.simulated(seed), "arm")
    digits, counts = 10.0 ** -found.entry["decimals"] / 2, found.entry["rounded_to"]
    assert found.survival_error < digits + 1e-4 and found.log_rank_error < 10 * digits + 1e-4
    assert found.interval_error < digits + BLUR
    assert all(found.medians_hold) and found.at_risk_error <= counts // 2 and found.overrun < 1e-3
    for curve in found.entry["curves"].values():
        assert len(curve["steps"]) <= 50
        assert not any(0 < step["events"] < 3 for step in curve["steps"])
        if curve["followed_until"] != found.entry["horizon"]:
            assert curve["events"] == sum(step["events"] for step in curve["steps"])


@pytest.mark.slow
def test_the_overall_curve_does_not_depend_on_the_subgroups():
    frame = survival.simulated(3)[0]
    plain, divided = (described([frame], **KEYS, **keys).metrics for keys in ({}, {"by": "arm"}))
    steps = [pd.DataFrame(run["survival"]["time"]["curves"]["all"]["steps"]) for run in (plain, divided)]
    np.testing.assert_allclose(*(each[["time", "survival"]] for each in steps), atol=0.005)


@pytest.mark.slow
def test_the_log_rank_test_reads_the_subgroups_that_have_no_curve():
    grade = np.repeat([0, 1, 2, 3, np.nan], [60, 60, 30, 1, 1])
    times = np.random.default_rng(0).exponential(np.where(grade >= 2, 100, 400)).round()
    frame = pd.DataFrame({"time": times, "died": 1, "grade": grade, "site": 0})
    found = survival.compare(frame, KEYS | {"site-column": "site"}, "grade")
    assert found.entry["by"]["grade"]["groups"] == ["0", "1", "2"]
    assert found.log_rank_error < 1e-3 and found.entry["by"]["grade"]["log_rank"]["degrees_of_freedom"] == 3
    assert found.survival_error < 0.0051 and found.interval_error < 0.005 + BLUR and all(found.medians_hold)


def test_many_events_give_fifty_steps_and_an_exact_median():
    curve = curves_of(np.arange(1, 1002), horizon=333)[0]["curves"]["all"]
    assert 48 <= len(curve["steps"]) <= 50
    assert curve["median_between"] == [501, 501]
    assert curve["at_horizon"]["survival"] == round(1 - 333 / 1001, 4)


@pytest.mark.slow
def test_a_horizon_is_given_even_where_no_step_may_count_its_few_events():
    times, died = np.arange(1, 41), np.arange(40) < 20
    curve = curves_of(times, died, horizon=19)[0]["curves"]["all"]
    assert curve["steps"][-1] == curve["at_horizon"] and curve["at_horizon"]["survival"] == pytest.approx(21 / 40)
    assert curve["events"] is None and curve["followed_until"] == 19  # one event is left, and nothing counts it
    assert curves_of(times, died, horizon=30)[0]["curves"]["all"]["at_horizon"]["survival"] == pytest.approx(0.5)
    entry, warnings = curves_of(times, died, horizon=2)
    curve = entry["curves"]["all"]
    assert curve["at_horizon"]["survival"] == pytest.approx(0.95) and curve["at_horizon"]["events"] is None
    assert curve_texts(curve)[-1] == "95.0 (81.5 to 98.7)" and curve["steps"][0]["time"] > 2 and not warnings
    with pytest.raises(BadInput, match="--horizon 41 lies past the follow-up"):
        curves_of(times, died, horizon=41)


@pytest.mark.slow
def test_a_subgroup_has_the_usual_horizon_and_nothing_tells_one_later_event_from_two():
    def early_arm(later_events):
        times = [*range(1, 101), *range(1, 7), 90, 95]
        frame = pd.DataFrame({"time": times, "died": [1] * 107 + [later_events - 1], "arm": ["a"] * 100 + ["b"] * 8})
        return described([frame], **KEYS, by="arm").metrics["survival"]["time"]["curves"]["b"]

    curve = early_arm(1)
    assert curve["at_horizon"]["survival"] == 0.25 and curve["events"] == 10 and curve == early_arm(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [pytest.param(1e-6, marks=pytest.mark.extended), pytest.param(1 / 365.25, marks=pytest.mark.extended), 86400e3],
)
def test_the_unit_of_time_changes_no_value(unit):
    curve = curves_of(unit * np.arange(1, 31), np.arange(30) % 2 == 0)[0]["curves"]["all"]
    for step in curve["steps"]:
        at_risk = np.arange(30, 30 - int(step["time"] / unit + 1e-6), -2)
        assert step["survival"] == pytest.approx(np.prod(1 - 1 / at_risk), abs=5.01e-4)
    assert curve["events"] == 15 and len(curve["steps"]) >= 4


def test_the_figure_has_steps_round_ticks_and_numbers_at_risk():
    entry = curves_of(np.arange(1, 94))[0]
    figure = str(kaplan_meier(entry, {"all": "All"}, "time"))
    points = re.search('points="([^"]*)" class="curve', figure).group(1)
    moves = np.diff([[float(each) for each in point.split(",")] for point in points.split()], axis=0)
    assert len(moves) > 40 and (moves == 0).any(axis=1).all()
    assert entry["ticks"] == [0, 20, 40, 60, 80, 100]
    assert re.findall(r">(\d+)</text>", figure)[-6:] == ["93", "74", "54", "34", "14", "0"]


def test_no_line_is_drawn_across_a_long_fall_unless_its_events_are_tied():
    def drawn(entry):
        figure = str(kaplan_meier(entry, {"all": "All"}, "time"))
        lines = re.findall('points="([^"]*)" class="curve', figure)
        return [len({point.split(",")[0] for point in line.split()}) for line in lines], figure.count("<circle")

    spread = curves_of([10, 200, 400, 900], horizon=300)[0]
    assert drawn(spread) == ([1, 1], 1)
    assert curve_texts(spread["curves"]["all"])[-1].startswith("50.0 (")
    assert drawn(curves_of([1, 1, 1, 2, 2, 2])[0]) == ([3], 0)


@pytest.mark.slow
def test_the_unit_of_a_duration_is_printed_and_drawn(command):
    steps = np.arange(60)
    weights = [f"{60 + step} kg" for step in steps]
    pd.DataFrame({"time": [f"{step + 1}:00:00" for step in steps], "died": 1, "weight": weights}).to_csv(
        "a.csv", index=False
    )
    status, printed, _ = command(
        "describe", "a.csv", "--target", "time", "--event", "died", "--horizon", 600, "--out", "o"
    )
    page = Path("o/report.html").read_text("utf-8")
    assert status == 0 and "83.3" in printed and "time (min)</text>" in page
    for words in ("Median time (min)", "Survival at 600 min", "weight (kg), mean"):
        assert words in printed and words in page


def test_a_rounded_step_loses_no_more_rows_than_it_has_at_risk():
    frame = pd.DataFrame({"time": [1] * 42 + [2] * 6, "died": 1, "ward": ["west", "north", *["north", "south"] * 23]})
    steps = described([frame], **KEYS).metrics["survival"]["time"]["curves"]["all"]["steps"]
    assert [(step["at_risk"], step["events"]) for step in steps] == [(50, 40), (10, 10)]


@pytest.mark.slow
@pytest.mark.parametrize("gap", [-1e-3, 0, 1e-3])
def test_a_censored_row_and_an_event_that_share_a_cell_keep_their_order(gap):
    times = [*np.arange(1, 11) * np.pi, 100.0151 + gap, 100.0151, 130 + np.pi, 150 + np.pi]
    frame = pd.DataFrame({"time": times, "died": [1] * 10 + [0, 1, 1, 0]})
    nobody = frame[:3].assign(time=np.nan, died=np.nan)
    entry = described([frame[:7], nobody, frame[7:]], **KEYS, horizon=140).metrics["survival"]["time"]
    last_two = 1 / 3 if gap < 0 else 3 / 8
    assert entry["curves"]["all"]["at_horizon"]["survival"] == round(4 / 14 * last_two, 3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["many powers of ten", "hours and years"])
def test_skewed_times_give_the_curves_of_lifelines(shape):
    random = np.random.default_rng(0)
    early_or_late = np.where(random.random(300) < 0.3, random.exponential(0.1, 300), random.uniform(1000, 3650, 300))
    times = early_or_late if shape == "hours and years" else random.lognormal(0, 4, 300)
    frame = pd.DataFrame({"time": times, "died": random.integers(0, 3, 300).clip(max=1), "arm": np.arange(300) % 2})
    found = survival.compare(frame.assign(site=0), KEYS | {"site-column": "site"}, "arm")
    assert found.survival_error < 0.002 + 10.0 ** -found.entry["decimals"] / 2
    assert all(found.medians_hold) and found.log_rank_error < 0.05
