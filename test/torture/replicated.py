"""The C extension on a primary with a synchronous standby."""

import time

from harness import Cluster, wait_until
from harness.cluster import Settings

from .client import SCHEMA
from .faults import CLIENTS, Servers

SETTINGS = {"wal_keep_size": "512MB", "wal_retrieve_retry_interval": "50ms"}


class Replicated(Servers):
    CRASHES: tuple[str, ...] = (
        "immediate stop", "failover", "SIGKILL", "immediate stop", "SIGKILL")
    WARNINGS = Servers.WARNINGS + "|wait for synchronous replication"

    def start_primary(self) -> Cluster:
        settings: Settings = {**self.settings, "shared_preload_libraries": "idempotency"}
        primary = self.running.enter_context(Cluster(self.installation, settings))
        primary.value(f"CREATE EXTENSION idempotency; {SCHEMA}")
        return primary

    def start(self) -> None:
        primary = self.start_primary()
        primary.stop()
        primary.configure({**SETTINGS, "synchronous_standby_names": "*"})
        self.take_over(primary.start())

    def take_over(self, primary: Cluster) -> None:
        """Give a primary its standby, and then the clients."""
        self.standby = self.running.enter_context(Cluster(primary.installation, primary=primary))
        self.nodes = [primary]

    def __exit__(self, *error: object) -> None:
        self.read_log(self.standby)
        super().__exit__(*error)

    def reconnect(self) -> None:
        super().reconnect()
        wait_until(lambda: self.column(
            "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"), 120)

    def inflict(self, crash: str) -> None:
        if crash == "failover":
            self.fail_over(self.nodes[0])
        else:
            self.restart(self.nodes[0], crash)

    def fail_over(self, primary: Cluster) -> None:
        """Promote first, so that the old primary is left with commits that the new one lacks.

        Cancelling their wait for the standby makes them visible, so that retries replay them.
        """
        self.standby.promote()
        cancelled = 0
        while cancelled < 30:
            cancelled += len(self.column(
                f"SELECT pg_cancel_backend(pid) {CLIENTS} AND wait_event = 'SyncRep'")) or 1
            time.sleep(0.01)
        primary.stop("immediate")
        self.read_log(primary)
        primary.__exit__()
        self.take_over(self.standby)
