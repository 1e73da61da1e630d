"""`describe` under weights, delayed entry and competing events, against the pooled rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.study import designs
from hedgerow import describe
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from tests.jobs.cohorts import described, figures, visits
from tests.support import shares, site_configs

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")  # raised within lifelines
KEYS = {"target": "time", "event": "died"}
ROUNDING = 5.0001e-4  # half of a curve's last decimal


@pytest.mark.parametrize(
    "design",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (len(keys) > 1 or "weight" in keys))
        for name, keys in designs.DESIGNS.items()
    ],
)
def test_every_point_is_that_of_the_pooled_rows(design):
    found = designs.compare(design, seed=7)
    is_weighted = "weight" in designs.DESIGNS[design]
    assert found.rounds <= (18 if "competing" in designs.DESIGNS[design] else 16) and found.points > 40
    assert found.estimate_error < ROUNDING and found.interval_error < (0.03 if is_weighted else 0.003)


@pytest.mark.slow
def test_the_independent_answer_is_that_of_lifelines():
    from lifelines import AalenJohansenFitter, KaplanMeierFitter

    frame = designs.simulated(7)
    frame["time"] += np.random.default_rng(0).random(len(frame)) / 2
    times = np.sort(frame["time"])[:-5]
    ours, errors = designs.pooled_curve(frame, {"competing": "2"}, times)
    theirs = AalenJohansenFitter().fit(frame["time"], frame["died"], event_of_interest=1)
    np.testing.assert_allclose(ours, theirs.cumulative_density_.loc[times].squeeze(), atol=1e-12)
    np.testing.assert_allclose(errors**2, theirs.variance_.loc[times], atol=1e-12)
    frame["w"] = np.ceil(frame["w"])
    theirs = KaplanMeierFitter().fit(frame["time"], frame["died"] == 1, entry=frame["start"], weights=frame["w"])
    ours, _ = designs.pooled_curve(frame, {"entry": "start", "weight": "w"}, times)
    np.testing.assert_allclose(ours, theirs.predict(times), atol=1e-12)


@pytest.mark.slow
def test_a_follow_up_in_pieces_gives_the_curves_and_the_test_of_the_whole():
    whole = designs.simulated(7).query("time > 1").assign(start=0.0, died=lambda own: (own["died"] == 1) * 1)
    whole = whole[["start", "time", "died", "arm"]].assign(patient=np.arange(len(whole)))
    middle = whole["time"] // 2
    pieces = pd.concat([whole.assign(time=middle, died=0), whole.assign(start=middle)]).sort_values("patient")
    keys = KEYS | {"by": "arm", "horizon": 365}
    one = described([whole.drop(columns=["start", "patient"])], **keys).metrics["survival"]["time"]
    two = described([pieces], entry="start", group="patient", **keys).metrics["survival"]["time"]
    assert two["by"]["arm"]["log_rank"] == pytest.approx(one["by"]["arm"]["log_rank"])
    for name, curve in one["curves"].items():
        steps = [pd.DataFrame(own["steps"])[["time", "events", "survival"]] for own in (curve, two["curves"][name])]
        np.testing.assert_allclose(*steps)
        assert curve["at_risk"][:3] == two["curves"][name]["at_risk"][:3]


def test_a_curve_that_ends_before_the_later_rows_enter_draws_a_warning():
    frame = pd.DataFrame({"start": [0] * 4 + [10] * 40, "time": [1, 2, 3, 4, *range(11, 51)], "died": 1})
    assert "before the later rows entered" in described([frame], entry="start", **KEYS).metrics["warnings"][0]


def weighted_visits():
    frame = visits()[["arm", "age", "change", "ward"]]
    return frame.assign(w=1e4 * np.random.default_rng(1).lognormal(frame["change"] / 6, 0.5))


@pytest.mark.slow
def test_a_weighted_table_has_the_rows_counts_and_weighted_figures():
    frame = weighted_visits()
    with recorded() as messages:
        cohort = described(shares(frame), by="arm", weight="w").cohort
    found = figures(cohort.cells)
    assert not cohort.site_cells and "w" not in {cell.column for cell in cohort.cells}
    for arm, rows in [("all", frame), *frame.groupby("arm")]:
        assert found[arm, "ward", "North", "count"] == (rows["ward"] == "North").sum()
        weights = rows.groupby("ward")["w"].sum()
        assert found[arm, "ward", "North", "percent"] == pytest.approx(100 * weights["North"] / weights.sum(), abs=0.05)
        for name in ("age", "change"):
            values, weights = rows[[name, "w"]].dropna().to_numpy().T
            mean = np.average(values, weights=weights)
            quartiles = np.quantile(values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")
            expected = [mean, np.average((values - mean) ** 2, weights=weights) ** 0.5, *quartiles]
            shown = [found[arm, name, "", each] for each in ("mean", "sd", "q1", "median", "q3")]
            assert shown == pytest.approx(expected, abs=0.0501)
    # All that the weights enter is a secret comparison.
    assert not any(messages.tagged(tag) for tag in ("weighted shares", "means and deviations", "quartiles"))
    assert messages.tagged("weighted shares, scrambled")


def test_frequency_weights_give_the_table_of_the_repeated_rows():
    frame = visits(90)[["arm", "age"]].assign(n=np.resize([1, 2, 5], 90))
    repeated = frame.loc[frame.index.repeat(frame["n"])].drop(columns="n")
    pd.testing.assert_frame_equal(
        describe(frame, by="arm", weight="n", weights="frequency"), describe(repeated, by="arm")
    )


def test_a_weight_that_dominates_a_subgroup_is_refused_before_any_weighted_figure():
    frame = weighted_visits().assign(arm=np.repeat(["Active", "Placebo"], [285, 15]))
    frame.loc[299, "w"] = 1e6
    with recorded() as messages, pytest.raises(BadInput, match="One person's --weight 'w' outweighs"):
        described([frame], by="arm", weight="w")
    assert messages.exchanges[-1].tag == "a dominant weight"


@pytest.mark.slow
def test_two_deployed_sites_refuse_sampling_weights(tmp_path):
    with pytest.raises(BadInput, match="Add a third site"):
        run_as_deployed(site_configs(tmp_path, shares(weighted_visits(), 2)), {"job": "describe", "weight": "w"})


@pytest.mark.slow
def test_the_command_prints_draws_and_writes_cumulative_incidence(command):
    designs.simulated(7)[["time", "died", "arm"]].to_csv("a.csv", index=False)
    options = "--target", "time", "--event", "died", "--competing", 2, "--by", "arm", "--out", "o"
    status, printed, _ = command("describe", "a.csv", *options)
    page, steps = Path("o/report.html").read_text("utf-8"), pd.read_csv("o/survival.csv")
    assert status == 0 and "survival" not in steps and (steps["lower"] <= steps["cumulative_incidence"]).all()
    assert all(words in printed and words in page for words in ("Cumulative incidence over time", "cause-specific"))
    assert "With the event (%)" in page and "Aalen-Johansen" in page and "Kaplan-Meier" not in page


def test_an_interval_holds_where_only_tiny_weights_are_left_at_risk():
    times = np.arange(1, 61)
    frame = pd.DataFrame({"time": times, "died": 1 * (times % 3 > 0), "x": times % 2})
    frame["w"] = np.where(times > 30, 1e-5, 1)
    entry = described(shares(frame), **KEYS, use="x", weight="w").metrics["survival"]["time"]
    step = next(step for step in entry["curves"]["all"]["steps"] if step["time"] > 40)

    survival, variance, weights = 1.0, 0.0, frame["w"].to_numpy()
    for row in np.flatnonzero(frame["died"] * (times <= step["time"])):
        at_risk, spared = weights[row:].sum(), weights[row + 1 :]
        survival *= spared.sum() / at_risk
        variance += (weights[row] / at_risk) ** 2 * (1 + (spared**2).sum() / spared.sum() ** 2)
    power = np.exp(1.96 * np.sqrt(variance) / -np.log(survival))
    assert [step["lower"], step["upper"]] == pytest.approx([survival**power, survival ** (1 / power)], abs=0.003)
