"""The package's logic is written once, as coroutines.

With a synchronous connection and handler they never suspend, so run_now() takes them to their end
without an event loop.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from .errors import UsageError

T = TypeVar("T")

# An event loop keeps only weak references to its tasks.
running: set[asyncio.Future[Any]] = set()


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    with contextlib.closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            result: T = end.value
            return result
    raise UsageError("an asynchronous connection or function was used in synchronous code")


async def resolved(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def spawn(work: Awaitable[T]) -> asyncio.Future[T]:
    """Start a task that runs to its end, even if nobody waits for it."""
    task = asyncio.ensure_future(work)
    running.add(task)
    task.add_done_callback(running.discard)
    return task
