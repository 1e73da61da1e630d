"""The audit of disclosure finds what it should, and the floors pass it."""

import numpy as np
import pytest

from benchmarks.disclosure.__main__ import audit
from benchmarks.disclosure.measures import covered, leverages
from tests.support import patients, shares

SMALL = {"target": "y", "width": 4, "folds": 3, "masking": True}


def test_a_row_is_isolated_by_a_difference_of_features():
    nested = np.array([np.arange(100) < 40, np.arange(100) < 41], np.float32)
    assert covered(nested).tolist() == [40, 41]
    assert np.flatnonzero(leverages(nested) > 0.99).tolist() == [40]
    assert (leverages(np.random.default_rng(0).normal(size=(20, 10)).astype(np.float32)) > 0.99).all()


def test_the_audit_fails_without_a_floor():
    frame = patients(90)
    frame.loc[7, "dose"] = np.nan
    found = audit(shares(frame), SMALL | {"features": 8, "search-rounds": 0, "min-category-count": 1}, {})
    assert found.covered == 1
    assert found.isolated()


@pytest.mark.slow
def test_a_rule_is_held_to_the_floor_by_every_row_of_a_group():
    frame = patients(240).assign(patient=np.arange(240) // 4)
    config = SMALL | {"group": "patient", "features": 200, "search-rounds": 1, "baselines": False}
    assert audit([frame[:120], frame[120:]], config, {}).covered >= 3
