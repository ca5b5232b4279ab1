"""psycopg 3:  python3 client.py pay|upload CUSTOMER KEY... < request"""

import sys
from typing import Any, Callable

import psycopg
from psycopg.rows import namedtuple_row

Connection = psycopg.Connection[Any]
Payload = str | bytes
Work = Callable[[Connection, str, Payload], tuple[int, Payload]]


def query(db: Connection, sql: str, *parameters: object) -> Any:
    # A PgBouncer older than 1.21 loses track of prepared statements.
    return db.cursor(row_factory=namedtuple_row).execute(sql, parameters, prepare=False).fetchone()


def once(db: Connection, scope: str, key: str, operation: str, request: Payload,
         work: Work) -> tuple[str, int, Payload | None]:
    """Do the work unless this key has an answer already.  Returns outcome, status and body."""
    with db.transaction():
        found = query(db, "SELECT * FROM idem_reserve(%s, %s, %s, %s)",
                      scope, key, request, operation)
        if found.status is not None:
            body = found.body if found.body_binary is None else found.body_binary
            return found.outcome, found.status, body

        status, body = work(db, scope, request)
        query(db, "SELECT idem_complete(%s, %s, %s, %s)", scope, key, status, body)
        return found.outcome, status, body


def pay(db: Connection, customer: str, details: Payload) -> tuple[int, Payload]:
    payment = query(db, """INSERT INTO payments (customer, details) VALUES (%s, %s::json)
                           RETURNING json_build_object('id', id, 'details', details)::text AS body
                        """, customer, details)
    return 201, payment.body


def upload(db: Connection, customer: str, scan: Payload) -> tuple[int, Payload]:
    receipt = query(db, "INSERT INTO receipts (customer, scan) VALUES (%s, %s) RETURNING scan",
                    customer, scan)
    return 201, receipt.scan


def main() -> None:
    operation, customer, *keys = sys.argv[1:]
    work = {"pay": pay, "upload": upload}[operation]
    data = sys.stdin.buffer.read()
    request: Payload = data.decode() if work is pay else data

    with psycopg.connect() as db:  # PGHOST, PGPORT, PGDATABASE, PGUSER, PGPASSWORD
        for key in keys:
            outcome, status, body = once(db, customer, key, operation, request, work)
            output = body.encode() if isinstance(body, str) else body or b""
            sys.stdout.buffer.write(f"{outcome} {status} ".encode() + output + b"\n")


if __name__ == "__main__":
    main()
