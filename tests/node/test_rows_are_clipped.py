"""One person, however extreme and with however many rows, must move no noisy total further than its release declares.

Two runs differ in that person. The second sends all that the first did, and so asks the same questions.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.exchange.clipping import LONGEST_ROW, WIDEST_LOSS
from hedgerow.exchange.site import evaluated
from hedgerow.node.ordinary import OrdinaryRun
from hedgerow.regression.rough import LONGEST_GRADIENT
from hedgerow.storage.records import split
from tests.node.test_declared_sums import METHODS, OTHER_WAYS
from tests.outcomes.tables import KEYS, table
from tests.support import QUICK

pytestmark = pytest.mark.privacy

PATIENTS, VISITS = 120, 60


def visits(kind, is_changed, rows):
    """Two rows for each patient, and so many for one more."""
    frame = table("number" if kind == "classes" else kind, 2 * PATIENTS)
    frame = frame.assign(patient=frame.index // 2, drug=np.resize(list("aabbcc"), len(frame)))
    frame["age"] = frame["age"].mask(frame.index % 7 == 1)
    frame["y"] = 1 * (frame["y"] > 52) if kind == "classes" else frame["y"]
    steps, usual = np.arange(rows) * VISITS / rows, frame.dropna().sort_values("y")
    more = usual.iloc[[-20 if is_changed else 20] * rows].assign(patient=-3, dose=steps / 100 - 0.9, ward="east")
    if is_changed:
        more = more.assign(dose=steps / 100 + 1, ward="north", drug=[f"drug {each}" for each in steps])
    if kind == "survival":
        more["died"] = int(is_changed)
    frame = pd.concat([frame, more], ignore_index=True)
    return [frame[frame["patient"] % 2 == site] for site in range(2)]


def changes(tables, other_tables, config):
    """By tag, how each term of a working total changes before its noise, in what one person may add."""
    first, moved, release = {}, {}, OrdinaryRun.release

    def overheard(run, ask, turn, peers):
        term = evaluated(ask.payload)
        own = term, release(run, replace(ask, payload=term), turn, peers)
        before, sent = first.setdefault((turn.serial, turn.index, ask.place, ask.release.tag), own)
        if ask.release.per_row:
            old, new = (np.concatenate([[], *split(each, numbers_too=True)[1]], None) for each in (before, term))
            moved.setdefault(ask.release.tag, []).append(np.abs(new - old) / ask.release.per_row)
        return sent

    with patch.object(OrdinaryRun, "release", overheard):
        run_job(tables, config)
        run_job(other_tables, config)
    return moved


def movements(kind, config, rows=VISITS):
    """By tag, the largest change in an entry when all the rows of one person change."""
    moved = changes(visits(kind, False, rows), visits(kind, True, rows), config | {"group": "patient"})
    return {tag: max(each.max(initial=0) for each in terms) for tag, terms in moved.items()}


def with_and_without_an_extreme_row(kind, times=1000):
    frame = table("number" if kind == "classes" else kind)
    frame["y"] = 1 * (frame["y"] > 52) if kind == "classes" else frame["y"]
    extreme = frame[:1].assign(age=5000, dose=-900.0, y=1 if kind == "classes" else times * frame["y"].max())
    return [frame[:120], frame[120:]], [frame[:120], pd.concat([frame[120:], extreme], ignore_index=True)]


def moved_too_far(kind, config):
    """The tags whose entries one more row moves too far, as a root mean square of those that it touches.

    Some sums declare what a typical row adds, and clip a row to `LONGEST_ROW` times a typical one's length. A
    table of losses under several candidates is clipped to a range of `WIDEST_LOSS` times the usual one. The
    steps of `glm` clip a row to `LONGEST_GRADIENT` typical lengths, whose square only their Hessians' entries reach.
    """
    limits = dict.fromkeys(("calibration", "penalty errors"), WIDEST_LOSS / 2)
    limits |= {"noisy regression step": LONGEST_GRADIENT**2, "level of a regression": LONGEST_GRADIENT}
    times = 1 if config["job"] == "describe" else 1000  # a curve's grid ends where the first run's exact counts did
    moved = changes(*with_and_without_an_extreme_row(kind, times), {"target": "y"} | KEYS.get(kind, {}) | config)
    touched = [(tag, each[each > 1e-6]) for tag, terms in moved.items() for each in terms]
    sizes = [(tag, np.sqrt(np.mean(each**2))) for tag, each in touched if len(each)]
    assert len(dict(sizes)) >= 3
    return {tag: size for tag, size in sizes if size > limits.get(tag, 1.05 * LONGEST_ROW**2)}


def cases(quick, slow, keys_by_name):
    for name, keys in keys_by_name.items():
        marks = () if name == quick else pytest.mark.slow if name in slow else pytest.mark.extended
        yield pytest.param(*keys, id=name, marks=marks)


FITS = {"job": "train", "folds": 2, "baselines": False}
EVERY_JOB = {
    **{f"{job} {kind}": (kind, {"job": job}) for job in ("check", "describe") for kind in ("classes", "survival")},
    **{
        f"{method} {kind}": (kind, keys | FITS | {"method": method})
        for method, keys in METHODS.items()
        for kind in ("classes", *(KEYS if method in ("rvfl", "boosting", "glm") else ()))
    },
    **{"-".join(map(str, keys.values())): ("classes", FITS | keys) for keys in OTHER_WAYS},
}


@pytest.mark.parametrize(
    ("kind", "config"), list(cases("boosting classes", ("rvfl classes", "glm classes"), EVERY_JOB))
)
def test_an_extreme_row_moves_no_total_by_more_than_is_declared(kind, config):
    moved = moved_too_far(kind, config)
    if (kind, config.get("method")) == ("count", "glm"):
        # The exact search clips nothing. A run that hears its own totals refuses this row before that search begins.
        moved.pop("regression curvature", None)
        with recorded() as recording, pytest.raises(BadInput, match="so far from its others"):
            run_job(with_and_without_an_extreme_row(kind)[1], KEYS[kind] | config)
        assert not recording.tagged("regression curvature")
    assert moved == {}


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["classes", *KEYS])
def test_nor_does_it_in_an_evaluation(tmp_path, kind):
    keys = {"target": "y", "method": "glm"} | KEYS.get(kind, {})
    train(with_and_without_an_extreme_row(kind)[0], QUICK | keys).save(tmp_path / "model")
    assert moved_too_far(kind, keys | {"job": "evaluate", "model": str(tmp_path / "model")}) == {}


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_nor_does_it_move_the_equations_that_impute_its_column(kind):
    tables = (
        [frame.assign(dose=frame["dose"].mask(frame.index % 3 == 1)) for frame in frames]
        for frames in with_and_without_an_extreme_row(kind)
    )
    moved = changes(*tables, {"target": "y", "method": "glm", "impute": 3, "folds": 0} | KEYS.get(kind, {}))
    for tag in ("imputation gradients", "imputation curvatures", "imputations' differences"):
        assert 0 < max(each.max() for each in moved[tag]) <= LONGEST_GRADIENT**2, tag


# A site's own models learn from all its rows, so the baselines would move the other people's terms too.
TRAIN = {"job": "train", "target": "y", "method": "boosting", "folds": 2, "baselines": False, "by": "ward"}


@pytest.mark.parametrize(
    ("kind", "config", "tag"),
    [
        pytest.param(
            "classes", {"job": "check", "target": "y", "where": "dose>-1"}, "counts by hash", marks=pytest.mark.slow
        ),
        pytest.param("survival", {"job": "check"} | KEYS["survival"], "follow-up by cell", marks=pytest.mark.extended),
        pytest.param("classes", TRAIN, "scores", marks=pytest.mark.extended),
    ],
)
def test_one_person_moves_no_total_by_more_than_is_declared(kind, config, tag):
    moved = movements(kind, config)
    assert moved[tag] > 0
    # From the least that the person may add to the most is twice `per_row`, which is itself a root mean square.
    assert {tag: times for tag, times in moved.items() if times > 3} == {}


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("classes", marks=pytest.mark.slow),
        *(pytest.param(each, marks=pytest.mark.extended) for each in KEYS),
    ],
)
def test_many_rows_move_a_regressions_totals_no_further_than_a_usual_persons_could(kind):
    # A regression declares what a usual row adds, and one with unusual values adds several times that.
    config = {"job": "train", "target": "y", "method": "glm", "folds": 0, "baselines": False, "ignore": "drug"}
    config |= {"site-effects": "fixed"} | KEYS.get(kind, {})
    many, few = movements(kind, config), movements(kind, config, rows=3)
    assert min(many[tag] for tag in ("noisy regression step", "products of the terms", "level of a regression")) > 0
    assert {tag: times for tag, times in many.items() if times > max(3, 1.5 * few.get(tag, 0))} == {}
