"""How a request's time and peak memory grow from 1 MB of payload to 10 MB."""

import json
import random
import statistics
from typing import Callable, Iterator

from harness import Cluster, Installation
from support.processes import kilobytes
from support.sql import value

from .tools import Figure, in_turn, server

MEGABYTE = 2**20
ROUNDS = 5
TENFOLD = 13  # with room for sorting an object's members, and for the CPU's caches

# The payload is both the request and the response, which is stored and then replayed.
REQUEST = """
    CREATE FUNCTION milliseconds(payload anyelement) RETURNS float8 LANGUAGE plpgsql AS $$
    DECLARE
        start timestamptz := clock_timestamp();
        key text := gen_random_uuid();
    BEGIN
        ASSERT (idem_reserve('s', key, payload)).outcome = 'new';
        PERFORM idem_complete('s', key, 200, payload);
        ASSERT (idem_reserve('s', key, payload)).outcome = 'replay';
        RETURN 1000 * extract(epoch FROM clock_timestamp() - start);
    END $$"""


def items(size: int, item: Callable[[int], str]) -> str:
    """Items of one length, in no order, that add up to about that size."""
    numbers = list(range(10**6, 10**6 + size // (len(item(10**6)) + 1)))
    random.Random(0).shuffle(numbers)
    return ",".join(map(item, numbers))


def records(size: int) -> str:
    return "[" + items(size, lambda n: json.dumps({"sku": str(n), "count": 2, "price": 9.5})) + "]"


# Each is an SQL type, and how to make a payload of a size.
SHAPES: dict[str, tuple[str, Callable[[int], str | bytes]]] = {
    "bytes": ("bytea", random.Random(0).randbytes),
    "records": ("text", records),
    "records as jsonb": ("jsonb", records),
    "numbers": ("text", lambda size: "[" + items(size, str) + "]"),
    "one wide object": ("text", lambda size: "{" + items(size, '"{}":0'.format) + "}"),
    "256 levels": ("text", lambda size: '{"b":0,"a":' * 254 + records(size) + "}" * 254),
    "one escaped string": ("text", lambda size: '"' + items(size, r"\u00e9\n{}".format) + '"'),
    "one long exponent": ("text", lambda size: "10e" + "9" * size),
}


def peak_megabytes(pid: int) -> float:
    return kilobytes(pid, "VmHWM") / 1024


def cost(cluster: Cluster, database: str, shape: str, payload: str | bytes) -> tuple[float, float]:
    """On a new connection, as a process's peak never falls.  It includes receiving the payload."""
    sql_type, make = SHAPES[shape]
    call = f"SELECT milliseconds(%s::{sql_type})"
    with cluster.connect(database) as db:
        value(db, call, make(10_000))
        before = peak_megabytes(db.info.backend_pid)
        return value(db, call, payload), peak_megabytes(db.info.backend_pid) - before


def growth(cluster: Cluster, database: str, shape: str) -> Iterator[Figure]:
    small, large = (SHAPES[shape][1](size * MEGABYTE) for size in (1, 10))
    costs = in_turn({"small": lambda: cost(cluster, database, shape, small),
                     "large": lambda: cost(cluster, database, shape, large)}, ROUNDS)
    for at, (what, unit) in enumerate([("time", "ms"), ("peak memory", "MB")]):
        low, high = (statistics.median(pair[at] for pair in pairs) for pairs in costs.values())
        yield Figure(f"{shape}: {what}, 10 MB against 1 MB", high / low, "x",
                     f"{high:.1f} {unit}, {low:.1f} {unit}", at_most=TENFOLD)


def measure(installation: Installation) -> Iterator[Figure]:
    with server(installation, {"fsync": "off", "autovacuum": "off"}) as cluster:
        database = cluster.create_database()
        cluster.value(REQUEST, database=database)
        for shape in SHAPES:
            yield from growth(cluster, database, shape)
