"""Secret comparisons and shuffled tables give the right results, and no site's view gives the totals."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import chisquare, kstest, spearmanr

from hedgerow.exchange.comparisons import LARGEST_GAP, count_reached
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.roles import PRIME, Role, Roles
from hedgerow.exchange.shuffling import Layout, Shuffled
from hedgerow.exchange.site import Site, evaluated

pytestmark = pytest.mark.privacy


def at_sites(count, job):
    """Each site's result, and the sums as (sites, entries)."""
    barrier, sent = threading.Barrier(count, timeout=10), {}

    class Threaded(Site):
        def _exchange(self, route, release, payload):
            own = sent.setdefault(release.tag, [None] * self.count)
            own[self.index] = evaluated(payload)
            barrier.wait()
            return sum(own)

    def at_site(index):
        return job(Threaded("", index, count, perturbation=Perturbation(bytes([index]), rehearsed=True)))

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(at_site, range(count))), [np.array(each) for each in sent.values()]


def compared(terms, limits, sizes, **keys):
    return at_sites(
        len(terms), lambda site: count_reached(site, "test", lambda: terms[site.index], limits, sizes, **keys)
    )


def signed(pieces):
    """The long numbers that some pieces of 32 bits make."""
    whole = sum(own.astype(object) << 32 * place for place, own in enumerate(pieces.reshape(3, -1)))
    return ((whole + 2**95) % 2**96 - 2**95).astype(float)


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

    referee = scrambled.sum(axis=0) - scrambled[Role.REFEREE]
    assert np.count_nonzero(signed(referee) >= 0) == np.count_nonzero(totals >= 18)
    assert abs(spearmanr(signed(referee), totals).statistic) < 0.05
    assert np.mean(signed(scrambled.sum(axis=0)) >= 0) == pytest.approx(0.5, abs=0.03) != np.mean(totals >= 18)


@pytest.mark.parametrize(("near", "far"), [(0, 1), (3, 30)])
def test_the_size_of_what_the_referee_reads_hardly_ever_tells_a_near_total_from_a_far_one(near, far):
    totals = np.resize([near, far], 4000)
    terms = np.array([totals, 0 * totals, 0 * totals])
    _, (_, scrambled, _) = compared(terms, np.zeros((4000, 1), np.int64), np.ones(4000, np.int64))
    sizes = signed(scrambled[0] + scrambled[1])
    least = 16 * (4 * far + 1)  # that the far total can look like
    assert sizes[1::2].min() >= least and np.mean(sizes[::2] < least) < 0.005


def test_the_many_comparisons_of_a_bundle_do_not_average_its_multipliers_away():
    totals = np.resize([1, 4], 100).repeat(64)
    terms = np.array([totals, 0 * totals, 0 * totals])
    _, (_, scrambled, _) = compared(terms, np.zeros((6400, 1), np.int64), np.full(100, 64))
    near, far = np.log2(signed(scrambled[0] + scrambled[1])).reshape(50, 2, 64).mean(axis=2).T
    assert np.mean(near[:, None] < far) < 0.7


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
    words = ((scrambled[0] + scrambled[1]) % PRIME).reshape(1000, 4, -1) / PRIME
    assert ((words == 0).sum(axis=2) == [0, 0, 1, 1]).all()
    for own in words.swapaxes(0, 1):
        assert kstest(own[own > 0], "uniform").pvalue > 0.001
    # The place of the zero would tell the size of the gap.
    assert all(chisquare((words[:, kind] == 0).sum(axis=0)).pvalue > 0.001 for kind in (2, 3))


def shuffled(terms, layout, weights=None):
    """What the referee reads, the cells at those places, any weighted sums, and the sums that were sent."""

    def job(site):
        tables = Shuffled.of(Roles.begin(site, "test"), layout, lambda: terms[site.index])
        is_referee = tables.roles.has(Role.REFEREE)
        cells = tables.cells_at([range(layout.cells)] * layout.tables)
        sums = weights is not None and tables.weighted_sums(lambda: (weights[:, cells[0]], 1e7))
        return is_referee and (tables.read(), cells, sums and sums())

    found, sent = at_sites(len(terms), job)
    return *next(filter(None, found)), sent


@pytest.mark.parametrize("sites", [1, 2, 3, 5])
def test_the_referee_reads_the_cells_with_a_key_and_the_weighted_sums(sites):
    random = np.random.default_rng(0)
    terms = random.integers(0, 9, (sites, 8, 1, 300))
    terms[:, 0] *= random.random(300) < 0.3
    (keys, *values, first, second), hidden = np.split(terms.sum(axis=0)[:, 0], [5])
    weights = random.random((2, 300))
    (read,), (cells,), (sums, products), _ = shuffled(terms, Layout(1, 300, values=2, moments=2, hidden=3), weights)
    at = np.array(cells)[read.places]
    assert sorted(at) == np.flatnonzero(keys).tolist() and abs(spearmanr(cells, range(300)).statistic) < 0.15
    assert np.array_equal(read.keys, keys[at]) and np.array_equal(read.values, np.array(values)[:, at])
    has_both = values[0][at] > 0
    at = at[has_both]
    np.testing.assert_allclose(read.leads[0, has_both], first[at] / keys[at] - second[at] / values[0][at], atol=1e-12)
    np.testing.assert_allclose(sums, hidden @ weights[0])
    np.testing.assert_allclose(products, hidden * weights[1] @ hidden.T)


def test_the_referee_reads_nothing_of_a_cell_without_a_key_and_no_moment_by_itself():
    terms = np.zeros((3, 5, 1, 4000), np.int64)
    terms[0, :, 0] = np.array(
        [np.arange(4000) % 2, np.full(4000, 1), np.full(4000, 7), np.full(4000, 9), np.ones(4000)]
    )
    *_, (_, sent, _) = shuffled(terms, Layout(1, 4000, values=1, moments=2, hidden=1))
    keys, padded, carriers, moments, _, hidden = (sent[0] + sent[1]).reshape(6, -1) % PRIME
    assert keys.sum() == 2000 and not carriers[keys == 0].any()
    for own in (padded[keys == 0], moments[keys == 1], hidden):
        assert kstest(own / PRIME, "uniform").pvalue > 0.001
