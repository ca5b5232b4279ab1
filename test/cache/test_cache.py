"""The cache under many connections, and through what happens to a server."""

import psycopg
import pytest

from caching import count, fill, get, invalidate, pause_before, put
from harness import Cluster, wait_until
from harness.installation import give_to_server
from support.errors import raises
from support.sql import row, value, wait_until_waiting
from support.threads import in_background, together


def test_a_stampede_has_one_filler(connect, db):
    clients = [connect() for _ in range(24)]

    def read_all(client):
        return client.execute("SELECT n, outcome FROM generate_series(1, 300) AS n,"
                              " idem_cache_get('s', n::text, lease => '1 h')").fetchall()

    filled = [n for answers in together(read_all, clients) for n, outcome in answers
              if outcome == "fill"]
    assert sorted(filled) == list(range(1, 301))


def test_no_second_filler_between_looking_for_a_lease_and_taking_one(connect, db):
    pause_before(db, "INSERT", "entries")
    first = connect()
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(1)")
        filling = in_background(get, first)
        wait_until_waiting(connect(), first.info.backend_pid)
        assert get(db).outcome == "busy"
    assert filling.result().outcome == "fill"


def test_a_waiter_gets_the_value(connect, db):
    token, waiter = get(db).token, connect()
    waiting = in_background(get, waiter, "k", "1 min")
    wait_until_waiting(db, waiter.info.backend_pid, "Extension")
    assert put(db, token)
    assert waiting.result()[:2] == ("hit", "value")


def test_one_waiter_takes_over_from_a_dead_filler(connect):
    waiters, filler = [connect() for _ in range(4)], connect()
    filler.execute("SELECT idem_cache_get('s', 'k', lease => '300 ms')")
    filler.close()

    def read(db):
        got = get(db, wait="1 min")
        assert got.token is None or put(db, got.token)
        return got.outcome

    assert sorted(together(read, waiters)) == ["fill", "hit", "hit", "hit"]


def test_a_wait_can_be_cancelled(db):
    get(db)
    db.execute("SET statement_timeout = '100 ms'")
    with raises("57014"):
        get(db, wait="1 h")


