"""The cache beside old snapshots, and what it can know of where a value was read."""

import pytest

from caching import fill, get, invalidate, pause_before, put
from support.sql import value, wait_until_waiting
from support.threads import in_background


def buffers_of_a_hit(db):
    assert get(db).outcome == "hit"
    plan = value(db, "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)"
                     " SELECT * FROM idem_cache_get('s', 'k', '{tag}')")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


@pytest.mark.parametrize("vacuumed_keys", [0, 1000])
def test_a_hit_reads_no_replaced_values_that_an_old_snapshot_keeps(connect, db, vacuumed_keys):
    db.execute("ALTER TABLE idem_store.cache_entries SET (autovacuum_enabled = off)")
    db.execute("SELECT idem_cache_put('other', n::text, token, repeat('v', n %% 700), '1 h')"
               " FROM generate_series(1, %s) AS n, idem_cache_get('other', n::text)",
               (vacuumed_keys,))
    db.execute("DELETE FROM idem_store.cache_entries WHERE key::integer % 3 > 0")
    db.execute("VACUUM idem_store.cache_entries")
    fill(db)
    at_first = buffers_of_a_hit(db)

    connect().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for _ in range(1000):
        invalidate(db)
        fill(db)
    assert buffers_of_a_hit(db) <= at_first + 6  # The indexes have grown a level.


def test_a_spoilt_value_that_cannot_be_deleted_hides_no_good_one(connect, db):
    fill(db, "gap")
    fill(db)
    invalidate(db)
    db.execute("DELETE FROM idem_store.cache_entries WHERE key = 'gap'")
    db.execute("VACUUM (INDEX_CLEANUP ON) idem_store.cache_entries")
    connect().execute("BEGIN; SELECT FROM idem_store.cache_entries FOR UPDATE")
    fill(db)
    assert value(db, "SELECT array_agg(token ORDER BY ctid) = array_agg(token ORDER BY token DESC)"
                     " AND count(*) = 2 FROM idem_store.cache_entries")
    assert get(db).outcome == "hit"


def test_snapshots_that_share_an_xmin_are_told_apart(connect, db):
    """An open writer gives them all one xmin, which says nothing of who saw the invalidation."""
    connect().execute("BEGIN; SELECT pg_current_xact_id()")
    reader = connect()
    reader.execute("BEGIN; DECLARE older CURSOR FOR SELECT 1")
    invalidate(db)
    reader.execute("DECLARE newer CURSOR FOR SELECT 1")
    assert not put(reader, get(reader).token)
    reader.execute("CLOSE older")
    assert put(reader, get(reader).token)


@pytest.mark.parametrize("read, cached", [
    ("item.amount", "old"), ("(SELECT amount FROM prices WHERE id = item.id)", "new")])
def test_a_loop_that_commits_must_read_again_after_its_get(db, read, cached):
    """The loop's rows were read by its first transaction, whose snapshot is gone."""
    db.execute("CREATE TABLE prices AS SELECT id, 'old' AS amount FROM generate_series(1, 2) id")
    db.execute(f"""DO $$ DECLARE item record; lease bigint; BEGIN
        FOR item IN SELECT * FROM prices ORDER BY id LOOP
            SELECT token INTO lease FROM idem_cache_get('s', item.id::text, '{{tag}}');
            PERFORM idem_cache_put('s', item.id::text, lease, {read}, '1 h');
            IF item.id = 1 THEN
                UPDATE prices SET amount = 'new';
                PERFORM idem_cache_invalidate_tag('tag');
            END IF;
            COMMIT;
        END LOOP; END $$""")
    assert get(db, "2")[:2] == ("hit", cached)


def test_only_the_connection_that_rolled_back_knows_of_it(connect, db):
    """So behind a pooler the check may miss a rollback, or count another client's."""
    other = connect()
    tokens = {key: get(db, key).token for key in ("here", "there")}
    db.execute("BEGIN; CREATE TABLE never (); ROLLBACK")
    assert not put(db, tokens["here"], "here")
    assert put(other, tokens["there"], "there")


def test_the_purge_takes_no_new_record_for_a_replicated_one(start_cluster):
    """The writer gets its id, and commits, just as the purge starts to look for unassigned ids."""
    server = start_cluster({"idempotency.purge_interval": 0, "autovacuum": "off",
                            "wal_level": "minimal", "max_wal_senders": 0})  # A lock takes no id.
    name = server.create_database()
    with server.connect(name) as db, server.connect(name) as purger, server.connect(name) as writer:
        pause_before(db, "DELETE", "invalidations")
        invalidate(db)
        fill(db)

        db.execute("SELECT pg_advisory_lock(1)")
        purging = in_background(value, purger, "SELECT idem_purge()")
        wait_until_waiting(db, purger.info.backend_pid)
        locking = in_background(writer.execute, "BEGIN; ALTER INDEX"
                                " idem_store.cache_invalidations_xid_idx SET TABLESPACE pg_default")
        wait_until_waiting(db, writer.info.backend_pid)
        db.execute("SELECT pg_advisory_unlock(1)")
        locking.result()
        wait_until_waiting(db, purger.info.backend_pid)
        invalidate(writer)
        writer.execute("COMMIT")

        assert (purging.result(), get(db).outcome) == (1, "fill")
