"""The audit's marking tells a reading that works from one that does not."""

import numpy as np
import pytest
from scipy.stats import norm

from benchmarks.disclosure.marking import gain


@pytest.mark.parametrize("separation", [0, 1.5])
def test_the_gain_of_independent_evidence_is_that_of_two_normal_signals(separation):
    generator = np.random.default_rng(0)
    outcomes = generator.integers(2, size=3000)
    scores, evidence = (size * outcomes + generator.normal(size=3000) for size in (1, separation))
    found, error = gain([scores], [evidence], [outcomes])
    expected = norm.cdf(np.hypot(1, separation) / 2**0.5) - norm.cdf(2**-0.5)
    assert found == pytest.approx(expected, abs=3 * error + 0.002)
    assert error < 0.01
