"""Our transaction as one of Django's atomic blocks, so that the ORM and on_commit() know of it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import django.db
from django.conf import settings
from django.db import connections, transaction

from .. import purging, queries
from ..ambient import Lead, To, current
from ..coroutines import run_now
from ..drivers import Driver, Row, driver_for
from ..errors import Unavailable, UsageError
from ..options import Route
from ..queries import Statement
from ..statements import effects_of
from ..transaction import ENDED, Transaction, send


class DjangoTransaction(Transaction):
    """Inside another block, as with ATOMIC_REQUESTS, it is a savepoint, unless it must be durable.

    Django commits that block before it sends the response.
    """

    def __init__(self, route: Route, using: str, durable: bool = False) -> None:
        self.db = self.handle = connections[using]
        super().__init__(route, getattr(settings, "IDEMPOTENCY_TEST_MODE", False)
                         and self.db.in_atomic_block)
        self.pool = self.using = using
        self.durable = durable

    async def acquire(self, alone: bool) -> Driver:
        db = self.db
        with self.limiting_pool_wait():
            driver = connected(db)
        self.is_nested = self.is_inherited = not db.get_autocommit()
        if self.durable and self.is_nested and not self.test_mode:
            raise UsageError(
                "a lease must be committed before its steps, so it cannot start in a transaction. "
                "With ATOMIC_REQUESTS, wrap the URL's view in transaction.non_atomic_requests(); "
                "in a TestCase, set IDEMPOTENCY_TEST_MODE")
        db.validate_no_broken_transaction()
        # Django lets a durable block into a TestCase's transaction, but into no other.  Our own
        # savepoint travels with other statements, where Django's would take round trips.
        self.block = transaction.atomic(self.using, savepoint=False, durable=self.durable)
        self.block.__enter__()
        self.depth, self.earlier_callbacks = len(db.savepoint_ids), len(db.run_on_commit)
        if self.is_nested and not self.test_mode:
            self.watch_outer_commit(driver)
        return driver

    @contextlib.contextmanager
    def limiting_pool_wait(self) -> Iterator[None]:
        db, connect = self.db, self.db.get_new_connection
        pool = None if db.connection else getattr(db, "pool", None)
        if pool is None or pool.timeout <= self.route.timeout:
            yield
            return
        db.get_new_connection = lambda options: self.in_time(lambda: connect(options), pool.putconn)
        try:
            yield
        finally:
            del db.get_new_connection

    def watch_outer_commit(self, driver: Driver) -> None:
        """The commit is Django's, so the most that we can do is to fail the request after it."""
        watching = contextlib.ExitStack()
        watching.enter_context(driver.watching_standby())

        def check() -> None:
            watching.close()
            if driver.standby_wait_cancelled:
                raise Unavailable("the commit's wait for a synchronous standby was cancelled")

        if self.db.in_atomic_block:
            self.db.on_commit(check)

    async def call_prepare(self, prepare: Callable[[Any, str], object], scope: str) -> None:
        prepare(self.db, scope)

    def wants_rollback(self) -> bool:
        self.check_open()
        return bool(self.db.needs_rollback)

    def after_commit(self, callback: Callable[[], object]) -> None:
        self.db.on_commit(lambda: callback(), robust=True)

    async def flush(self) -> None:
        if self.db.needs_rollback:
            raise UsageError("the transaction is marked for rollback, and cannot be committed")
        if len(self.db.savepoint_ids) != self.depth:
            raise UsageError("a step cannot run inside an atomic block")

    async def release(self, committed: bool, broken: bool) -> None:
        db = self.db
        if broken:
            db.close()
        elif self.is_nested and not committed:
            del db.run_on_commit[self.earlier_callbacks:]
            db.set_rollback(False)
        elif not committed:
            db.set_rollback(True)
        self.block.__exit__(None, None, None)
        # A gateway may be slow, and meanwhile another request can use the connection.
        if self.durable and not self.is_nested and getattr(db, "pool", None):
            db.close()

    def end_thread(self) -> None:
        connections.close_all()

    def purge(self) -> None:
        if purging.is_due(self) and not self.db.in_atomic_block:
            purging.purge_in_a_thread(self)
        elif purging.is_due(self):
            self.db.on_commit(lambda: purging.purge_in_a_thread(self))

    async def aside(self, statement: Statement, spare: bool = True) -> list[Row]:
        if self.test_mode:
            return await send(driver_for(self.db.connection), statement)
        with contextlib.closing(self.another(spare)) as db:
            return await send(connected(db), queries.BEGIN, statement, queries.COMMIT)

    def another(self, spare: bool) -> Any:
        """A new connection of Django's.  A spare one is not from the pool."""
        db = self.db.copy()
        if spare:
            db.settings_dict["OPTIONS"].pop("pool", None)
        return db

    @contextlib.contextmanager
    def leading(self, to: To) -> Iterator[Lead]:
        if to is To.SPARE and self.publish and len(self.db.savepoint_ids) == self.depth:
            run_now(self.publish())
        with super().leading(to) as lead, contextlib.ExitStack() as stack:
            if to is To.SPARE and not self.test_mode:
                stack.enter_context(self.using_a_spare())
            elif to is not To.POOL and self.guard not in self.db.execute_wrappers:
                stack.enter_context(self.db.execute_wrapper(self.guard))
            yield lead

    def guard(self, execute: Callable[..., object], sql: object, *arguments: object) -> object:
        """This runs around each of the application's statements."""
        if lead := current.get():
            lead.check(sql)
            if lead.to is To.SPARE and not self.test_mode:
                raise UsageError("this cursor belongs to the request's transaction: open a new one "
                                 "inside outside()")
        if self.driver:
            if self.driver.state == "idle":
                raise UsageError(ENDED)
            if (effects := effects_of(sql)).commits:
                self.refuse_commit()
            if effects.isolation:
                run_now(self.require_isolation(effects.isolation))
            self.queried = True
        return execute(sql, *arguments)

    @contextlib.contextmanager
    def using_a_spare(self) -> Iterator[None]:
        def limit_lock_waits(execute: Callable[..., object], *arguments: object) -> object:
            if (driver := driver_for(spare.connection)).state != "idle":
                return execute(*arguments)
            with contextlib.nullcontext() if spare.in_atomic_block else transaction.atomic(
                    self.using):
                run_now(driver.send(queries.BEGIN, queries.LIMIT_LOCK_WAITS))
                return execute(*arguments)

        usual, spare = connections[self.using], self.another(spare=True)
        connections[self.using] = spare
        try:
            with contextlib.closing(spare), spare.execute_wrapper(limit_lock_waits):
                yield
        finally:
            connections[self.using] = usual


def connected(db: Any) -> Driver:
    if db.vendor != "postgresql":
        raise UsageError(f"the database {db.alias!r} must be PostgreSQL")
    try:
        db.cursor().close()  # Django connects, and a backend for tenants sets its search path.
    except (django.db.OperationalError, django.db.InterfaceError) as error:
        raise Unavailable("no connection could be had") from error
    return driver_for(db.connection)
