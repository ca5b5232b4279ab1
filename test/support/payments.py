"""A payment, as an application makes it."""

import collections
import contextlib
import itertools
import threading
from typing import Any, Iterator, Sequence

import psycopg

from harness import wait_until
from support.sql import Connection, row, value
from support.threads import in_background

# It has no unique constraint, so that only the extension stands between a retry and a second row.
PAYMENTS = "CREATE TABLE payments (id serial, key text NOT NULL DEFAULT idem_current_key())"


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


@contextlib.contextmanager
def crowd_paying(apps: Sequence[Connection]) -> Iterator[list[psycopg.DatabaseError]]:
    """Have clients send the same keys, each until it is replayed, before and after the block.

    Gives the errors that they meet, and checks that each key was paid once, as they were told.
    """
    stop = threading.Event()
    answers: dict[str, set[str]] = collections.defaultdict(set)
    errors: list[psycopg.DatabaseError] = []

    def replay_of(app: Connection, key: str) -> str:
        for _ in range(20000):
            try:
                if (result := pay(app, key, scope="crowd")).outcome == "replay":
                    return str(result.body)
            except psycopg.DatabaseError as error:
                errors.append(error)
        raise AssertionError(f"key {key} got no answer: {errors[-1:]}")

    def client(app: Connection) -> None:
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            body = replay_of(app, f"crowd {number}")
            answers[f"crowd {number}"].add(body)

    def let_them_pay() -> None:
        enough = len(answers) + 30
        wait_until(lambda: len(answers) > enough, timeout=120)

    clients = [in_background(client, app) for app in apps]
    try:
        let_them_pay()
        yield errors
        let_them_pay()
    finally:
        stop.set()
        for each in clients:
            each.result()

    paid = apps[0].execute("SELECT key, 'paid ' || id AS body FROM payments WHERE key ^@ 'crowd '")
    assert sorted(paid) == sorted((key, body) for key in answers for body in answers[key])
    assert all({replay_of(apps[0], key)} == answers[key] for key in answers)
