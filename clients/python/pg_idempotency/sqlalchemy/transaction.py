"""A request's transaction on an engine of SQLAlchemy."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.orm import Session

from .. import queries
from ..ambient import REPEATED, To, current
from ..coroutines import resolved
from ..drivers import Driver, Row
from ..errors import Unavailable, UsageError
from ..options import Route
from ..queries import Statement
from ..transaction import Transaction, send
from .engines import Junction
from .members import Member
from .savepoints import Savepoints
from .sessions import call, driver_of, session_of


class EngineTransaction(Transaction):
    """The wrapper commits the sessions that it is given, and the first is the handle.

    If one of them has a connection already, as after authentication, that is the one we use.
    """

    pool: Junction

    def __init__(self, route: Route, test_mode: bool, engine: Any, given: Iterable[object]) -> None:
        super().__init__(route, test_mode)
        found = {session: value for value in given if (session := session_of(value))}
        if engine is None and not found:
            raise UsageError("the dependency for the session gave no session of SQLAlchemy")
        binds = [session.get_bind() for session in found if session.bind or engine is None]
        self.bind: Any = getattr(engine, "sync_engine", engine) if not binds or (
            engine is not None and not test_mode) else binds[0]
        self.pool = Junction.of(self.bind.engine)
        self.is_async = self.bind.dialect.is_async
        self.test_mode = self.is_nested = isinstance(self.bind, sqlalchemy.Connection)
        self.given = [value for session, value in found.items() if self.is_ours(session)]
        self.handle = self.given[0] if self.given else engine
        self.sessions: list[Session] = []
        self.others: set[Session] = set()  # Those that the application has begun by itself.
        # Were a member collected as garbage, its rollback could interrupt another's statement.
        self.members: list[object] = []
        if not test_mode and any(isinstance(bind, sqlalchemy.Connection) for bind in binds):
            raise UsageError("the session is bound to a connection, whose transaction is not ours "
                             "to commit: bind it to an engine, or in a test set test_mode")

    def is_ours(self, session: Session) -> bool:
        return session.bind is None or session.bind.engine.pool is self.bind.engine.pool

    def begun(self) -> list[Session]:
        """Those of the given sessions that are in a transaction."""
        return [session for value in self.given
                if (session := session_of(value)) and session.in_transaction()]

    async def acquire(self, alone: bool) -> Driver:
        with unavailable_on_error():
            return await call(self.is_async, self.connect, alone)

    def connect(self, alone: bool) -> Driver:
        # A scoped session is another session in each thread.
        self.sessions = [] if alone else [
            session for value in self.given if (session := session_of(value))]
        begun = self.begun()
        if self.is_nested or self.route.isolation and not alone:
            while begun:  # Their transactions cannot become ours.
                commit_keeping_objects(begun.pop())
        self.is_inherited = bool(begun) and not alone
        self.inherited = [session.get_nested_transaction() for session in begun]

        self.cleanup = contextlib.ExitStack()
        if self.is_nested:
            self.connection = self.bind
            if not self.connection.in_transaction():
                self.connection.begin()
        elif begun and alone:  # The session may hold the pool's last connection.
            with self.leading(To.SPARE):
                self.connection = self.cleanup.enter_context(self.bind.connect())
        elif begun:
            self.connection = begun[0].connection(bind_arguments=(
                None if begun[0].bind or not begun[0].binds else {"bind": self.bind}))
            # The session would give the connection back as soon as the handler commits.
            self.cleanup.callback(self.connection.close)
            self.cleanup.callback(delattr, self.connection, "close")
            setattr(self.connection, "close", lambda: None)
        elif (not self.is_async and isinstance(pool := self.bind.pool, sqlalchemy.QueuePool)
              and pool.timeout() > self.route.timeout):
            self.connection = self.cleanup.enter_context(
                self.in_time(self.bind.connect, sqlalchemy.Connection.close))
        else:
            self.connection = self.cleanup.enter_context(self.bind.connect())

        driver, self.pooled = driver_of(self.connection), self.connection.connection
        self.real = self.pooled.dbapi_connection
        if isinstance(self.real, Member):
            self.cleanup.close()
            raise UsageError("one wrapped handler cannot call another")
        self.savepoints = Savepoints(self, self.pool.writers)
        if self.is_nested or self.is_inherited:
            self.pooled.dbapi_connection = self.new_member()
        return driver

    def new_member(self) -> Member:
        return Member(self.real, self.savepoints)

    def opening(self) -> Sequence[Statement]:
        # A driver that cannot pipeline would spend a round trip on this, in a replay too.
        return [self.savepoints.opening()] if self.bind.dialect.driver == "psycopg" else []

    async def call_prepare(self, prepare: Callable[[Any, str], object], scope: str) -> None:
        # What it sets is committed, so that no session's rollback can undo it.
        if self.is_async:
            from sqlalchemy.ext.asyncio import AsyncEngine
            async with AsyncEngine(self.bind.engine).begin() as connection:
                await resolved(prepare(connection, scope))
        else:
            with self.bind.engine.begin() as sync_connection:
                await resolved(prepare(sync_connection, scope))

    async def flush_sessions(self) -> None:
        """Give new rows their ids."""
        for session in self.sessions:
            if has_changes(session):
                await call(self.is_async, session.flush)

    async def end_reads(self) -> None:
        for session in self.begun():
            if has_changes(session):
                raise UsageError(REPEATED)
            await call(self.is_async, session.commit)

    async def discard(self) -> None:
        with self.leading(To.POOL):
            for session in self.begun():
                with contextlib.suppress(sqlalchemy.exc.DBAPIError):  # Its connection is lost.
                    await call(self.is_async, session.rollback)

    async def flush(self) -> None:
        if not self.savepoints.has_ended:
            await call(self.is_async, self.commit_sessions)

    def commit_sessions(self) -> None:
        for session in self.sessions:
            if session.get_nested_transaction() not in (None, *self.inherited):
                raise UsageError("the handler answered inside a nested transaction that it had not "
                                 "committed")
            if session.in_transaction():
                session.commit()
        if self.is_nested:  # A test's session commits a savepoint of its own, and not its member.
            self.pooled.commit()
        if any(has_changes(session) for session in self.others if self.is_ours(session)):
            raise UsageError("the handler answered while a session had changes that it had not "
                             "committed, and the wrapper was not given that session")
        self.savepoints.end(committing=True)
        self.sessions = []  # What they do from here on is no part of this transaction.

    async def silence(self) -> None:
        if not self.savepoints.has_ended and not self.timed_out:
            await call(self.is_async, self.end_members)

    def end_members(self) -> None:
        # A test's session has a savepoint of its own, which would go with ours.
        for session in self.sessions if self.is_nested else ():
            with contextlib.suppress(UsageError):
                session.rollback()
        self.savepoints.end(committing=False)

    async def release(self, committed: bool, broken: bool) -> None:
        self.savepoints.has_ended = True
        self.others.clear()
        self.members.clear()
        await call(self.is_async, self.disconnect, committed, broken)

    def disconnect(self, committed: bool, broken: bool) -> None:
        with self.cleanup:
            try:
                for session in () if committed else self.sessions:
                    session.rollback()
            finally:
                if self.pooled.is_valid:
                    self.pooled.dbapi_connection = self.real
                    if broken:
                        self.connection.invalidate()

    async def aside(self, statement: Statement, spare: bool = True) -> list[Row]:
        if self.test_mode:
            return await send(driver_of(self.bind), statement)
        with self.leading(To.SPARE if spare else To.POOL), unavailable_on_error():
            connection = await call(self.is_async, self.bind.connect)
        try:
            return await send(driver_of(connection), queries.BEGIN, statement, queries.COMMIT)
        except BaseException:
            await call(self.is_async, connection.invalidate)
            raise
        finally:
            await call(self.is_async, connection.close)


@contextlib.contextmanager
def unavailable_on_error() -> Iterator[None]:
    """asyncpg's errors from connecting reach us as they are."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (sqlalchemy.exc.OperationalError, sqlalchemy.exc.InterfaceError,
                              sqlalchemy.exc.TimeoutError, OSError)) or (
                type(error).__module__.startswith("asyncpg")):
            raise Unavailable("no connection could be had") from error
        raise


def has_changes(session: Session) -> bool:
    return bool(session.new or session.deleted
                or any(session.is_modified(row) for row in session.dirty))


def commit_keeping_objects(session: Session) -> None:
    """An asynchronous session cannot load what a commit has expired."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expires


@event.listens_for(Session, "after_transaction_create")
def note_session(session: Session, _: object) -> None:
    lead = current.get()
    if lead and lead.to is To.TRANSACTION and isinstance(lead.transaction, EngineTransaction):
        lead.transaction.others.add(session)


@event.listens_for(Session, "after_begin")
def refuse_outside(session: Session, *_: object) -> None:
    lead = current.get()
    if lead and lead.to is To.SPARE and session in getattr(lead.transaction, "sessions", ()):
        raise UsageError("this session belongs to the request's transaction: open a new one inside "
                         "outside()")
