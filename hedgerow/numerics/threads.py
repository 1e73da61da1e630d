"""How many threads a site's linear algebra uses.

A run makes thousands of small BLAS calls, each of which waits for all its threads. With one core busy elsewhere, that
wait is many times the work. So a site computes on one thread, and shares out only its largest products.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

from hedgerow.storage.records import AnyArray

LARGE_PRODUCT = 2**28  # multiplications, about 10 ms on one core
_spare_threads: ContextVar[int] = ContextVar("spare_threads", default=0)


@cache
def _blas() -> Any:
    import_module("scipy.linalg")  # it brings a BLAS of its own, which is found only once loaded
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread, but for `matmul`."""
    allowed = min((library["num_threads"] for library in _blas().info()), default=1)
    token = _spare_threads.set(allowed - 1)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _spare_threads.reset(token)


def matmul(left: AnyArray, right: AnyArray) -> AnyArray:
    """`left @ right`. A large one gets back the threads that `one_thread` took."""
    spare = _spare_threads.get()
    if not spare or left.size * right.shape[-1] < LARGE_PRODUCT:
        return left @ right
    with _blas().limit(limits=1 + spare):
        return left @ right
