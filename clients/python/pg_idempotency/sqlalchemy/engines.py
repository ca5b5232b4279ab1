"""Making an engine lead to the transaction of whichever request is running."""

import contextvars
import threading
from typing import Any

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.pool import NullPool, PoolProxiedConnection

from .. import queries
from ..ambient import Lead, To, current
from ..errors import UsageError
from ..options import isolation_level
from ..statements import effects_of
from .members import Member
from .sessions import driver_of, wait

joining: contextvars.ContextVar[Member] = contextvars.ContextVar("joining")
attaching = threading.Lock()


class Junction:
    """It stands in front of an engine's pool, and changes nothing outside a wrapped handler."""

    def __init__(self, engine: sqlalchemy.Engine) -> None:
        self.connect_to_pool = engine.pool.connect
        self.spare = engine.pool.recreate()  # It has no connection until one is needed.
        self.members = NullPool(joining.get, dialect=engine.dialect, reset_on_return=None)
        self.writers: dict[str, bool] = {}
        setattr(engine.pool, "connect", self.connect)
        event.listen(engine, "engine_disposed", lambda _: self.spare.dispose(), once=True)
        event.listen(engine.dialect, "do_execute", self.check)
        event.listen(engine.dialect, "do_executemany", self.check)
        event.listen(engine.dialect, "do_execute_no_params",
                     lambda cursor, sql, context: self.check(cursor, sql, (), context))

    @classmethod
    def of(cls, engine: sqlalchemy.Engine) -> "Junction":
        """An engine that has been disposed of has a new pool, and gets a new junction."""
        with attaching:
            owner = getattr(engine.pool.connect, "__self__", None)
            return owner if isinstance(owner, cls) else cls(engine)

    def lead(self) -> Lead | None:
        lead = current.get()
        return lead if lead and lead.transaction.pool is self else None

    def connect(self) -> PoolProxiedConnection:
        lead: Any = self.lead()
        if lead is None:
            return self.connect_to_pool()
        lead.check("")
        publish(lead)
        if lead.to is To.SPARE and not lead.transaction.test_mode:
            return self.spare.connect()
        if lead.to is To.TRANSACTION or lead.transaction.test_mode and lead.transaction.is_open:
            joining.set(lead.transaction.new_member())
            lead.transaction.members.append(member := self.members.connect())
            return member
        if lead.to is To.READING and lead.transaction.is_open:
            return self.spare.connect()  # The job holds one of the pool's, and must not need two.
        return self.connect_to_pool()

    def check(self, cursor: object, sql: str, parameters: object, context: Any) -> None:
        """This runs before each of the engine's statements."""
        if not (lead := self.lead()):
            return
        lead.check(sql)
        publish(lead)
        connection = context.root_connection
        member = connection.connection.dbapi_connection

        if isinstance(member, Member):
            level = isolation_level(connection.get_execution_options().get("isolation_level"))
            if member.isolation_checked != level:
                with member.savepoints.turn():
                    member.savepoints.require_isolation(level)
                member.isolation_checked = level
            member.autocommit = level == "autocommit" or member.real.autocommit
        elif lead.to is To.TRANSACTION and effects_of(sql).writes:
            raise UsageError("this session or connection was opened outside the request's "
                             "transaction, so its write would not commit with the response: close "
                             "it before the handler, or give it to the wrapper")
        elif lead.to is To.SPARE and (driver := driver_of(connection)).state == "idle":
            if not member.autocommit:
                wait(driver.is_async, driver.send(queries.BEGIN, queries.LIMIT_LOCK_WAITS))


def publish(lead: Lead) -> None:
    """A job's query before its first step must see the rows of its input."""
    transaction = lead.transaction
    if transaction.publish and lead.to in (To.READING, To.SPARE):
        wait(transaction.is_async, transaction.publish())
