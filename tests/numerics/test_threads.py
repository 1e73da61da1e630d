"""A site's threads: one for small work, and all that the user allows for large products."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from hedgerow.engines.embedded import run_at_sites
from hedgerow.numerics.threads import matmul


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


class Watched(np.ndarray):
    """Its product is the number of threads that it would have run on."""

    def __matmul__(self, other):
        return threads()


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_site_shares_out_only_large_products_and_gives_the_threads_back(allowed):
    small, large = (np.ones((size, size)).view(Watched) for size in (200, 1100))
    with threadpool_limits(allowed, "blas"):
        seen = run_at_sites(lambda site: [threads(), matmul(small, small), matmul(large, large), threads()], 2)
        assert threads() == {allowed}
    assert seen == [[{1}, {1}, {allowed}, {1}]] * 2
