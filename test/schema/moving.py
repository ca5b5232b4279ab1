"""What the suites on moving data share: a shop to move, and the proof that it has arrived."""

import contextlib
import threading
from typing import Any, Callable, Iterator

from harness import Cluster, wait_until
from support.errors import raises
from support.payments import PAYMENTS, pay
from support.purging import add_expired, wait_until_purged
from support.sql import Connection, row, value
from support.threads import in_background
from torture.checker import check
from torture.client import Client
from torture.history import History, Key
from torture.workload import LONG_TTL, choose_keys, read_effects, serve

ROLES = "CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; CREATE ROLE stranger LOGIN"
# For a second server, on which the same roles then have other OIDs.
ROLES_REVERSED = ";".join(reversed(ROLES.split(";")))
OWNED = "OWNER owner"

# Bytes that a careless copy would change, and enough of them to be stored out of line.
RESPONSES = {
    "null": "NULL::text",
    "empty": "''",
    "text": r"E'caf\u00e9 \\N \t\r\n\\.\n'",
    "binary": "(SELECT string_agg(sha256(int4send(n)), '') FROM generate_series(1, 1000) n)",
}


def reserve(db: Connection, key: str, lease: str | None = None) -> Any:
    return row(db, "SELECT * FROM idem_reserve('alice', %s, '{}', lease => %s)", key, lease)


def answers(db: Connection) -> list[Any]:
    """What the completed keys and the API versions say, which no move may change."""
    return [*(reserve(db, key) for key in ("paid", *RESPONSES)),
            *(row(db, "SELECT * FROM idem_api_use(%s)", version) for version in ("v1", "v2"))]


class Shop:
    """A database that has something of every kind that the extension stores."""

    def __init__(self, server: Cluster) -> None:
        self.database = server.create_database(OWNED, extension=False)
        with server.connect(self.database, "owner") as db:
            db.execute(f"""
                CREATE EXTENSION idempotency;
                {PAYMENTS};
                GRANT ALL ON payments, payments_id_seq TO app;
                SELECT idem_grant('app'), idem_grant('stranger'), idem_revoke('stranger');
                SELECT idem_api_version_set('v1', '2020-01-01', '2021-01-01'),
                       idem_api_version_set('v2', '2020-01-01', link => 'https://example.com/v3');
                SELECT idem_api_use('v2', 'old phone');
                SELECT idem_once('queue', '{{seen}}');
                SELECT idem_cache_invalidate_tag('prices')""")
            token = value(db, "SELECT token FROM idem_cache_get('alice', 'page')")
            assert value(db, "SELECT idem_cache_put('alice', 'page', %s, 'cached', '1 h')", token)

            pay(db, "paid")
            for key, body in RESPONSES.items():
                db.execute(f"""SELECT idem_reserve('alice', '{key}', '{{}}');
                    SELECT idem_complete('alice', '{key}', 402, {body},
                                         '{{"link": ["a", "b"]}}')""")
            self.tokens = {key: reserve(db, key, "1 h").token for key in ("held", "lapsed")}
            db.execute("""SELECT idem_checkpoint('alice', 'lapsed', %s, '"charged"', '0')""",
                       (self.tokens["lapsed"],))
            self.answers = answers(db)

    def check(self, server: Cluster, database: str, cache: str = "fill") -> None:
        """Carry on with the shop's business in its new place, where the purge must be on."""
        with server.connect(database, "stranger") as db, raises("42501"):
            reserve(db, "paid")

        with server.connect(database, "app") as db:
            assert answers(db) == self.answers, answers(db)
            assert pay(db, "paid", '{"other": 1}').outcome == "mismatch"
            assert [pay(db, "later").outcome for _ in range(2)] == ["new", "replay"]
            assert value(db, "SELECT array_agg(key ORDER BY id) FROM payments") == ["paid", "later"]
            assert db.execute("SELECT idem_once('queue', '{seen,new}')").fetchall() == [("new",)]
            assert value(db, "SELECT requests FROM idem_api_usage() WHERE client <> ''") == 1
            assert value(db, "SELECT outcome FROM idem_cache_get('alice', 'page')") == cache
            self.check_leases(db)

        add_expired(server, database)
        wait_until_purged(server, database)

    def check_leases(self, db: Connection) -> None:
        complete = "SELECT idem_complete('alice', %s, 200, token => %s)"
        assert value(db, "SELECT array_agg(key) FROM idem_abandoned()"
                         " WHERE scope = 'alice'") == ["lapsed"]
        assert reserve(db, "held", "1 h").outcome == "in_progress"
        db.execute(complete, ("held", self.tokens["held"]))

        resumed = reserve(db, "lapsed", "1 h")
        assert (resumed.outcome, resumed.attempt, resumed.progress) == ("resumed", 2, "charged")
        with raises("ID004"):
            db.execute(complete, ("lapsed", self.tokens["lapsed"]))
        db.execute(complete, ("lapsed", resumed.token))


class Traffic:
    """The torture's clients without its faults.  The database needs the torture's table."""

    def __init__(self) -> None:
        self.history = History()
        self.keys = choose_keys(1, self.history.keys)

    def send(self, server: Cluster, database: str, keys: Iterator[Key],
             go_on: Callable[[], bool]) -> None:
        clients = [Client(f"{len(self.history.keys)} {number}", self.history,
                          lambda: server.dsn(database)) for number in range(8)]
        serve(clients, keys, go_on)
        for client in clients:
            client.close()

    @contextlib.contextmanager
    def to(self, server: Cluster, database: str) -> Iterator[None]:
        """Keep the clients busy from before the block until after it."""
        def wait_for_requests() -> None:
            goal = len(self.history.answers) + 1000
            wait_until(lambda: len(self.history.answers) > goal or sending.done(), 120)

        stop = threading.Event()
        sending = in_background(self.send, server, database, self.keys, lambda: not stop.is_set())
        try:
            wait_for_requests()
            yield
            wait_for_requests()
        finally:
            stop.set()
            sending.result()

    def check(self, server: Cluster, database: str) -> None:
        """Retry every key that must still be there, and judge all that the clients were told."""
        lasting = (key for key in self.history.keys if key.ttl == LONG_TTL)
        self.send(server, database, lasting, lambda: True)
        with server.connect(database) as db:
            self.history.effects = read_effects(db)
        verdict = check(self.history)
        assert verdict.violations == [], verdict.violations[:5]
        assert verdict.judged["replays compared"] > 100
