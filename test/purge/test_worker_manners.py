"""The background worker stays out of the way of whatever an operator does."""

import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from support.errors import raises
from support.payments import PAYMENTS, pay
from support.purging import (ON_DEMAND, PRELOADED, add_expired, complaints, expired, on_delete,
                             processes, status, wait_for_rounds, wait_until_purged, write)

both_ways = pytest.mark.parametrize("settings", [PRELOADED, ON_DEMAND],
                                    ids=["preloaded", "on demand"])


def start_endless_purge(server, database):
    """With a batch size of 1, keep a worker busy for far longer than the server would wait."""
    on_delete(server, database, "PERFORM pg_sleep(0.05)")
    add_expired(server, database, 5000)
    wait_until(lambda: write(server, database) or expired(server, database) < 5000)


@both_ways
def test_databases_can_be_cloned_renamed_and_dropped_in_mid_purge(start_cluster, settings):
    server = start_cluster({**settings, "idempotency.purge_batch_size": 1})
    for command in ("ALTER DATABASE {0} RENAME TO renamed", "CREATE DATABASE clone TEMPLATE {0}",
                    "DROP DATABASE {0}"):
        database = server.create_database()
        start_endless_purge(server, database)
        wait_until(lambda: database in [worker.datname for worker in processes(server, "purge")])
        server.value(command.format(database))
        for leftover in ("renamed", "clone", database):
            server.value(f"DROP DATABASE IF EXISTS {leftover}")


def test_idle_databases_can_be_too_and_a_clone_is_purged(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": "1h"})
    database = server.create_database()
    add_expired(server, database)
    server.value(f"CREATE DATABASE clone TEMPLATE {database}")
    server.value(f"ALTER DATABASE {database} RENAME TO renamed")
    server.value("DROP DATABASE renamed")
    server.reload(PRELOADED)
    wait_until_purged(server, "clone")
    assert complaints(server) == []


def test_templates_closed_databases_and_look_alikes_are_skipped(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": 0})
    template, closed, disowned, normal = (server.create_database() for _ in range(4))
    look_alike = server.create_database(extension=False)
    server.value("""CREATE SCHEMA idem_store;
                    CREATE TABLE idem_store.keys (
                        scope text, kind text, key text, status smallint,
                        created_at timestamptz, expires_at timestamptz)""",
                 database=look_alike)
    server.value("ALTER EXTENSION idempotency DROP TABLE idem_store.keys", database=disowned)
    skipped = (template, closed, disowned, look_alike)
    for database in (*skipped, normal):
        add_expired(server, database)
    server.value(f"ALTER DATABASE {template} IS_TEMPLATE true")
    server.value(f"ALTER DATABASE {closed} ALLOW_CONNECTIONS false")

    server.reload(PRELOADED)
    wait_for_rounds(server, normal, 3)
    assert expired(server, normal) == 0
    assert [expired(server, database) for database in (template, disowned, look_alike)] == [10] * 3
    assert complaints(server) == []


@both_ways
def test_the_extension_can_be_dropped_and_created_during_purges(start_cluster, settings):
    server = start_cluster({**settings, "idempotency.purge_interval": "1ms",
                            "idempotency.purge_batch_size": 10})
    database = server.create_database()
    with server.connect(database) as admin, server.connect(database) as client:
        for n in range(25):
            admin.execute(PAYMENTS)
            add_expired(server, database, 3000)
            assert [pay(client, "k").outcome for _ in range(2)] == ["new", "replay"]
            if n % 5 == 0:
                wait_until(lambda: write(server, database) or expired(server, database) < 3000)
            admin.execute("DROP TABLE payments; DROP EXTENSION idempotency")
            admin.execute("CREATE EXTENSION idempotency")
    assert complaints(server) == []


def test_the_launcher_comes_back_and_dies_with_the_postmaster(start_cluster):
    server = start_cluster(PRELOADED)
    database = server.create_database()
    first = wait_until(lambda: processes(server, "launcher"))[0].pid
    server.value("SELECT pg_terminate_backend(%s)", first)
    second = wait_until(lambda: [launcher.pid for launcher in processes(server, "launcher")
                                 if launcher.pid != first])[0]
    add_expired(server, database)
    wait_until_purged(server, database)

    def is_gone():
        try:
            return Path(f"/proc/{second}/stat").read_text().rpartition(") ")[2][0] == "Z"
        except OSError:
            return True

    os.kill(int((server.data / "postmaster.pid").read_text().split()[0]), signal.SIGKILL)
    wait_until(is_gone)
    (server.data / "postmaster.pid").unlink()


def test_twenty_databases_share_two_slots(start_cluster):
    server = start_cluster({**PRELOADED, "max_worker_processes": 2,
                            "max_logical_replication_workers": 0})
    databases = [server.create_database() for _ in range(20)]
    for database in databases:
        add_expired(server, database)
    for database in databases:
        wait_until_purged(server, database)
    assert complaints(server) == []


@both_ways
def test_no_free_slot_is_said_once_and_recovered_from(start_cluster, settings):
    launchers = int(settings is PRELOADED)
    server = start_cluster({**settings, "idempotency.purge_interval": 0,
                            "max_worker_processes": launchers + 1,
                            "max_logical_replication_workers": 0})
    database = server.create_database()
    add_expired(server, database)

    # A parallel query's worker takes the last slot.
    force = "debug_parallel_query" if server.installation.major >= 16 else "force_parallel_mode"
    with server.connect() as hog:
        hog.execute(f"SET {force} = on")
        hog.pgconn.send_query(b"SELECT pg_sleep(600)")
        wait_until(lambda: server.value(
            "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'parallel worker'"))
        server.reload({"idempotency.purge_interval": "1ms"})
        wait_until(lambda: write(server, database) or "no background worker slot" in server.log())
        for _ in range(20):
            write(server, database)
        assert expired(server, database) == 10
        report = wait_until(lambda: (now := status(server, database)).last_error and now)
        assert report.last_error == "no background worker slot is free"
        assert report.oldest_expired_at is not None
        oid = server.value("SELECT oid FROM pg_database WHERE datname = %s", database)
        assert server.log().count(f"database {oid}: no background worker slot") == 1
        server.value("SELECT pg_terminate_backend(%s)", hog.info.backend_pid)
        hog.close()
    wait_until(lambda: write(server, database) or expired(server, database) == 0)


def test_a_missing_synchronous_standby_stops_neither_purge_nor_shutdown(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": 0,
                            "idempotency.purge_batch_size": 1})
    database = server.create_database()
    on_delete(server, database, "PERFORM pg_sleep(0.05)")
    add_expired(server, database, 5000)
    server.reload({"synchronous_standby_names": "missing", **PRELOADED})
    wait_until(lambda: expired(server, database) < 4990)
    server.stop("fast", timeout=20)
    assert "database system is shut down" in server.log()


@both_ways
def test_a_standby_is_quiet_until_it_is_promoted(start_cluster, settings):
    primary = start_cluster({**settings, "idempotency.purge_interval": 0})
    database = primary.create_database()
    primary.value(PAYMENTS, database=database)
    with primary.connect(database) as db:
        pay(db, "k")
    add_expired(primary, database)

    standby = start_cluster(settings, primary=primary)
    assert (status(standby, database).expired, processes(standby, "launcher")) == (10, [])
    with raises("25006"):
        write(standby, database)

    standby.promote()
    wait_until(lambda: write(standby, database) or expired(standby, database) == 0)
    with standby.connect(database) as db:
        assert pay(db, "k").outcome == "replay"
    assert complaints(standby) == []
