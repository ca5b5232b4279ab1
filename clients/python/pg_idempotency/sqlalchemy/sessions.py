"""Sessions and connections, whichever kind they are."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only, greenlet_spawn

from ..coroutines import run_now
from ..drivers import Driver, driver_for
from .members import Member

T = TypeVar("T")


async def call(is_async: bool, function: Callable[..., T], *arguments: object) -> T:
    """Call synchronous SQLAlchemy from a coroutine, as its asynchronous classes do."""
    return await greenlet_spawn(function, *arguments) if is_async else function(*arguments)


def wait(is_async: bool, coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from a function that synchronous SQLAlchemy has called."""
    return await_only(coroutine) if is_async else run_now(coroutine)


def session_of(value: Any) -> Session | None:
    """The synchronous session behind a value, if it is any kind of session."""
    # Importing the asynchronous classes would need greenlet.
    if isinstance(value, scoped_session) or type(value).__name__ == "async_scoped_session":
        value = value()
    if hasattr(type(value), "sync_session_class"):
        value = value.sync_session
    return value if isinstance(value, Session) else None


def driver_of(connection: sqlalchemy.Connection) -> Driver:
    proxy: Any = connection.connection.dbapi_connection
    dbapi = proxy.real if isinstance(proxy, Member) else proxy
    if connection.dialect.driver == "asyncpg":
        from ..drivers.asyncpg import Asyncpg
        return Asyncpg(dbapi)
    return driver_for(connection.dialect.get_driver_connection(dbapi))


async def flushed_connection(db: Any) -> tuple[Driver, bool]:
    """As plain.connection_of()."""
    def find(db: Any) -> tuple[Driver, bool]:
        if isinstance(db, Session):
            db.flush()
            db = db.connection()
        elif not db.in_transaction():
            db.begin()  # Or SQLAlchemy would take its commit() to have nothing to do.
        dbapi = db.connection.dbapi_connection
        if isinstance(dbapi, Member):
            dbapi.savepoints.run(dbapi, None, lambda: None)
        return driver_of(db), dbapi.autocommit

    if hasattr(db, "run_sync"):
        found: tuple[Driver, bool] = await db.run_sync(find)
        return found
    return find(session_of(db) or db)
