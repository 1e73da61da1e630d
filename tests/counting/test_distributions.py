"""What noisy histograms find of a column of numbers, against the column itself, over many draws of the noise."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets
from hedgerow.counting.distributions import NumberColumn, count_numbers
from hedgerow.data.table import load_table
from hedgerow.disclosure.floor import Floor
from hedgerow.settings import Settings
from tests.counting.noisy_site import NoisySite

FLOOR, DRAWS = Floor(3), 20
COLUMNS = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "tiny": lambda rng, rows: rng.normal(-5e-7, 1e-8, rows),
    "ages": lambda rng, rows: rng.integers(20, 90, rows),
    "timestamps": lambda rng, rows: np.rint(1.7e9 + rng.uniform(0, 3e7, rows)),
    "1e12 and small changes": lambda rng, rows: 1e12 + rng.normal(size=rows),
    "across a power of two": lambda rng, rows: 2.0**40 + rng.normal(0, 50, rows),
    "flag": lambda rng, rows: rng.random(rows) < 0.3,
    "five points": lambda rng, rows: rng.integers(1, 6, rows),
}


def counted(columns, groups=None):
    """The distribution of each column. Each gets noise of its own."""
    table = load_table(pd.DataFrame(np.transpose(columns).astype(float)).add_prefix("x"), Settings())
    names = [NumberColumn(f"x{place}") for place in range(len(columns))]
    return count_numbers(NoisySite.seeded(0), table, groups, names, budget=16384)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(("rows", "error"), [(30, 0.7), (200, 0.25), (5000, 0.05)])
def test_nine_draws_in_ten_find_the_centre_the_scale_and_the_ranks(name, rows, error):
    rng = np.random.default_rng(0)
    columns, errors = [COLUMNS[name](rng, rows) * 1.0 for _ in range(DRAWS)], []
    for values, found in zip(columns, counted(columns), strict=True):
        (centre, scale), (low, high), (knots, ranks) = (
            found.centre_and_scale(FLOOR),
            found.range(FLOOR),
            found.knots(FLOOR),
        )
        assert len(knots) > 1
        true_ranks = [(values < knot).mean() + (values == knot).mean() / 2 for knot in knots]
        of_moments = np.array([centre - values.mean(), scale - values.std()]) / values.std()
        errors.append(
            [*of_moments, 2 * np.abs(ranks - true_ranks).max(), 2 * np.mean((values < low) | (values > high))]
        )
    assert (np.quantile(np.abs(errors), 0.9, axis=0) < error).all()


@pytest.mark.parametrize("wild", [1e30, -1e9, 999])
def test_a_wild_value_leaves_the_scale_and_the_range_alone(wild):
    ages = np.linspace(20, 90, 300)
    for found in counted([np.append(ages, wild)] * DRAWS):
        assert found.centre_and_scale(FLOOR)[1] == pytest.approx(ages.std(), rel=0.15)
        assert 0 < found.range(FLOOR)[0] < found.range(FLOOR)[1] < 150


@pytest.mark.parametrize("values", [[0, 1], [1, 2], [2019, 2020], [-1, 0, 2.5], [0, 10, 1000]])
def test_a_few_values_are_found_exactly(values):
    found = counted([np.resize(values, 300)] * DRAWS)
    assert (
        sum(own.knots(FLOOR)[0].tolist() == pytest.approx(values, abs=5 * (1000 in values)) for own in found)
        >= DRAWS - 1
    )


def test_a_column_of_a_dozen_rows_is_still_placed():
    rng = np.random.default_rng(0)
    columns = [rng.normal(50, 15, 12) for _ in range(DRAWS)]
    for values, found in zip(columns, counted(columns), strict=True):
        assert len(found.knots(FLOOR)[0]) > 1
        assert found.range(FLOOR)[0] < values.max() and values.min() < found.range(FLOOR)[1]


def test_noise_makes_no_second_value_of_a_constant_column():
    found = counted([np.full(200, value) for value in (0, 1, 7, 1 / 3, -2.5) for _ in range(DRAWS)])
    assert {len(own.knots(FLOOR)[0]) for own in found} == {1}


def test_the_knots_part_the_common_values_of_a_long_tail(shared_data):
    gains = datasets.read("adult-train", shared_data)["capital-gain"]
    [found] = counted([gains.to_numpy()])
    common = np.sort(gains.value_counts().loc[lambda counts: counts >= 30].index)
    knots, _ = found.knots(FLOOR)
    nearest = np.abs(common[:, None] - knots).argmin(axis=1)
    assert len(common) > 20
    assert len(set(nearest)) >= len(common) - 1


def test_a_person_with_many_rows_counts_once():
    values, people = np.append(np.linspace(1, 9, 200), [5000] * 100), np.append(np.arange(200), [200] * 100)
    for found in counted([values] * DRAWS, people.astype(np.uint64)):
        assert found.range(FLOOR)[1] < 20
