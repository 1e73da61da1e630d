"""What leaves a site of a number, a count or a follow-up time, held against the recorded messages."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_job, train
from hedgerow.outcomes.survival import grid
from hedgerow.storage.records import split
from tests.outcomes.tables import KEYS, table
from tests.support import QUICK, shares

pytestmark = pytest.mark.privacy


def sent(frames, keys, but=()):
    """A run, and every number of every total in it, `but` those with these tags."""
    with recorded() as messages:
        run = train(frames, keys)
    totals = [each.total for each in messages.sums.values() if each.tag not in but]
    arrays = [array for total in totals for array in split(total, numbers_too=True)[1]]
    return run, messages, np.concatenate([array.ravel() for array in arrays])


def published(run):
    """Every number of the saved model and of the metrics, from which the report is drawn."""
    parts = [run.model.schema.targets, run.model.predictor, json.loads(json.dumps(run.metrics))]
    return np.concatenate([array.ravel() for array in split(parts, numbers_too=True)[1]])


@pytest.mark.slow
def test_nothing_that_training_sends_depends_on_where_in_its_cell_a_time_lies():
    frame, keys = table("survival", 180), KEYS["survival"] | {"folds": 2, "horizon": 300}
    own_cells = ["checkup counts"]  # the data check has a histogram of its own
    run, _, totals = sent(shares(frame, 2), keys, own_cells)
    (target,) = run.model.schema.targets
    # The first and the last cell of the saved grid join several of those that were counted.
    cell, inside = np.searchsorted(target.cells, frame["y"]), frame["y"].between(*target.cells[[1, -2]])
    moved = frame.assign(
        y=frame["y"].mask(inside, (frame["y"] + target.cells[cell.clip(max=len(target.cells) - 1)]) / 2)
    )
    assert (moved["y"] != frame["y"]).mean() > 0.9
    other, _, again = sent(shares(moved, 2), keys, own_cells)
    np.testing.assert_array_equal(totals, again)
    assert other.model.model_id == run.model.model_id
    assert [other.metrics[key] == run.metrics[key] for key in ("scores", "details", "site_scores")] == [True] * 3
    assert not np.isin(frame["y"], np.concatenate([totals, published(run)])).any()


@pytest.mark.parametrize("horizon", [None, 5, 31, 100.5])
def test_no_cell_holds_a_single_whole_time_and_every_interval_reaches_the_floor(horizon, monkeypatch):
    counted, cell_of = [], grid.wide_cell_of
    monkeypatch.setattr(grid, "wide_cell_of", lambda *given: counted.append(given[2]) or cell_of(*given))
    frame = table("survival", 3000).assign(y=lambda own: (own["y"] / 5).round())
    keys = KEYS["survival"] | QUICK | {"job": "check", "horizon": horizon, "min-category-count": 150}
    (target,) = run_job([frame], keys).schema.targets
    assert max(map(len, counted)) > 40
    for edges in counted:
        assert (np.diff(np.floor(edges)) >= 2).all()
        assert (np.diff(edges) >= edges[1:] / 20).all()
    events = np.histogram(frame["y"][frame["died"] == 1] - 0.25, [-1, *target.edges[1:-1], np.inf])[0]
    assert events.min() >= 150


@pytest.mark.parametrize("kind", ["number", "count"])
def test_no_total_and_no_published_figure_is_a_lone_label(kind):
    frame = table("number", 45).assign(y=lambda own: own["y"] if kind == "number" else (own["y"] * 977).round())
    frame.loc[0, ["dose", "y"]] = 6, (987.6543 if kind == "number" else 987_653)
    keys = KEYS[kind] | {"method": "glm", "coefficients": False, "folds": 3}
    run, _, totals = sent([frame[:1], frame[1:3], frame[3:]], keys)
    (target,), labels = run.model.schema.targets, frame["y"].to_numpy()
    scaled = (labels - target.centre) / target.scale
    for form in (labels, labels**2, scaled, scaled**2):
        assert not np.isclose(np.concatenate([totals, published(run)])[:, None], form, rtol=1e-8, atol=0).any()
    assert target.high < labels.max() / 2


def test_whole_years_are_saved_in_intervals_that_reach_the_floor():
    frame = pd.DataFrame({"y": np.repeat([1, 2, 3, 4], [20, 1, 20, 20]), "died": np.arange(61) < 41})
    run = run_job([frame.assign(age=np.arange(61) % 7)], KEYS["survival"] | QUICK | {"job": "check"})
    assert run.schema.targets[0].edges.tolist() == [0, 1, 3]


def test_half_a_day_leaves_the_cells_two_days_wide():
    frame = table("survival", 1500).assign(y=lambda own: (own["y"] / 5).round().replace(0, 0.5))
    (target,) = run_job([frame], KEYS["survival"] | QUICK | {"job": "check"}).schema.targets
    assert (frame["y"] == 0.5).any()
    assert np.diff(target.cells).min() >= 2


def test_the_agreed_scale_of_a_number_does_not_follow_its_largest_value():
    def agreed(largest):
        frame = table("number", 60)
        frame.loc[0, "y"] = largest
        (target,) = run_job(shares(frame, 2), KEYS["number"] | QUICK | {"job": "check"}).schema.targets
        return target.centre, target.scale, target.low, target.high

    assert agreed(1100.5) == agreed(4e6)
