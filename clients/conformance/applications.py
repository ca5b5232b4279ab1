"""The conformance applications, their database, and what a test can do to them.

Every application has the same routes and switches: README.md lists them.
"""

import contextlib
import os
import time
import uuid
from pathlib import Path
from typing import Any, Iterator

from caller import Answer, Body, Call, Header, as_json
from card_gateway import CardGateway
from harness import Cluster, wait_until
from harness.program import Program, redis_server
from support.sql import value

NODE = ["express", "fastify", "hono"]
PYTHON = ["django", "fastapi", "fastapi-async"]
PEERS = ["node-idempotency", "express-idempotency"]
ON_PEERS = "IDEM_PEERS" in os.environ

# A peer that never answers would otherwise hold up each such test for a minute.
PATIENCE = 5 if ON_PEERS else 60

PAYMENT = as_json({"note": "rent"})


class Site:
    """A database with one edition, and the applications that have been started on it."""

    def __init__(self, cluster: Cluster, scripts: dict[str, Path],
                 stack: contextlib.ExitStack) -> None:
        database = cluster.create_database()
        self.scripts = scripts
        self.stack = stack
        self.folder = cluster.folder
        self.db = stack.enter_context(cluster.connect(database))
        self.db.execute(Path(__file__).with_name("schema.sql").read_text())
        self.db.execute(f"ALTER DATABASE {database} SET idempotency.max_payload_size = '1MB'")
        self.gateway = stack.enter_context(CardGateway())
        stack.callback(self.gateway.shutdown)
        self.applications: dict[str, Application] = {}
        self.environment = {**cluster.environment(database), "GATEWAY_URL": self.gateway.url}
        if ON_PEERS:
            redis = stack.enter_context(redis_server(cluster.folder))
            self.environment["REDIS_URL"] = f"redis://127.0.0.1:{redis.port}"

    def application(self, name: str) -> "Application":
        if name not in self.applications:
            program = Program([self.scripts[name], name], self.folder,
                              {**self.environment, "PGAPPNAME": name})
            self.stack.enter_context(program)
            self.applications[name] = Application(name, program, self)
        return self.applications[name]

    def reset(self) -> None:
        """Forget the last test.  The next one's requests share a key unless it says otherwise."""
        self.db.execute("DELETE FROM payments; SELECT idem_reset()")
        self.gateway.reset()
        self.key = str(uuid.uuid4())

    def notes(self) -> list[str]:
        """The payments that have been committed."""
        return [row.note for row in self.db.execute("SELECT note FROM payments ORDER BY id")]

    def stored(self) -> Any:
        """The row of the test's key, or None."""
        return self.db.execute("SELECT * FROM idem_store.keys WHERE key = %s",
                               (self.key,)).fetchone()

    def lapse(self) -> None:
        """End the lease on the test's key, as time would."""
        self.db.execute("SELECT idem_checkpoint('user-1', %s, %s, lease => '0')",
                        (self.key, self.stored().token))

    @contextlib.contextmanager
    def gate(self) -> Iterator[None]:
        """Stop the requests that have the switch "wait" or "wait-commit", until the block ends."""
        self.db.execute("SELECT pg_advisory_lock(1, 1)")
        try:
            yield
        finally:
            self.db.execute("SELECT pg_advisory_unlock(1, 1)")


class Application:
    def __init__(self, name: str, program: Program, site: Site) -> None:
        self.name = name
        self.program = program
        self.site = site

    def start(self, body: Body | None = PAYMENT, target: str = "/payments", method: str = "POST",
              do: str | None = None, withhold: int = 0, **headers: Header) -> Call:
        """Send a request of user 1, with the test's key."""
        headers = {"authorization": "Bearer 1", "idempotency_key": self.site.key, "x_do": do,
                   **headers}
        return Call(self.program.port, method, target, body, headers, PATIENCE, withhold)

    def send(self, *arguments: Any, **named: Any) -> Answer:
        return self.start(*arguments, **named).answer()

    def retry(self, *arguments: Any, **named: Any) -> Answer:
        """Send a request for as long as its answer is 409, as a client does."""
        deadline = time.monotonic() + PATIENCE
        while (answer := self.send(*arguments, **named)).status == 409:
            assert time.monotonic() < deadline, "the key is still in progress"
            time.sleep(0.02)
        return answer

    def connections(self, condition: str) -> int:
        return int(value(self.site.db, f"""
            SELECT count(*) FROM pg_stat_activity
            WHERE application_name = %s AND datname = current_database() AND {condition}""",
                         self.name))

    def wait_for_gate(self) -> None:
        wait_until(lambda: self.connections("wait_event = 'advisory'"), PATIENCE)

    def wait_for_rest(self) -> None:
        """Wait until none of its connections is in a transaction."""
        wait_until(lambda: not self.connections("state <> 'idle'"), PATIENCE)
