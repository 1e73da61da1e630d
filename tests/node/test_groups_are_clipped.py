"""With `--group`, one person's many rows must move no noisy total further than its release declares.

Two runs differ in all the rows of one person. The second gets the first's noisy terms and takes its exact steps, and so
asks the same questions.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import run_job
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.regression.exact import ExactSearch
from hedgerow.storage.records import split
from tests.outcomes.tables import KEYS, table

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


def movements(kind, config, rows=VISITS):
    """By tag, the largest change in an entry of an exact term, in what one person may add."""
    first, moved, share, advanced = {}, {}, Perturbation.share, ExactSearch._advanced

    def overheard(self, release, term, place, index, sites):
        arrays = split(term, numbers_too=True)[1]
        exact = np.concatenate([[], *map(np.ravel, arrays)])
        own = exact, share(self, release, term, place, index, sites)
        before, sent = first.setdefault((release.tag, place, index, *map(np.shape, arrays)), own)
        moved[release.tag] = max(moved.get(release.tag, 0), np.abs(exact - before).max(initial=0) / release.per_row)
        return sent

    def replayed(self, *totals):
        return first.setdefault(("search", self.steps), advanced(self, *totals))

    with patch.object(Perturbation, "share", overheard), patch.object(ExactSearch, "_advanced", replayed):
        for is_changed in (False, True):
            run_job(visits(kind, is_changed, rows), config | {"group": "patient"})
    return moved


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
