"""The table of differences in docs/portable.md, from the portable edition's side.

Rows that are missing here have their test in another file of this folder, in the recorded
differences beside it, or as a branch on the edition in a shared suite.
"""

import pytest

from harness import PortableCluster, portable_script, wait_until
from support.editions import cluster, portable_only
from support.errors import raises
from support.payments import PAYMENTS, pay
from support.purging import add_expired
from support.sql import row, value, wait_until_waiting
from support.threads import in_background

pytestmark = portable_only

LEASE = "SELECT token FROM idem_reserve('alice', 'k', '{}', lease => '1 us')"
LIFE = "SELECT idem_complete('s', key, 200) - now() FROM idem_reserve('s', %s, '')"


@pytest.fixture
def db(connect):
    db = connect()
    db.execute(PAYMENTS)
    return db


def test_the_database_must_be_in_utf8(cluster):
    with raises("55000"):
        cluster.create_database("ENCODING LATIN1 TEMPLATE template0")


def test_only_drain_purges_and_it_commits_each_batch(connect, db):
    owner, notices = connect(user=PortableCluster.OWNER), []
    owner.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    owner.execute(portable_script())
    assert "CALL idem_store.drain()" in notices[0]

    db.execute("SELECT idem_once('s', '{a, b, c, d, e}', '1 us'); SELECT idem_once('s', '{f}')")
    db.execute(LEASE)
    status = "SELECT preloaded, keys, expired, abandoned, last_purge_at <= now(), last_error" \
             " FROM idem_status()"
    assert row(db, status) == (False, 7, 5, 1, None, None)

    db.execute("""CREATE TABLE batches (id xid8); GRANT ALL ON batches TO PUBLIC;
                  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                      INSERT INTO public.batches VALUES (pg_current_xact_id()); RETURN NULL; END $$;
                  CREATE TRIGGER note AFTER DELETE ON idem_store.keys
                      FOR EACH ROW EXECUTE FUNCTION note()""")
    owner.execute("SET idempotency.purge_batch_size = 2")
    owner.execute("CALL idem_store.drain()")
    assert row(db, status) == (False, 2, 0, 1, True, None)
    assert value(db, "SELECT count(DISTINCT id) FROM batches") == 3


def test_drain_reads_each_key_once_beside_a_dump(cluster, database, connect, db):
    add_expired(cluster, database, 2000)
    with connect().transaction() as dump:
        dump.connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        with cluster.connect(database) as purger:
            purger.execute("SET idempotency.purge_batch_size = 20")
            purger.execute("CALL idem_store.drain()")
    read = "SELECT pg_stat_get_tuples_returned('idem_store.keys_expires_at_idx'::regclass)"
    wait_until(lambda: value(db, "SELECT pg_stat_get_tuples_deleted('idem_store.keys'::regclass)")
               == 2000 <= value(db, read))
    assert value(db, read) < 3000


def test_the_owners_default_reaches_open_connections_and_yields_to_set(connect, db):
    owner = connect(user=PortableCluster.OWNER)
    assert value(db, LIFE, "a").days == 1
    owner.execute("SELECT idem_store.set_default('idempotency.TTL', '72 h')")
    owner.execute("SELECT idem_store.set_default('max_payload_size', '1kB')")
    assert value(db, LIFE, "b").days == 3
    with raises("54000"):
        db.execute("SELECT idem_etag(repeat('x', 1025))")
    db.execute("SET idempotency.ttl = '7d'")
    assert value(db, LIFE, "c").days == 7
    db.execute("RESET idempotency.ttl")
    owner.execute("SELECT idem_store.set_default('ttl', NULL)")
    assert value(db, LIFE, "d").days == 1


