"""A partner reads outcomes from exact tallies of trees, and not from a default run's."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks.disclosure.__main__ import MOST_GAIN, audit
from benchmarks.disclosure.readings.trees import READINGS
from benchmarks.disclosure.runs import Case, Study


@pytest.mark.extended
@pytest.mark.parametrize("defended", [True, False])
def test_only_exact_tallies_tell_more_than_the_model(defended):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(size=(1400, 6)).round(1)).add_prefix("x")
    rows["y"] = (generator.random(len(rows)) < expit(2 * rows["x0"] + rows["x1"])).astype(int)
    study = Study(rows, pd.Series(np.arange(len(rows)) % 2), [])
    line, *_ = audit(study, Case("made up", "boosting", sites=2, defended=defended), READINGS, 1)
    gain, error = line.gains[0]
    assert gain < MOST_GAIN + error if defended else gain > MOST_GAIN + 2 * error
