"""A site can subtract its own rows from an exact result, so the people at the other sites must be enough."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.errors import BadInput
from hedgerow.run_folder.tables import coefficient_table
from tests.node.test_derived_columns import are_statistics
from tests.node.test_memory import GUARDED, PICKS_OUT, SINGLES_OUT, Network, clinic

pytestmark = pytest.mark.privacy

GLM = {"job": "train", "method": "glm", "target": "y", "use": ["age", "ward"], "folds": 0, "site-effects": "none"}
OUTSIDE = "outside one site"


def wards(elsewhere=1, outcome="yes"):
    """The first site has 14 rows of the ward `rare`, and the second has a few."""
    frames = [clinic(seed).assign(ward=np.resize(["east", "west"], 80)) for seed in range(3)]
    frames[0].loc[:13, "ward"] = "rare"
    frames[1].loc[: elsewhere - 1, ["ward", "y"]] = "rare", outcome
    return frames


def outcome_elsewhere(result, own):
    """A level's residuals add up to zero. So the partner's own give the sign of the one residual that it lacks."""
    rare = own[own["ward"] == "rare"]
    estimate = coefficient_table(result.metrics).set_index("term")["estimate"]
    risks = 1 / (1 + np.exp(-(estimate["intercept"] + estimate["ward=rare"] + estimate["age"] * rare["age"])))
    return "yes" if ((rare["y"] == "yes") - risks).sum() < 0 else "no"


@pytest.mark.parametrize(
    "outcome", [pytest.param("yes", marks=pytest.mark.slow), pytest.param("no", marks=pytest.mark.extended)]
)
def test_a_lone_row_is_read_only_from_a_run_whose_risk_was_approved(tmp_path, outcome):
    network = Network(tmp_path, wards(outcome=outcome))
    with recorded() as messages, pytest.raises(BadInput, match=f"'ward=rare'.*{OUTSIDE}.*approve"):
        network.run(**GLM)
    exact = {each.tag for each in messages.exchanges if each.release.kind == "moments" and not each.release.per_row}
    assert messages.tagged("rows of each term")
    assert not exact
    network.approve(network.folders[:2])
    with pytest.raises(BadInput, match="yet to approve"):
        network.run(**GLM)
    network.approve(network.folders[2:])
    assert outcome_elsewhere(network.run(**GLM), network.frames[0]) == outcome


@pytest.mark.extended
def test_joining_the_level_lets_the_stopped_run_pass(tmp_path):
    network = Network(tmp_path, wards(2))
    with pytest.raises(BadInput, match=OUTSIDE):
        network.run(**GLM)
    assert network.run(**GLM, recode="ward:rare=east").metrics["rounds"]


@pytest.mark.parametrize(
    "elsewhere", [pytest.param(0, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.extended)]
)
def test_none_or_enough_pass(tmp_path, elsewhere):
    assert Network(tmp_path, wards(elsewhere)).run(**GLM).metrics["rounds"] <= 16


def alike(frames):
    """Two columns differ in 14 rows of the first site, and in one other."""
    for frame in frames:
        frame["twin"] = np.where((frame["sex"] == "m") != (frame["ward"] == "rare"), "a", "b")
    frames[0].loc[:13, ["sex", "twin"]] = frames[1].loc[:0, ["sex", "twin"]] = "m", "b"
    return {"use": ["age", "sex", "twin"]}


def crossed(frames):
    for frame in frames:
        is_rare = frame["ward"] == "rare"
        frame["ward"] = np.where(is_rare, "east", frame["ward"])
        frame["sex"] = np.where(is_rare, "f", np.where(frame["ward"] == "east", "m", frame["sex"]))
    return {"use": ["sex", "ward"], "interaction": "sex:ward"}


def beside_a_whole_site(frames):
    """Under its own intercept, a site whose rows all have the level hides nobody."""
    frames[2]["ward"] = "rare"
    return {"site-effects": "fixed"}


def far_out(frames):
    """A value is not wild among all the rows, and is among those outside the largest site."""
    frames[0] = clinic(0, 1000)
    frames[1].loc[0, "age"] = 1600
    return {"use": "age", "real": ["age", "age=1600"]}


def heavy(frames):
    for frame in frames:
        frame["weight"] = np.where(frame["ward"] == "rare", 100, 1)
    return {"use": "age", "weight": "weight"}


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(alike, marks=pytest.mark.slow),
        *(pytest.param(each, marks=pytest.mark.extended) for each in (crossed, beside_a_whole_site, far_out, heavy)),
    ],
)
def test_other_ways_to_be_alone_stop_the_run_too(tmp_path, layout):
    frames = wards()
    keys = layout(frames)
    with pytest.raises(BadInput, match=OUTSIDE):
        Network(tmp_path, frames).run(**GLM | keys)


@pytest.mark.slow
def test_a_site_takes_a_column_for_frequencies_only_if_its_file_does(tmp_path):
    frames = [clinic(seed).assign(freq=2) for seed in range(3)]
    network, keys = Network(tmp_path, frames), GLM | {"use": "chol", "weights": "frequency"}
    for column, more in {"age": {}, "freq": {"recode": "freq:2=50"}}.items():
        with pytest.raises(BadInput, match="counts people"):
            network.run(**keys, weight=column, **more)
    assert network.run(**keys, weight="freq").metrics["complete_rows"]["rows"] == 2 * len(pd.concat(frames))


@pytest.mark.extended
def test_two_runs_whose_weights_differ_for_one_person_are_stopped(tmp_path):
    frames = [clinic(seed).assign(weight=1) for seed in range(3)]
    frames[1].loc[0, "weight"] = 2
    network, keys = Network(tmp_path, frames), GLM | {"use": "age"}
    network.run(**keys)
    with pytest.raises(BadInput, match=SINGLES_OUT):
        network.run(**keys, weight="weight")


def children(*counts):
    """Each site has so many patients of 17, and no other under 21."""
    frames = [clinic(seed) for seed in range(len(counts))]
    for frame, count in zip(frames, counts, strict=True):
        frame.loc[: count - 1, "age"] = 17
    return frames


@pytest.mark.parametrize(
    ("counts", "is_stopped"),
    [
        pytest.param((14, 1, 0), True, marks=pytest.mark.slow),
        pytest.param((14, 1, 1), True, marks=pytest.mark.extended),
        pytest.param((14, 2), True, marks=pytest.mark.extended),
        pytest.param((14, 0, 0), False, marks=pytest.mark.extended),
        pytest.param((14, 2, 1), False, marks=pytest.mark.extended),
        pytest.param((2, 2, 1), False, marks=pytest.mark.extended),
    ],
    ids=str,
)
def test_the_people_between_two_runs_are_counted_without_any_one_site(tmp_path, counts, is_stopped):
    network = Network(tmp_path, children(*counts))
    assert network.verdict(use="pulse") == "passed"
    assert (SINGLES_OUT in network.verdict(use="pulse", where="age>=18")) == is_stopped
    assert not are_statistics(network.messages)


@pytest.mark.extended
@pytest.mark.parametrize(
    "keys",
    [{"where": ["age>=18", "sex=f"]}, {"recode": "age:17=99999", "by": "sex"}, {"derive": "x=chol+pulse*(age==17)"}],
    ids=str,
)
def test_an_option_cannot_pick_out_one_person_beside_a_sites_own_crowd(tmp_path, keys):
    """What the other sites read until the stop is the same whether the person is one or two."""
    seen = []
    for elsewhere in (1, 2):
        (tmp_path / str(elsewhere)).mkdir()
        network = Network(tmp_path / str(elsewhere), children(14, elsewhere, 0))
        assert PICKS_OUT in network.verdict(**keys) and not are_statistics(network.messages)
        seen.append([each.total.tolist() for each in network.messages.exchanges if each.tag.endswith("the result")])
    assert seen[0] and seen[0] == seen[1]


@pytest.mark.extended
@pytest.mark.parametrize("keys", [{"missing": "age=17"}, {"recode": "age:17=18"}, {"where": "age!=17"}], ids=str)
def test_an_option_that_concerns_one_site_passes(tmp_path, keys):
    frames = children(14, 0, 0)
    frames[1].loc[0, "age"] = np.nan
    assert Network(tmp_path, frames).verdict(by="sex", **keys) == "passed"


@pytest.mark.extended
def test_criteria_may_not_keep_just_one_person_at_each_other_site(tmp_path):
    network = Network(tmp_path, children(9, 1, 1), base=GUARDED | {"min-sites": 3})
    assert "a few people elsewhere" in network.verdict(use="pulse", where="age<18")


def measured(count, columns=6):
    """The first `count` people at each site have no `extra`, and everyone has some measurements."""
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.normal(size=(80, columns + 2)).round(6)).add_prefix("x") for _ in range(3)]
    for frame in frames:
        frame.columns = [*frame.columns[:-2], "y", "extra"]
        frame.loc[: count - 1, "extra"] = np.nan
    return frames


LINEAR = {"job": "train", "method": "glm", "target": "y", "outcome": "number", "folds": 0, "site-effects": "none"}


@pytest.mark.extended
@pytest.mark.parametrize("cause", ["terms", "level", "weights"])
def test_two_regressions_may_not_differ_by_people_whom_a_fit_would_pass_through(tmp_path, cause):
    frames = measured(12, columns=1) if cause == "level" else measured(2)
    for place, frame in enumerate(frames if cause == "level" else ()):
        frame["ward"] = np.where(frame.index >= 50, "rare", "usual")
        frame.loc[0, "ward"] = "usual" if place else "rare"
    keys = {"weight": "extra", "recode": "extra:=2"} if cause == "weights" else {}
    frames = [frame.assign(extra=frame["extra"] * 0 + 1) for frame in frames] if keys else frames
    network = Network(tmp_path, frames)
    network.run(**LINEAR, ignore="extra")
    with recorded() as messages, pytest.raises(BadInput, match="The regressions differ"):
        network.run(**LINEAR, **keys)
    assert not are_statistics(messages)


@pytest.mark.extended
def test_a_few_peoples_cells_are_imputed_only_once(tmp_path):
    frames = measured(0)
    frames[1].loc[:5, "extra"] = np.nan
    network = Network(tmp_path, frames)
    network.run(**LINEAR, impute=5)
    with recorded() as messages, pytest.raises(BadInput, match="imputed cells"):
        network.run(**LINEAR, impute=6)
    assert not are_statistics(messages)


@pytest.mark.extended
def test_a_random_intercept_does_not_give_away_the_mean_of_a_site_that_withholds_its_figures(tmp_path):
    network = Network(tmp_path, measured(0, columns=1), {1: {"show-own-figures": False}})
    with recorded() as messages, pytest.raises(BadInput, match="keeps its own figures back"):
        network.run(**LINEAR | {"site-effects": "random"})
    assert not any(each.release.kind == "moments" and each.release.exact for each in messages.exchanges)