def test_a_setting_is_checked_at_its_use_and_a_default_at_once(db):
    pay(db, "k")
    for name, text in [("ttl", "7 days"), ("ttl", "0"), ("ttl", "1e99"), ("event_ttl", "-1"),
                       ("max_payload_size", "1GB"), ("max_open_reservations", "0"),
                       ("purge_batch_size", "many")]:
        with raises("22023"):
            db.execute("SELECT idem_store.set_default(%s, %s)", (name, text))
        db.execute(f"SET idempotency.{name} = '{text}'")
        with raises("22023"):
            db.execute("SELECT idem_once('s', '{m}'), idem_purge(), idem_reserve('s', 'l', ''),"
                       " idem_reserve('alice', 'k', '{}')")
        db.execute("RESET ALL")
    for name, text in [("purge_interval", "1s"), ("synchronous_replay", "maybe")]:
        with raises("22023"):
            db.execute("SELECT idem_store.set_default(%s, %s)", (name, text))


def test_immediate_constraints_check_a_reservation_at_once(db):
    with raises("ID001"), db.transaction(force_rollback=True):
        db.execute("SET CONSTRAINTS ALL IMMEDIATE; SELECT idem_reserve('s', 'k', '')")
    with db.transaction():
        db.execute("SET CONSTRAINTS ALL IMMEDIATE")
        token = value(db, LEASE)
        with raises("ID002"), db.transaction():
            db.execute("SELECT idem_complete('alice', 'k', 200)")
        db.execute("SELECT idem_complete('alice', 'k', 200, token => %s)", (token,))


def test_reset_all_loses_the_reservation(db):
    with raises("ID002"), db.transaction():
        db.execute("SELECT idem_reserve('s', 'k', ''); RESET ALL")
        db.execute("SELECT idem_complete('s', 'k', 200)")


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_an_older_snapshot_gets_40001_before_any_work(connect, db, level):
    old = connect()
    old.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1; SAVEPOINT s")
    pay(db, "paid")
    token = value(db, LEASE)
    db.execute("SELECT idem_once('alice', '{m}')")
    for call in ("idem_reserve('alice', 'paid', '{}')", f"idem_checkpoint('alice', 'k', {token})",
                 "idem_once('alice', '{m}')"):
        with raises("40001"):
            old.execute(f"SELECT {call}")
        old.execute("ROLLBACK TO s")
    assert value(old, "SELECT outcome FROM idem_lookup('alice', 'paid')") == "absent"


def test_serializable_transactions_can_conflict_over_different_keys(connect, db):
    other = connect()
    with raises("40001"):
        for step in ("BEGIN ISOLATION LEVEL SERIALIZABLE", "SELECT idem_reserve('s', '{}', '')",
                     "SELECT idem_complete('s', '{}', 200)", "COMMIT"):
            db.execute(step.format("a"))
            other.execute(step.format("b"))


def test_a_request_that_races_an_import_is_undone(connect, db):
    importer = connect()
    with importer.transaction():
        assert value(importer, "SELECT idem_import('alice', 'k', 200, 'theirs')")
        request = in_background(pay, db, "k")
        wait_until_waiting(connect(), db.info.backend_pid)
    with raises("40001"):
        request.result(30)
    assert pay(db, "k").body == "theirs" and value(db, "SELECT count(*) FROM payments") == 0


def test_a_late_holder_waits_for_an_open_takeover(connect, db):
    token, heir = value(db, LEASE), connect()
    with heir.transaction():
        assert value(heir, "SELECT outcome FROM idem_resume('alice', 'k')") == "resumed"
        late = in_background(value, db, "SELECT idem_checkpoint('alice', 'k', %s)", token)
        wait_until_waiting(connect(), db.info.backend_pid)
    with raises("ID004"):
        late.result(30)


def test_a_transaction_keeps_a_limited_number_of_locks(connect, db):
    with db.transaction():
        db.execute("""SET LOCAL idempotency.max_open_reservations = 2;
                      SELECT idem_complete('s', key, 200)
                      FROM unnest('{a, b, c}'::text[]) AS id, idem_reserve('s', id, '')""")
        other = connect()
        assert [value(other, "SELECT outcome FROM idem_lookup('s', %s)", key) for key in "abc"] \
            == ["in_progress", "in_progress", "absent"]


def test_no_function_is_parallel_safe(db):
    assert value(db, "SELECT string_agg(DISTINCT proparallel::text, '') FROM pg_proc"
                     " WHERE pronamespace = 'public'::regnamespace"
                     " AND proname <> 'idem_http_final'") == "u"
