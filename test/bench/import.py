"""Importing a million keys in one statement, against a plain INSERT ... SELECT into our table."""

import concurrent.futures
import functools
from typing import Iterator

from harness import Installation

from .tools import Figure, interleaved, private_memory, seconds, server
from .workloads import RESPONSE, SCOPES

ROWS = 1_000_000
ROUNDS = 3

OLD_KEYS = f"""
    CREATE TABLE old_keys AS
    SELECT 'user-' || 1 + n % {SCOPES} AS scope, md5(n::text)::uuid::text AS key, 201 AS status,
           {RESPONSE}::text AS body, now() + interval '23 h' + n * interval '1 ms' AS expires_at
    FROM generate_series(1, {ROWS}) n"""
STATEMENTS = {
    "import": "SELECT count(idem_import(scope, key, status, body, expires_at => expires_at)) "
              "FROM old_keys",
    "insert": "INSERT INTO idem_store.keys (scope, kind, key, status, body, created_at, expires_at)"
              " SELECT scope, 'request', key, status, body, now(), expires_at FROM old_keys",
}


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"autovacuum": "off"}) as cluster:
        database = cluster.create_database()
        cluster.value(OLD_KEYS, database=database)
        cluster.value("VACUUM (FREEZE, ANALYZE) old_keys", database=database)
        peaks = dict.fromkeys(STATEMENTS, 0)

        def load(name: str) -> float:
            with cluster.connect(database) as db, concurrent.futures.ThreadPoolExecutor(1) as pool:
                db.execute("TRUNCATE idem_store.keys")
                db.execute("CHECKPOINT")
                pid = db.info.backend_pid
                running = pool.submit(seconds, db, STATEMENTS[name])
                while concurrent.futures.wait([running], 0.1).not_done:
                    peaks[name] = max(peaks[name], private_memory(pid))
                taken = running.result()
            assert cluster.value("SELECT count(*) FROM idem_store.keys", database=database) == ROWS
            return taken

        times = interleaved({name: functools.partial(load, name) for name in STATEMENTS}, ROUNDS)

    yield Figure("time to import a million keys, against INSERT ... SELECT",
                 times["import"] / times["insert"], "x",
                 f"{ROWS / times['import']:,.0f} and {ROWS / times['insert']:,.0f} a second",
                 at_most=2)
    yield Figure("private memory at its peak, against the same", peaks["import"] / peaks["insert"],
                 "x", f"{peaks['import']:,} and {peaks['insert']:,} kB")
