"""What other connections do to idem_store.keys while it is in use."""

import threading

from support.errors import raises
from support.payments import pay
from support.sql import row, value, wait_until_waiting
from support.threads import in_background, together


def test_a_lookup_follows_a_row_that_changes_under_it(connect, db):
    """The look-up is stopped between two versions of the row, by a lock on the first's long text.

    Meanwhile the second, a lease, is completed.  That makes a third, which the scan cannot meet.
    """
    holder, blocker, retry = connect(), connect(), connect()
    blocker_pid, retry_pid = blocker.info.backend_pid, retry.info.backend_pid
    toast = value(db, "SELECT reltoastrelid::regclass::text FROM pg_class"
                      " WHERE oid = 'idem_store.keys'::regclass")
    db.execute("""SELECT idem_complete('alice', key, 200) FROM idem_reserve(
        'alice', 'k', '', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i),
        ttl => '1 microsecond')""")

    with holder.transaction():
        holder.execute(f"SELECT FROM {toast}")
        holder.execute("SELECT idem_reserve('alice', 'k', '', lease => '1 h')")
        rebuilt = in_background(blocker.execute, f"VACUUM FULL {toast}")
        wait_until_waiting(db, blocker_pid)
        retry.execute("BEGIN")
        answer = in_background(row, retry, "SELECT * FROM idem_reserve('alice', 'k', '')")
        wait_until_waiting(db, retry_pid)
        holder.execute("SELECT idem_complete('alice', 'k', 201)")
    rebuilt.result(30)
    assert answer.result(30).outcome == "replay"


def test_indexes_are_rebuilt_and_added_under_load(connect, db):
    stop = threading.Event()

    def work(name):
        connection, count = connect(), 0
        while not stop.is_set() or count == 0:
            count += 1
            assert [pay(connection, f"{name}{count}").outcome for _ in "12"] == ["new", "replay"]
        return count

    counts = in_background(together, work, "ab")
    try:
        for _ in range(3):
            db.execute("REINDEX TABLE CONCURRENTLY idem_store.keys")
        db.execute("CREATE INDEX CONCURRENTLY ON idem_store.keys (status)")
        db.execute("VACUUM FULL idem_store.grants")
    finally:
        stop.set()
    total = sum(counts.result(60))

    db.execute("SET enable_seqscan = off")
    for condition in ("scope = 'alice'", "expires_at > now()", "status = 201"):
        assert value(db, f"SELECT count(*) FROM idem_store.keys WHERE {condition}") == total


def test_an_index_that_appears_after_the_reservation_gets_the_row(connect, db):
    pay(db, "first")
    with db.transaction():
        db.execute("SELECT idem_reserve('alice', 'k', '')")
        connect().execute("CREATE INDEX ON idem_store.keys (status)")
        db.execute("SELECT idem_complete('alice', 'k', 402)")
    db.execute("SET enable_seqscan = off")
    assert value(db, "SELECT key FROM idem_store.keys WHERE status = 402") == "k"


def test_a_connection_outlives_the_extension(connect, db):
    other = connect()
    reserve = "SELECT outcome, idem_complete('alice', key, 200) FROM idem_reserve('alice', 'k', '')"
    for schema in ("public", "elsewhere"):
        assert row(db, reserve).outcome == "new"
        other.execute("DROP EXTENSION idempotency CASCADE")
        with raises("42883"):
            db.execute(reserve)
        other.execute(f"CREATE SCHEMA IF NOT EXISTS {schema};"
                      f"CREATE EXTENSION idempotency SCHEMA {schema}")
    db.execute("SET search_path = elsewhere")
    assert [row(db, "SELECT * FROM idem_once('alice', '{a}')") for _ in "12"] == [("a",), None]


def test_a_request_that_is_open_when_the_store_changes_is_kept(connect, db):
    pay(db, "earlier")
    with db.transaction():
        db.execute("SELECT idem_reserve('alice', 'k', '{}')")
        connect().execute("SELECT idem_store.shard_keys('text')")
        db.execute("SELECT idem_complete('alice', 'k', 200)")
    assert value(db, "SELECT count(*) FROM idem_store.sharded_keys") == 2
    assert [pay(db, key).outcome for key in ("earlier", "k")] == ["replay", "replay"]


def test_serializable_transactions_with_different_keys_all_commit(connect, db):
    def work(name):
        connection = connect(options="-c default_transaction_isolation=serializable")
        return {pay(connection, f"{i}{name}").outcome for i in range(50)}

    assert together(work, "abcdefgh") == [{"new"}] * 8
