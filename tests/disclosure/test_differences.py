"""The search for small differences, against one that tries every few people."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from hedgerow.disclosure.differences import Crowd, RowSet, relations_of, singles_out
from hedgerow.disclosure.readings import Reading, match_rows
from hedgerow.jobs.crowds import crowds_among

pytestmark = pytest.mark.privacy


def is_exposed(sets, least):
    """Whether some combination of the sets holds somebody, and fewer than `least`: without them, the rank falls."""
    rank = np.linalg.matrix_rank(sets)
    without = (np.delete(sets, few, axis=1) for few in combinations(range(sets.shape[1]), least - 1))
    return bool((np.linalg.matrix_rank(np.array(list(without))) < rank).any())


def is_flagged(sets, least, sites):
    row_sets = list(map(RowSet, range(len(sets))))
    patterns = [
        Crowd(least).patterns([Reading(rows, {}) for rows in own], row_sets, np.arange(own.shape[1]), [])[0]
        for own in np.array_split(sets, sites, axis=1)
    ]
    relations = relations_of(sum(own.mixed() for own in patterns), row_sets, first_new=0, counts_rows=True)
    return any(singles_out([own], [relations]) for own in patterns)


def test_every_small_difference_is_found_and_at_one_site_little_else():
    rng, exposed, flagged = np.random.default_rng(0), [], []
    for _ in range(60):
        sets = rng.random((rng.integers(3, 6), 18)) < 0.5
        sets[1] &= ~sets[0]
        sets[-1] = (sets[0] | sets[1]) ^ (rng.permutation(18) < rng.integers(1, 7))
        exposed.append(is_exposed(sets.astype(float), least=3))
        flagged.append(is_flagged(sets, least=3, sites=1))
        assert flagged[-1] >= exposed[-1] and is_flagged(sets, least=3, sites=2) >= exposed[-1]
    assert sum(exposed) > 10 and sum(flagged) - sum(exposed) < 0.25 * exposed.count(False)


def test_two_large_sets_that_share_one_person_single_nobody_out():
    people = np.arange(41)
    assert not is_flagged(np.array([people <= 20, people >= 20]), least=5, sites=1)
    assert is_flagged(np.array([people <= 20, people >= 20, people >= 0]), least=5, sites=1)


def test_rows_are_found_again_after_sorting_edits_and_a_converted_column():
    rng = np.random.default_rng(0)
    old = {name: rng.integers(1, 500, 300).astype(np.uint16) for name in "abcd"}
    order = rng.permutation(300)[:250]
    new = {name: cells[order] for name, cells in old.items()}
    new["a"][:40], new["b"] = 999, new["b"] + 1000
    assert (match_rows(old, new) == order).all()


@pytest.mark.parametrize(
    ("people", "least_passed", "most_passed", "most_asked"), [(1, 0, 0, 0.01), (4, 0, 0.01, 0.15), (9, 0.85, 1, 1)]
)
def test_one_person_at_each_of_many_sites_makes_a_crowd_and_a_few_are_seldom_counted_exactly(
    people, least_passed, most_passed, most_asked
):
    rng, crowd, asked = np.random.default_rng(0), Crowd(5), []
    noisy = people + rng.poisson(2, 1000) - rng.poisson(2, 1000)

    def add_up(release, term):
        asked.extend(term())
        return sum(term() for _ in range(people)) + crowd.squares(np.zeros(len(asked), int))

    passed = crowds_among(SimpleNamespace(sum=add_up), crowd, noisy, 2.0, lambda: np.ones(1000, int))
    assert least_passed <= passed.mean() <= most_passed and len(asked) <= 1000 * most_asked
