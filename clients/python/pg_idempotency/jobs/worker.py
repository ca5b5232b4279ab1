"""The finisher, run again and again until it is stopped."""

import contextlib
import signal
from collections.abc import Mapping

from typing_extensions import Self

from ..coroutines import run_now
from ..errors import logger
from ..options import Duration, seconds
from .finisher import Finished, Open, finish_apart, list_due
from .job import Job
from .tasks import Bell, Task


class Worker:
    """It works for the length of a "with" block, or of "async with" on an asynchronous engine.

    The block's end waits for the jobs that are running, each for no longer than its timeout.
    """

    def __init__(self, jobs: Mapping[str, Job], open: Open, concurrency: int,
                 interval: Duration) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be 1 or more")
        self.jobs, self.open, self.concurrency = jobs, open, concurrency
        self.interval = seconds("interval", interval)
        self.running: dict[tuple[str, str], Task[Finished | None]] = {}
        self.unknown: set[str] = set()

    def run(self) -> None:
        """Work until the process gets SIGTERM or SIGINT.  Call it in the main thread."""
        self.prepare(is_async=False)
        with contextlib.ExitStack() as stack:
            for number in (signal.SIGTERM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: self.stop()))
            run_now(Task(self.work(), Bell(False)).result())

    def __enter__(self) -> Self:
        return self.start(is_async=False)

    def __exit__(self, *_: object) -> None:
        self.stop()
        run_now(self.task.result())

    async def __aenter__(self) -> Self:
        return self.start(is_async=True)

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self.task.result()

    def prepare(self, is_async: bool) -> None:
        self.bell, self.stop_bell, self.is_stopping = Bell(is_async), Bell(is_async), False

    def start(self, is_async: bool) -> Self:
        self.prepare(is_async)
        self.task = Task(self.work(), Bell(is_async))
        return self

    def stop(self) -> None:
        self.is_stopping = True
        self.bell.ring()
        self.stop_bell.ring()

    async def work(self) -> None:
        while not self.is_stopping:
            try:
                await self.start_due_jobs()
            except Exception:
                logger.exception("could not look for jobs")
            await self.stop_bell.wait(self.interval)
        while self.count_running():
            await self.bell.wait()

    async def start_due_jobs(self) -> None:
        for due in await list_due(self.open):
            name, id = due["name"], (due["scope"], due["key"])
            if name not in self.jobs:
                if name not in self.unknown:
                    logger.warning("a job named %r is waiting, and this worker has none", name)
                    self.unknown.add(name)
                continue
            while self.count_running() >= self.concurrency and not self.is_stopping:
                await self.bell.wait()
            if not self.is_stopping and id not in self.running:
                self.running[id] = Task(finish_apart(self.jobs[name], self.open, *id), self.bell)

    def count_running(self) -> int:
        self.running = {id: task for id, task in self.running.items() if not task.is_done()}
        return len(self.running)
