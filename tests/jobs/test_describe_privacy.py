"""What `describe` publishes, and what a partner site reads of its totals."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.study.cohort import cell_errors
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from hedgerow.federation.pending import answer
from hedgerow.node.approvals import Approvals
from hedgerow.storage.records import split
from tests.jobs.cohorts import described, figures, hidden, visits
from tests.outcomes.tables import KEYS, table
from tests.support import shares, site_configs

pytestmark = pytest.mark.privacy


def exact_totals(frames, **keys):
    """The result, and the table's exact totals by their tags."""
    with recorded() as messages:
        result = described(frames, **keys)
    tags = "large counts by subgroup", "measurements", "rows beside the quartiles"
    arrays = {tag: split(messages.totals(tag), numbers_too=True)[1] for tag in tags}
    return result, {tag: np.concatenate([np.zeros(0), *own], axis=None) for tag, own in arrays.items()}


def with_a_rare_cell(active):
    """A ward that 12 patients of one arm are in, and so many of the other."""
    frame = visits().assign(ward=np.resize(["North", "South", "North"], 300), arm=np.repeat(["Active", "Placebo"], 150))
    frame.loc[[0, 2][:active] + list(range(150, 162)), "ward"] = "West"
    return frame


def test_a_small_cell_is_hidden_alone_and_the_other_counts_are_rounded():
    frame = with_a_rare_cell(1)
    result = described(shares(frame, 2), by="arm")
    cells = result.cohort.cells
    assert hidden(cells) == {("Active", "West", "count"), ("Active", "West", "percent")}
    counts = [cell.value for cell in cells + result.cohort.site_cells if cell.statistic in ("count", "missing")]
    assert all(count % 5 == 0 for count in filter(None, counts)) and result.metrics["cohort"]["rounded_to"] == 5
    found, errors = figures(cells), cell_errors(frame, "arm", cells, result.cohort.quantile_errors)
    known, north = (found["Active", "ward", level, "count"] for level in ("", "North"))
    assert found["Active", "ward", "North", "percent"] == 100 * north / known
    assert errors["counts"] <= 5 and errors["means_in_deviations"] < 0.03 and errors["of_stated"] <= 1


def test_no_exact_total_tells_one_row_in_a_cell_from_two():
    (_, one), (_, two) = (exact_totals(shares(with_a_rare_cell(active), 2), by="arm") for active in (1, 2))
    assert len(one["large counts by subgroup"]) and not len(one["rows beside the quartiles"])
    for tag, totals in one.items():
        np.testing.assert_allclose(totals, two[tag], atol=1e-9)


def test_no_exact_total_of_a_rounded_table_tells_a_site_that_nobody_else_is_in_a_cell():
    def run(elsewhere):
        frame = with_a_rare_cell(1)[["arm", "ward"]].assign(stent="no")
        frame.loc[[*range(0, 80, 2), *range(150, 220), *[1][:elsewhere]], "stent"] = "yes"
        return frame, *exact_totals([frame[::2], frame[1::2]], by="arm")

    (frame, result, nobody), (_, _, somebody) = run(0), run(1)
    np.testing.assert_array_equal(nobody["large counts by subgroup"], somebody["large counts by subgroup"])
    assert 70 in nobody["large counts by subgroup"] and 40 not in nobody["large counts by subgroup"]
    assert not hidden(result.cohort.cells, column="stent")
    assert cell_errors(frame, "arm", result.cohort.cells, {})["counts"] <= 5


@pytest.mark.parametrize("by", ["arm", pytest.param(["smoker", "arm"], marks=pytest.mark.slow)])
def test_no_exact_total_gives_the_values_of_a_rare_subgroup(by):
    frame = visits().assign(
        arm=np.repeat(["Active", "Placebo", "Kuru"], [150, 149, 1]), age=np.resize([30, 41, 57, 68], 300)
    )
    keys = {"by": by, "use": ["change", "ward"]}
    with recorded() as messages:
        cohort = described(shares(frame, 2), **keys).cohort
    assert [group.title for group in cohort.by["arm"]] == ["Active", "Placebo"]
    assert not hidden(cohort.cells, column="change")
    # Everyone, or else the arms, would leave the last row by subtraction. Neither they nor that row are summed exactly.
    ((_, sums),) = messages.totals("measurements")
    assert np.flatnonzero(sums[:, 1]).tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["outlier", pytest.param("all but one alike", marks=pytest.mark.slow)])
