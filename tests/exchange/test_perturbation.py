import numpy as np
import pytest
from scipy import stats

from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site

COUNTS, MOMENTS = Release("counts", "counts", per_row=1), Release("moments", "moments", per_row=0.5, repeats=9)


def shares(release, term, sites):
    return [Perturbation(bytes([site])).share(release, term, "1", site, sites) for site in range(sites)]


@pytest.mark.parametrize("sites", [2, 3, 100])
def test_the_noise_on_a_count_has_one_law_at_any_number_of_sites(sites):
    total = sum(shares(COUNTS, np.zeros(20_000, np.int64), sites))
    assert total.dtype == np.int64
    values = np.arange(-6, 7)
    assert (total[:, None] == values).mean(axis=0) == pytest.approx(stats.skellam.pmf(values, 2, 2), abs=0.01)


def test_half_the_variance_is_left_when_the_only_partner_subtracts_its_share():
    own, other = shares(MOMENTS, np.zeros(20_000), 2)
    assert stats.kstest(own + other, stats.norm(0, 3).cdf).pvalue > 0.01
    assert other.var() == pytest.approx(9 / 2, rel=0.05)


def test_a_deployed_site_repeats_its_noise_for_the_same_term_and_shares_none_between_terms():
    site, term = Perturbation(b"secret"), np.zeros(5000)
    renamed = Release("another tag", "moments", per_row=0.5, repeats=9)
    first = site.share(MOMENTS, term, "1", 0, 3)
    assert np.array_equal(first, site.share(renamed, term, "7", 2, 3))
    changed = site.share(MOMENTS, np.append(term[1:], 1e-9), "1", 0, 3)
    rescaled = site.share(MOMENTS, term, "1", 0, 4)
    assert max(abs(np.corrcoef(first, other)[0, 1]) for other in (changed, rescaled)) < 0.05


def test_a_simulation_adds_the_same_noise_however_the_rows_are_split():
    rehearsal, rows = Perturbation(b"0", rehearsed=True), np.arange(60).reshape(12, 5)

    def total(sites, place="1"):
        return sum(rehearsal.share(COUNTS, rows[at::sites].sum(axis=0), place, at, sites) for at in range(sites))

    assert np.array_equal(total(1), total(4))
    assert not np.array_equal(total(4), rows.sum(axis=0))
    assert not np.array_equal(total(4), total(4, place="2"))


def test_a_term_that_neighbours_see_gets_the_whole_noise_and_only_if_the_run_adds_noise():
    term = np.zeros(20_000)
    assert Site("a", count=9, perturbation=Perturbation(b"s")).perturbed(MOMENTS, term).std() == pytest.approx(3, 0.03)
    assert Site("a").perturbed(MOMENTS, term) is term
    assert Site("a").noise(MOMENTS) == 0


def test_anywhere_tells_none_from_some():
    flags = np.array([[True, False], [False, True]])
    assert np.array_equal(Site("a", perturbation=Perturbation(b"s")).anywhere("blanks", lambda: flags), flags)


def test_anywhere_tells_neither_how_many_sites_have_a_flag_nor_whether_that_has_changed():
    class Term(Site):
        def sum(self, release, payload):
            terms.append(payload())
            return terms[-1]

    def total(holders):
        terms.clear()
        for place in range(3):
            site = Term("a", place, 3, perturbation=Perturbation(bytes([place])))
            site.anywhere("blanks", lambda place=place: np.full(4000, place < holders))
        return sum(terms)

    terms = []
    one, three = total(1), total(3)
    for read in (lambda total: total), (lambda total: total % (2**31 - 1)):
        assert stats.ks_2samp(read(one), read(three)).statistic < 0.06  # by chance, once in a million
    assert not (one == total(1)).any()
