"""The readings of the papers' methods succeed without the noise, and fail with it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.__main__ import audit
from benchmarks.disclosure.readings.papers import READINGS
from benchmarks.disclosure.runs import JOBS, TARGET, Case, Study

pytestmark = [pytest.mark.privacy, pytest.mark.extended]
SHORT = {"smudc": {}, "rvfl-paper": {"layers": 0, "admm-steps": 15}, "smudc-paper": {"steps": 15}}


@pytest.mark.parametrize("job", SHORT)
def test_the_noise_takes_most_of_what_a_reader_gains(job, monkeypatch):
    monkeypatch.setitem(JOBS, job, JOBS[job] | SHORT[job] | {"folds": 0, "baselines": False})
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(480, 40)).round(3)).add_prefix("x")
    frame[TARGET] = random.integers(2, size=len(frame))
    study = Study(frame, pd.Series(np.resize([*"aaaaaabc"], len(frame))), [])
    undefended, defended = (
        audit(study, Case("made up", job, defended=defended), READINGS, 2)[0].gains[0][0] for defended in (False, True)
    )
    assert undefended > 0.1
    assert defended < undefended / 2
