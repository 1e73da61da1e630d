"""What `describe` publishes, and what a partner site reads of its totals."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from benchmarks.study.cohort import cell_errors
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput
from hedgerow.exchange.shuffling import Shuffled, _exp
from hedgerow.federation.pending import answer
from hedgerow.jobs.describe.life_tables import LifeTables
from hedgerow.node.approvals import Approvals
from hedgerow.storage.records import split
from tests.jobs.cohorts import described, figures, hidden, visits
from tests.outcomes.tables import KEYS, table
from tests.support import shares, site_configs

pytestmark = pytest.mark.privacy


def learned(frames, **keys):
    """The result, and all the table's totals that are not hidden by secret numbers, by their tags."""
    with recorded() as messages:
        result = described(frames, **keys)
    tags = {each.tag for each in messages.exchanges if each.tag.endswith(", the result")} | {"counts by subgroup"}
    return result, {tag: np.concatenate([np.zeros(0), *messages.totals(tag)], axis=None) for tag in tags}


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
    north, south = (found["Active", "ward", level, "count"] for level in ("North", "South"))
    assert found["Active", "ward", "North", "percent"] == 100 * north / (north + south)
    assert errors["counts"] <= 2 and errors["means_in_deviations"] < 0.03


def test_no_total_tells_an_empty_cell_from_one_of_one_row_or_two():
    def run(active):
        frame = with_a_rare_cell(active)[["arm", "ward"]].assign(stent=["gap", *["no"] * 299])
        return learned(shares(frame.replace("gap", None)), by="arm")[1]

    none, *others = map(run, (0, 1, 2))
    assert len(none["rounded counts, the result"]) and not len(none["counts by subgroup"])
    for tag in set(none) - {"rounded counts, the result"}:
        assert all(np.array_equal(none[tag], other[tag]) for other in others)


def test_no_total_of_a_rounded_table_tells_a_site_that_nobody_else_is_in_a_cell():
    def run(elsewhere):
        frame = with_a_rare_cell(1)[["arm", "ward"]].assign(stent="no")
        frame.loc[[*range(0, 120, 3), *range(150, 220), *[1][:elsewhere]], "stent"] = "yes"
        return learned([frame[::3], frame[1::3], frame[2::3]], by="arm")

    (result, nobody), (_, somebody) = run(0), run(1)
    assert all(np.array_equal(nobody[tag], somebody[tag]) for tag in nobody)
    assert figures(result.cohort.cells)["Active", "stent", "yes", "count"] == 40


def test_no_total_shows_the_neighbours_of_a_quartile_or_a_sum_beyond_its_digits():
    def run(low, high):
        values = [*range(20), low, high, *range(26, 46), *np.arange(30) + 50.5]
        frame = pd.DataFrame({"value": values, "arm": np.repeat(["a", "b"], [42, 30])})
        result, totals = learned([frame[::3], frame[1::3], frame[2::3]], by="arm")
        return figures(result.cohort.cells)["a", "value", "", "median"], totals

    (median, one), (_, other) = run(22.3, 22.5), run(22.2, 22.6)
    assert median == 22.4 and {"quartiles, the result", "means and deviations, the result"} <= set(one)
    assert all(np.array_equal(one[tag], other[tag]) for tag in one)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["arm", ["smoker", "arm"]])
def test_everyone_less_the_subgroups_does_not_give_the_value_of_a_rare_one(by):
    frame = visits(60, 1).assign(arm=np.repeat(["Active", "Placebo", "Kuru"], [30, 29, 1]))
    frame["change"] *= 1000  # so that its printed digits hide nothing
    guesses = []
    for seed in range(4):
        cohort = described([frame], by=by, use="change", seed=seed).cohort
        means = [cell.value for cell in cohort.cells if (cell.column, cell.statistic) == ("change", "mean")]
        guesses.append(60 * means[0] - 30 * means[-2] - 29 * means[-1])
    assert [group.title for group in cohort.by["arm"]] == ["Active", "Placebo"] and cohort.has_noisy_means
    assert 0.3 < np.std(guesses) / frame["change"].std() < 3


