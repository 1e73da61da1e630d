"""Pads and checks, against plain sums and averages."""

import numpy as np
import pytest
from scipy import stats

from hedgerow.engines.embedded import run_at_sites
from hedgerow.errors import RunFailed
from hedgerow.exchange import blinding
from hedgerow.exchange.fixed_point import Vector, read_total
from hedgerow.exchange.releases import Release

pytestmark = pytest.mark.privacy

KEY = b"k" * 32
HALVES = blinding.whole_weights(np.full((2, 2), 0.5))


def padded_total(payload, bound=None):
    """The total of a network of one, as the coordinator holds it, and the function by which the site reads it."""
    layout = (vector := Vector(masked_sites=1)).add("test", payload, bound)
    words = vector.values()
    check = blinding.check_of_term(words, vector.wide, KEY) + blinding.add_pad(words, vector.wide, KEY)

    def read(total, key=KEY):
        return read_total(blinding.open_total(total, len(vector), vector.wide, key), layout)

    return blinding.with_check(words, check), read


def test_the_check_is_the_linear_function_that_python_computes():
    words = np.random.default_rng(0).integers(-(2**63), 2**63, 20_000)
    coefficients = blinding._coefficients(KEY, len(words)).tolist()
    expected = sum(word * coefficient for word, coefficient in zip(words.tolist(), coefficients, strict=True))
    assert blinding.check_of_term(words.view(np.uint64), [], KEY) == expected


@pytest.mark.parametrize("bound", [None, 10.0])
@pytest.mark.parametrize("offset", [1, 2**32, 2**55, 2**63, 2**64 - 1])
def test_no_offset_to_any_word_changes_a_total_unnoticed(bound, offset):
    total, read = padded_total((-3, 0.25, -7.5), bound)
    assert read(total) == (-3, 0.25, -7.5)
    for place in range(len(total)):
        changed = total + np.uint64(offset) * (np.arange(len(total)) == place)
        if bound is None and offset == 2**63 and place in (1, 3):  # a whole part's spare bits are no part of it
            assert read(changed) == read(total)
        else:
            with pytest.raises(RunFailed, match="altered"):
                read(changed)


def test_offsets_that_cancel_in_a_word_are_noticed_and_so_is_another_rounds_total():
    total, read = padded_total(np.arange(40))
    for first in range(39):  # a check modulo 2^64 would miss half of these
        with pytest.raises(RunFailed, match="altered"):
            read(total + np.uint64(2**63) * np.isin(np.arange(len(total)), [first, first + 1]))
    for wrong in lambda: read(total, b"another round"), lambda: read(total[1:]), lambda: read(total.astype(float)):
        with pytest.raises(RunFailed, match="altered"):
            wrong()


def test_what_the_coordinator_holds_is_uniform():
    total, _ = padded_total(np.zeros(20_000, int))
    padded = [blinding.pad_values(np.zeros(3000), KEY, site) for site in range(2)]
    assert stats.kstest(total[: -blinding.CHECK_WORDS] / 2.0**64, "uniform").pvalue > 1e-3
    for digits in *padded, padded[0] - padded[1]:
        assert stats.kstest(digits / 2.0**16 + 0.5, "uniform").pvalue > 1e-3


def test_a_changed_average_is_noticed_and_so_are_weights_that_let_one_site_stand_for_all():
    padded = [blinding.pad_values(np.array([value, 0.0]), KEY, site) for site, value in enumerate([1.0, -2.0])]
    own = blinding.average(HALVES, padded)[0]
    assert blinding.open_average(own, HALVES, 2, KEY, 0).tolist() == [-0.5, 0.0]
    changed = [(own ^ np.int16(bit) * (np.arange(len(own)) == at), HALVES) for at in range(32) for bit in (1, -(2**15))]
    first_for_all = blinding.whole_weights(np.array([[1.0, 0.0], [1.0, 0.0]]))
    changed += [(blinding.average(first_for_all, padded)[0], first_for_all), (padded[0], HALVES)]
    for digits, weights in changed:
        with pytest.raises(RunFailed, match="altered"):
            blinding.open_average(digits, weights, 2, KEY, 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"sum": "dac"},
        {"sum": "dac", "link-failure": 0.4, "topology": "star"},
        {"sum": "chebyshev", "max-hops": 3},
        {"sum": "chebyshev", "sum-tolerance": 1e-12},
    ],
    ids=str,
)
def test_masks_change_no_average_among_neighbours(keys):
    scales = np.array([1e-7, 1.0, 1e10])
    values = np.random.default_rng(0).normal(size=(6, 4, 3)) * scales

    def function(site):
        mixed = site.mix(Release("first", "weights"), values[site.index])
        return mixed, site.consensus(Release("second", "weights"), mixed)

    keys = {"topology": "ring", "solver": "admm"} | keys
    plain, masked = (run_at_sites(function, 6, masking=on, **keys) for on in (False, True))
    np.testing.assert_allclose(np.array(masked) / scales, np.array(plain) / scales, atol=2e-8, rtol=0)


def test_a_value_too_large_for_a_masked_average_is_refused():
    with pytest.raises(RunFailed, match="overflow"):
        run_at_sites(lambda site: site.mix(Release("large", "weights"), 1e12), 2, masking=True)
