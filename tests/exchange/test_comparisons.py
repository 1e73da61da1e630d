"""Secret comparisons and arithmetic on halves give the right results, and no site's view gives the totals."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import chisquare, kstest, spearmanr

from hedgerow.exchange.arithmetic import Arithmetic, Secret, Span, plus, times
from hedgerow.exchange.comparisons import LARGEST_GAP, count_reached
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.roles import PRIME, Role
from hedgerow.exchange.shuffling import Shuffled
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


def computed(terms, work):
    """What the referee reads of a computation on the totals, and the sums that were sent."""

    def job(site):
        arithmetic, half = Arithmetic.begin(site, "test", lambda: terms[site.index], terms.shape[1:])
        read = work(arithmetic, half)
        return read() if arithmetic.roles.has(Role.REFEREE) else None

    found, sent = at_sites(len(terms), job)
    return found[min(len(terms) - 1, Role.REFEREE)], sent


@pytest.mark.parametrize("sites", [1, 2, 3, 5])
def test_powers_logarithms_and_products_are_those_of_the_open_totals(sites):
    random, span = np.random.default_rng(0), Span(12, 30)
    terms = random.integers(1, 9, (sites, 3, 2, 150))
    terms[:, 0] *= random.random((2, 150)) < 0.3
    keys, first, second = terms.sum(axis=0)

    def work(arithmetic, half):
        table = Shuffled(arithmetic, "table", 2, 150)
        table.send_keys(lambda role: half(role)[0])
        factors = table.factors("factors", lambda role: half(role)[1:], (2,), span)
        powers = table.powers("powers", factors, [[2, -1]], span, lambda: table.keys)
        logs = table.logarithms("logs", factors, [[1, -1]], span, lambda: np.ones(len(table.keys)))
        of_powers, of_logs = (Secret(lambda role, own=own: own(role)[0], (2, 150), span) for own in (powers, logs))
        products = Secret(arithmetic.products("products", of_powers, of_logs), (2, 150), span)
        each, inner = (
            arithmetic.show("each", "", products),
            arithmetic.show_inner_products("all", "", products, of_logs),
        )
        return lambda: (each(), inner())

    (each, inner), _ = computed(terms, work)
    logs = np.log(first / second) * (keys > 0)
    np.testing.assert_allclose(each, keys * first**2 / second * logs, atol=1e-4)
    np.testing.assert_allclose(inner, each @ logs.T, rtol=1e-7)
    assert not each[keys == 0].any()


def test_the_referee_reads_a_whole_part_and_nothing_of_its_fraction():
    terms = np.zeros((3, 2000), np.int64)
    terms[0] = np.resize([7000, 7001, 7500, 7999], 2000)

    def work(arithmetic, half):
        return arithmetic.show_floors("floors", lambda role: plus(times(half(role), 0.001), role, 1e-7), 2000)

    floors, (_, sent) = computed(terms, work)
    tests, answers = ((sent[0] + sent[1]) % PRIME).reshape(2, 2000, -1)
    assert (floors == 7).all() and ((tests == 0).sum(axis=1) == 1).all()
    assert all(kstest(own[tests > 0] / PRIME, "uniform").pvalue > 0.001 for own in (tests, answers))
    # The place of the answer would tell how near the fraction is to 0 or 1.
    assert all(chisquare((tests[kind::4] == 0).sum(axis=0)).pvalue > 0.001 for kind in range(4))


def test_the_referee_reads_open_cells_in_no_order_and_only_a_rough_size_of_a_factor():
    terms = np.zeros((3, 2, 1, 4000), np.int64)
    terms[0, :, 0] = np.arange(4000) % 2, np.arange(4000)

    def work(arithmetic, half):
        table = Shuffled(arithmetic, "table", 1, 4000)
        table.send_keys(lambda role: half(role)[0])
        plain = table.show("plain", "", lambda role: half(role)[1], (), Span(12))
        factors = table.factors("factors", lambda role: half(role)[1], (), Span(12, 30))
        return lambda: (table.places, plain(), factors.read())

    (places, plain, factors), (_, keys, covered, _) = computed(terms, work)
    assert sorted(plain) == list(range(1, 4000, 2)) and abs(spearmanr(plain, places).statistic) < 0.1
    assert 1.9 < np.log(factors / plain).std() < 2.1
    assert not np.delete((keys[0] + keys[1]).reshape(3, -1) % PRIME, places, axis=1).any()
    assert kstest(np.delete(covered[0] + covered[1], places) % 2**32 / 2**32, "uniform").pvalue > 0.001
