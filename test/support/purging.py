"""What the worker's suites share."""

from typing import Any

from harness import Cluster, wait_until

PRELOADED = {"shared_preload_libraries": "idempotency", "idempotency.purge_interval": "100ms"}
ON_DEMAND = {"idempotency.purge_interval": "100ms"}


def add_expired(server: Cluster, database: str, count: int = 10) -> None:
    """Insert rows that expired a day ago, without any call that could start a worker."""
    server.value("""
        INSERT INTO idem_store.keys (scope, kind, key, status, created_at, expires_at)
        SELECT 'old', 'request', gen_random_uuid(), 200, now(),
               now() - interval '1 day' + n * interval '1 us'
        FROM generate_series(1, %s) n""", count, database=database)


def expired(server: Cluster, database: str) -> int:
    return int(server.value("SELECT count(*) FROM idem_store.keys WHERE scope = 'old'",
                            database=database))


def wait_until_purged(server: Cluster, database: str) -> None:
    wait_until(lambda: expired(server, database) == 0, 60)


def write(server: Cluster, database: str) -> None:
    server.value("SELECT idem_once('new', ARRAY[gen_random_uuid()::text])", database=database)


def status(server: Cluster, database: str) -> Any:
    with server.connect(database) as db:
        return db.execute("SELECT * FROM idem_status()").fetchone()


def wait_for_rounds(server: Cluster, database: str, rounds: int) -> None:
    for _ in range(rounds):
        last = status(server, database).last_purge_at
        wait_until(lambda: status(server, database).last_purge_at != last)


def processes(server: Cluster, role: str) -> list[Any]:
    """The rows of pg_stat_activity for the "launcher" or the "purge" workers."""
    with server.connect() as db:
        return db.execute("SELECT * FROM pg_stat_activity WHERE backend_type = %s",
                          (f"idempotency {role}",)).fetchall()


def on_delete(server: Cluster, database: str, action: str) -> None:
    """Have a PL/pgSQL statement run for each row that is purged."""
    server.value(f"""
        CREATE FUNCTION on_delete() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {action}; RETURN OLD; END $$;
        CREATE TRIGGER on_delete BEFORE DELETE ON idem_store.keys
            FOR EACH ROW EXECUTE FUNCTION on_delete()""", database=database)


def complaints(server: Cluster) -> list[str]:
    """What the extension's processes have logged."""
    return [line for line in server.log().splitlines() if "] idempotency " in line]
