"""Doing things at the same time."""

import concurrent.futures
import threading
from typing import Callable, Iterable, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def together(function: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
    """Call a function once for each argument, in threads that start at the same moment."""
    items = list(arguments)
    barrier = threading.Barrier(len(items))

    def call(item: T) -> R:
        barrier.wait()
        return function(item)

    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def in_background(function: Callable[..., R], *arguments: object) -> concurrent.futures.Future[R]:
    pool = concurrent.futures.ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future
