"""A site can subtract its own rows from `glm`'s estimates, so the floor must hold for the other sites' rows."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.errors import BadInput
from hedgerow.run_folder.tables import coefficient_table
from tests.node.test_memory import SINGLES_OUT, Network, clinic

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
