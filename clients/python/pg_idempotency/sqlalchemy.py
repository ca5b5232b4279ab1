"""The transaction of an SQLAlchemy session, synchronous or not."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
import sqlalchemy
from sqlalchemy.orm import Session

from .database import COMMIT, SETTLE, Connection, Statement, Transaction, run_now
from .errors import UsageError

T = TypeVar("T")


async def call(db: Any, function: Callable[[Any], T]) -> T:
    """Call a function with a synchronous session or connection, or an asynchronous one's twin."""
    result: T = await db.run_sync(function) if hasattr(db, "run_sync") else function(db)
    return result


def driver_of(db: Session | sqlalchemy.Connection) -> Connection:
    if not isinstance(db, sqlalchemy.Connection):
        db = db.connection()
    elif not db.in_transaction():
        db.begin()  # Or SQLAlchemy would take its commit() to have nothing to do.
    driver = db.connection.driver_connection
    if not isinstance(driver, (psycopg.Connection, psycopg.AsyncConnection)):
        raise UsageError("the engine must use psycopg 3: start its URL with postgresql+psycopg://")
    return driver


async def flushed_connection(db: Any) -> Connection:
    if hasattr(db, "flush"):
        await call(db, lambda session: session.flush())
    return await call(db, driver_of)


class SessionTransaction(Transaction):
    """The session is the application's.  What it has done before the handler commits with that."""

    def __init__(self, session: Any, test_mode: bool) -> None:
        self.handle = session
        self.session: Session = getattr(session, "sync_session", session)
        self.ending = (SETTLE,) if test_mode else (COMMIT,)
        self.last: Sequence[Statement] | None = None
        if not test_mode and isinstance(self.session.bind, sqlalchemy.Connection):
            raise UsageError("the session is bound to a connection, whose transaction is not ours "
                             "to commit: bind it to an engine, or in a test set test_mode")

    def before_commit(self, session: Session) -> None:
        """Send our statements here, so that they follow what the application's listeners write."""
        if session.in_nested_transaction():
            return
        if self.last is None:
            raise UsageError("the wrapper commits, with the response: call flush(), not commit()")
        session.flush()
        sending = self.send_last(driver := driver_of(session), self.last)
        if isinstance(driver, psycopg.AsyncConnection):
            session.connection().connection.run_async(lambda _: sending)
        else:
            run_now(sending)

    async def enter(self) -> None:
        sqlalchemy.event.listen(self.session, "before_commit", self.before_commit)

    async def connection(self) -> Connection:
        # This is never kept: if the handler rolls back, the connection goes to another request.
        return await call(self.handle, driver_of)

    async def leave(self, statements: Sequence[Statement]) -> None:
        self.last = statements
        try:
            await call(self.handle, lambda session: session.commit())
        finally:
            self.last = None
        sqlalchemy.event.remove(self.session, "before_commit", self.before_commit)

    async def abandon(self) -> None:
        sqlalchemy.event.remove(self.session, "before_commit", self.before_commit)
        await call(self.handle, lambda session: session.rollback())
