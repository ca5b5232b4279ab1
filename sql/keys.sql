-- The table of outcomes, one request at a time.
\pset null (null)
CREATE TEMP TABLE work (key text DEFAULT idem_current_key());

-- An absent key is new, and its completion commits with the work.
BEGIN;
SELECT outcome, key, status, headers, body, body_binary, retry_after, expires_at, token, attempt,
       progress, created_at BETWEEN now() AND clock_timestamp() AS dated
FROM idem_reserve('keys', 'a', '{"n": 1}', 'POST /orders/1/pay');
INSERT INTO work DEFAULT VALUES;
SELECT clock_timestamp() AS before \gset
SELECT idem_complete('keys', 'a', 201, '{"id":  1}', '{"Location": "/1"}') AS expires \gset
COMMIT;

-- Its life counts from the completion, by the wall clock, and a replay does not extend it.
SELECT :'expires'::timestamptz - '24 h'::interval BETWEEN :'before' AND now() AS lasts_a_day;
SELECT outcome, key, status, headers, body, body_binary, retry_after, token, attempt, progress,
       created_at < :'before' AS dated, expires_at = :'expires' AS unextended
FROM idem_reserve('keys', 'a', '{ "n": 1.0 }', 'POST /orders/1/pay');

-- A replay writes nothing, and reserves nothing.
BEGIN;
SELECT outcome, expires_at = :'expires' AS unextended
FROM idem_reserve('keys', 'a', '{"n": 1}', 'POST /orders/1/pay', ttl => '1 year');
SELECT pg_current_xact_id_if_assigned();
SELECT idem_complete('keys', 'a', 500);
\echo :SQLSTATE
ROLLBACK;

-- Another request or operation is a mismatch, which discloses nothing and is not an error.
BEGIN;
SELECT * FROM idem_reserve('keys', 'a', '{"n": 2}', 'POST /orders/1/pay');
SELECT outcome FROM idem_reserve('keys', 'a', '{"n": 1}', 'POST /orders/2/pay');
SELECT count(*) AS locks FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
COMMIT;

-- Scopes and keys are opaque, and do not run together.
BEGIN;
SELECT scope, id, outcome
FROM (VALUES ('keys', 'A'), ('keys', 'a '), ('Keys', 'a'), ('keys:b', 'c'), ('keys', 'b:c'),
             ('keys/b', 'c'), ('keysb', 'c'), ('keys', 'bc'), ('keys', U&'\00e9'), ('keys', U&'e\0301'),
             ('keys', '%'), ('keys', '''); --')) AS ids (scope, id),
     idem_reserve(scope, id, '{"n": 1}', 'POST /orders/1/pay')
WHERE outcome <> 'new';
ROLLBACK;

-- Any status is final if the caller says so, and a transaction sees its own completion.
BEGIN;
SELECT code, idem_complete('keys', key, code) IS NOT NULL AS stored
FROM unnest(ARRAY[0, 402, 500, 999]) AS code, idem_reserve('keys', 'status ' || code, '');
SELECT outcome, status FROM unnest(ARRAY[0, 402, 500, 999]) AS code, idem_reserve('keys', 'status ' || code, '');
COMMIT;

-- After a rollback the retry runs again, even if the key had been completed.
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'b', 'first');
SELECT idem_complete('keys', 'b', 200) IS NOT NULL AS stored;
ROLLBACK;

-- So it does after a release, which keeps the other writes.
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'b', 'second');
INSERT INTO work DEFAULT VALUES;
SELECT idem_release('keys', 'b');
COMMIT;
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'b', 'third');
SELECT idem_release('keys', 'b');
SELECT idem_release('keys', 'b');
\echo :SQLSTATE
ROLLBACK;

-- An expired key is new before any purge, for any request, and is then replaced.
BEGIN;
SET LOCAL idempotency.ttl = '1ms';
SELECT outcome FROM idem_reserve('keys', 'c', 'old');
SELECT pg_sleep_until(idem_complete('keys', 'c', 200, 'old', '{"old": "1"}') + '1 ms');
COMMIT;
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'c', 'fresh', ttl => '1 month 1 day');
SELECT date_trunc('hour', idem_complete('keys', 'c', 201, '\x00'::bytea) - now()) AS life;
COMMIT;
SELECT outcome, status, headers, body, body_binary FROM idem_reserve('keys', 'c', 'fresh');

-- A reservation cannot be committed, and takes the business rows with it.
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'forgotten', '');
INSERT INTO work DEFAULT VALUES;
COMMIT;
\echo :SQLSTATE
TABLE work;
DO $$ BEGIN PERFORM idem_reserve('keys', E'auto\ncommit', ''); END $$;

-- A key is reserved once.
BEGIN;
SELECT (idem_reserve('keys', 'd', '')).*;
\echo :SQLSTATE
ROLLBACK;

-- Unlocking the application's advisory locks leaves ours alone.
BEGIN;
SELECT outcome FROM idem_reserve('keys', 'd', '');
SELECT pg_advisory_unlock_all();
SELECT objsubid NOT IN (1, 2) AS apart FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
ROLLBACK;

-- Nothing that writes can be called in a read-only transaction, even to replay.
\set VERBOSITY sqlstate
SET default_transaction_read_only = on;
SELECT idem_reserve('keys', 'c', 'fresh');
SELECT idem_complete('keys', 'c', 200);
SELECT idem_release('keys', 'c');
SELECT idem_checkpoint('keys', 'c', 1);
SELECT idem_resume('keys', 'c');
SELECT idem_once('keys', '{}');
SELECT idem_forget('keys', 'c');
SELECT idem_forget_scope('keys');
SELECT idem_reset();
SELECT idem_grant('pg_monitor');
SELECT idem_revoke('pg_monitor');
SELECT state, (SELECT count(*) FROM idem_abandoned()) AS abandoned FROM idem_inspect('keys', 'c');
RESET default_transaction_read_only;

SELECT idem_forget_scope('keys');
