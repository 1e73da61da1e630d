"""How many threads a site's linear algebra uses.

A run makes thousands of small BLAS calls, each of which waits for all its threads. With one core busy elsewhere, that
wait is many times the work. So a site computes on one thread, and shares out only its largest products.
Sites in one process can use the other cores instead: they take turns, and step aside for their own arithmetic.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from hedgerow.storage.records import AnyArray

LARGE_PRODUCT = 2**28  # multiplications, about 10 ms on one core
_spare_threads: ContextVar[int] = ContextVar("spare_threads", default=0)
_turn: ContextVar["Lock | None"] = ContextVar("turn", default=None)


@cache
def _blas() -> Any:
    import_module("scipy.linalg")  # it brings a BLAS of its own, which is found only once loaded
    return ThreadpoolController().select(user_api="blas")


def allowed_threads() -> int:
    """As many as BLAS may use: the cores, unless `OMP_NUM_THREADS` or an enclosing limit says fewer."""
    return int(min((library["num_threads"] for library in _blas().info()), default=1))


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread, but for `matmul`."""
    token = _spare_threads.set(allowed_threads() - 1)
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


@contextmanager
def in_turn(turn: Lock) -> Iterator[None]:
    """Run while no other thread with this lock does, but for the parts that are marked `aside`."""
    with turn:
        token = _turn.set(turn)
        try:
            yield
        finally:
            _turn.reset(token)


@contextmanager
def aside() -> Iterator[None]:
    """Let other sites run during work that changes nothing that they share."""
    if (turn := _turn.get()) is None:
        yield
        return
    token = _turn.set(None)
    turn.release()
    try:
        yield
    finally:
        turn.acquire()
        _turn.reset(token)
