"""Which values the noisy tables name, over many draws of the noise."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.counting.levels import count_levels
from hedgerow.data.table import load_table
from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.site import Site
from hedgerow.settings import Settings
from tests.counting.noisy_site import NoisySite


def counted(rows_by_spelling, site=None, most=500, draws=1, **options):
    """The levels of so many copies of one column. Each copy gets noise of its own."""
    values = np.repeat(np.array(list(rows_by_spelling), object), list(rows_by_spelling.values()))
    names = [f"ward {place}" for place in range(draws)]
    table = load_table(pd.DataFrame(dict.fromkeys(names, values)), Settings())
    return count_levels(site or NoisySite.seeded(0), table, None, names, 1, most, Floor(3), **options)


def test_a_level_gets_its_commonest_spelling_even_beside_many_rare_values():
    [ward] = counted({"East": 6, "EAST": 4, "West": 12, "a": 1, "b": 1, "c": 1}, Site.alone("north"), most=3)
    assert (ward.spellings, ward.counts.tolist(), ward.others) == (("East", "West"), [10, 12], 3)


def test_the_cap_keeps_the_commonest_and_does_not_choose_among_many_ties():
    alone = Site.alone("north")
    assert counted({"East": 9, "West": 5, "North": 4}, alone, most=1)[0].keys == ("east",)
    assert counted({"East": 9} | {f"Tied {letter}": 4 for letter in "abcdefghij"}, alone, most=2)[0].keys == ("east",)


@pytest.mark.parametrize(("rows", "least", "most"), [(1, 0, 0.02), (2, 0, 0.05), (9, 0.96, 1)])
def test_the_chance_that_a_value_is_named(rows, least, most):
    found = counted({"usual": 60, "other": rows}, draws=60, unspelled=[f"ward {place}" for place in range(60)])
    assert least <= np.mean(["other" in own.keys for own in found]) <= most
    assert all(own.has_others != ("other" in own.keys) for own in found)


@pytest.mark.parametrize(("rows", "least", "most"), [(1, 0, 0), (2, 0, 0.05), (3, 0.6, 1), (5, 0.9, 1)])
def test_the_chance_that_a_class_is_named(rows, least, most):
    names = [f"ward {place}" for place in range(60)]
    found = counted({"usual": 60, "other": rows}, draws=60, unspelled=names, classes=names)
    assert least <= np.mean(["other" in own.keys for own in found]) <= most


def test_many_classes_of_a_few_labels_are_named_and_none_of_two():
    rows = {f"class {number}": 5 for number in range(20)} | {f"pair {number}": 2 for number in range(20)}
    [found] = counted(rows, classes=["ward 0"])
    assert len(found.keys) >= 18
    assert all(key.startswith("class") for key in found.keys)


@pytest.mark.parametrize(("rare", "rows"), [(100, 1), (3000, 1), (1000, 2), (10_000, 1)])
def test_no_value_among_very_many_rare_ones_is_named(rare, rows):
    common = {f"ward {number}": 40 + rare // 20 for number in range(20)}
    for found in counted(common | {f"bed {number}": rows for number in range(rare)}, draws=2):
        assert set(found.keys) == set(common)


def test_hundreds_of_values_are_all_named_and_counted():
    [found] = counted({f"class {number}": 20 + number % 7 for number in range(450)}, classes=["ward 0"])
    assert len(found.keys) == 450
    assert np.abs(found.counts - [20 + int(key.split()[1]) % 7 for key in found.keys]).mean() < 2


def test_the_names_of_patients_are_not_named_even_if_they_repeat():
    [found] = counted({f"patient {number}": 2 + number % 8 for number in range(100)})
    assert (found.identifiers, found.keys) == (True, ())


def test_every_class_is_named_where_that_is_asked_for():
    [found] = counted({"a": 1, "b": 2, "c": 30}, keep_all=["ward 0"])
    assert (found.keys, found.has_others) == (("a", "b", "c"), False)


def test_long_and_foreign_values_keep_their_spelling():
    values = {"Ünï 病院": 20, 'a "quoted" \\ value, ' * 20 + "end": 20, "x" * 2000: 20}
    [found] = counted(values)
    assert (set(found.spellings), found.has_others) == (set(list(values)[:2]), True)
