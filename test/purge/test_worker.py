"""The background worker at its job, with both ways of starting."""

import time

import pytest

from harness import wait_until
from support.errors import raises
from support.payments import PAYMENTS, pay
from support.processes import kilobytes
from support.purging import (ON_DEMAND, PRELOADED, add_expired, complaints, expired, on_delete,
                             processes, status, wait_for_rounds, wait_until_purged, write)
from support.sql import row, value
from support.threads import together

both_ways = pytest.mark.parametrize("settings", [PRELOADED, ON_DEMAND],
                                    ids=["preloaded", "on demand"])


def purged_after_writes(server, database):
    wait_until(lambda: write(server, database) or expired(server, database) == 0, 60)


@both_ways
def test_backlog_is_drained_in_batches_whatever_the_database_sets(start_cluster, settings):
    server = start_cluster({**settings, "idempotency.purge_batch_size": 500})
    database = server.create_database()
    server.value("CREATE TABLE batches (xid xid8)", database=database)
    on_delete(server, database, "INSERT INTO public.batches VALUES (pg_current_xact_id())")
    with server.connect(database) as db:
        for setting in ("statement_timeout = 1", "default_transaction_read_only = on",
                        "default_transaction_isolation = serializable",
                        *["transaction_timeout = 1"] * (server.installation.major >= 17)):
            server.value(f"ALTER DATABASE {database} SET {setting}")
        db.execute("""INSERT INTO idem_store.keys (scope, kind, key, created_at, expires_at)
                      SELECT 'old', 'once', n, now(), '2000-01-01'
                      FROM generate_series(1, 20000) n""")
        db.execute("SELECT idem_once('new', '{alive}')")

        wait_until(lambda: value(db, "SELECT count(*) FROM idem_store.keys") == 1, 60)
        assert row(db, "SELECT count(DISTINCT xid::text), count(*) AS rows FROM batches") \
            == (40, 20000)

        # The statistics that autovacuum goes by arrive.
        wait_until(lambda: value(db, """SELECT n_tup_del FROM pg_stat_all_tables
                                        WHERE relid = 'idem_store.keys'::regclass""") == 20000)
    assert complaints(server) == []


def test_on_demand_waits_for_a_write_and_starts_one_worker_an_interval(start_cluster):
    server = start_cluster({"idempotency.purge_interval": "1h"})
    database = server.create_database()
    server.value("CREATE TABLE workers (pid int)", database=database)
    on_delete(server, database, "INSERT INTO public.workers VALUES (pg_backend_pid())")
    add_expired(server, database)
    assert (status(server, database).preloaded, processes(server, "launcher")) == (False, [])
    assert expired(server, database) == 10

    together(lambda _: write(server, database), range(10))
    wait_until_purged(server, database)
    wait_until(lambda: not processes(server, "purge"))
    first_run = status(server, database).last_purge_at

    add_expired(server, database)
    for _ in range(20):
        write(server, database)
    assert (expired(server, database), status(server, database).last_purge_at) == (10, first_run)
    assert server.value("SELECT count(DISTINCT pid) FROM workers", database=database) == 1
    with server.connect(database) as db, raises("55000"):
        db.execute("SELECT * FROM idem_stats()")


@both_ways
def test_interval_takes_effect_on_reload(start_cluster, settings):
    server = start_cluster({**settings, "idempotency.purge_interval": 0})
    database = server.create_database()
    add_expired(server, database)
    for _ in range(20):
        write(server, database)
    assert (expired(server, database), status(server, database).last_purge_at) == (10, None)

    server.reload({"idempotency.purge_interval": "100ms"})
    purged_after_writes(server, database)


def test_a_holder_outlives_its_ttl_under_the_purge(start_cluster):
    server = start_cluster(PRELOADED)
    database = server.create_database()
    reserve = "SELECT outcome FROM idem_reserve('s', 'k', '', ttl => '1 s')"
    with server.connect(database) as holder, server.connect(database) as rival:
        with holder.transaction():
            assert value(holder, reserve) == "new"
            until = time.monotonic() + 3
            while time.monotonic() < until:
                wait_for_rounds(server, database, 1)
                assert value(rival, reserve) == "in_progress"
            expires_at = value(holder, "SELECT idem_complete('s', 'k', 200)")
            remaining = expires_at - value(holder, "SELECT now()")
        assert remaining.total_seconds() > 3
        with rival.transaction(force_rollback=True):
            outcome = value(rival, reserve)
            assert outcome == "replay" or value(rival, "SELECT clock_timestamp()") >= expires_at


