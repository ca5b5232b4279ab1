"""The story of one customer's payments, played on a throwaway server.

Run it with "make demo" or, for the portable edition, "make demo ARGS=portable".
"""

import functools
import json
import sys
from typing import Any, Callable

import psycopg

from harness import Cluster, Installation, PortableCluster, wait_until, workspace

Connection = psycopg.Connection[Any]

SCHEMA = """
    CREATE TABLE payments (
        id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        customer        text   NOT NULL,
        amount          bigint NOT NULL,
        idempotency_key text   NOT NULL DEFAULT idem_current_key() CHECK (idempotency_key <> ''),
        UNIQUE (customer, idempotency_key)
    )"""


def one(db: Connection, query: str, *parameters: object) -> Any:
    return db.execute(query, parameters or None).fetchone()


def handle(db: Connection, key: str, amount: int, ttl: str | None = None) -> str:
    """What a request handler does between BEGIN and COMMIT."""
    result = one(db, "SELECT * FROM idem_reserve('alice', %s, %s, 'POST /payments', %s)",
                 key, json.dumps({"amount": amount}), ttl)
    if result.status is not None:
        return f"{result.outcome:<12}{result.status} {result.body or ''}"

    note = ""
    payment = one(db, """INSERT INTO payments (customer, amount) VALUES ('alice', %s)
                         ON CONFLICT DO NOTHING RETURNING id, amount""", amount)
    if payment is None:
        note = "  (UNIQUE stopped the insert)"
        payment = one(db, """SELECT id, amount FROM payments
                             WHERE customer = 'alice' AND idempotency_key = %s""", key)
    body = json.dumps(payment._asdict())
    db.execute("SELECT idem_complete('alice', %s, 201, %s)", (key, body))
    return f"{result.outcome:<12}201 {body}{note}"


def request(db: Connection, key: str, amount: int, ttl: str | None = None) -> str:
    with db.transaction():
        return handle(db, key, amount, ttl)


def tell(event: str, answer: str) -> None:
    print(f"  {event:<46}{answer}".rstrip())


def retries(connect: Callable[[], Connection], db: Connection) -> None:
    print("\nkey 'rent'")
    tell("Alice pays 4200; the response is lost", request(db, "rent", 4200))
    tell("she retries", request(db, "rent", 4200))
    tell("the key is reused for 9900", request(db, "rent", 9900))

    print("key 'gym'")
    with connect() as slow, slow.transaction():
        tell("a slow request has not committed yet", handle(slow, "gym", 3000).split()[0])
        tell("a duplicate comes on another connection", request(db, "gym", 3000))
    tell("the first commits, and the duplicate retries", request(db, "gym", 3000))

    print("key 'books'")
    doomed = connect()
    doomed.execute("BEGIN")
    handle(doomed, "books", 1500)
    killed = one(db, "SELECT pg_terminate_backend(%s, 10000)", doomed.info.backend_pid)[0]
    doomed.close()
    tell("the connection is killed before COMMIT", "no answer" if killed else "still alive")
    tell("she retries", request(db, "books", 1500))


class Gateway:
    """A card gateway, which charges once for each idempotency key."""

    def __init__(self) -> None:
        self.charges: dict[str, str] = {}
        self.calls = 0

    def charge(self, key: str) -> str:
        self.calls += 1
        return self.charges.setdefault(key, f"ch_{len(self.charges) + 1}")


def call_gateway(db: Connection, gateway: Gateway, key: str, token: int) -> str:
    """A job's step, up to the moment when the gateway answers."""
    step = one(db, "SELECT idem_store.job_call('alice', %s, %s, 0, 'charge') AS key", key, token)
    return gateway.charge(step.key)


def finish_order(db: Connection, key: str, token: int, charge: str) -> None:
    """The rest of the job: the step's result is saved, and the order commits with the response."""
    db.execute("SELECT idem_store.job_save('alice', %s, %s, 'charge', %s)",
               (key, token, json.dumps(charge)))
    with db.transaction():
        db.execute("SELECT idem_store.job_enter('alice', %s, %s, 0)", (key, token))
        db.execute("INSERT INTO orders VALUES (%s)", (charge,))
        db.execute("SELECT idem_store.job_complete('alice', %s, %s, 201, %s, '{}')",
                   (key, token, json.dumps({"charge": charge}).encode()))


