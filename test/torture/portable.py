"""The portable edition on a primary with a synchronous standby, used by its database's owner."""

import threading

import psycopg

from harness import Cluster, PortableCluster

from .client import FAULTS, SCHEMA
from .history import Leeway
from .replicated import Replicated


class Portable(Replicated):
    LEEWAY = Leeway(snapshots=True)

    def start_primary(self) -> Cluster:
        primary = self.running.enter_context(PortableCluster(self.installation, self.settings))
        self.database = primary.create_database()
        self.user = PortableCluster.OWNER
        with primary.connect(self.database, self.user) as db:
            db.execute(SCHEMA)
        return primary

    def start(self) -> None:
        super().start()
        self.stopping = threading.Event()
        self.scheduler = threading.Thread(target=self.purge, daemon=True)
        self.scheduler.start()

    def __exit__(self, *error: object) -> None:
        self.stopping.set()
        self.scheduler.join(10)
        super().__exit__(*error)

    def purge(self) -> None:
        """Stand in for pg_cron, as this edition has no worker."""
        while not self.stopping.wait(0.1):
            try:
                with self.nodes[0].connect(self.database, self.user,
                                           application_name="idempotency purge") as db:
                    while not self.stopping.wait(0.1):
                        db.execute("CALL idem_store.drain()")
            except psycopg.Error as error:
                if error.sqlstate and error.sqlstate not in FAULTS:
                    self.history.complaints.append(f"the purge failed: {error}")
