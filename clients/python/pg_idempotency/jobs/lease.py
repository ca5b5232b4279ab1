"""What a job's code gets."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from ..coroutines import run_now
from .steps import Steps


class Attempted:
    def __init__(self, steps: Steps, attempt: int, input: str) -> None:
        self.scope, self.key = steps.holder.scope, steps.holder.key
        self.attempt = attempt
        self.input: Any = json.loads(input)
        self._steps = steps


class Lease(Attempted):
    """One attempt at a job.  A step gives its result as JSON gives it back: a date as a string."""

    def step(self, name: str, call: Callable[[str], object]) -> Any:
        """Call another service with the step's downstream key, unless its result is saved."""
        return run_now(self._steps.call(name, call))

    def transaction(self, name: str, work: Callable[[Any], object]) -> Any:
        """Run work(db) in a transaction that commits with its result, unless that is saved."""
        return run_now(self._steps.transact(name, work))

    def begin(self) -> Any:
        """Begin the transaction that commits with the response, and return its handle."""
        return run_now(self._steps.begin())


class AsyncLease(Attempted):
    """A Lease for a job that is async def."""

    async def step(self, name: str, call: Callable[[str], Awaitable[object]]) -> Any:
        return await self._steps.call(name, call)

    async def transaction(self, name: str, work: Callable[[Any], Awaitable[object]]) -> Any:
        return await self._steps.transact(name, work)

    async def begin(self) -> Any:
        return await self._steps.begin()
