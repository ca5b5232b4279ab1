"""Small helpers that the suites share."""

import concurrent.futures
import contextlib
import re
import socket
import threading
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, TypeVar

import psycopg
import pytest

from harness import ROOT, run, wait_until

T = TypeVar("T")
R = TypeVar("R")
Connection = psycopg.Connection[Any]


def row(db: Connection, query: str, *parameters: object) -> Any:
    return db.execute(query, parameters or None).fetchone()


def value(db: Connection, query: str, *parameters: object) -> Any:
    return row(db, query, *parameters)[0]


@contextlib.contextmanager
def raises(sqlstate: str) -> Iterator[None]:
    with pytest.raises(psycopg.Error) as caught:
        yield
    assert caught.value.sqlstate == sqlstate, caught.value


def together(function: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
    """Call a function once for each argument, in threads that start at the same moment."""
    items = list(arguments)
    barrier = threading.Barrier(len(items))

    def call(item: T) -> R:
        barrier.wait()
        return function(item)

    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def in_background(function: Callable[..., R], *arguments: object) -> concurrent.futures.Future[R]:
    pool = concurrent.futures.ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


def wait_until_waiting(observer: Connection, waiter_pid: int, kind: str = "Lock") -> None:
    """Wait until a backend waits for a lock or, if kind is "Extension", polls."""
    wait_until(lambda: kind == value(
        observer, "SELECT wait_event_type FROM pg_stat_activity WHERE pid = %s", waiter_pid))


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kilobytes(pid: int, measure: str) -> int:
    """One of the kernel's measures of a process's memory, such as RssAnon."""
    return int(re.findall(rf"{measure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def npm_install(folder: Path) -> None:
    run("npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)


def vectors(name: str) -> Path:
    """A folder of public test data, which lies beside the checkout if it is there at all."""
    folder = ROOT.parent / "shared/vectors" / name
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder


def pay(db: Connection, key: str, request: str = "{}", ttl: str | None = None,
        scope: str = "alice") -> Any:
    """One whole request, with a row in "payments" as its work.  Returns the reservation."""
    with db.transaction():
        result = row(db, "SELECT * FROM idem_reserve(%s, %s, %s, ttl => %s)",
                     scope, key, request, ttl)
        if result.status is None:
            payment = value(db, "INSERT INTO payments DEFAULT VALUES RETURNING id")
            db.execute("SELECT idem_complete(%s, %s, 201, %s)", (scope, key, f"paid {payment}"))
        return result


# It has no unique constraint, so that only the extension stands between a retry and a second row.
PAYMENTS = "CREATE TABLE payments (id serial, key text NOT NULL DEFAULT idem_current_key())"
