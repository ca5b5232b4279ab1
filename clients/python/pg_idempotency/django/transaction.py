"""Our transaction as one of Django's atomic blocks, so that the ORM and on_commit() know of it."""

import contextlib
import re
from collections.abc import Callable, Sequence

import psycopg
from django.conf import settings
from django.db import connections, transaction

from ..database import COMMIT, SETTLE, Connection, Statement, Transaction
from ..errors import UsageError
from ..leases import AsyncLease

WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|MERGE)\b", re.IGNORECASE)


def refuse_early_write(lease: AsyncLease, execute: Callable[..., object], sql: object,
                       *arguments: object) -> object:
    """Django would commit this write by itself, and every attempt would repeat it."""
    if lease.phase == "between steps" and WRITE.match(str(sql)):
        raise UsageError("call lease.begin() after the last step, and write only then")
    return execute(sql, *arguments)


class DjangoTransaction(Transaction):
    """Inside another block, as with ATOMIC_REQUESTS, it is a savepoint, unless it must be durable.

    Django commits that block before it sends the response.
    """

    def __init__(self, using: str, durable: bool = False) -> None:
        self.db = self.handle = connections[using]
        self.durable = durable
        self.block = contextlib.ExitStack()

    async def enter(self) -> None:
        testing = getattr(settings, "IDEMPOTENCY_TEST_MODE", False)
        nested = not self.db.get_autocommit()
        if self.durable and nested and not testing:
            raise UsageError(
                "a lease must be committed before its steps, so it cannot start in a transaction. "
                "With ATOMIC_REQUESTS, wrap as_view() in transaction.non_atomic_requests(); "
                "in a TestCase, set IDEMPOTENCY_TEST_MODE")
        self.ending = (COMMIT,) if not nested else (SETTLE,) if testing else ()
        # Django lets a durable block into a TestCase's transaction, but into no other.
        self.block.enter_context(transaction.atomic(self.db.alias, durable=self.durable))
        self.depth = len(self.db.savepoint_ids)

    async def connection(self) -> Connection:
        if not isinstance(self.db.connection, psycopg.Connection):
            raise UsageError(f"the database {self.db.alias!r} must be PostgreSQL, on psycopg 3")
        return self.db.connection

    async def leave(self, statements: Sequence[Statement]) -> None:
        if self.db.needs_rollback:
            raise UsageError("the handler answered from a transaction that is marked for rollback")
        if len(self.db.savepoint_ids) != self.depth:
            raise UsageError("a step cannot run inside an atomic block")
        await self.send_last(await self.connection(), statements)
        self.block.close()
        # A gateway may be slow, and meanwhile another request can use the connection.
        if self.durable and self.committed and getattr(self.db, "pool", None):
            self.db.close()

    async def abandon(self) -> None:
        self.block.__exit__(Exception, Exception(), None)
