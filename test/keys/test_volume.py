"""Many keys on one connection.  The version matrix, the SQL store and PL/pgSQL do fewer."""

import os

from support.sql import row, value

LOOP = """
    DO $$ BEGIN
        FOR i IN {first}..{last} LOOP
            PERFORM idem_reserve('alice', i::text, '{{"amount": 1}}');
            PERFORM idem_complete('alice', i::text, 201, 'paid');
            {ending};
        END LOOP;
    END $$"""
USAGE = """
    SELECT (SELECT sum(total_bytes) FROM pg_backend_memory_contexts) AS memory,
           (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()) AS locks"""


def test_one_transaction_takes_more_keys_than_there_are_locks(db, store):
    count = 100_000 if store == "direct" else 20_000
    db.execute(LOOP.format(first=1, last=count, ending="NULL"))
    assert value(db, "SELECT count(*) FROM idem_inspect('alice')") == count


def test_open_transactions_keep_to_their_share_of_the_lock_table(db):
    """The table is sized for this share, so that any number of them fit."""
    held = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    with db.transaction():
        db.execute(LOOP.format(first=1, last=1000, ending="NULL"))
        assert value(db, held) <= int(value(db, "SHOW max_locks_per_transaction"))
    assert value(db, held) == 0


def test_memory_and_locks_end_where_they_began(db, store):
    count = 10_000 if store != "direct" or "IDEM_MATRIX" in os.environ else 100_000
    ending = "IF i % 100 = 0 THEN COMMIT; END IF"
    db.execute(LOOP.format(first=-999, last=0, ending=ending))
    before = row(db, USAGE)
    db.execute(LOOP.format(first=1, last=count, ending=ending))
    after = row(db, USAGE)

    # The smallest allocation, leaked once a key, would be more than this.
    assert after.locks == before.locks and after.memory - before.memory < 100_000


def test_lookups_use_the_index_of_a_table_that_was_analysed_empty(db, store):
    table = "idem_store.sharded_keys" if store == "sharded" else "idem_store.keys"
    db.execute(f"VACUUM ANALYZE {table}")
    for i in range(10):
        db.execute(LOOP.format(first=-i, last=-i, ending="ROLLBACK"))

    read = f"""SELECT pg_stat_get_xact_tuples_returned('{table}'::regclass)
                    + sum(pg_stat_get_xact_tuples_returned(indexrelid))
               FROM pg_index WHERE indrelid = '{table}'::regclass"""
    with db.transaction():
        db.execute(LOOP.format(first=1, last=1000, ending="NULL"))
        before = value(db, read)
        assert row(db, "SELECT * FROM idem_reserve('alice', '999', '')").outcome == "mismatch"
        assert value(db, read) - before == 1
