"""Usage counts under many connections, and through a dump."""

import pytest

from support.sql import row, value, wait_until_waiting
from support.threads import in_background, together


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_concurrent_counts_add_up_and_never_wait(connect, db, level):
    db.execute("SELECT idem_api_version_set('v1')")

    def call(client):
        for number in range(100):
            client.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT idem_api_use('v1', 'app')")
            client.execute("ROLLBACK" if number % 10 == 0 else "COMMIT")

    # Whoever waited for this transaction's row would wait until the timeout.
    db.execute("SELECT idem_api_use('v1', 'app')")
    with db.transaction():
        db.execute("SELECT idem_api_use('v1', 'app')")
        together(call, [connect(options="-c lock_timeout=10s") for _ in range(16)])

    assert value(db, "SELECT sum(requests) FROM idem_api_usage()") == 2 + 16 * 90
    assert value(db, "SELECT count(*) FROM idem_store.api_usage") < 100


def test_forgetting_a_busy_client_reads_the_table_once(connect, db):
    """If it started again after each change, it would not end while the client kept calling."""
    db.execute("""
        SELECT idem_api_version_set('v1');
        SELECT idem_api_use('v1', n::text) FROM generate_series(1, 1000) n;
        SELECT idem_api_use('v1', 'busy')""")
    owner = connect()
    with owner.transaction():
        with db.transaction():
            db.execute("SELECT idem_api_use('v1', 'busy')")
            forgetting = in_background(value, owner, "SELECT idem_api_forget('busy')")
            wait_until_waiting(connect(), owner.info.backend_pid)
        assert forgetting.result() == 1
        assert 1000 < value(owner, "SELECT pg_stat_get_xact_tuples_returned("
                                   "'idem_store.api_usage_pkey'::regclass)") < 1100
    assert value(db, "SELECT sum(requests) FROM idem_api_usage()") == 1000


def test_an_old_snapshot_does_not_slow_counting_without_end(connect, db):
    """While a dump runs, no replaced version of a count can be removed."""
    db.execute("SELECT idem_api_version_set('v1')")
    connect().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DO $$ BEGIN FOR n IN 1..3000 LOOP PERFORM idem_api_use('v1'); COMMIT;"
               " END LOOP; END $$")

    read = "SELECT pg_stat_get_xact_tuples_fetched('idem_store.api_usage_pkey'::regclass)"
    with db.transaction():
        before = value(db, read)
        db.execute("SELECT idem_api_use('v1')")
        assert 0 < value(db, read) - before <= 500
    assert value(db, "SELECT sum(requests) FROM idem_api_usage()") == 3001
    assert value(db, "SELECT count(*) FROM idem_store.api_usage") < 20


def test_an_owner_dumps_versions_and_usage_but_not_the_cache(cluster):
    cluster.value("CREATE ROLE versions_owner LOGIN")
    source, target = (cluster.create_database("OWNER versions_owner", extension=False)
                      for _ in range(2))
    usage, use = "SELECT * FROM idem_api_usage()", "SELECT * FROM idem_api_use('v1', 'app')"
    with cluster.connect(source, "versions_owner") as db:
        db.execute("CREATE EXTENSION idempotency")
        db.execute("SELECT idem_api_version_set('v1', '2020-01-01', '2999-01-01', '/v2')")
        db.execute("SELECT idem_cache_invalidate_tag('tag')")
        assert value(db, "SELECT idem_cache_put('s', 'k', token, 'cached', '1 h')"
                         " FROM idem_cache_get('s', 'k')")
        answer, counts = row(db, use), db.execute(usage).fetchall()

    dump = cluster.client("pg_dump", "-U", "versions_owner", database=source)
    assert "cache" not in dump
    cluster.client("psql", "-X", "-U", "versions_owner", "-v", "ON_ERROR_STOP=1", database=target,
                   input=dump)
    with cluster.connect(target, "versions_owner") as db:
        assert db.execute(usage).fetchall() == counts != []
        assert row(db, use) == answer
        assert value(db, "SELECT sum(requests) FROM idem_api_usage()") == 2
        assert value(db, "SELECT outcome FROM idem_cache_get('s', 'k')") == "fill"
