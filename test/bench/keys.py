"""A first request and a replay inside the server, what a key writes, and a connection's memory."""

import time
from typing import Any, Iterator

import psycopg

from harness import Cluster, Installation

from . import workloads
from .tools import Figure, interleaved, private_memory, server
from .workloads import BASELINES, CONTENDERS

KEYS = 10_000
ROUNDS = 15

# A scope and a key, as SQL.  The first is how clients send them.
SCATTERED = f"'user-' || ceil(random() * {workloads.SCOPES}), gen_random_uuid()"
ONE_SCOPE = "'user-1', gen_random_uuid()"
IN_ORDER = "'user-1', nextval('pg_temp.counter')"


class Loop:
    """A connection that runs one contender's requests."""

    def __init__(self, cluster: Cluster, contender: str, keys: str = SCATTERED,
                 count: int = KEYS) -> None:
        self.keys = keys
        self.count = count
        self.database = workloads.create(cluster, contender)
        self.db: psycopg.Connection[Any] = cluster.connect(self.database)
        self.db.execute("""SET synchronous_commit = off;
                           CREATE TEMP SEQUENCE counter START 1000000000;
                           CREATE TEMP TABLE drawn (requests request[]);
                           ALTER TABLE drawn ALTER requests SET STORAGE EXTERNAL""")

    def draw(self) -> None:
        """Choose new keys, before the clock starts."""
        self.db.execute(f"""TRUNCATE drawn;
            INSERT INTO drawn SELECT array_agg(({self.keys})::request)
            FROM generate_series(1, {self.count})""")

    def value(self, query: str, *parameters: object) -> Any:
        return self.db.execute(query, parameters or None).fetchall()[0][0]

    def run(self, expected: str) -> float:
        """Microseconds a request."""
        start = time.perf_counter()
        self.db.execute("CALL requests(%s)", (expected,))
        return (time.perf_counter() - start) / self.count * 1e6

    def first(self) -> float:
        self.draw()
        return self.run("new")

    def replay(self) -> float:
        return self.run("replay")

    def wal(self, expected: str) -> float:
        """Bytes a request."""
        if expected == "new":
            self.draw()
        start = self.value("SELECT pg_current_wal_insert_lsn()")
        self.run(expected)
        return float(self.value("SELECT pg_current_wal_insert_lsn() - %s", start)) / self.count

    def memory(self) -> int:
        return private_memory(self.db.info.backend_pid)


class FloorLoop(Loop):
    """The same loop around functions that do nothing, and so a commit that writes nothing."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, "floor")

    def run(self, expected: str) -> float:
        self.db.execute("SELECT baseline.floor_expect(%s)", (expected == "replay",))
        return super().run(expected)


def speedups(loops: dict[str, Loop], where: str, chart: bool) -> Iterator[Figure]:
    for loop in loops.values():
        loop.first()
    for step, name, target in (("first", "first request", 2), ("replay", "replay", 2.5)):
        times = interleaved({name: getattr(loop, step) for name, loop in loops.items()}, ROUNDS)
        yield Figure(f"{name}, {where}",
                     min(times[baseline] for baseline in BASELINES) / times["extension"], "x",
                     ", ".join(f"{name} {time:.1f} us" for name, time in times.items()),
                     at_least=target, chart=chart)
        if "floor" in times:
            yield Figure("  its time, against the floor's", times["extension"] / times["floor"],
                         "x")


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"autovacuum": "off"}) as cluster:
        # With one scope, every step down the index compares all of its columns.  With keys in
        # order, the index's pages stay in the CPU's cache.
        for keys, where in ((ONE_SCOPE, "all keys in one scope"), (IN_ORDER, "keys in order")):
            yield from speedups({name: Loop(cluster, name, keys) for name in CONTENDERS}, where,
                                chart=False)

        loops = {contender: Loop(cluster, contender) for contender in CONTENDERS}
        ours = loops["extension"]
        yield from speedups({**loops, "floor": FloorLoop(cluster)}, "inside the server",
                            chart=True)

        wal = {name: loop.wal("new") for name, loop in loops.items()}
        yield Figure("WAL a key, against classic", wal["extension"] / wal["classic"], "x",
                     ", ".join(f"{name} {size:.0f} B" for name, size in wal.items()), at_most=0.8)

        # The server's own occasional records come to far less than a byte a request.
        yield Figure("WAL a replay", round(ours.wal("replay")), " B", at_most=0)

        warm = ours.memory()
        for _ in range(1_000_000 // KEYS):
            ours.first()
        yield Figure("a connection's memory over a million keys", ours.memory() / warm, "x",
                     f"{warm} kB, then {ours.memory()} kB", at_most=1.05)

        keys = ours.value("SELECT count(*) FROM idem_store.keys")
        versions = ours.value("""SELECT sum(last) FROM (
                                   SELECT max((ctid::text::point)[1]) AS last FROM idem_store.keys
                                   GROUP BY (ctid::text::point)[0]) pages""")
        yield Figure("row versions a key", versions / keys, at_most=1)
        yield Figure("table and indexes, a key",
                     ours.value("SELECT pg_total_relation_size('idem_store.keys')") / keys, " B",
                     f"with a response of {len(workloads.RESPONSE) - 2} bytes")
