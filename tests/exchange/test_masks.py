"""Fixed point and masks, against plain sums."""

import math

import numpy as np
import pytest
from scipy import stats

from hedgerow.engines.embedded import run_at_sites
from hedgerow.errors import RunFailed
from hedgerow.exchange import masks
from hedgerow.exchange.fixed_point import LIMB_BITS, Vector, read_total
from hedgerow.exchange.releases import Release

pytestmark = pytest.mark.privacy


def masked_terms(terms, bound=None, serial=1, secrets=None):
    secrets = secrets or [masks.new_secret() for _ in terms]
    keys, sent = dict(enumerate(map(masks.public_key, secrets))), []
    for site, term in enumerate(terms):
        layout = (vector := Vector(masked_sites=len(terms))).add("test", term, bound)
        masks.add_masks(words := vector.values(), vector.wide, secrets[site], site, keys, serial)
        sent.append(words)
    return sent, layout


@pytest.mark.parametrize("sites", [2, 3, 30])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e12])
@pytest.mark.parametrize("bounded", [False, True])
def test_masks_cancel_in_the_total(sites, scale, bounded):
    values = np.random.default_rng(0).uniform(-scale, scale, (sites, 50))
    sent, layout = masked_terms([(row, -site) for site, row in enumerate(values)], scale if bounded else None)
    floats, whole = read_total(sum(sent), layout)
    assert whole == -sum(range(sites))
    np.testing.assert_allclose(floats, [math.fsum(column) for column in values.T], atol=max(1e-14 * scale, 1e-15))


@pytest.mark.parametrize(("bound", "bits"), [(1.0, 64), (None, LIMB_BITS)])
def test_a_masked_term_is_uniform_noise(bound, bits):
    secrets = [bytes([site + 1] * 32) for site in range(3)]
    for words in masked_terms([np.zeros(20_000)] * 3, bound, secrets=secrets)[0]:
        assert stats.kstest(words / 2.0**bits, "uniform").pvalue > 1e-3


def test_no_word_of_a_mask_recurs_in_another_round():
    secrets = [masks.new_secret() for _ in range(2)]
    words = [masked_terms([np.zeros(40_000, int)] * 2, serial=serial, secrets=secrets)[0][0] for serial in (1, 2)]
    assert len(np.unique(words)) == 80_000


@pytest.mark.parametrize(("value", "bound"), [(2.5, 2.0), (-1e17, None), (2**62, None)])
def test_an_overflow_is_refused_at_the_site(value, bound):
    with pytest.raises(RunFailed, match=r"'site-2'.*overflow"):
        run_at_sites(
            lambda site: site.sum(Release("big", "moments", bound=bound), value * (site.index == 1)), 3, masking=True
        )
