"""A request touches only its own key: nothing of the purge can fail it or make it wait."""

import pytest

from harness import wait_until
from support.errors import raises
from support.payments import PAYMENTS, pay
from support.purging import (ON_DEMAND, PRELOADED, add_expired, complaints, expired, processes,
                             status, wait_until_purged, write)
from support.sql import value


def shop(server):
    database = server.create_database()
    server.value(PAYMENTS, database=database)
    return database


def pay_twice(server, database, key="k"):
    """On a new connection, which has not yet looked at the purge, and which may not wait."""
    with server.connect(database) as db:
        db.execute("SET lock_timeout = '2s'")
        assert [pay(db, key).outcome for _ in range(2)] == ["new", "replay"]


@pytest.mark.parametrize("settings", [ON_DEMAND, {**PRELOADED, "idempotency.purge_interval": 0}],
                         ids=["on demand", "preloaded"])
def test_a_query_that_used_up_shared_memory_stops_neither_payments_nor_purges(start_cluster,
                                                                              settings):
    server = start_cluster(settings)
    with server.connect() as db, raises("53200"):
        db.execute("SELECT count(pg_advisory_xact_lock(g)) FROM generate_series(1, 100000) g")

    database = shop(server)
    add_expired(server, database)
    pay_twice(server, database)
    server.reload(ON_DEMAND)
    wait_until(lambda: write(server, database) or expired(server, database) == 0)
    wait_until(lambda: status(server, database).last_purge_at)


def test_without_preloading_no_shared_memory_is_allocated(start_cluster):
    """So a newer library, whatever it counts, has none to disagree about with an older one."""
    server = start_cluster(ON_DEMAND)
    allocations = "SELECT array_agg(name ORDER BY name) FROM pg_shmem_allocations"
    before = server.value(allocations)
    database = shop(server)
    add_expired(server, database)
    pay_twice(server, database)
    wait_until_purged(server, database)
    server.value("SELECT idem_purge() FROM idem_status()", database=database)
    assert server.value(allocations) == before


@pytest.mark.parametrize("table", ["cache_entries", "cache_invalidations", "api_usage"])
def test_payments_do_not_wait_for_another_table(start_cluster, table):
    server = start_cluster(ON_DEMAND)
    database = shop(server)
    with server.connect(database) as admin, admin.transaction():
        admin.execute(f"REINDEX TABLE idem_store.{table}")
        pay_twice(server, database)


def test_a_changed_table_fails_only_its_own_feature(start_cluster):
    server = start_cluster(ON_DEMAND)
    database = shop(server)
    add_expired(server, database)
    with server.connect(database) as db:
        db.execute("ALTER TABLE idem_store.api_usage ALTER requests TYPE numeric")
        db.execute("SELECT idem_api_version_set('v1')")
        pay_twice(server, database)
        with raises("55000"):
            db.execute("SELECT idem_api_use('v1')")
    wait_until_purged(server, database)
    assert "api_usage" in wait_until(lambda: status(server, database).last_error)


def test_a_request_reads_no_more_while_purged_rows_cannot_be_vacuumed(start_cluster):
    server = start_cluster({"idempotency.purge_interval": "1ms", "max_worker_processes": 0})
    database = server.create_database()

    def buffers_of_a_request(key):
        with server.connect(database) as db:
            plan = value(db, "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT idem_once('s', %s)",
                         [key])[0]["Plan"]
        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]

    add_expired(server, database, 50000)
    before = buffers_of_a_request("a")
    with server.connect(database) as reader, reader.transaction():
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert server.value("SELECT idem_purge(100000)", database=database) == 50000
        assert buffers_of_a_request("b") < before + 20


def test_many_connections_get_one_worker_an_interval(start_cluster):
    server = start_cluster({"idempotency.purge_interval": "1h", "log_min_messages": "debug1"})
    database = server.create_database()
    for _ in range(30):
        write(server, database)
    wait_until(lambda: status(server, database).last_purge_at and not processes(server, "purge"))
    assert server.log().count('starting background worker process "idempotency purge"') == 1


@pytest.mark.parametrize("catalog", ["pg_class", "pg_extension"])
def test_a_locked_catalog_holds_up_only_its_own_database(start_cluster, catalog):
    server = start_cluster({**PRELOADED, "idempotency.purge_interval": 0, "autovacuum": "off",
                            "max_worker_processes": 2, "max_logical_replication_workers": 0})
    locked, other = server.create_database(), server.create_database()
    add_expired(server, locked)
    with server.connect(locked) as db, db.transaction():
        db.execute(f"LOCK {catalog}")
        server.reload(PRELOADED)
        for _ in range(3):
            add_expired(server, other)
            wait_until_purged(server, other)
    wait_until_purged(server, locked)
    assert sum("ERROR" in line and "lock timeout" in line for line in complaints(server)) == 1
