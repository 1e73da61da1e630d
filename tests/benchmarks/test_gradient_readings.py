"""The readings of the default's sums succeed without the noise, and fail with it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.__main__ import audit
from benchmarks.disclosure.readings import gradients, made_up_rows
from benchmarks.disclosure.runs import JOBS, Case, Study


def study(rows, columns):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.uniform(size=(rows, columns)).round(3)).add_prefix("x")
    outcomes = 10 * (frame["x0"] - 0.5) > generator.logistic(size=rows)
    return Study(frame.assign(y=outcomes.astype(int)), pd.Series(np.arange(rows) % 2), [])


@pytest.mark.extended
def test_a_known_persons_outcome():
    cases = (Case("made up", "rvfl", sites=2, defended=defended) for defended in (False, True))
    bare, defended = (audit(study(1000, 6), case, gradients.READINGS[:1], 2)[0] for case in cases)
    assert bare.leaks
    assert not defended.leaks


@pytest.mark.extended
@pytest.mark.parametrize("reading", made_up_rows.READINGS, ids=["Gram matrix", "gradients"])
def test_made_up_rows(reading, monkeypatch):
    monkeypatch.setitem(JOBS, "rvfl", {"folds": 0, "baselines": False, "features": 128})
    cases = (Case("made up", "rvfl", sites=2, defended=defended) for defended in (False, True))
    bare, defended = (audit(study(80, 5), case, [reading], 1)[0] for case in cases)
    assert bare.marks.matched[1, 0] >= 10  # of 32 members
    assert defended.marks.matched[1, 0] <= 2
