"""A first request and a replay inside the server, what a key writes, and a connection's memory."""

import random
import time
import uuid
from typing import Any, Iterator

import psycopg

from harness import Cluster, Installation

from . import workloads
from .tools import Figure, interleaved, private_memory, server
from .workloads import BASELINES, CONTENDERS

KEYS = 10_000
ROUNDS = 9

generator = random.Random(1)


def new_keys(count: int = KEYS) -> str:
    """An array of UUIDs, as clients send them."""
    return "{" + ",".join(str(uuid.UUID(int=generator.getrandbits(128)))
                          for _ in range(count)) + "}"


class Loop:
    """A connection that runs one contender's requests."""

    def __init__(self, cluster: Cluster, contender: str) -> None:
        self.db: psycopg.Connection[Any] = cluster.connect(workloads.create(cluster, contender))
        self.db.execute("SET synchronous_commit = off")
        self.keys = ""

    def value(self, query: str, *parameters: object) -> Any:
        return self.db.execute(query, parameters or None).fetchall()[0][0]

    def run(self, expected: str) -> float:
        """Microseconds a request."""
        start = time.perf_counter()
        self.db.execute("CALL requests('user-42', %s, %s)", (self.keys, expected))
        return (time.perf_counter() - start) / KEYS * 1e6

    def first(self) -> float:
        self.keys = new_keys()
        return self.run("new")

    def replay(self) -> float:
        return self.run("replay")

    def wal(self, step: str) -> float:
        """Bytes a request."""
        start = self.value("SELECT pg_current_wal_insert_lsn()")
        getattr(self, step)()
        return float(self.value("SELECT pg_current_wal_insert_lsn() - %s", start)) / KEYS

    def memory(self) -> int:
        return private_memory(self.db.info.backend_pid)


def speedup(name: str, times: dict[str, float], target: float) -> Figure:
    detail = ", ".join(f"{contender} {times[contender]:.1f} us" for contender in CONTENDERS)
    return Figure(name, min(times[baseline] for baseline in BASELINES) / times["extension"], "x",
                  detail, at_least=target, chart=True)


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"autovacuum": "off"}) as cluster:
        loops = {contender: Loop(cluster, contender) for contender in CONTENDERS}
        ours = loops["extension"]
        for loop in loops.values():
            loop.first()

        yield speedup("first request, inside the server",
                      interleaved({name: loop.first for name, loop in loops.items()}, ROUNDS), 2)
        yield speedup("replay, inside the server",
                      interleaved({name: loop.replay for name, loop in loops.items()}, ROUNDS), 2.5)

        wal = {name: loop.wal("first") for name, loop in loops.items()}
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
