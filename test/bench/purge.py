"""How fast the worker purges, and a soak: steady load on keys that keep expiring."""

import concurrent.futures
import statistics
import time
from typing import Iterator

from harness import Cluster, Installation, wait_until

from . import workloads
from .keys import KEYS, Loop
from .tools import Figure, Load, interleaved_loads, pgbench, private_memory, server
from .workloads import DRAW, KEY, SCOPE

BACKLOG = 300_000
TTL = 4
TTLS = 15
RATE = 2000


def purge_every(cluster: Cluster, interval: str) -> None:
    cluster.reload({"idempotency.purge_interval": interval})


def purge_rate(cluster: Cluster) -> Figure:
    loop = Loop(cluster, "extension")
    database = loop.database
    cluster.value(f"ALTER DATABASE {database} SET idempotency.ttl = '1ms'")

    # Keys with no payment beside them, which is as fast as clients can make them.
    script = (f"{DRAW}SELECT {workloads.complete('extension', SCOPE, KEY)} "
              f"FROM {workloads.reserve('extension', SCOPE, KEY)};")
    created = pgbench(cluster, database, script, 8, 5).rate

    with loop.db as db:
        db.execute("SET idempotency.ttl = '1ms'")
        for _ in range(BACKLOG // KEYS):
            loop.first()
        backlog = cluster.value("SELECT count(*) FROM idem_store.keys", database=database)
        start = time.perf_counter()
        purge_every(cluster, "1s")
        wait_until(lambda: db.execute("SELECT FROM idem_stats() WHERE name = 'purged' "
                                      "AND count >= %s", (backlog,)).rowcount, 600)
        purged = backlog / (time.perf_counter() - start)
    cluster.value(f"DROP DATABASE {database}")
    return Figure("purge rate, against the rate of making keys", purged / created, "x",
                  f"{purged:,.0f} and {created:,.0f} a second", at_least=5)


def soak(cluster: Cluster) -> Iterator[Figure]:
    database = workloads.create(cluster, "extension")
    cluster.value(f"ALTER DATABASE {database} SET idempotency.ttl = {TTL}")
    launcher = cluster.value("SELECT pid FROM pg_stat_activity "
                             "WHERE backend_type = 'idempotency launcher'")

    def load(duration: int) -> Load:
        return pgbench(cluster, database, workloads.one_call("extension"), 8, duration, "-R", RATE)

    samples = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool, cluster.connect(database) as db:
        running = pool.submit(load, TTL * TTLS)
        for _ in range(TTLS):
            time.sleep(TTL)
            sizes = db.execute("SELECT pg_table_size('idem_store.keys') AS heap, "
                               "pg_indexes_size('idem_store.keys')").fetchall()[0]
            samples.append((sizes[0] / 1024, sizes[1] / 1024, private_memory(launcher)))
        running.result()

    # Without a purge the last third would be 1.6 times the middle third.
    for name, series in zip(("table", "indexes", "launcher's memory"), zip(*samples)):
        middle, last = series[TTLS // 3:-TTLS // 3], series[-TTLS // 3:]
        yield Figure(f"soak: {name}, last third against middle third",
                     statistics.mean(last) / statistics.mean(middle), "x",
                     "kB: " + " ".join(f"{size:.0f}" for size in series[2::3]), at_most=1.1)

    def phase(interval: str) -> Load:
        purge_every(cluster, interval)
        if interval != "0":
            wait_until(lambda: cluster.value("SELECT expired < %s FROM idem_status()", RATE,
                                             database=database))
        return load(TTL + 1)

    loads = interleaved_loads({"with": lambda: phase("1s"), "without": lambda: phase("0")}, 5)
    yield Figure("soak: p99 with the purge, against without", loads["with"].p99
                 / loads["without"].p99, "x", f"{loads['with']}; {loads['without']}", at_most=1.2)


def measure(installation: Installation) -> Iterator[Figure]:
    # Autovacuum's clock is sped up along with the TTL and the purge's.
    with server(installation, {"idempotency.purge_interval": 0,
                               "autovacuum_naptime": f"{TTL // 2}s"}) as cluster:
        yield purge_rate(cluster)
        yield from soak(cluster)
