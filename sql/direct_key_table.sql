-- idem_store.keys as a table: what it holds, and what others may do to it.
\pset null (null)
\set VERBOSITY terse
CREATE FUNCTION pg_temp.pay(key text, ttl interval DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    outcome text := (idem_reserve('table', key, '', ttl => ttl)).outcome;
BEGIN
    IF outcome = 'new' THEN
        PERFORM idem_complete('table', key, 201, 'paid', '{"Set-Cookie": "secret", "a": "1"}');
    END IF;
    RETURN outcome;
END $$;

SELECT relpersistence, pg_get_indexdef(indexrelid), indcollation::oid[]::regcollation[]
FROM pg_class JOIN pg_index ON indrelid = oid WHERE oid = 'idem_store.keys'::regclass AND indisprimary;

-- A request is one insert, in no subtransaction, and its lock goes as soon as the row is there.
BEGIN;
CREATE TEMP TABLE earlier ON COMMIT DROP AS SELECT * FROM pg_stat_xact_user_tables WHERE relname = 'keys';
SELECT pg_temp.pay('a'), pg_temp.pay('a');
SELECT headers, xmin = pg_current_xact_id()::xid AS top_level FROM idem_store.keys WHERE scope = 'table';
SELECT s.n_tup_ins - e.n_tup_ins AS inserts, s.n_tup_upd + s.n_tup_del - e.n_tup_upd - e.n_tup_del AS others
FROM pg_stat_xact_user_tables s JOIN earlier e USING (relid);
SELECT count(*) AS locks FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
COMMIT;

-- Indexes, constraints and columns that a superuser adds are honoured.
BEGIN;
CREATE INDEX added ON idem_store.keys (upper(key)) WHERE scope = 'table';
SELECT pg_temp.pay('indexed');
SET LOCAL enable_seqscan = off;
DROP INDEX idem_store.keys_expires_at_idx;
ALTER TABLE idem_store.keys DROP CONSTRAINT keys_pkey;
SELECT key FROM idem_store.keys WHERE upper(key) = 'INDEXED' AND scope = 'table';
SELECT pg_temp.pay('a');
ROLLBACK;
BEGIN;
ALTER TABLE idem_store.keys ADD CONSTRAINT short CHECK (scope <> 'table' OR length(key) < 4);
SELECT pg_temp.pay('too long');
ROLLBACK;
BEGIN;
ALTER TABLE idem_store.keys ADD size integer GENERATED ALWAYS AS (length(key)) STORED;
SELECT pg_temp.pay('generated');
SELECT key, size FROM idem_store.keys WHERE scope = 'table' ORDER BY key;
ROLLBACK;

-- Columns are found by name, and must have their types.
BEGIN;
ALTER TABLE idem_store.keys DROP status, ADD status smallint DEFAULT 202;
SELECT pg_temp.pay('moved');
SELECT id, status FROM unnest(ARRAY['a', 'moved']) AS id, idem_reserve('table', id, '');
ALTER TABLE idem_store.keys ALTER status TYPE integer;
SELECT pg_temp.pay('a');
ROLLBACK;

-- Triggers see every write, and run as the caller.
BEGIN;
CREATE FUNCTION pg_temp.report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% % % %, by the caller: %', TG_WHEN, TG_OP, TG_LEVEL, coalesce(NEW.key, OLD.key),
                 current_user = 'pg_monitor';
    RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER a BEFORE INSERT OR UPDATE OR DELETE ON idem_store.keys FOR EACH ROW EXECUTE FUNCTION pg_temp.report();
CREATE TRIGGER b AFTER INSERT OR UPDATE OR DELETE ON idem_store.keys FOR EACH ROW EXECUTE FUNCTION pg_temp.report();
CREATE TRIGGER c AFTER INSERT OR UPDATE OR DELETE ON idem_store.keys EXECUTE FUNCTION pg_temp.report();
SELECT idem_grant('pg_monitor');
SET LOCAL ROLE pg_monitor;
SELECT idem_checkpoint('table', key, token) IS NOT NULL AS saved, idem_release('table', key)
FROM idem_reserve('table', 'lease', '', lease => '1 h');
RESET ROLE;
DROP TRIGGER a ON idem_store.keys;
DROP TRIGGER b ON idem_store.keys;
DROP TRIGGER c ON idem_store.keys;

-- One that cancels a write, or wants a transition table, is an error.
SELECT token FROM idem_reserve('table', 'lease', '', lease => '1 h') \gset
CREATE FUNCTION pg_temp.cancel() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
SAVEPOINT no_triggers;
CREATE TRIGGER a BEFORE INSERT OR UPDATE OR DELETE ON idem_store.keys FOR EACH ROW EXECUTE FUNCTION pg_temp.cancel();
SAVEPOINT s;
SELECT pg_temp.pay('cancelled');
ROLLBACK TO s;
SELECT idem_checkpoint('table', 'lease', :token);
ROLLBACK TO s;
SELECT idem_release('table', 'lease');
ROLLBACK TO no_triggers;
CREATE TRIGGER a AFTER INSERT ON idem_store.keys REFERENCING NEW TABLE AS added EXECUTE FUNCTION pg_temp.cancel();
SELECT pg_temp.pay('transition');
ROLLBACK;

-- The table can be rebuilt between a reservation and its completion.
SELECT pg_temp.pay('b', '1 microsecond');
BEGIN;
SELECT outcome FROM idem_reserve('table', 'b', '');
CLUSTER idem_store.keys USING keys_pkey;
SELECT idem_complete('table', 'b', 200) IS NOT NULL AS stored;
SELECT key, status FROM idem_inspect('table');
ROLLBACK;

-- A row that was inserted by hand is not trusted.
INSERT INTO idem_store.keys (scope, kind, created_at, fingerprint, key, expires_at, status, headers, body, body_binary)
SELECT 'table', 'request', now(), idem_fingerprint(''), key, now() + '1 h', status, headers::jsonb, body, body::bytea
FROM (VALUES ('no status', NULL, NULL, NULL), ('odd status', -1, NULL, NULL), ('two bodies', 200, NULL, 'x'),
             ('cookie', 200, '{"Set-Cookie": "1", "A": "1"}', NULL), ('split', 200, '{"a": "\r\n"}', NULL))
         AS rows (key, status, headers, body);
INSERT INTO idem_store.keys (scope, kind, created_at, key, expires_at, status, fingerprint)
VALUES ('table', 'request', now(), 'no fingerprint', now() + '1 h', 200, NULL),
       ('table', 'request', now(), 'short fingerprint', now() + '1 h', 200, '');
INSERT INTO idem_store.keys (scope, kind, created_at, key, lapses_at, token, lease, ttl, attempt)
VALUES ('table', 'request', now(), 'no token', now(), NULL, '1 h', '1 h', 1),
       ('table', 'request', now(), 'last token', now(), 9223372036854775807, '1 h', '1 h', 1),
       ('table', 'request', now(), 'last attempt', now(), 1, '1 h', '1 h', 2147483647),
       ('table', 'request', now(), 'long lease', now(), 1, '178000000 years', '1 h', 1),
       ('table', 'request', now(), 'no lapse', '-infinity', 1, '1 h', '1 h', 1);
SELECT pg_temp.pay('no status');
SELECT pg_temp.pay('odd status');
SELECT pg_temp.pay('two bodies');
SELECT pg_temp.pay('split');
SELECT headers FROM idem_reserve('table', 'cookie', '');
SELECT pg_temp.pay('no fingerprint'), pg_temp.pay('short fingerprint');
SELECT idem_checkpoint('table', 'no token', 0);
SELECT idem_resume('table', 'last token');
SELECT idem_resume('table', 'last attempt');
SELECT idem_resume('table', 'long lease');
SELECT idem_resume('table', 'no lapse');
SELECT count(*) FROM idem_inspect('table');

-- A token goes up even if the clock has gone back.
INSERT INTO idem_store.keys (scope, kind, created_at, key, lapses_at, token, lease, ttl)
VALUES ('table', 'request', now(), 'future', now(), 9000000000000000, '1 h', '1 h');
SELECT outcome, token FROM idem_resume('table', 'future');

-- The primary key has the last word over a row that appears behind a reservation.
BEGIN;
SELECT outcome FROM idem_reserve('table', 'behind', '');
INSERT INTO idem_store.keys (scope, kind, key, created_at) VALUES ('table', 'request', 'behind', now());
SELECT idem_complete('table', 'behind', 200);
ROLLBACK;

SELECT idem_forget_scope('table', force => true);
