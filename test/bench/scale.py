"""What a request costs with ten million keys stored, against one million."""

from typing import Iterator

from harness import Cluster, Installation

from .keys import ROUNDS, Loop
from .tools import Figure, interleaved, server
from .workloads import RESPONSE, SCOPES


def filled(cluster: Cluster, count: int) -> Loop:
    """The indexes are built last, which is far quicker, and are then read into memory."""
    loop = Loop(cluster, "extension")
    loop.db.execute(f"""
        SET maintenance_work_mem = '2GB';
        ALTER TABLE idem_store.keys DROP CONSTRAINT keys_pkey;
        INSERT INTO idem_store.keys (scope, kind, key, created_at, expires_at, status,
                                     fingerprint, body)
        SELECT 'user-' || 1 + n % {SCOPES}, 'request', md5(n::text)::uuid, now(),
               now() + interval '23 h' + n * interval '1 us', 201, sha256(''), {RESPONSE}
        FROM generate_series(1, {count}) n;
        ALTER TABLE idem_store.keys ADD PRIMARY KEY (scope, kind, key);
        CREATE EXTENSION pg_prewarm;
        SELECT pg_prewarm('idem_store.keys_pkey')""")
    return loop


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"autovacuum": "off", "shared_buffers": "6GB", "fsync": "off",
                               "max_wal_size": "32GB"}) as cluster:
        loops = {"10M": filled(cluster, 10_000_000), "1M": filled(cluster, 1_000_000)}
        for step in ("first", "replay"):
            times = interleaved({name: getattr(loop, step) for name, loop in loops.items()}, ROUNDS)
            yield Figure(f"{step} with 10 million keys stored, against 1 million",
                         times["10M"] / times["1M"], "x",
                         f"{times['10M']:.1f} us, {times['1M']:.1f} us", at_most=1.3)