@pytest.mark.slow
def test_two_deployed_sites_compare_only_totals_with_noise(tmp_path):
    frame = with_a_rare_cell(1)[["arm", "ward", "age"]]
    with recorded() as messages:
        cohort = run_as_deployed(
            site_configs(tmp_path, [frame[::2], frame[1::2]]), {"job": "describe", "by": "arm"}
        ).cohort
    assert cohort.has_noisy_counts and cohort.has_noisy_means and not messages.tagged("counts by subgroup")
    assert (messages.tagged("cells that reach the floor")[0].terms[0] < 0).any()
    # A median's terms at the lowest cut and at the highest would cancel.
    medians = np.array(list(messages.tagged("quartiles")[0].terms.values())).reshape(2, 3, 6, -1)[:, :, 0]
    assert (medians[..., 0] + medians[..., -1]).any()
    errors = cell_errors(frame, "arm", cohort.cells, cohort.quantile_errors)
    assert errors["counts"] <= 8 and errors["means_in_deviations"] < 0.05 and errors["quartiles_in_deviations"] < 0.25


@pytest.mark.parametrize("kind", ["outlier", pytest.param("all but one alike", marks=pytest.mark.slow)])
def test_a_sum_that_one_row_would_dominate_is_not_taken(kind):
    def run(value):
        frame = visits().assign(arm=np.repeat(["Active", "Placebo"], 150))
        frame.loc[:149, "change"] *= kind == "outlier"
        frame.loc[0, "change"] = value
        return learned(shares(frame), by="arm", use="change", real=["change", f"change={value}"])

    values = (7000, 7001) if kind == "outlier" else (2.5, 2.5001)
    (result, one), (_, other) = map(run, values)
    np.testing.assert_array_equal(*(own.get("means and deviations, the result") for own in (one, other)))
    gaps = hidden(result.cohort.cells, column="change")
    groups = ["Active", "Placebo", "all"] if kind == "outlier" else ["Active"]
    assert gaps == {(group, "", name) for group in groups for name in ("mean", "sd")}


@pytest.mark.slow
def test_the_missing_means_say_neither_an_outliers_subgroup_nor_whether_a_criterion_keeps_them():
    def gaps(arm, smoker):
        frame = visits()[["arm", "smoker", "change"]]
        frame.loc[0] = arm, smoker, 7000
        cohort = described(shares(frame), by="arm", where="smoker=1", real=["change", "change=7000"]).cohort
        return hidden(cohort.cells, column="change")

    assert gaps("Active", 1) == gaps("Placebo", 1) == gaps("Active", 0) != set()


def test_no_total_tells_two_means_apart_that_are_printed_alike():
    def run(shift):
        values = np.resize([40.0, 50, 55, 60, 70], 60)
        values[[0, 4]] += shift
        result, totals = learned(shares(pd.DataFrame({"age": values})))
        return figures(result.cohort.cells), totals["means and deviations, the result"]

    (cells, one), (other_cells, other) = run(-1), run(1)
    assert cells == other_cells and np.array_equal(one, other)


@pytest.mark.slow
def test_the_means_of_a_small_subgroup_of_a_wide_table_do_not_solve_for_its_members():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(10, 0.5, (16, 3)).round(), columns=list("abc"))
    frame["arm"] = np.resize(["x", "y"], 16)
    found, choices = figures(described([frame], by="arm").cohort.cells), np.array(list(combinations(range(16), 8)))
    means = np.array([found["x", name, "", "mean"] for name in "abc"])
    errors = np.abs(frame[list("abc")].to_numpy()[choices].mean(axis=1) - means)
    own = np.abs(frame[::2][list("abc")].mean().to_numpy() - means)
    assert (own < frame[list("abc")].std() / 8**0.5 / 2).all() and (errors <= own.max()).all(axis=1).sum() > 1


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


