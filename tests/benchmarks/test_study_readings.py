"""The readings of a cohort table and of a regression succeed without the noise, and fail with it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.__main__ import audit
from benchmarks.disclosure.readings.study import READINGS
from benchmarks.disclosure.runs import TARGET, Case, Study

pytestmark = [pytest.mark.privacy, pytest.mark.extended]


def made_up(rows, columns):
    """Outcomes that no column predicts, and one missing cell."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(3)).add_prefix("x")
    frame = frame.assign(gap=np.where(np.arange(rows) % 40 == 0, np.nan, 1.5 * frame["x0"] ** 2))
    frame[TARGET] = random.integers(2, size=rows)
    return Study(frame, pd.Series(np.resize(["a", "a", "b"], rows)), [f"x{at}" for at in range(columns)])


@pytest.mark.parametrize("defended", [False, True])
def test_a_known_value_gives_an_outcome_only_without_the_noise(defended):
    line, *_ = audit(made_up(160, 3), Case("made up", "describe", sites=2, defended=defended), READINGS, 1)
    assert line.marks.wrong == 0 and (line.marks.right == 0 if defended else line.marks.right > 5)


@pytest.mark.parametrize("defended", [False, True])
def test_a_regressions_folds_give_outcomes_only_without_the_noise(defended):
    line, *_ = audit(made_up(200, 20), Case("made up", "glm", sites=2, defended=defended), READINGS[1:2], 2)
    assert line.leaks != defended