def job(connect: Callable[[], Connection], db: Connection) -> None:
    """The statements that a package sends for an order that is paid by card."""
    take = """SELECT * FROM idem_store.job_reserve(
                  'order', 'alice', 'POST', '/orders', 'bike', '{}', lease => '200 ms')"""
    gateway = Gateway()
    db.execute("CREATE TABLE orders (charge text)")

    print("\nkey 'bike', a job that calls a gateway")
    with connect() as doomed:
        with doomed.transaction():
            token = one(doomed, take).token
            doomed.execute("SELECT idem_store.job_start('alice', 'bike', %s, '{}', false, NULL)",
                           (token,))
        tell("the gateway charges her card", call_gateway(doomed, gateway, "bike", token))
    tell("the application dies before it saves that", "no answer")

    wait_until(lambda: one(db, "SELECT * FROM idem_store.job_due()"))
    tell("the lease lapses", "the job is {}, at the step '{}'".format(
        *one(db, "SELECT state, step FROM idem_jobs()")))
    token = one(db, "SELECT token FROM idem_store.job_claim('order', 'alice', 'bike')").token
    charge = call_gateway(db, gateway, "bike", token)
    tell("the finisher calls again, with the same key", charge)
    finish_order(db, "bike", token, charge)

    retry = one(db, take)
    tell("she retries", f"{retry.outcome:<12}{retry.status} {retry.body_binary.decode()}")
    print(f"  {one(db, 'SELECT count(*) AS n FROM orders').n} order and {len(gateway.charges)} "
          f"charge, after {gateway.calls} calls to the gateway")


def expiry(server: Cluster, db: Connection) -> None:
    def status() -> Any:
        return one(db, "SELECT keys, expired, last_purge_at FROM idem_status()")

    print("key 'coffee', kept for only 50 ms")
    tell("Alice pays 450", request(db, "coffee", 450, "50 ms"))
    wait_until(lambda: status().expired)
    tell("she retries after it has expired", request(db, "coffee", 450, "50 ms"))
    wait_until(lambda: status().expired)

    print("\nSELECT * FROM payments")
    for payment in db.execute("SELECT * FROM payments ORDER BY id"):
        print("  {:>2}  {}  {:>5}  {}".format(*payment))
    payments, intents = one(db, "SELECT count(*), count(DISTINCT idempotency_key) AS intents "
                                "FROM payments")
    print(f"  {payments} payments for {intents} intents")

    print("\nSELECT keys, expired, last_purge_at FROM idem_status()")
    tell("before any purge", "{} keys, {} expired".format(*status()))
    if isinstance(server, PortableCluster):
        purge = "CALL idem_store.drain()"
        db.execute(purge)
    else:
        purge = "the background worker has run"
        server.reload({"idempotency.purge_interval": "1s"})
        wait_until(lambda: status().last_purge_at and not status().expired)
    tell(f"after {purge}", "{} keys, {} expired, purged at {:%H:%M:%S}".format(*status()))


def throwaway_server(installation: Installation) -> tuple[Cluster, str]:
    """A server for the edition that was asked for, and the role that owns its databases."""
    if sys.argv[1:] == ["portable"]:
        print("Starting a throwaway server that has none of the extension's files...", flush=True)
        return PortableCluster(installation), PortableCluster.OWNER
    if sys.argv[1:]:
        sys.exit("usage: make demo [ARGS=portable]")
    print("Building the extension and starting a throwaway server...", flush=True)
    settings = {"shared_preload_libraries": "idempotency", "idempotency.purge_interval": 0}
    return Cluster(installation.install(), settings), "postgres"


def main() -> None:
    with workspace() as folder:
        server, owner = throwaway_server(Installation(folder))
        with server:
            connect = functools.partial(server.connect, server.create_database(), owner)
            with connect() as db:
                db.execute(SCHEMA)
                retries(connect, db)
                expiry(server, db)
                job(connect, db)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
