"""The counting that the schema, the cohort table and the scores by subgroup share."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from hedgerow.counting.categories import CategoryCounter
from hedgerow.counting.numbers import mean_and_deviation, moment_words
from hedgerow.data.table import load_table
from hedgerow.exchange.site import Site
from hedgerow.settings import Settings


def named(rows_by_spelling, most):
    """The spellings of the levels, and how many spellings left the site."""
    frame = pd.DataFrame({"ward": np.repeat(list(rows_by_spelling), list(rows_by_spelling.values()))})
    counter = CategoryCounter(Site.alone("north"), load_table(frame, Settings()), None, ["ward"], own_floor=1)
    chosen = counter.choose(counter.extent(), most)
    return list(counter.names(chosen)[0].by_place().values()), len(chosen[0].spellings)


def test_a_level_gets_its_commonest_spelling_even_beside_many_rare_values():
    assert named({"East": 6, "EAST": 4, "West": 12, "a": 1, "b": 1, "c": 1}, most=3) == (["East", "West"], 3)


def test_no_spelling_names_a_value_that_the_cap_cuts():
    assert named({"East": 9, "West": 5, "North": 4}, most=1) == (["East"], 1)
    assert named({"East": 9} | {f"Tied {letter}": 4 for letter in "abcdefghij"}, most=2) == (["East"], 1)


@pytest.mark.parametrize("size", [1e-9, 1, 2**49])
@pytest.mark.parametrize("whole", [False, True])
def test_moments_are_exact_however_the_rows_are_split(size, whole):
    values = np.random.default_rng(0).uniform(-1000, 1000, 50)
    values = size * (values.round() if whole else values) / 1024
    exponent, exact = int(np.frexp(size)[1]), list(map(Fraction, values))
    words = sum(moment_words(part, exponent) for part in np.split(values, [0, 1, 20]))
    mean = sum(exact) / 50
    variance = sum((value - mean) ** 2 for value in exact) / 49
    assert mean_and_deviation(words, 50, exponent) == (float(mean), np.sqrt(float(variance)))
