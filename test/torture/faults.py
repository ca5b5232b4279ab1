"""A primary with a synchronous standby, and the things that go wrong with them."""

import contextlib
import os
import random
import re
import signal
import time
from collections import Counter

import psycopg

from harness import Cluster, Installation, wait_until

from .client import SCHEMA
from .history import History

SETTINGS: dict[str, object] = {
    "shared_preload_libraries": "idempotency",
    "idempotency.purge_interval": "100ms",
    "idempotency.purge_batch_size": 200,
    "max_prepared_transactions": 100,
    "autovacuum_naptime": "2s",
    "shared_buffers": "32MB",
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "50ms",
    "log_min_error_statement": "panic",
}

CLIENTS = "FROM pg_stat_activity WHERE application_name = 'client'"

COMPLAINT = re.compile(r"PANIC:|TRAP:|terminated by signal (?!9)|"
                       r"WARNING:(?!.*(wait for synchronous replication|is not a PostgreSQL))")


class Servers:
    # In turn, so that even a short run has one of each.
    CRASHES: tuple[str, ...] = (
        "immediate stop", "failover", "SIGKILL", "immediate stop", "SIGKILL")

    def __init__(self, installation: Installation, seed: int,
                 synchronous_replay: bool = True) -> None:
        self.installation = installation
        self.seed = seed
        self.synchronous_replay = synchronous_replay
        self.random = random.Random(f"{seed} faults")
        self.history = History()
        self.faults: Counter[str] = Counter()
        self.crashes = 0
        self.running = contextlib.ExitStack()

    def __enter__(self) -> "Servers":
        settings = {**SETTINGS, "idempotency.synchronous_replay": self.synchronous_replay}
        self.primary = self.running.enter_context(Cluster(self.installation, settings))
        self.primary.value(f"CREATE EXTENSION idempotency; {SCHEMA}")
        self.primary.stop()
        self.primary.configure({"synchronous_standby_names": "*"})
        self.primary.start()
        self.add_standby()
        self.publish()
        self.reconnect()
        return self

    def __exit__(self, *_: object) -> None:
        self.admin.close()
        self.read_log(self.primary)
        self.read_log(self.standby)
        self.running.close()

    def add_standby(self) -> None:
        self.standby = self.running.enter_context(Cluster(self.installation, primary=self.primary))

    def publish(self) -> None:
        self.address = f"{self.primary.dsn()} application_name=client"

    def read_log(self, server: Cluster) -> None:
        self.history.complaints += filter(COMPLAINT.search, server.log().splitlines())

    def reconnect(self) -> None:
        def connected() -> bool:
            with contextlib.suppress(psycopg.OperationalError):
                self.admin = self.primary.connect()
                return True
            return False

        wait_until(connected, 120)
        wait_until(lambda: self.column(
            "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"), 120)

    def column(self, query: str) -> list:
        return [row[0] for row in self.admin.execute(query)]

    def finish_prepared(self, age: str = "300 ms") -> None:
        """Be the transaction manager: carry out the decision that is in a transaction's name."""
        for name in self.column(
                f"SELECT gid FROM pg_prepared_xacts WHERE prepared < now() - interval '{age}'"):
            with contextlib.suppress(psycopg.errors.UndefinedObject,
                                     psycopg.errors.ObjectNotInPrerequisiteState):
                self.admin.execute(f"{name.split()[0]} PREPARED '{name}'")

    def disturb(self) -> None:
        """Cancel or terminate one backend: a client's, or now and then the purge's."""
        fault = self.random.choice(("cancel", "cancel", "terminate"))
        victims = self.column(f"SELECT pid {CLIENTS} AND state <> 'idle' "
                              "OR backend_type = 'idempotency purge' ORDER BY pid")
        if victims:
            self.faults[fault] += self.column(
                f"SELECT pg_{fault}_backend({self.random.choice(victims)})")[0]

    def crash(self) -> None:
        fault = self.CRASHES[self.crashes % len(self.CRASHES)]
        if fault == "failover":
            self.fail_over()
        elif fault == "SIGKILL":
            self.kill()
        else:
            self.primary.stop("immediate")
            self.primary.start()
        self.admin.close()
        self.reconnect()
        self.faults[fault] += 1
        self.crashes += 1

    def kill(self) -> None:
        """Kill a backend outright, whereupon the server ends the others and recovers."""
        def gone() -> bool:
            with contextlib.suppress(psycopg.OperationalError):
                self.admin.execute("")
            return self.admin.closed

        with contextlib.closing(self.primary.connect()) as victim:
            os.kill(victim.info.backend_pid, signal.SIGKILL)
            wait_until(gone)

    def fail_over(self) -> None:
        """Promote first, so that the old primary is left with commits that the new one lacks."""
        self.standby.promote()
        cancelled = 0
        while cancelled < 30:
            cancelled += len(self.column(
                f"SELECT pg_cancel_backend(pid) {CLIENTS} AND wait_event = 'SyncRep'")) or 1
            time.sleep(0.01)
        self.primary.stop("immediate")
        self.read_log(self.primary)
        self.primary.__exit__()

        self.primary = self.standby
        self.add_standby()
        self.publish()