def test_many_fills_keep_no_locks(db):
    with db.transaction():
        db.execute("SELECT idem_cache_get('s', n::text), idem_cache_invalidate_tag(n::text)"
                   " FROM generate_series(1, 20000) AS n")
        assert value(db, "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 20


def test_a_value_read_and_put_under_a_snapshot_older_than_its_get(connect, db):
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    invalidate(db)
    assert not put(old, get(db).token)


@pytest.mark.parametrize("statement", [
    "SELECT keep(start_fill(), amount) FROM price",
    "UPDATE price SET amount = amount WHERE keep(start_fill(), amount)",
    "DO $$ BEGIN PERFORM keep(start_fill(), amount) FROM price; END $$",
    "DO $$ DECLARE kept boolean; BEGIN kept := keep(start_fill(), stable_amount()); END $$",
    "CALL read_in_a_later_transaction()"])
def test_a_get_and_put_inside_functions_that_the_reading_query_calls(connect, db, statement):
    """Each function has a newer snapshot than the query, which reads under its own."""
    db.execute("""
        CREATE TABLE price AS SELECT 'old' AS amount;
        CREATE FUNCTION stable_amount() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN
            RETURN (SELECT amount FROM price);
        END $$;
        CREATE FUNCTION start_fill() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock(1);
            RETURN (SELECT token FROM idem_cache_get('s', 'k', '{tag}'));
        END $$;
        CREATE FUNCTION keep(token bigint, amount text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            RETURN (SELECT idem_cache_put('s', 'k', token, amount, '1 h'));
        END $$;
        CREATE PROCEDURE read_in_a_later_transaction() LANGUAGE plpgsql AS $$
        DECLARE kept boolean; BEGIN
            COMMIT;
            kept := keep(start_fill(), stable_amount());
        END $$""")
    reader = connect()
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(1)")
        reading = in_background(reader.execute, statement)
        wait_until_waiting(connect(), reader.info.backend_pid)
        invalidate(db)
    reading.result()
    assert get(db).outcome == "fill"

    # With no invalidation in its way, the same statement does store.
    db.execute("SELECT idem_cache_forget()")
    reader.execute(statement)
    assert get(db)[:2] == ("hit", "old")


def test_a_value_fetched_from_a_cursor_older_than_its_get(connect, db):
    reader = connect()
    reader.execute("BEGIN; DECLARE old CURSOR FOR SELECT 1")
    invalidate(db)
    assert not put(reader, get(reader).token)


def test_a_savepoint_rolled_back_before_the_library_is_loaded(connect, db):
    token, other = get(db).token, connect()
    other.execute("BEGIN; SAVEPOINT s; CREATE TABLE never (); ROLLBACK TO s")
    assert not put(other, token)


def test_a_hit_reads_no_past_invalidations(connect, db):
    """Not even those that follow a transaction which is still open."""
    connect().execute("BEGIN; SELECT pg_current_xact_id()")
    db.execute("""DO $$ BEGIN FOR n IN 1..2000 LOOP
                      PERFORM idem_cache_invalidate_tag('tag'); COMMIT;
                  END LOOP; END $$""")
    fill(db)
    read = ("SELECT pg_stat_get_xact_tuples_returned("
            "'idem_store.cache_invalidations_pkey'::regclass)")
    with db.transaction():
        before = value(db, read)
        assert get(db).outcome == "hit"
        assert value(db, read) - before == 1


@pytest.mark.parametrize("preload", ["idempotency", ""])
def test_the_worker_leaves_nothing_behind(start_cluster, preload):
    server = start_cluster({"shared_preload_libraries": preload,
                            "idempotency.purge_interval": "100ms",
                            "idempotency.purge_batch_size": 7})
    with server.connect(server.create_database()) as db:
        db.execute("SELECT idem_api_version_set('v1')")
        db.execute("INSERT INTO idem_store.api_usage"
                   " SELECT '2001-01-01', n, 1, now(), 'v1', '' FROM generate_series(1, 20) AS n")
        for number in range(20):
            fill(db, str(number), ttl="200 ms")
            db.execute("SELECT idem_cache_get('s', %s, lease => '200 ms')", (f"dead {number}",))
            invalidate(db)

        def purged():
            db.execute("SELECT idem_api_use('v1')")  # Unless preloaded, a write starts the worker.
            return (count(db, "entries") == count(db, "invalidations") == 0 and not value(
                db, "SELECT count(*) FROM idem_api_usage() WHERE day < '2002-01-01'"))

        wait_until(purged)


def test_a_crash_a_standby_and_its_promotion(start_cluster):
    primary = start_cluster({"idempotency.purge_interval": 0})
    database = primary.create_database()
    with primary.connect(database) as db:
        db.execute("SELECT idem_api_version_set('v1')")
        fill(db)
        token = get(db, "unfinished").token
        db.execute("BEGIN; SELECT idem_cache_invalidate_tag('tag'); PREPARE TRANSACTION 'write'")
        assert get(db).outcome == "hit"
        assert not put(db, token, "unfinished")  # It may have read what it prepared.
        token = get(db, "unfinished").token
    standby = start_cluster(primary=primary)
    with standby.connect(database) as db:
        assert get(db).outcome == "bypass"
        assert row(db, "SELECT * FROM idem_api_use('v1')").outcome == "current"
        with raises("25006"):
            invalidate(db)

    primary.stop("immediate")
    primary.start()
    standby.promote()
    for server in (primary, standby):
        with server.connect(database) as db:
            assert not put(db, token, "unfinished")
            fill(db)
            db.execute("SELECT idem_purge()")
            assert get(db).outcome == "hit"
            db.execute("COMMIT PREPARED 'write'")
            assert get(db).outcome == "fill"


def test_transaction_ids_wrap_around(start_cluster):
    server = start_cluster({"idempotency.purge_interval": 0, "autovacuum": "off"})
    database = server.create_database()
    with server.connect(database) as db:
        fill(db, "ancient")

    # Each jump is under 2^31 and follows a freeze, as the server requires.
    for xid in (2**30 + 2**29, 2**31 + 2**30, 2**32 - 50):
        server.value("UPDATE pg_database SET datallowconn = true")
        server.client("vacuumdb", "--all", "--freeze")
        server.stop()
        server.as_server("pg_resetwal", "-x", xid, "-u", xid - 1, "-D", server.data)
        segment = server.data / "pg_xact" / f"{xid // 2**20:04X}"  # four ids a byte
        segment.write_bytes(bytes(2**18))
        give_to_server(segment)
        server.start()

    with server.connect(database) as db:
        assert get(db, "ancient").outcome == "hit"
        while value(db, "SELECT pg_current_xact_id()::text::bigint") < 2**32 + 50:
            fill(db)
            db.execute("SELECT idem_purge()")
            assert get(db).outcome == "hit"
            invalidate(db)
        assert get(db, "ancient").outcome == "fill"


def test_pg_upgrade_keeps_entries_and_their_invalidations(start_cluster, installation):
    old = start_cluster()
    database = old.create_database()
    with old.connect(database) as db:
        fill(db, "kept")
        fill(db, "invalidated")
        db.execute("SELECT idem_cache_invalidate('s', 'invalidated')")
    old.stop()

    new = Cluster(installation)
    new.as_server("pg_upgrade", "-b", installation.bindir, "-B", installation.bindir,
                  "-d", old.data, "-D", new.data, "-U", "postgres", "-p", old.port, "-P", new.port)
    with new, new.connect(database) as db:
        assert [get(db, key).outcome for key in ("kept", "invalidated")] == ["hit", "fill"]


def test_a_publication_of_all_tables(start_cluster):
    publisher = start_cluster({"wal_level": "logical", "idempotency.purge_interval": 0})
    subscriber = start_cluster({"idempotency.purge_interval": 0})
    source, copy = publisher.create_database(), subscriber.create_database()
    with publisher.connect(source) as db, subscriber.connect(copy) as other:
        db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        other.execute(psycopg.sql.SQL("CREATE SUBSCRIPTION s CONNECTION {} PUBLICATION everything")
                      .format(publisher.dsn(source)))
        db.execute("DO $$ BEGIN FOR n IN 1..2000 LOOP PERFORM pg_current_xact_id(); COMMIT;"
                   " END LOOP; END $$")
        db.execute("SELECT idem_api_version_set('v1')")
        db.execute("SELECT idem_api_use('v1'), idem_api_use('v1') AS again")
        fill(db, ttl="1 us")
        invalidate(db)
        wait_until(lambda: count(other, "invalidations") == 1
                   and value(other, "SELECT sum(requests) FROM idem_api_usage()") == 2)

        # The record's id is in the subscriber's future, and must not spoil the tag for ever.
        assert count(other, "entries") == 0
        assert value(other, "SELECT idem_purge()") == 1
        fill(other)

        wait_until(lambda: value(db, "SELECT idem_purge()") == 0 == count(db, "invalidations"))
        db.execute("SELECT idem_api_use('v1')")
        wait_until(lambda: value(other, "SELECT sum(requests) FROM idem_api_usage()") == 3)


def test_expanding_the_result_in_the_select_list_loses_the_token(db):
    """The guide warns of this."""
    got = row(db, "SELECT (idem_cache_get('s', 'k')).*")
    assert (got.outcome, got.token) == ("fill", None)
