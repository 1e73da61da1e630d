"""Hashed counts add up across sites, and give back exactly what was put in."""

from collections import Counter

import numpy as np
import pytest

from hedgerow.errors import RunFailed
from hedgerow.exchange import sketch

SECRET = bytes(range(32))


def tables_of(sites, cells, secret=SECRET):
    prints = [Counter({sketch.fingerprint(secret, *value): count for value, count in own.items()}) for own in sites]
    return sum(prints, Counter()), sum(sketch.encode(secret, own, cells) for own in prints)


@pytest.mark.parametrize("values", [0, 1, 300, 5000])
def test_the_total_holds_every_value_with_its_summed_count(values):
    rng = np.random.default_rng(values)
    sites = [
        {(value % 7, b"value %d" % value): int(rng.integers(1, 10**6)) for value in range(values) if rng.random() < 0.5}
        for _ in range(3)
    ]
    expected, total = tables_of(sites, sketch.cells_for(values))
    assert sketch.decode(SECRET, total, 7) == expected


def test_without_the_key_a_guess_cannot_be_tested():
    (known, total), (guessed, _) = (tables_of([{(0, b"rare"): 1}], 128, secret) for secret in (SECRET, bytes(32)))
    assert {each.first for each in known} <= set(total.ravel().tolist())
    assert not {each.first for each in guessed} & set(total.ravel().tolist())


def test_an_overfull_table_fails_and_is_never_misread():
    _, total = tables_of([{(0, b"%d" % value): 2 for value in range(2000)}], 128)
    with pytest.raises(RunFailed, match="could not be counted"):
        sketch.decode(SECRET, total, 1)


def test_a_name_is_read_from_the_sum_of_those_who_hold_it():
    name = "Zürich".encode()
    total = sum(sketch.spell([(len(name), *own), (1, b"a", 5)]) for own in [(name, 2), (b"", 0), (name, 1)])
    assert list(sketch.read(total, [len(name), 1])) == [("Zürich", 3), ("a", 15)]
