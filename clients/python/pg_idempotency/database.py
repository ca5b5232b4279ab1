"""Statements and transactions, on either kind of psycopg connection.

The package's logic is written once, as coroutines.  With a synchronous connection and handler
they never suspend, so run_now() takes them to their end without an event loop.
"""

import contextlib
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Coroutine, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

from .errors import LeaseLost, UsageError

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]
Duration: TypeAlias = timedelta | str
Row: TypeAlias = dict[str, Any]

logger = logging.getLogger("pg_idempotency")


class Statement(NamedTuple):
    sql: str
    parameters: Mapping[str, object] | None = None


COMMIT = Statement("COMMIT")
SETTLE = Statement("SELECT idem_settle()")

# Frameworks install JSON loaders of their own, so jsonb is fetched as text.
RESULT = """outcome, key, status, headers::text, body, body_binary, retry_after, token, attempt,
            progress::text"""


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


def is_idle(connection: Connection) -> bool:
    return connection.pgconn.transaction_status == TransactionStatus.IDLE


def begin_statement(connection: Connection) -> Statement:
    level = connection.isolation_level
    return Statement("BEGIN" + (f" ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else "")
                     + (" READ ONLY" if connection.read_only else ""))


@contextlib.asynccontextmanager
async def pipeline(connection: Connection) -> AsyncIterator[None]:
    # psycopg would send a BEGIN of its own and wait for the answer, unless it is in autocommit.
    # The public setter cannot turn that off again inside a transaction, and it must be off for
    # the handler: if that rolls back and then writes, the write must not commit by itself.
    autocommit, connection._autocommit = connection.autocommit, True
    try:
        if isinstance(connection, psycopg.AsyncConnection):
            async with connection.pipeline():
                yield
        else:
            with connection.pipeline():
                yield
    finally:
        connection._autocommit = autocommit


async def send(connection: Connection, *statements: Statement) -> list[Row]:
    """Run statements in one round trip, and return the rows of the first that has any."""
    # The connection's own cursors may write parameters into the SQL's text, as Django's do.
    kind: Any = (psycopg.AsyncCursor if isinstance(connection, psycopg.AsyncConnection)
                 else psycopg.Cursor)
    cursors = [kind(connection, row_factory=dict_row) for _ in statements]
    try:
        async with pipeline(connection) if len(statements) > 1 else contextlib.nullcontext():
            for cursor, (sql, parameters) in zip(cursors, statements):
                await resolved(cursor.execute(sql, parameters,
                                              prepare=None if parameters else False))
    except psycopg.Error as error:
        if error.sqlstate == "ID004":
            raise LeaseLost(str(error)) from error
        raise

    for cursor, statement in zip(cursors, statements):
        if statement is COMMIT and cursor.statusmessage != "COMMIT":
            raise UsageError("nothing was committed: the handler caught an SQL error and went on")
    for cursor in cursors:
        if cursor.rownumber is not None:
            rows: list[Row] = await resolved(cursor.fetchall())
            return rows
    return []


class Transaction(ABC):
    """A framework's transaction, whose BEGIN and COMMIT travel with our statements.

    It begins with the first statement, and can begin again after it has ended.
    """

    handle: Any = None  # What a handler writes through.
    is_open = False
    ending: Sequence[Statement] = (COMMIT,)

    @abstractmethod
    async def enter(self) -> None:
        """Tell the framework that a transaction begins."""

    @abstractmethod
    async def connection(self) -> Connection:
        """The connection that the framework uses now."""

    @abstractmethod
    async def leave(self, statements: Sequence[Statement]) -> None:
        """Call send_last() with the statements, and have the framework finish its commit."""

    @abstractmethod
    async def abandon(self) -> None:
        """Have the framework roll back."""

    async def start(self) -> list[Statement]:
        """Open the transaction if need be, and return what must precede the next statement."""
        was_open = self.is_open
        if not was_open:
            await self.enter()
            self.is_open = True
        connection = await self.connection()
        if not is_idle(connection):
            return []
        if was_open:
            raise UsageError("the handler ended the transaction, which it must leave open")
        return [begin_statement(connection)]

    async def run(self, statement: Statement) -> list[Row]:
        begin = await self.start()
        return await send(await self.connection(), *begin, statement)

    async def send_last(self, connection: Connection, statements: Sequence[Statement]) -> None:
        self.rows = await send(connection, *statements, *self.ending)
        self.committed = COMMIT in self.ending

    async def commit(self, *statements: Statement) -> list[Row]:
        self.committed = False
        try:
            await self.leave([*await self.start(), *statements])
        except Exception:
            # The work is done and stored, so the client must be told so.
            if not self.committed:
                raise
            logger.exception("a callback failed after the commit")
        self.is_open = False
        return self.rows

    async def rollback(self) -> None:
        if self.is_open:
            self.is_open = False
            await self.abandon()