@pytest.mark.parametrize("keys", [{}, pytest.param({"entry": "start", "competing": "2"}, marks=pytest.mark.slow)])
def test_no_site_reads_the_status_or_the_subgroup_of_somebody_whose_time_it_knows(keys):
    def run(known):
        """Whichever row has the time 115, the rows are in the same order."""
        rows = np.arange(60)
        frame = pd.DataFrame({"days": 10 * rows + 10, "died": rows % 3 > 0, "arm": np.resize(["a", "b"], 60)})
        frame.loc[9:10, "days"] = np.array([115, 116]) - (known - 9)
        if keys:
            frame = frame.assign(start=5 * (rows % 4), died=frame["died"].astype(int).mask(rows % 6 == 3, 2))
        with recorded() as messages:
            entry = described(shares(frame), target="days", event="died", by="arm", **keys).metrics["survival"]
        exact = [each.total for each in messages.exchanges if each.release.exact and each.route == "sum"]
        arrays = [own for total in exact for own in split(total, numbers_too=True)[1] if own.size]
        # All the other exact totals are under secret numbers of 50 bits.
        readable = [own.tolist() for own in arrays if np.abs(own).max() < 2**32]
        return entry, readable

    # In a simulation the shuffle is the same in both runs, so the places of the steps are too.
    spared_of_b, dead_of_a = run(9), run(10)
    assert spared_of_b == dead_of_a and all(spared_of_b)


def follow_ups(is_moved, options):
    """Three events and two censored rows take turns. In the moved table, one of those leaves before an event."""
    rows = np.arange(200)
    frame = pd.DataFrame({"days": 2 * rows + 2, "died": np.resize([1, 0, 1, 0, 1], 200) * (rows < 60)})
    frame["arm"] = np.where(frame["died"] == 1, "a", np.resize(["a", "b", "b"], 200))
    frame.loc[16, "days"] = 31 if is_moved else 34
    if "weight" in options:  # and two events have swapped their weights
        frame["w"] = 1.0
        frame.loc[15 + 2 * is_moved, "w"] = 8
    if "competing" in options:
        frame["start"] = 2 * (rows % 4) * (rows > 9)
        frame.loc[(rows % 5 == 3) & (rows < 60), "died"] = 2
    return frame


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(pytest.param(own, marks=pytest.mark.slow) for own in ({"weight": "w"}, {"entry": "start", "competing": "2"})),
    ],
)
def test_the_third_site_reads_no_number_at_risk_and_no_weight(options):
    def read(is_moved, seed):
        """Each kind of number that the third site reads of the cells, in no order."""
        frame = follow_ups(is_moved, options)
        with recorded([(Shuffled, "read")]) as messages:
            described(
                [frame[start::3] for start in range(3)], target="days", event="died", by="arm", seed=seed, **options
            )
        assert {call.site for call in messages.calls} == {2}
        arrays = [own for call in messages.calls for own in arrays_in(call.result) if own.size]
        return [np.sort(np.abs(row)) for own in arrays for row in own.reshape(-1, own.shape[-1])]

    def arrays_in(found):
        return [found] if isinstance(found, np.ndarray) else [own for each in found for own in vars(each).values()]

    def distance(one, other):
        return np.abs(np.log((one + 1e-9) / (other + 1e-9))).mean()

    # With one seed, the secret numbers are the same. The move must be lost among what other secrets would change.
    kinds = list(zip(read(False, 0), read(True, 0), read(False, 1), strict=True))
    assert len(kinds) > 5
    for own, moved, again in kinds:
        assert distance(own, moved) <= distance(own, again) / 10


def test_the_last_digits_of_what_the_third_site_reads_give_no_number_at_risk():
    frame = follow_ups(False, {}).assign(died=np.resize([1, 1, 1, 0], 200))
    with recorded([(Shuffled, "read")]) as messages:
        described(shares(frame), target="days", event="died", use="arm")
    read = {call.arguments[1]: call.result for call in messages.calls}
    gap = 2.0**-39  # between the logarithms of the multipliers that can be drawn

    factors, tried = read["heap, at risk"].ravel(), np.arange(1, 201)
    factors = factors[factors > 200, None]  # Smaller ones have too few digits to tell.
    nearest = tried * _exp(np.rint(np.log(factors / tried) / gap) * gap)
    assert len(factors) > 50 and np.isclose(nearest, factors, rtol=2.0**-51, atol=2.0**-45).any(axis=1).mean() < 0.3

    logs = read["order, survival"][0, np.unique(read["order, events"][0], return_index=True)[1]]
    at_risk = 201.0 - frame["days"][frame["died"] == 1].to_numpy()
    turns = (np.diff(logs, prepend=0) - np.log(1 - 1 / at_risk)) / gap
    assert abs(np.exp(2j * np.pi * turns).mean()) < 0.3


