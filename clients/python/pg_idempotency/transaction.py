"""The transactions of one request or one attempt, on a connection of the application's pool.

A transaction begins with its first statement, and another can begin after it has ended.  The
connection is held only in between.  BEGIN and COMMIT travel with our own statements.
"""

import asyncio
import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from . import queries
from .ambient import Lead, To, current
from .coroutines import resolved, run_now, spawn
from .drivers import Driver, Row
from .errors import LeaseLost, TimedOut, Unavailable, UsageError, logger, sqlstate_of
from .options import ISOLATION_LEVELS, Route
from .queries import BEGIN, COMMIT, ROLLBACK, Statement
from .timers import timers

T = TypeVar("T")

ENDED = "the handler ended the transaction, which it must leave open"
SWALLOWED = "nothing was committed: the handler caught an SQL error and went on"


class Transaction(ABC):
    """A subclass says how its framework gives a connection, and learns of a commit."""

    handle: Any = None  # What the application writes through.
    pool: Hashable  # The same for all transactions on one database.
    is_async = False

    def __init__(self, route: Route, test_mode: bool) -> None:
        self.route, self.test_mode = route, test_mode
        self.driver: Driver | None = None  # This is set while a transaction is open.
        self.is_nested = False  # It is a savepoint in a transaction that is not ours to commit.
        self.is_inherited = False  # It holds what the application did before the wrapper.
        self.queried = False  # The application has made a query in it.
        self.tried_to_commit = False  # The application has asked for COMMIT in SQL.
        self.committed = False  # The last one was committed.
        self.leads: list[Lead] = []
        self.callbacks: list[Callable[[], object]] = []
        # If this is set, it commits the transaction, as a query on another connection must see it.
        self.publish: Callable[[], Coroutine[Any, Any, None]] | None = None
        self.timed_out = False
        self.on_timeout: list[Callable[[], object]] = []
        self.aborting: asyncio.Future[None] | None = None
        self.holding = threading.Lock()  # Keeps a timer from cutting a connection that is not ours.

    @abstractmethod
    async def acquire(self, alone: bool) -> Driver:
        """Get a connection or raise Unavailable, and set is_nested and is_inherited.

        "alone" says that the transaction will hold nothing but our own statements.
        """

    @abstractmethod
    async def flush(self) -> None:
        """Write what the framework has pending, and raise if the work must not be committed."""

    @abstractmethod
    async def release(self, committed: bool, broken: bool) -> None:
        """Tell the framework that the transaction has ended, and give the connection back."""

    @abstractmethod
    async def call_prepare(self, prepare: Callable[[Any, str], object], scope: str) -> None:
        """Call the option "prepare" with what it can run SQL on."""

    @abstractmethod
    async def aside(self, statement: Statement, spare: bool = True) -> list[Row]:
        """Commit one statement on another connection, from any thread and at any time.

        A spare connection can be had even when the pool is full.
        """

    async def flush_sessions(self) -> None:
        """Write what the framework has pending, and let the application go on."""

    async def end_reads(self) -> None:
        """Before a job's call, have the framework give back the connection that it has read on."""

    async def discard(self) -> None:
        """After a job's failure, drop what the framework has pending outside our transactions."""

    def end_thread(self) -> None:
        """Close what the framework has opened for a thread of ours."""

    async def silence(self) -> None:
        """Wait for the application's running query, and refuse any more in this transaction."""

    def opening(self) -> Sequence[Statement]:
        """What to send after the first statement, if the application's code will follow."""
        return ()

    def wants_rollback(self) -> bool:
        """Whether the handler has asked its framework to roll back, whatever it answers."""
        return False

    def after_commit(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)

    @property
    def is_open(self) -> bool:
        return self.driver is not None

    async def run(self, statement: Statement) -> list[Row]:
        """Send a statement, and leave the transaction open for the application's code."""
        if self.is_open:
            return await self.send(statement)
        begin = await self.begin(alone=False)
        return await self.send(*begin, statement, *self.opening())

    async def prepare(self, scope: str) -> None:
        """Call this after run() and before the application's code."""
        if self.route.prepare:
            with self.leading(To.TRANSACTION):
                await self.call_prepare(self.route.prepare, scope)
            self.queried = False

    async def seal(self) -> None:
        """End the application's part in the open transaction, or raise if it must not commit."""
        self.check_open()
        with self.leading(To.TRANSACTION):
            await self.flush()
        self.check_open()
        await self.silence()

    async def commit(self, *statements: Statement) -> list[Row]:
        """Send statements and commit.  If no transaction is open, they are one of their own."""
        try:
            if self.driver:
                await self.seal()
            else:
                statements = (*await self.begin(alone=True), *statements)
            assert self.driver
            ending = [queries.SETTLE] * self.test_mode + [queries.release(0)]
            with (driver := self.driver).watching_standby():
                rows = await self.send(*statements, *(ending if self.is_nested else [COMMIT]))
            if driver.standby_wait_cancelled:
                raise Unavailable("the commit's wait for a synchronous standby was cancelled")
        except BaseException:
            await self.rollback()
            raise
        await self.end(committed=True)
        return rows

    async def rollback(self) -> None:
        """Roll back if a transaction is open.  A connection that fails at this is thrown away."""
        if not (driver := self.driver):
            return
        broken = True
        try:
            await self.silence()
            if not self.timed_out and driver.state != "lost":
                await driver.send(*((queries.rollback_to(0), queries.release(0))
                                    if self.is_nested else (ROLLBACK,)))
                broken = False
        except Exception:
            logger.debug("could not roll back", exc_info=True)
        finally:
            await self.end(committed=False, broken=broken)

    async def begin(self, alone: bool) -> list[Statement]:
        """Get a connection, and return what must precede the first statement."""
        self.check_time()
        self.committed = self.queried = self.tried_to_commit = False
        with self.leading(To.POOL):
            self.driver = driver = await self.acquire(alone)
        if self.timed_out:  # Whoever would roll back may have answered and gone.
            await self.rollback()
            self.check_time()
        statements = [BEGIN] * (driver.state == "idle")
        if self.route.isolation and not alone and not self.test_mode:
            statements.append(queries.set_isolation(self.route.isolation))
        return statements + [queries.savepoint(0)] * self.is_nested

    async def send(self, *statements: Statement) -> list[Row]:
        assert self.driver
        self.check_time()
        return await send(self.driver, *statements)

    async def end(self, committed: bool, broken: bool = False) -> None:
        with self.holding:
            self.driver, self.publish, self.committed = None, None, committed
        for lead in self.leads:
            lead.to = lead.after_commit if committed else lead.after_rollback
        self.leads.clear()
        callbacks, self.callbacks = self.callbacks, []

        with self.leading(To.POOL):
            try:
                if self.aborting:
                    await self.aborting
            finally:
                with logging_errors():
                    await self.release(committed, broken or self.timed_out)
            for callback in callbacks if committed else ():
                with logging_errors():
                    await resolved(callback())

    def check_open(self) -> None:
        """Raise unless the transaction can still be committed."""
        self.check_time()
        match self.driver.state if self.driver and not self.tried_to_commit else "idle":
            case "idle":
                raise UsageError(ENDED)
            case "failed":
                raise UsageError(SWALLOWED)
            case "lost":
                raise Unavailable("the connection was lost")

    def refuse_commit(self) -> None:
        """Under a lease the server would let it pass, and the rows would commit without the key."""
        self.tried_to_commit = True
        raise UsageError(ENDED)

    async def require_isolation(self, level: str) -> None:
        """The application asks for a level, which a transaction that has begun cannot change."""
        if level in ISOLATION_LEVELS[1:] and not self.test_mode:
            (row,) = await self.send(queries.ISOLATION)
            if row["level"] not in ISOLATION_LEVELS[ISOLATION_LEVELS.index(level):]:
                raise UsageError(f"the request's transaction is {row['level']}, and its code asks "
                                 f"for more: give the route the option isolation={level!r}")

    @contextlib.contextmanager
    def leading(self, to: To) -> Iterator[Lead]:
        """Say where the engine leads, for the block and for the tasks that it starts."""
        lead = Lead(self, to)
        if to is To.TRANSACTION:
            self.join(lead)
        token = current.set(lead)
        try:
            yield lead
        finally:
            current.reset(token)

    def join(self, lead: Lead) -> None:
        """Point a lead at the open transaction, until that ends."""
        lead.to = To.TRANSACTION
        self.leads.append(lead)

    def check_time(self) -> None:
        if self.timed_out:
            raise TimedOut(f"the request has taken longer than {self.route.timeout:g} s")

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Call time_out() if the block outlasts the route's timeout, and cancel its task."""
        if not self.is_async:
            with timers.after(self.route.timeout, self.time_out):
                yield
            return

        def cancel(task: asyncio.Task[Any] | None = asyncio.current_task()) -> None:
            self.time_out()
            if task:
                task.cancel()

        timer = asyncio.get_running_loop().call_later(self.route.timeout, cancel)
        try:
            yield
        finally:
            timer.cancel()

    def in_time(self, connect: Callable[[], T], discard: Callable[[T], object]) -> T:
        """Wait for a pool that would wait past our timeout, and that nothing can interrupt."""
        connecting, done = ThreadPoolExecutor(1), threading.Event()
        self.on_timeout.append(done.set)
        future = connecting.submit(connect)
        connecting.shutdown(wait=False)
        future.add_done_callback(lambda _: done.set())
        if not self.timed_out:
            done.wait()
        if self.timed_out:
            future.add_done_callback(lambda _: future.exception() or discard(future.result()))
            self.check_time()
        return future.result()

    def time_out(self) -> None:
        """Cancel the running query, end the transaction, and refuse to begin another."""
        with self.holding:
            if self.timed_out:
                return
            self.timed_out = True
            if self.driver and self.is_async:
                self.aborting = spawn(abort(self.driver))
            elif self.driver:
                run_now(abort(self.driver))
        for callback in self.on_timeout:
            callback()


async def send(driver: Driver, *statements: Statement) -> list[Row]:
    """Send our own statements, and raise our own errors for what the package acts on."""
    try:
        return await driver.send(*statements)
    except Exception as error:
        code = sqlstate_of(error) or ""
        if driver.state == "lost" or code.startswith(("08", "57P")):
            raise Unavailable("the connection was lost") from error
        if code == "ID004":
            raise LeaseLost(str(error)) from error
        if code == "25P02":
            raise UsageError(SWALLOWED) from error
        raise


async def abort(driver: Driver) -> None:
    try:
        await driver.abort()
    except Exception:
        logger.debug("could not cancel a query", exc_info=True)


@contextlib.contextmanager
def logging_errors() -> Iterator[None]:
    """The transaction has ended, and nothing may keep the client from being told how."""
    try:
        yield
    except Exception:
        logger.exception("a callback failed after the transaction had ended")
