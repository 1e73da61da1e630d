"""The search for small differences, against one that tries every few people."""

from itertools import combinations, product

import numpy as np
import pytest

from hedgerow.disclosure.differences import Crowd, Patterns, RowSet, relations_of
from hedgerow.disclosure.readings import Reading, match_rows

pytestmark = pytest.mark.privacy


def is_exposed(sets, least):
    """Whether some combination of the sets holds somebody, and fewer than `least`: without them, the rank falls."""
    rank = np.linalg.matrix_rank(sets)
    without = (np.delete(sets, few, axis=1) for few in combinations(range(sets.shape[1]), least - 1))
    return bool((np.linalg.matrix_rank(np.array(list(without))) < rank).any())


def is_flagged(sets, least, sites):
    """Take the first pass of `jobs/between_runs.py`. `sites` is their number, or where the people are split."""
    row_sets = list(map(RowSet, range(len(sets))))
    patterns = [
        Crowd(least).patterns([Reading(rows, {}) for rows in own], row_sets, np.arange(own.shape[1]), [])[0]
        for own in np.array_split(sets, sites, axis=1)
    ]
    mixtures = [own.mixed([place]) for place, own in enumerate(patterns)]
    exposing = sum(Patterns.mixed_relations(sum(mixtures) - own) for own in mixtures)
    return any(own.is_held(relations_of(own.hidden(exposing), True, row_sets, 0)) for own in patterns)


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


@pytest.mark.parametrize(("others", "is_found"), [((0, 0), False), ((1, 0), True), ((5, 0), False), ((5, 1), False)])
def test_a_crowd_at_one_site_hides_nobody_at_another(others, is_found):
    between = np.concatenate([np.arange(30) < count for count in (20, *others)])
    assert is_flagged(np.array([np.ones(90, bool), ~between]), least=5, sites=3) == is_found


@pytest.mark.parametrize("sites", [2, 3, 4])
def test_people_are_spread_just_if_they_are_five_and_three_without_any_one_site(sites):
    crowd, counts = Crowd.of(3), np.array(list(product(range(7), repeat=sites)))
    totals = sum(crowd.capped(own, sites) for own in counts.T).reshape(len(counts), -1)
    expected = (counts.sum(axis=1) >= 5) & (counts.sum(axis=1) - counts.max(axis=1) >= 3)
    assert ((totals >= crowd.limits).any(axis=1) == expected).all()
