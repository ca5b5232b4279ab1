"""Running a query, and watching another connection run one."""

from typing import Any

import psycopg

from harness import wait_until

Connection = psycopg.Connection[Any]


def row(db: Connection, query: str, *parameters: object) -> Any:
    return db.execute(query, parameters or None).fetchone()


def value(db: Connection, query: str, *parameters: object) -> Any:
    return row(db, query, *parameters)[0]


def wait_until_waiting(observer: Connection, waiter_pid: int, *kinds: str) -> None:
    """Wait until a backend waits for a lock or, if kinds are given, in one of those ways."""
    query = "SELECT wait_event_type FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: value(observer, query, waiter_pid) in (kinds or ("Lock",)))
