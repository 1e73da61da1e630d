"""Secret comparisons give the right counts, and no site's view gives the totals."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import chisquare, kstest, spearmanr

from hedgerow.exchange import comparisons
from hedgerow.exchange.comparisons import LARGEST_GAP, count_reached
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site, evaluated

pytestmark = pytest.mark.privacy


def compared(terms, limits, sizes, **keys):
    """Each site's result, and the three sums as (sites, entries)."""
    barrier, sent = threading.Barrier(len(terms), timeout=10), {}

    class Threaded(Site):
        def _exchange(self, route, release, payload):
            own = sent.setdefault(release.tag, [None] * self.count)
            own[self.index] = evaluated(payload)
            barrier.wait()
            return sum(own)

    def at_site(index):
        site = Threaded("", index, len(terms), perturbation=Perturbation(bytes([index]), rehearsed=True))
        return count_reached(site, "test", lambda: terms[index], limits, sizes, **keys)

    with ThreadPoolExecutor(len(terms)) as pool:
        return list(pool.map(at_site, range(len(terms)))), [np.array(each) for each in sent.values()]


@pytest.mark.parametrize("sites", [1, 2, 3, 5])
def test_the_counts_are_those_of_the_open_totals(sites):
    random = np.random.default_rng(0)
    terms, sizes = random.integers(-1000, 1000, (sites, 600)), np.array([1, 0, 99, 500])
    gaps = random.choice([-LARGEST_GAP, -7, -1, 0, 1, 7, LARGEST_GAP], (600, 3))
    results, _ = compared(terms, terms.sum(axis=0)[:, None] - gaps, sizes)
    expected = [np.count_nonzero(own >= 0) for own in np.split(gaps, np.cumsum(sizes)[:-1])]
    assert all(own.tolist() == expected for own in results)


def test_no_site_reads_a_total_and_the_referee_reads_no_order():
    random = np.random.default_rng(0)
    terms = random.integers(0, 10, (4, 4000))
    totals = terms.sum(axis=0)
    _, (halves, scrambled, _) = compared(terms, np.full((4000, 1), 18), np.array([4000]))
    for reader in range(4):
        others = (halves.sum(axis=0) - halves[reader])[-4000:]
        assert abs(spearmanr(others, totals).statistic) < 0.05 and abs(spearmanr(others % 32, totals).statistic) < 0.05

    def signed(limbs):
        high, low = limbs.view(np.uint64).reshape(2, -1)
        return ((high << np.uint64(32)) + low).view(np.int64)

    referee = scrambled.sum(axis=0) - scrambled[comparisons._REFEREE]
    assert np.count_nonzero(signed(referee) >= 0) == np.count_nonzero(totals >= 18)
    assert abs(spearmanr(signed(referee), totals).statistic) < 0.05
    assert np.mean(signed(scrambled.sum(axis=0)) >= 0) == pytest.approx(0.5, abs=0.03) != np.mean(totals >= 18)


def test_the_size_of_what_the_referee_reads_hardly_tells_a_near_total_from_a_far_one():
    totals = np.resize([3, 30], 4000)
    terms = np.array([totals, 0 * totals, 0 * totals])
    _, (_, scrambled, _) = compared(terms, np.zeros((4000, 1), np.int64), np.ones(4000, np.int64))
    high, low = (scrambled[0] + scrambled[1]).view(np.uint64).reshape(2, -1)
    sizes = np.log2((high << np.uint64(32)) + low)
    near, far = sizes[::2], sizes[1::2]
    assert np.mean((near > far.min()) & (near < far.max())) > 0.75


@pytest.mark.parametrize("most", [0, 1, 30, 31, 32, 2**28])
def test_bounded_counts_are_compared_rightly(most):
    random = np.random.default_rng(0)
    totals = random.choice([0, most // 2, max(most - 1, 0), most], 600)
    limits = np.column_stack([totals, totals + 1, 0 * totals, random.integers(0, 2 * most + 9, 600)])
    sizes = np.array([1, 0, 99, *[1] * 500])
    results, _ = compared(np.array([totals // 3, 0 * totals, totals - totals // 3]), limits, sizes, most=most)
    expected = [np.count_nonzero(own) for own in np.split(totals[:, None] >= limits, np.cumsum(sizes)[:-1])]
    assert all(own.tolist() == expected for own in results)


def test_the_referee_reads_the_same_of_any_two_counts_on_one_side_of_a_limit():
    totals = np.resize([0, 2, 3, 200], 4000)
    terms = np.array([totals, 0 * totals, 0 * totals])
    _, (_, scrambled, _) = compared(terms, np.full((4000, 1), 3), np.ones(4000, np.int64), most=200)
    words = ((scrambled[0] + scrambled[1]) % comparisons._PRIME).reshape(1000, 4, -1) / comparisons._PRIME
    assert ((words == 0).sum(axis=2) == [0, 0, 1, 1]).all()
    for own in words.swapaxes(0, 1):
        assert kstest(own[own > 0], "uniform").pvalue > 0.001
    # The place of the zero would tell the size of the gap.
    assert all(chisquare((words[:, kind] == 0).sum(axis=0)).pvalue > 0.001 for kind in (2, 3))
