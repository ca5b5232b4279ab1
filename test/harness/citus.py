"""A Citus coordinator and two workers on loopback."""

import contextlib
from pathlib import Path
from typing import Iterator

from .cluster import Cluster, Settings
from .installation import Installation

SETTINGS = {
    "shared_preload_libraries": "citus,idempotency",
    "listen_addresses": "127.0.0.1",
    "citus.local_hostname": "127.0.0.1",
    "citus.node_conninfo": "sslmode=disable",
    "citus.enable_statistics_collection": "off",
    "citus.shard_count": 8,
    "wal_level": "logical",
    "max_prepared_transactions": 200,
    "max_worker_processes": 32,
}


def has_citus(installation: Installation) -> bool:
    return Path(installation.config("--sharedir"), "extension/citus.control").exists()


@contextlib.contextmanager
def citus_nodes(installation: Installation, settings: Settings = {}) -> Iterator[list[Cluster]]:
    """The servers, coordinator first."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Cluster(installation, {**settings, **SETTINGS}))
               for _ in range(3)]


def create_citus_database(nodes: list[Cluster]) -> str:
    """A database on every node, joined into one, with the extension installed through Citus."""
    coordinator, *workers = nodes
    for node in nodes:
        database = node.create_database(extension=False)
        node.value("CREATE EXTENSION citus", database=database)
    with coordinator.connect(database) as db:
        db.execute("SELECT citus_set_coordinator_host('127.0.0.1', %s)", (coordinator.port,))
        for worker in workers:
            db.execute("SELECT citus_add_node('127.0.0.1', %s)", (worker.port,))
        db.execute("CREATE EXTENSION idempotency")
    return database