def test_a_sum_that_one_row_would_dominate_is_not_taken(kind):
    def run(value):
        frame = visits().assign(arm=np.repeat(["Active", "Placebo"], 150))
        frame.loc[:149, "change"] *= kind == "outlier"
        frame.loc[0, "change"] = value
        return exact_totals(shares(frame, 2), by="arm", use="change", real=["change", f"change={value}"])

    values = (7000, 7001) if kind == "outlier" else (2.5, 2.5001)
    (result, one), (_, other) = map(run, values)
    np.testing.assert_allclose(one["measurements"], other["measurements"], atol=1e-9)
    gaps = hidden(result.cohort.cells, column="change")
    groups = ["Active", "all"] if kind == "outlier" else ["Active"]
    assert gaps == {(group, "", name) for group in groups for name in ("mean", "sd")}


def test_a_mean_does_not_give_a_hidden_count_of_missing_cells():
    frame = visits().assign(age=lambda own: own["age"].fillna(50).mask(own.index == 7))
    found = figures(described(shares(frame, 2), use="age").cohort.cells)
    mean, deviation = (found["all", "age", "", name] for name in ("mean", "sd"))
    assert found["all", "age", "", "missing"] is None and (mean, deviation) == (round(mean, 1), round(deviation, 1))
    assert mean == pytest.approx(frame["age"].mean(), abs=0.15)


def test_a_handful_of_values_has_no_quartiles():
    frame = visits(106)[["change"]].assign(arm=np.repeat(["Active", "Placebo"], [100, 6]))
    gaps = hidden(described([frame], by="arm", perturb=False).cohort.cells, column="change")
    assert gaps == {("Placebo", "", name) for name in ("median", "q1", "q3")}


def test_the_curves_less_one_another_do_not_give_a_subgroups_few_events():
    frame = table("survival", 300)[["y", "died", "ward"]]
    frame.loc[:14, "ward"], frame.loc[:14, "died"] = "west", [1] + [0] * 14
    metrics = described([frame], by="ward", **KEYS["survival"]).metrics
    found = metrics["survival"]["y"]["curves"]
    assert "'west'" in metrics["warnings"][0]
    assert set(found) == {"all", "north", "south", "east"}
    steps = [step for curve in found.values() for step in curve["steps"]]
    assert all(step[count] % 5 == 0 for step in steps for count in ("at_risk", "events", "censored"))
    assert all(step["survival"] == round(step["survival"], 2) for step in steps)


@pytest.mark.slow
def test_a_site_is_shown_by_its_rows_and_the_total_less_the_others_gives_nothing(tmp_path):
    frames = [
        visits(rows, seed).assign(ward=np.resize(["North", "South"], rows))
        for seed, rows in enumerate([120] * 3 + [12])
    ]
    frames[0].loc[0, "ward"] = "West"
    frames[2].loc[:13, "ward"] = "West"
    sites = site_configs(tmp_path, frames, {1: {"show-own-figures": False}})
    cohort = run_as_deployed(sites, {"job": "describe"}).cohort
    assert [site.rows for site in cohort.sites] == [120, None, 120, None]
    cells = figures(cohort.site_cells)
    assert cells["a", "ward", "West", "count"] is None and cells["c", "ward", "West", "count"] in (10, 15)
    assert cells["a", "change", "", "mean"] == pytest.approx(frames[0]["change"].mean(), abs=0.05)
    assert figures(cohort.cells)["all", "ward", "West", "count"] == 15


def test_a_subgroup_may_not_stand_for_a_site_that_withholds_its_figures(tmp_path):
    frames = [visits(60, seed).assign(home=name) for seed, name in enumerate("abc")]
    with pytest.raises(BadInput, match=r"Site 'b'.*'show-own-figures'"):
        run_as_deployed(
            site_configs(tmp_path, frames, {1: {"show-own-figures": False}}), {"job": "describe", "by": "home"}
        )


@pytest.mark.slow
@pytest.mark.parametrize("lone", [None, "east"])
def test_one_persons_follow_up_is_counted_apart_only_once_the_sites_approve_that(tmp_path, lone):
    rng, keys = np.random.default_rng(0), {"job": "describe", "target": "days", "event": "died", "by": "ward"}
    frame = pd.DataFrame({"days": rng.integers(1, 900, 150), "died": rng.integers(0, 2, 150)})
    frame["ward"] = [lone, *rng.choice(["north", "south"], 149)]
    sites = site_configs(tmp_path, shares(frame), base={"require-approval": False})
    with recorded() as messages, pytest.raises(BadInput, match="rare value of --by 'ward'"):
        run_as_deployed(sites, keys | {"out": str(tmp_path / "first")})
    assert not any(each.tag.startswith("follow-up") for each in messages.exchanges)

    if lone:
        keys["recode"] = "ward:east=north"
    for site in () if lone else sites:
        list(answer(site.parent, Approvals(site.parent / "work").pending()[0].id, approved=True))
    with recorded() as messages:
        run_as_deployed(sites, keys | {"out": str(tmp_path / "second")})
    [[_, by_ward]] = messages.totals("follow-up by subgroup")
    assert (1 in by_ward.rows.counts.sum(axis=(1, 2))) == (not lone)
