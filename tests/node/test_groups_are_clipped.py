"""With `--group`, one person's many rows must move no noisy total further than its release declares.

Two runs differ in all the rows of one person. The second gets the first's noisy terms, and so asks the same questions.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from hedgerow.engines.embedded import run_job
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.storage.records import split
from tests.outcomes.tables import KEYS, table

pytestmark = pytest.mark.privacy

PATIENTS, VISITS = 120, 60


def visits(kind, is_changed):
    """Two rows for each patient, and many for one more."""
    frame = table("number" if kind == "classes" else kind, 2 * PATIENTS)
    frame = frame.assign(patient=frame.index // 2, drug=np.resize(list("aabbcc"), len(frame)))
    frame["age"] = frame["age"].mask(frame.index % 7 == 1)
    frame["y"] = 1 * (frame["y"] > 52) if kind == "classes" else frame["y"]
    steps, usual = np.arange(VISITS), frame.dropna().sort_values("y")
    more = usual.iloc[[-20 if is_changed else 20] * VISITS].assign(patient=-3, dose=steps / 100 - 0.9, ward="east")
    if is_changed:
        more = more.assign(dose=steps / 100 + 1, ward="north", drug=[f"drug {each}" for each in steps])
    if kind == "survival":
        more["died"] = int(is_changed)
    frame = pd.concat([frame, more], ignore_index=True)
    return [frame[frame["patient"] % 2 == site] for site in range(2)]


def movements(kind, config):
    """By tag, the largest change in an entry of an exact term, in what one person may add."""
    first, moved, share = {}, {}, Perturbation.share

    def overheard(self, release, term, place, index, sites):
        arrays = split(term, numbers_too=True)[1]
        exact = np.concatenate([[], *map(np.ravel, arrays)])
        own = exact, share(self, release, term, place, index, sites)
        before, sent = first.setdefault((release.tag, place, index, *map(np.shape, arrays)), own)
        moved[release.tag] = max(moved.get(release.tag, 0), np.abs(exact - before).max(initial=0) / release.per_row)
        return sent

    with patch.object(Perturbation, "share", overheard):
        for is_changed in (False, True):
            run_job(visits(kind, is_changed), config | {"group": "patient"})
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
