"""The portable edition, beside the extension and the baselines on one server."""

import functools
from typing import Callable, Iterator

from harness import Cluster, Installation, portable_script
from support.sql import Connection, value

from . import workloads
from .payloads import MEGABYTE, SHAPES, TENFOLD
from .payments import CLIENTS, SECONDS, report
from .tools import Figure, interleaved, interleaved_loads, pgbench, server

PAYMENT_ROUNDS = 11
FINGERPRINT_ROUNDS = 3
REPLAYS = 5000

FINGERPRINT = """
    CREATE FUNCTION milliseconds(request anyelement) RETURNS float8 LANGUAGE plpgsql AS $$
    DECLARE
        start timestamptz := clock_timestamp();
    BEGIN
        PERFORM idem_fingerprint(request);
        RETURN 1000 * extract(epoch FROM clock_timestamp() - start);
    END $$"""


def create(cluster: Cluster) -> str:
    """The edition has the extension's functions, so it runs the extension's workloads."""
    database = cluster.create_database(extension=False)
    cluster.value(portable_script(), database=database)
    workloads.install(cluster, database, "extension")
    return database


def payments(cluster: Cluster, form: str, script: Callable[[str], str]) -> Iterator[Figure]:
    databases = {name: workloads.create(cluster, name)
                 for name in (*workloads.CONTENDERS, "unprotected")} | {"portable": create(cluster)}
    loads = interleaved_loads({
        name: functools.partial(pgbench, cluster, database,
                                script("extension" if name == "portable" else name),
                                CLIENTS, SECONDS)
        for name, database in databases.items()}, PAYMENT_ROUNDS)
    yield Figure(f"a payment as {form}, against classic",
                 loads["portable"].rate / loads["classic"].rate, "x", at_least=0.8)
    yield from report(loads, loads["unprotected"])


def wal_of_a_replay(db: Connection) -> Figure:
    assert value(db, "SELECT pay('alice', 'k')") == "new"
    start = value(db, "SELECT pg_current_wal_insert_lsn()")
    for _ in range(REPLAYS):
        assert value(db, "SELECT pay('alice', 'k')") == "replay"
    written = value(db, "SELECT pg_current_wal_insert_lsn() - %s", start)

    # The server's own occasional records come to far less than a byte a request.
    return Figure("WAL a replay", round(written / REPLAYS), " B", at_most=0)


def fingerprint_growth(db: Connection, shape: str) -> Figure:
    sql_type, make = SHAPES[shape]
    times = interleaved({
        name: functools.partial(value, db, f"SELECT milliseconds(%s::{sql_type})", make(size))
        for name, size in (("small", MEGABYTE // 10), ("large", MEGABYTE))}, FINGERPRINT_ROUNDS)
    return Figure(f"fingerprint, {shape}: 1 MB against 100 kB", times["large"] / times["small"],
                  "x", f"{times['large']:.1f} ms, {times['small']:.1f} ms", at_most=TENFOLD)


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"idempotency.purge_interval": 0}) as cluster:
        # This comes first, while autovacuum has nothing to write about.
        with cluster.connect(create(cluster)) as db:
            db.execute(FINGERPRINT)
            yield wal_of_a_replay(db)

            # A shape comes out a little larger than it was asked to be.
            db.execute("SET idempotency.max_payload_size = '2MB'")
            for shape in SHAPES:
                yield fingerprint_growth(db, shape)
        yield from payments(cluster, "five statements", workloads.statements)
        yield from payments(cluster, "one function call", workloads.one_call)
