"""The things that go wrong with servers, however they are arranged."""

import abc
import contextlib
import os
import random
import re
import signal
from collections import Counter
from typing import Any

import psycopg

from harness import Cluster, Installation, wait_until
from harness.cluster import Settings

from .history import History, Leeway

SETTINGS = {
    "idempotency.purge_interval": "100ms",
    "idempotency.purge_batch_size": 200,
    "max_prepared_transactions": 100,
    "autovacuum_naptime": "2s",
    "shared_buffers": "32MB",
    "log_min_error_statement": "panic",
}

CLIENTS = "FROM pg_stat_activity WHERE application_name = 'client'"


class Servers(abc.ABC):
    # In turn, so that even a short run has one of each.
    CRASHES: tuple[str, ...]
    # A pattern for the warnings in a log that the faults explain.  A redaction warns if its key has
    # expired meanwhile, and has been leased again.
    WARNINGS = "is not a PostgreSQL|unfinished lease was kept"
    KEYS = "idem_store.keys"
    LEEWAY = Leeway()

    def __init__(self, installation: Installation, seed: int,
                 synchronous_replay: bool = True) -> None:
        self.installation = installation
        self.seed = seed
        self.synchronous_replay = synchronous_replay
        self.settings: Settings = {
            **SETTINGS, "idempotency.synchronous_replay": "on" if synchronous_replay else "off"}
        self.random = random.Random(f"{seed} faults")
        self.history = History(self.LEEWAY)
        self.faults: Counter[str] = Counter()
        self.crashes = 0
        self.running = contextlib.ExitStack()
        self.database = "postgres"
        self.user = "postgres"
        self.nodes: list[Cluster] = []  # the servers that take requests
        self.admins: dict[Cluster, psycopg.Connection[Any]] = {}

    @abc.abstractmethod
    def start(self) -> None:
        """Start the nodes, with a database that has the product and the business table."""

    @abc.abstractmethod
    def inflict(self, crash: str) -> None:
        """Make one of the CRASHES happen, and bring the servers back."""

    def __enter__(self) -> "Servers":
        self.start()
        self.reconnect()
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        for node in self.nodes:
            self.read_log(node)
        self.running.close()

    def address(self, client: int) -> str:
        node = self.nodes[client % len(self.nodes)]
        return f"{node.dsn(self.database, self.user)} application_name=client"

    def read_log(self, server: Cluster) -> None:
        complaint = re.compile("PANIC:|TRAP:|terminated by signal (?!9)|is already held|"
                               f"WARNING:(?!.*({self.WARNINGS}))")
        self.history.complaints += filter(complaint.search, server.log().splitlines())

    def disconnect(self) -> None:
        while self.admins:
            self.admins.popitem()[1].close()

    def reconnect(self) -> None:
        def connected(node: Cluster) -> bool:
            with contextlib.suppress(psycopg.OperationalError):
                self.admins[node] = node.connect(self.database)
            return node in self.admins

        self.disconnect()
        for node in self.nodes:
            wait_until(lambda: connected(node), 120)

    @property
    def admin(self) -> psycopg.Connection[Any]:
        return self.admins[self.nodes[0]]

    def column(self, query: str) -> list[Any]:
        """The first column of a query's result, from all nodes."""
        return [row[0] for admin in self.admins.values() for row in admin.execute(query)]

    def finish_prepared(self, age: str = "300 ms") -> None:
        """Be the transaction manager: carry out the decision that is in a transaction's name."""
        for name in self.column("SELECT gid FROM pg_prepared_xacts WHERE gid ~ '^(commit|rollback)'"
                                f" AND prepared < now() - interval '{age}'"):
            with contextlib.suppress(psycopg.errors.UndefinedObject,
                                     psycopg.errors.ObjectNotInPrerequisiteState):
                self.admin.execute(f"{name.split()[0]} PREPARED '{name}'")

    def disturb(self) -> None:
        """Cancel or terminate one backend: a client's, or now and then the purge's."""
        fault = self.random.choice(("cancel", "cancel", "terminate"))
        admin = self.admins[self.random.choice(self.nodes)]
        victims = admin.execute(f"""
            SELECT pid {CLIENTS} AND state <> 'idle'
                OR application_name = 'idempotency purge' AND state <> 'idle'
                OR backend_type = 'idempotency purge' ORDER BY pid""").fetchall()
        if victims:
            pid, = self.random.choice(victims)
            signalled = admin.execute(f"SELECT pg_{fault}_backend({pid})")
            self.faults[fault] += signalled.fetchall()[0][0]

    def crash(self) -> None:
        crash = self.CRASHES[self.crashes % len(self.CRASHES)]
        self.inflict(crash)
        self.reconnect()
        self.faults[crash] += 1
        self.crashes += 1

    def restart(self, node: Cluster, crash: str) -> None:
        """Stop a server in immediate mode, or kill a backend, whereupon it ends the others."""
        def gone() -> bool:
            with contextlib.suppress(psycopg.OperationalError):
                self.admins[node].execute("")
            return self.admins[node].closed

        if crash == "SIGKILL":
            with contextlib.closing(node.connect()) as victim:
                os.kill(victim.info.backend_pid, signal.SIGKILL)
                wait_until(gone)
        else:
            node.stop("immediate")
            node.start()
