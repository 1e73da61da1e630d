import numpy as np
import pytest

from hedgerow.numerics import noise


@pytest.fixture
def seeded(monkeypatch):
    """Repeatable noise in place of OpenDP's. Returns the scale and the values of each draw."""
    generator, draws = np.random.default_rng(0), []

    def draw(scale, count):
        draws.append((scale, np.rint(generator.normal(0, scale, count)).astype(np.int64)))
        return draws[-1][1]

    monkeypatch.setattr(noise, "discrete_gaussian", draw)
    return draws
