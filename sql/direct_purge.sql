-- idem_purge() and idem_status().  The worker is tested in test/test_worker*.py.
\pset null (null)
SELECT idem_reset() + idem_purge(1000000) >= 0 AS clean;

SELECT count(*) FROM idem_once('purge', ARRAY['a', 'b', 'c', 'd', 'e'], '1 microsecond');
SELECT count(*) FROM idem_once('purge', ARRAY['alive']);
SELECT outcome FROM idem_reserve('purge', 'lease', '', ttl => '1 microsecond', lease => '1 microsecond');

SELECT keys, expired, oldest_expired_at < clock_timestamp() AS dated, abandoned,
       total_bytes >= pg_total_relation_size('idem_store.keys') AS sized
FROM idem_status();

-- A batch is the oldest rows, and part of the caller's transaction.
SELECT idem_purge(0);
SELECT idem_purge(2);
BEGIN;
SELECT idem_purge();
ROLLBACK;
SELECT key, state FROM idem_inspect('purge');

-- A live key and an unfinished lease are never purged.
SELECT idem_purge();
SELECT idem_purge();
SELECT key, state FROM idem_inspect('purge');
SELECT keys, expired, oldest_expired_at, abandoned, last_purge_at <= clock_timestamp() AS purged, last_error
FROM idem_status();

-- Past 10,000 live keys the number is an estimate, but expired ones are still counted.
SELECT count(*) FROM idem_once('purge', ARRAY(SELECT 'live' || generate_series(1, 12000)));
SELECT count(*) FROM idem_once('purge', ARRAY(SELECT 'dead' || generate_series(1, 1500)), '1 microsecond');
ANALYZE idem_store.keys;
SELECT keys BETWEEN 13000 AND 14000 AS estimated, expired FROM idem_status();
SELECT idem_purge();

SELECT idem_purge(-1);
BEGIN READ ONLY;
SELECT expired FROM idem_status();
SELECT idem_purge();
ROLLBACK;

SELECT idem_reset();
