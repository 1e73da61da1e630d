import numpy as np
import pytest

from hedgerow.jobs.check.chance import lacks
from hedgerow.jobs.check.elsewhere import counts_elsewhere, statuses_elsewhere


def with_noise(counts, seed):
    return counts + np.subtract(*np.random.default_rng(seed).poisson(2, (2, *counts.shape)))


@pytest.mark.parametrize("ordered", [False, True])
def test_noise_fills_no_empty_cell_and_shows_no_lone_value(ordered):
    counts = np.zeros(1024, np.int64)
    counts[[500, 504, 900]] = 80, 60, 1
    for seed in range(50):
        seen = counts_elsewhere(with_noise(counts, seed), np.zeros(1024), 2, ordered)
        assert np.flatnonzero(seen).tolist() == [500, 504]


def test_a_level_that_is_merely_rare_elsewhere_is_not_taken_to_be_absent():
    own, counts = np.array([100.0, 3]), np.array([200, 5])
    assert all(counts_elsewhere(with_noise(counts, seed), own, 2, ordered=False).all() for seed in range(50))


def test_thinly_spread_events_keep_their_share():
    counts = np.zeros((2, 1024), np.int64)
    counts[:, 600:630] = [[20], [1]]
    found = sum(statuses_elsewhere(with_noise(counts, seed), counts / 2, 2).sum(axis=1) for seed in range(50))
    assert found[1] / found[0] == pytest.approx(1 / 20, rel=0.2)


def test_the_thinnest_of_many_thin_levels_are_not_a_sites_own_but_a_foreign_one_is():
    rng, alarms = np.random.default_rng(0), np.zeros(2)
    for _ in range(50):
        for place, foreign in enumerate((0, 15)):
            own, rest = np.r_[rng.poisson(2, 60), foreign], np.r_[rng.poisson(10, 60), 0] + rng.normal(0, 2, 61)
            alarms[place] += lacks(counts_elsewhere(rest, own, 2, ordered=False), own)
    assert alarms[0] == 0 and alarms[1] >= 48
