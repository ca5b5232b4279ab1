"""A payment on a coordinator and two workers, against "classic" distributed the same way."""

import functools
from typing import Iterator

from harness import Cluster, Installation
from harness.citus import citus_nodes, create_citus_database, has_citus

from . import workloads
from .tools import SETTINGS, Figure, interleaved_loads, pgbench

DISTRIBUTE = {
    "extension": "SELECT idem_distribute('payments')",
    "classic": "SELECT create_distributed_table('baseline.keys', 'scope', "
               "colocate_with => 'payments')",
}


def create(nodes: list[Cluster], contender: str) -> str:
    database = create_citus_database(nodes)
    workloads.install(nodes[0], database, contender)
    with nodes[0].connect(database) as db:
        db.execute("""ALTER TABLE payments DROP CONSTRAINT payments_pkey,
                        ALTER customer TYPE text COLLATE "C", ADD PRIMARY KEY (customer, id)""")
        db.execute("SELECT create_distributed_table('payments', 'customer')")
        db.execute(DISTRIBUTE[contender])
    return database


def remote_statements(coordinator: Cluster, database: str) -> tuple[int, int]:
    """How many commands reach a worker for a first request, and for a replay."""
    commands: list[str | None] = []
    counts = []
    with coordinator.connect(database) as db:
        db.add_notice_handler(lambda notice: commands.append(notice.message_primary))
        db.execute("SELECT pay('user-1', 'opens the connection')")
        db.execute("SET citus.log_remote_commands = on")
        for _ in range(2):
            commands.clear()
            db.execute("SELECT pay('user-1', 'counted')")
            counts.append(len(commands))
    return counts[0], counts[1]


def measure(installation: Installation) -> Iterator[Figure]:
    if not has_citus(installation):
        print("  skipped: Citus is not installed for this server")
        return

    with citus_nodes(installation, {**SETTINGS, "shared_buffers": "1GB"}) as nodes:
        databases = {contender: create(nodes, contender) for contender in DISTRIBUTE}
        loads = interleaved_loads({
            name: functools.partial(pgbench, nodes[0], database, workloads.one_call(name), 8, 2)
            for name, database in databases.items()}, 15)
        yield Figure("a payment on the cluster, against classic",
                     loads["extension"].rate / loads["classic"].rate, "x",
                     f"{loads['extension']}; {loads['classic']}", at_least=1)

        ours, classic = (remote_statements(nodes[0], database) for database in databases.values())
        for name, count, theirs in zip(("a payment", "a replay"), ours, classic):
            yield Figure(f"statements to a worker for {name}, with BEGIN and COMMIT", count,
                         detail=f"classic {theirs}")
