"""A key without HTTP, in a transaction that the caller holds and commits."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import psycopg

from .core import checked_scope, completion
from .database import RESULT, Connection, Duration, Statement, resolved, run_now, send
from .errors import InProgress, Mismatch, UsageError
from .messages import Response, body_of, to_json


class Result(NamedTuple):
    value: Any
    replayed: bool


async def connection_of(db: object) -> Connection:
    """The psycopg connection under db, to which an ORM has sent its pending writes."""
    if isinstance(db, (psycopg.Connection, psycopg.AsyncConnection)):
        return db
    if not any(kind.__module__.startswith("sqlalchemy.") for kind in type(db).__mro__):
        raise UsageError("db must be a connection of psycopg 3, or a connection or session of "
                         f"SQLAlchemy, but is a {type(db).__name__}")
    from .sqlalchemy import flushed_connection
    return await flushed_connection(db)


async def once_async(db: object, *, scope: str, key: str, request: object,
                     work: Callable[[], Awaitable[object]], operation: str = "",
                     ttl: Duration | None = None, wait: Duration | None = None) -> Result:
    """As once(), for an asynchronous connection or session."""
    if not isinstance(request, (bytes, bytearray, memoryview)):
        request = (request if isinstance(request, str) else to_json(request)).encode()
    (result,) = await send(await connection_of(db), Statement(
        f"""SELECT {RESULT} FROM idem_reserve(%(scope)s, %(key)s, %(request)s::bytea,
                %(operation)s, %(ttl)s::interval, %(wait)s::interval)""",
        {"scope": checked_scope(scope), "key": key, "request": request, "operation": operation,
         "ttl": ttl, "wait": wait}))

    match result["outcome"]:
        case "replay":
            return Result(json.loads(body_of(result) or "null"), replayed=True)
        case "mismatch":
            raise Mismatch(f"key {key!r} was used for another request")
        case "in_progress":
            raise InProgress(result["retry_after"])
        case "resumed":
            raise UsageError(f"key {key!r} has an unfinished lease, which once() cannot resume")

    body = to_json(await work()).encode()
    await send(await connection_of(db),
               completion(scope, key, Response(200, [("content-type", "application/json")], body)))
    return Result(json.loads(body), replayed=False)


def once(db: object, *, scope: str, key: str, request: object, work: Callable[[], object],
         operation: str = "", ttl: Duration | None = None, wait: Duration | None = None) -> Result:
    """Call work() unless the key is known, and store its value as JSON.

    If work() raises, roll back: a commit would fail with ID001.
    """
    return run_now(once_async(db, scope=scope, key=key, request=request, operation=operation,
                              work=lambda: resolved(work()), ttl=ttl, wait=wait))