def test_the_third_site_reads_the_figures_of_the_steps_alone_and_no_finer_than_they_are_published():
    with recorded([(LifeTables, "show_points")]) as messages:
        frame = follow_ups(False, {})
        entry = described(shares(frame), target="days", event="died", use="arm").metrics["survival"]["days"]
    steps = pd.DataFrame(entry["curves"]["all"]["steps"])
    points = pd.DataFrame([call.result for call in messages.calls if call.site == 2 and call.result][-1]())
    at_risk = [201 - frame["days"][(frame["died"] == 1) & (frame["days"] <= time)] / 2 for time in steps["time"]]
    survival = np.array([(1 - 1 / own).prod() for own in at_risk])
    np.testing.assert_allclose(points["fall"], (np.floor(2000 * (1 - survival) + 1e-6) + 0.5) / 2000)
    errors = points["variance"] / survival**2 / [(1 / own / (own - 1)).sum() for own in at_risk] - 1
    assert errors.std() > 0.003 and errors.abs().max() <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("count", "horizon", "risk"), [(2, 30, "With two sites"), (3, 30.5, "is no round time")])
def test_two_sites_and_a_horizon_at_somebodys_time_each_need_approval(tmp_path, count, horizon, risk):
    frame = pd.DataFrame({"days": np.arange(1, 91) + 0.5, "died": np.resize([0, 1, 1], 90)})
    keys = {"job": "describe", "target": "days", "event": "died", "horizon": horizon}
    sites = site_configs(tmp_path, shares(frame, count), base={"require-approval": False, "min-sites": 2})
    with recorded() as messages, pytest.raises(BadInput, match=risk):
        run_as_deployed(sites, keys | {"out": str(tmp_path / "first")})
    assert not messages.tagged("totals of the curves, covered")
    for site in sites:
        list(answer(site.parent, Approvals(site.parent / "work").pending()[0].id, approved=True))
    curves = run_as_deployed(sites, keys | {"out": str(tmp_path / "second")}).metrics["survival"]["days"]["curves"]
    assert curves["all"]["events"] == 60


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
    assert not messages.tagged("totals of the curves, covered")

    if lone:
        keys["recode"] = "ward:east=north"
    for site in () if lone else sites:
        list(answer(site.parent, Approvals(site.parent / "work").pending()[0].id, approved=True))
    with recorded() as messages:
        run_as_deployed(sites, keys | {"out": str(tmp_path / "second")})
    assert messages.tagged("totals of the curves, covered")


@pytest.mark.slow
def test_a_lone_value_is_not_hidden_from_the_stop_by_another_thin_one(tmp_path):
    rng, keys = np.random.default_rng(0), {"job": "describe", "target": "days", "event": "died", "by": "ward"}
    frame = pd.DataFrame({"days": rng.integers(1, 900, 150), "died": rng.integers(0, 2, 150)})
    frame["ward"] = ["east", *["west"] * 14, *rng.choice(["north", "south"], 135)]
    sites = site_configs(tmp_path, [frame[start::3] for start in range(3)], base={"require-approval": False})
    with recorded() as messages, pytest.raises(BadInput, match="rare value of --by 'ward'"):
        run_as_deployed(sites, keys | {"out": str(tmp_path / "first")})
    assert not messages.tagged("totals of the curves, covered")
    for site in sites:
        list(answer(site.parent, Approvals(site.parent / "work").pending()[0].id, approved=True))
    assert (
        "west" in run_as_deployed(sites, keys | {"out": str(tmp_path / "second")}).metrics["survival"]["days"]["curves"]
    )


@pytest.mark.slow
def test_deployed_sites_stop_for_a_competing_event_of_one_person(tmp_path):
    frame = pd.DataFrame({"days": np.arange(1, 91), "died": [2, *np.resize([0, 1], 89)]})
    sites = site_configs(tmp_path, [frame[start::3] for start in range(3)], base={"require-approval": False})
    with recorded() as messages, pytest.raises(BadInput, match="A few people have a --competing event"):
        run_as_deployed(sites, {"job": "describe", "target": "days", "event": "died", "competing": "2"})
    assert not messages.tagged("totals of the curves, covered")
