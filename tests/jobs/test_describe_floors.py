"""What `describe` prints, and what its coordinator sees, held against the floor."""

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks.disclosure.wire import recorded
from hedgerow.disclosure.tables import hidden_cells, hidden_table
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from tests.jobs.cohorts import described, figures, hidden, visits
from tests.node.recording import outside, recording
from tests.outcomes.tables import KEYS, table
from tests.support import shares, site_configs

pytestmark = pytest.mark.privacy


@pytest.mark.parametrize("tables", [12, pytest.param(300, marks=pytest.mark.slow)])
def test_no_linear_programme_settles_a_small_cell(tables):
    random, tried = np.random.default_rng(0), 0
    for _ in range(tables):
        counts = random.choice([0, 0, 1, 2, 4, 9, 30, 30], random.integers(2, 5, 2))
        counts[:, 0] += 3 * (counts.sum(axis=1) < 3)  # small groups have been pooled before
        margin = hidden_cells(counts.sum(axis=0), 3)
        gaps = hidden_table(counts, 3, margin, counts)
        rows, columns = np.indices(counts.shape)
        known = [rows == each for each in range(len(counts))] + [columns == each for each in np.flatnonzero(~margin)]
        sums = np.array([each.ravel() for each in known], float)
        bounds = [(0, None) if gap else (count, count) for count, gap in zip(counts.flat, gaps.flat, strict=True)]
        assert not any(0 < counts[line & gaps].sum() < 3 for line in known)
        for cell in np.eye(counts.size)[(counts.ravel() > 0) & (counts.ravel() < 3)]:
            low, high = (
                linprog(sign * cell, A_eq=sums, b_eq=sums @ counts.ravel(), bounds=bounds).fun for sign in (1, -1)
            )
            assert -high - low > 0.99
            tried += 1
    assert tried > tables


def test_a_small_cell_takes_those_with_it_that_would_give_it_away():
    frame = visits().assign(ward=np.resize(["North", "South", "East"], 300), arm=np.repeat(["Active", "Placebo"], 150))
    frame.loc[[0, 150, 151, 152, 153], "ward"] = "West"
    frame["smoker"] = frame.index.isin([1, 200, 201, 202, 203]).astype(int)
    frame["change"] = np.where(frame.index.isin([2, 210, 211, 212, 213]), frame["change"], 0)
    cells = described([frame], by="arm").cohort.cells
    gaps = hidden(cells, column="ward", statistic="count")
    assert {group for group, level, _ in gaps if level == "West"} == {"Active", "Placebo"} and len(gaps) == 4
    assert {(group, level) for group, level, _ in hidden(cells, column="ward")} == {each[:2] for each in gaps}
    for column in ("smoker", "change"):  # the mean would give the count, or the one value
        assert {group for group, *_ in hidden(cells, column=column, statistic="mean")} == {"Active", "Placebo"}
    assert not hidden(cells, group="all")


@pytest.mark.slow
def test_a_rare_subgroup_is_pooled_with_another_before_any_sum(tmp_path, wire):
    frame = visits(150).assign(arm=np.repeat(["Active", "Placebo", "Sham", "Kuru"], [70, 59, 20, 1]))
    frame.loc[149, ["ward", "change"]] = "Leprosy", 77.125
    frame.loc[frame["arm"] == "Placebo", "age"] = np.where(np.arange(59) < 2, 44, np.nan)
    log, keys = recording(wire), {"job": "describe", "by": "arm", "out": str(tmp_path / "run")}
    with recorded() as messages:
        result = run_as_deployed(site_configs(tmp_path, shares(frame)), keys)
    assert result.metrics["cohort"]["by"]["arm"]["rows"] == {"Active": 70, "Placebo": 59, "Sham": None}
    assert "'Sham' is not shown" in " ".join(result.metrics["warnings"])
    assert not any(word in outside(log, tmp_path / "run").lower() for word in (b"kuru", b"leprosy", b"77.125"))
    (counts,), (spreads,) = messages.totals("counts by subgroup"), messages.totals("measurements by subgroup")
    assert all(sorted(by_arm.rows.sum(axis=1)) == [0, 21, 59, 70] for _, by_arm in counts.values())
    for sums in spreads.values():
        sizes = [group.rows.sum() for group in sums.by[0]]
        assert min(*sizes, sums.everyone.rows.sum() - sum(sizes)) >= 3
    assert len(spreads["age"].by[0]) == 1
    assert figures(result.cohort.cells)["Placebo", "age", "", "mean"] is None


