"""The C extension on a Citus coordinator and two workers, all of which take requests."""

from harness.citus import citus_nodes, create_citus_database

from .client import SCHEMA
from .faults import Servers
from .history import Leeway


class Sharded(Servers):
    CRASHES = ("immediate stop", "SIGKILL")
    WARNINGS = "|".join((
        Servers.WARNINGS,
        # Citus reports a worker that is gone, or that refused to commit.
        "connection to the remote node", "server closed the connection", "connection not open",
        "terminating connection", "failed to commit transaction", "could not serialize access",
        "there is no transaction in progress",
        # Citus cleans up after it was interrupted, as at a savepoint or while it was connecting.
        "could not issue cancel request",
        "savepoint .* does not exist", "AbortSubTransaction while in", "AbortTransaction while in"))
    KEYS = "idem_store.sharded_keys"
    LEEWAY = Leeway(snapshots=True, shards=True)

    def start(self) -> None:
        self.nodes = self.running.enter_context(citus_nodes(self.installation, self.settings))
        self.database = create_citus_database(self.nodes)
        for statement in (SCHEMA, "SELECT create_distributed_table('effects', 'scope')",
                          "SELECT idem_distribute('effects')"):
            self.nodes[0].value(statement, database=self.database)

    def inflict(self, crash: str) -> None:
        self.restart(self.random.choice(self.nodes[1:]), crash)
