"""Values that rows share without being one person's identifier, or copies."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.copies import find_copies
from hedgerow.data.table import load_table
from hedgerow.disclosure.identifiers import find_identifiers
from hedgerow.settings import resolve


def identifiers(frame, **config):
    return set(find_identifiers(load_table(frame, resolve(config))))


@pytest.mark.parametrize("seed", range(3))
def test_a_total_dose_is_no_identifier(seed):
    random = np.random.default_rng(seed)
    daily, stay = random.choice([0, 54, 81], 500), random.integers(1, 200, 500)
    frame = pd.DataFrame({"daily": daily, "arm": daily.astype(str).astype(object) + " mg arm", "stay": stay})
    assert not identifiers(frame.assign(cumdose=daily * stay))
    assert not identifiers(frame.assign(cumdose=(daily > 0) * 50 * stay))


@pytest.mark.parametrize("config", [{}, {"use": ["who", "ref", "platelets"]}])
@pytest.mark.parametrize("seed", range(3))
def test_a_baseline_measurement_is_told_from_the_identifiers_that_repeat_beside_it(seed, config):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "who": random.permutation(1000) + 1,
            "ref": random.choice(np.arange(10_000, 100_000), 1000, replace=False),
            "platelets": random.normal(25_000, 4000, 1000).round(),
            "age": random.integers(20, 90, 1000),
            "sex": random.choice(["f", "m"], 1000),
        }
    )
    visits = people.loc[people.index.repeat(4)].assign(pulse=random.integers(50, 120, 4000))
    assert identifiers(visits, **config) == {"who", "ref"}


def test_a_date_or_duration_is_no_identifier_even_if_the_run_leaves_it_as_text():
    days = np.resize(np.arange(60), 240)
    frame = pd.DataFrame({"days": days, "season": days // 15, "stay": [f"1:{day:02d}:00" for day in days]})
    frame["admitted"] = (pd.Timestamp(2021, 1, 1) + pd.to_timedelta(days, unit="D")).astype(str)
    assert identifiers(frame, use="days") == identifiers(frame) == set()


def test_rows_that_share_a_single_value_are_no_copies():
    values = np.resize(np.random.default_rng(0).normal(size=140), 200)
    for others in ([], [np.ones(200)], [np.full(200, np.nan)]):
        copies = find_copies([column.copy for column in (values, *others)], 200, 0)
        assert not copies.found and not copies.repeated.any()
    assert find_copies([values.copy, np.cos(values * 99).copy], 200, 0).surplus.sum() == 60
