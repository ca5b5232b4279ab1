# Once an invalidation has committed, no value that was read without it is served.
# Each "check" shows what the cache serves beside what the table holds.

setup
{
  CREATE TABLE price (amount text);
  INSERT INTO price VALUES ('old');
  CREATE TRIGGER changed AFTER UPDATE ON price
    EXECUTE FUNCTION idem_cache_invalidate_trigger('price');
}
teardown
{
  DROP TABLE price;
  TRUNCATE idem_store.cache_entries, idem_store.cache_invalidations;
}

session reader
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT amount FROM price; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT amount FROM price; }
step begin { BEGIN; }
step get {
  SELECT outcome, value, set_config('test.token', token::text, false) <> '' AS has_token
  FROM idem_cache_get('s', 'k', ARRAY['price']);
}
step read { SELECT set_config('test.value', amount, false) AS amount FROM price; }
step put {
  SELECT idem_cache_put('s', 'k', current_setting('test.token')::bigint,
                        current_setting('test.value'), '1 h') AS stored;
}
step own_write { UPDATE price SET amount = 'own'; }
step own_id { SELECT pg_current_xact_id() IS NOT NULL AS assigned; }
step commit { COMMIT; }

# One query gets and reads, and a write commits after its snapshot but before its get.
step get_and_read {
  SELECT outcome, set_config('test.token', token::text, false) <> '' AS has_token,
         (SELECT set_config('test.value', amount, false) FROM price) AS amount
  FROM idem_cache_get('s', 'k' || pg_advisory_xact_lock(1)::text, ARRAY['price']);
}

session writer
step open { BEGIN; }
step write { UPDATE price SET amount = 'new'; }
step savepoint { SAVEPOINT work; }
step release { RELEASE work; }
step undo { ROLLBACK TO work; }
step done { COMMIT; }
step rollback { ROLLBACK; }
step pause_reader { SELECT pg_advisory_xact_lock(1); }

session other
step later_id { SELECT pg_current_xact_id() IS NOT NULL AS assigned; }
step invalidate { SELECT idem_cache_invalidate_tag('price'); }
step purge { DO $$ BEGIN PERFORM idem_purge(1000000); END $$; }
step check {
  SELECT outcome, value, amount FROM price, idem_cache_get('s', 'k', ARRAY['price'], lease => '1 us');
}

# The race that "update, commit, delete" loses, with the write at each point of the fill.
permutation get read write put check
permutation get read open write put check done check
permutation open write get read done put check
permutation write get read put check

# The writer is running, not yet to come, in the filler's snapshot; and in a savepoint.
permutation open write later_id get read put check done check
permutation open savepoint write release later_id get read put done check

# What was rolled back has no effect.
permutation get read open write put rollback check
permutation get read put open savepoint write undo done check

# A snapshot that is older than the get.
permutation repeatable write get read put commit check
permutation serializable write get read put commit check
permutation open pause_reader write get_and_read done put check

# A get sees an invalidation that its own snapshot does not.
permutation get read put repeatable write get commit

# The filler's own write, which its snapshot does not list as running.
permutation begin own_id later_id get read put own_write commit check

# The purge keeps a record that a value, a fill, an uncommitted fill or a snapshot has not seen.
permutation get read put write purge purge check
permutation get read write purge purge put check
permutation begin open write later_id get read done purge purge put commit check
permutation repeatable write purge purge get read put commit check

# Invalidation waits for no reader and no other invalidator.
permutation begin get read put open write invalidate done commit check