def test_retries_of_expired_keys_race_the_worker(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": "10ms",
                            "idempotency.purge_batch_size": 5})
    database = server.create_database()
    server.value(PAYMENTS, database=database)
    with server.connect(database) as one, server.connect(database) as two:
        for n in range(150):
            pay(one, f"k{n}", ttl="1 us")
            outcomes = together(lambda db: pay(db, f"k{n}").outcome, [one, two])
            assert outcomes.count("new") == 1
        wait_for_rounds(server, database, 2)
        assert {pay(one, f"k{n}").outcome for n in range(150)} == {"replay"}
        assert value(one, "SELECT count(*) FROM payments") == 300


def test_locked_rows_and_tables_are_skipped(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": 0})
    database, other = server.create_database(), server.create_database()
    add_expired(server, database)
    add_expired(server, other)
    with server.connect(database) as row_holder, server.connect(other) as table_holder:
        with row_holder.transaction(), table_holder.transaction():
            row_holder.execute("SELECT FROM idem_store.keys LIMIT 1 FOR UPDATE")
            table_holder.execute("LOCK idem_store.keys IN SHARE MODE")
            server.reload(PRELOADED)
            wait_for_rounds(server, other, 2)
            assert (expired(server, database), expired(server, other)) == (1, 10)
    wait_until_purged(server, database)
    wait_until_purged(server, other)
    assert complaints(server) == []


def test_a_backlog_does_not_starve_other_databases(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_batch_size": 1})
    slow, other = server.create_database(), server.create_database()
    on_delete(server, slow, "PERFORM pg_sleep(0.1)")
    add_expired(server, slow, 5000)
    wait_until(lambda: [worker for worker in processes(server, "purge")
                        if (worker.datname, worker.query) == (slow, "purging keys")])
    add_expired(server, other)
    wait_until_purged(server, other)
    left = expired(server, slow)
    wait_until(lambda: 0 < expired(server, slow) < left)


@both_ways
def test_a_failure_is_reported_once_and_then_cleared(start_cluster, settings):
    server = start_cluster(settings)
    database = server.create_database()
    server.value("CREATE SEQUENCE tries", database=database)
    on_delete(server, database, "PERFORM nextval('public.tries'); RAISE 'no deleting'")
    add_expired(server, database)

    wait_until(lambda: write(server, database)
               or server.value("SELECT last_value FROM tries", database=database) >= 4)
    assert status(server, database).last_error == "no deleting"
    assert sum("ERROR:  no deleting" in line for line in complaints(server)) == 1

    server.value("DROP TRIGGER on_delete ON idem_store.keys", database=database)
    purged_after_writes(server, database)
    wait_until(lambda: status(server, database).last_error is None)


def test_the_purge_is_a_restricted_operation(start_cluster):
    server = start_cluster(PRELOADED)
    database = server.create_database()
    on_delete(server, database, "CREATE TEMP TABLE planted ()")
    add_expired(server, database)
    assert "security-restricted" in wait_until(lambda: status(server, database).last_error)


def test_stats_are_counted_for_each_database(start_cluster):
    server = start_cluster(PRELOADED)
    database, other = server.create_database(), server.create_database()
    add_expired(server, database, 7)
    counted = "SELECT name, count FROM idem_stats() WHERE count > 0"
    with server.connect(database) as db, server.connect(other) as elsewhere:
        db.execute(PAYMENTS)
        for request in ("1", "1", "1", "2"):
            pay(db, "k", request)
        wait_until(lambda: "purged" in dict(db.execute(counted).fetchall()))
        assert dict(db.execute(counted).fetchall()) \
            == {"new": 1, "replay": 2, "mismatch": 1, "purged": 7}
        assert elsewhere.execute(counted).fetchall() == []

        db.execute("CREATE ROLE app; SELECT idem_grant('app'); SET ROLE app")
        assert value(db, "SELECT preloaded FROM idem_status()")
        assert value(db, "SELECT idem_purge()") == 0


def test_many_cycles_leave_nothing_behind(start_cluster):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": "1ms", "autovacuum": "off"})
    failing = server.create_database()
    server.value("CREATE SEQUENCE tries CACHE 1; SELECT nextval('tries')", database=failing)
    on_delete(server, failing, "PERFORM nextval('public.tries'); RAISE 'no deleting'")
    add_expired(server, failing, 1)
    launcher = wait_until(lambda: processes(server, "launcher"))[0].pid

    def memory_after(cycles):
        with server.connect(failing) as db:
            wait_until(lambda: value(db, "SELECT last_value FROM tries") >= cycles, 300)
        return kilobytes(launcher, "VmData")

    # Each cycle runs two workers, one of which fails.
    assert memory_after(50) == memory_after(1050)

    server.value(f"DROP DATABASE {failing}")
    empty = server.create_database()
    server.reload(PRELOADED)
    next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
    before = server.value(next_xid)
    wait_for_rounds(server, empty, 5)
    assert server.value(next_xid) == before
    asleep = wait_until(lambda: [process for process in processes(server, "launcher")
                                 if process.wait_event_type == "Extension"])[0]
    assert (asleep.backend_xmin, asleep.datname) == (None, None)
