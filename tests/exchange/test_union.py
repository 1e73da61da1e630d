"""The union of the sites' texts, from a sum of their tables."""

import numpy as np
import pytest

from hedgerow.errors import RunFailed
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.union import chunks_in, union

NAMES = Release("names", "names", exact="names")


class Adding(Site):
    """Adds its term to those of the sites that were asked before it."""

    def _exchange(self, route, release, payload):
        self.memo["total"] = self.memo.get("total", 0) + payload()
        return self.memo["total"]


def united(sets, most_chunks):
    memo = {}
    for place, own in enumerate(sets):
        site = Adding("north", memo=memo, perturbation=Perturbation(bytes([place])))
        found = union(site, NAMES, own.copy, most_chunks)
    return found, memo["total"]


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_the_union_is_every_text_that_any_site_offers(count):
    rng = np.random.default_rng(0)
    texts = [bytes(rng.integers(1, 256, rng.integers(3, 80)).tolist()) for _ in range(count)]
    found, _ = united([texts[::2], [], texts[1::2], texts[::3]], sum(chunks_in(len(text)) for text in texts))
    assert found == sorted(texts)


def test_the_total_does_not_count_the_holders():
    _, total = united([[b"east"]] * 3, 1)
    assert total[:, 0][total[:, 0] > 0].min() > 1000


def test_far_too_many_texts_are_an_error_and_never_a_wrong_answer():
    with pytest.raises(RunFailed, match="could not be named"):
        united([[b"%d" % number for number in range(2000)]], 1)
