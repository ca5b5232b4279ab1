"""Work that runs beside its caller: in a task of the event loop, or else in a thread."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from ..ambient import current
from ..coroutines import resolved, run_now, spawn

T = TypeVar("T")


class Bell:
    """Wakes whoever is waiting for one of several things to happen."""

    def __init__(self, is_async: bool) -> None:
        self.is_async = is_async
        self.event = asyncio.Event() if is_async else threading.Event()

    def ring(self) -> None:
        self.event.set()

    async def wait(self, seconds: float | None = None) -> bool:
        """Return whether it has rung since the last wait."""
        if isinstance(self.event, threading.Event):
            self.event.wait(seconds)
        else:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.event.wait(), seconds)
        if has_rung := self.event.is_set():
            self.event.clear()
        return has_rung


class Lock:
    """A lock for tasks, or else for threads."""

    def __init__(self, is_async: bool) -> None:
        self.lock = asyncio.Lock() if is_async else threading.Lock()

    async def __aenter__(self) -> None:
        await resolved(self.lock.acquire())

    async def __aexit__(self, *_: object) -> None:
        self.lock.release()


class Task(Generic[T]):
    """It starts at once, with the bare pool, and rings the bell when it is done."""

    def __init__(self, work: Coroutine[Any, Any, T], bell: Bell,
                 end_thread: Callable[[], None] = lambda: None) -> None:
        context = contextvars.copy_context()
        context.run(current.set, None)
        self.future: asyncio.Future[T] | concurrent.futures.Future[T]
        if bell.is_async:
            self.future = context.run(spawn, work)
        else:
            def run() -> T:
                try:
                    return run_now(work)
                finally:
                    end_thread()

            self.future = future = concurrent.futures.Future[T]()
            future.set_running_or_notify_cancel()
            threading.Thread(target=settle, args=(future, lambda: context.run(run)),
                             name="pg-idempotency job").start()
        self.future.add_done_callback(lambda _: bell.ring())

    def is_done(self) -> bool:
        return self.future.done()

    def abort(self) -> None:
        """A thread cannot be interrupted, and goes on."""
        self.future.cancel()

    async def result(self) -> T:
        if isinstance(self.future, asyncio.Future):
            return await asyncio.shield(self.future)
        return self.future.result()


def settle(future: concurrent.futures.Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