def test_a_handful_of_values_has_no_quartiles():
    frame = visits(106).assign(arm=np.repeat(["Active", "Placebo"], [100, 6]))
    gaps = hidden(described([frame], by="arm").cohort.cells, column="change")
    assert gaps == {("Placebo", "", name) for name in ("median", "q1", "q3")}


def test_no_step_of_a_curve_is_small_and_nor_are_the_events_outside_the_curves():
    frame = table("survival", 300)
    frame.loc[:11, "ward"], frame.loc[:11, "died"] = "west", [1] + [0] * 11
    result = described([frame], by="ward", **KEYS["survival"])
    curves = result.metrics["survival"]["y"]["curves"]
    assert len(curves) == 3 and "west" not in curves and "'west'" in result.metrics["warnings"][0]
    events = np.array([step["events"] for curve in curves.values() for step in curve["steps"]])
    assert events[events != 0].min() >= 3 and len(curves["all"]["steps"]) > 3
    assert 2 * curves["all"]["events"] - events.sum() >= 3


@pytest.mark.slow
def test_the_total_less_the_shown_sites_has_no_small_count(tmp_path, wire):
    frames = [visits(120, seed).assign(ward=np.resize(["North", "South"], 120)) for seed in range(5)]
    frames[0].loc[0, "ward"] = "West"
    for frame in frames[1:]:
        frame.loc[:4, "ward"] = "West"
    frames[1] = frames[1].assign(change=frames[1]["change"] + 1000.5)
    log, keys = recording(wire), {"job": "describe", "out": str(tmp_path / "run")}
    cohort = run_as_deployed(site_configs(tmp_path, frames, {1: {"show-own-figures": False}}), keys).cohort
    cells = figures(cohort.site_cells)
    west = {site: value for (site, *key), value in cells.items() if key == ["ward", "West", "count"]}
    assert "b" not in west and west["a"] is None and 5 in west.values()
    assert 21 - sum(filter(None, west.values())) > 1 + 5
    assert cells["a", "change", "", "mean"] == pytest.approx(frames[0]["change"].mean())
    everything = outside(log, tmp_path / "run")
    assert f"{frames[0]['change'].mean():.12f}"[:9].encode() in everything
    assert f"{frames[1]['change'].mean():.12f}"[:9].encode() not in everything
    assert b'"group": "a", "column": "ward", "level": "West", "statistic": "count", "value": null' in everything


def test_a_subgroup_may_not_stand_for_a_site_that_withholds_its_figures(tmp_path):
    frames = [visits(60, seed).assign(home=name) for seed, name in enumerate("abc")]
    assert all(cell.value is None for cell in described(frames, by="home").cohort.site_cells)
    with pytest.raises(BadInput, match=r"Site 'b'.*'show-own-figures'"):
        run_as_deployed(
            site_configs(tmp_path, frames, {1: {"show-own-figures": False}}), {"job": "describe", "by": "home"}
        )


def test_a_subgroup_whose_size_is_suppressed_has_no_curve_to_give_it():
    frame = table("survival", 120)
    frame["ward"] = ["north"] * 60 + ["south"] * 44 + ["cover"] * 6 + ["rare"] + [None] * 9
    frame["died"] = np.arange(120) % 2
    metrics = described([frame], by="ward", **KEYS["survival"]).metrics
    assert metrics["cohort"]["by"]["ward"]["rows"] == {"cover": None, "north": 60, "south": 44}
    assert list(metrics["survival"]["y"]["curves"]) == ["all", "north", "south"]
