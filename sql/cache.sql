-- The cache, one caller at a time.  The races are in test/specs/cache_*.spec.
\pset null (null)
\set VERBOSITY terse

CREATE FUNCTION pg_temp.fill(key text, value anyelement, tags text[] DEFAULT NULL,
                             ttl interval DEFAULT '1 h', stale interval DEFAULT NULL)
    RETURNS boolean LANGUAGE sql
    AS $$ SELECT idem_cache_put('s', key, token, $2, ttl, stale)
          FROM idem_cache_get('s', key, tags) $$;

-- The state of a key, without leaving a lease behind.
CREATE FUNCTION pg_temp.peek(key text, tags text[] DEFAULT NULL, scope text DEFAULT 's')
    RETURNS text LANGUAGE sql
    AS $$ SELECT CASE WHEN token IS NULL THEN outcome
                      WHEN idem_cache_release(scope, key, token) THEN 'miss' END
          FROM idem_cache_get(scope, key, tags) $$;

-- One caller fills, the others are busy, and then all hit.  A token works once.
SELECT outcome, token FROM idem_cache_get('s', 'a') \gset
SELECT :'outcome' AS first, * FROM idem_cache_get('s', 'a', wait => '5 ms');
SELECT idem_cache_put('s', 'a', :token + 1, 'x', '1 h') AS wrong_token,
       idem_cache_put('s', 'b', :token, 'x', '1 h') AS wrong_key,
       idem_cache_put('s', 'a', :token, '{"n":  1}'::json, '1 h') AS put,
       idem_cache_put('s', 'a', :token, 'x', '1 h') AS again,
       idem_cache_release('s', 'a', :token) AS released;
SELECT *, etag = idem_etag(value) AS is_its_etag FROM idem_cache_get('s', 'a');
SELECT pg_temp.peek('A') AS other_case, pg_temp.peek('a', scope => 't') AS other_scope;

-- Values come back unchanged.
SELECT pg_temp.fill('null', NULL::text), pg_temp.fill('empty', ''::text),
       pg_temp.fill('bytes', '\x00ff'::bytea);
SELECT key, outcome, value, value_binary, etag IS NULL AS no_etag
FROM unnest('{"null",empty,bytes}'::text[]) AS key, idem_cache_get('s', key);
SELECT string_agg(md5(n::text), '') AS large FROM generate_series(1, 30000) AS n \gset
SELECT pg_temp.fill('large', :'large'::text);
SELECT value = :'large' AS same FROM idem_cache_get('s', 'large');

-- A lapsed lease is taken over, and its token is then worthless.  Until then it is good.
SELECT token AS old FROM idem_cache_get('s', 'lapse', lease => '1 us') \gset
SELECT token AS new FROM idem_cache_get('s', 'lapse', lease => '1 us') \gset
SELECT idem_cache_put('s', 'lapse', :old, 'old', '1 h') AS old,
       idem_cache_put('s', 'lapse', :new, 'new', '1 h') AS new;

-- Past its TTL a value is stale while another refreshes it, unless it is invalidated.
SELECT pg_temp.fill('expired', 'old'::text, ttl => '1 us'),
       pg_temp.fill('stale', 'old'::text, ttl => '1 us', stale => '1 h');
SELECT key, caller, outcome, value
FROM unnest('{expired,expired,stale,stale}'::text[], '{1,2,1,2}'::int[]) AS t (key, caller),
     idem_cache_get('s', key);
SELECT idem_cache_invalidate('s', 'stale');
SELECT pg_temp.peek('stale');

-- A read-only transaction hits but does not fill.
BEGIN READ ONLY;
SELECT pg_temp.peek('a') AS present, pg_temp.peek('absent') AS absent;
SELECT idem_cache_invalidate('s', 'a');
ROLLBACK;

-- Keys belong to a scope, tags span scopes, and neither is taken for the other.
SELECT pg_temp.fill('x', 'v'::text, '{red}'), pg_temp.fill('y', 'v'::text, '{red,blue,red}'),
       pg_temp.fill('red', 'v'::text);
SELECT idem_cache_put('t', 'x', token, 'v', '1 h') FROM idem_cache_get('t', 'x', '{red}');
CREATE TEMP VIEW states AS
    SELECT pg_temp.peek('x') AS x, pg_temp.peek('y') AS y, pg_temp.peek('red') AS red,
           pg_temp.peek('x', scope => 't') AS other_x;
BEGIN;
SAVEPOINT clean;
SELECT idem_cache_invalidate('s', 'x');
TABLE states;
ROLLBACK TO clean;
SELECT idem_cache_invalidate_tag('blue');
TABLE states;
ROLLBACK TO clean;
SELECT idem_cache_invalidate_tag('red');
TABLE states;
ROLLBACK;
TABLE states;

-- A tag that the reader names counts, even if the filler did not name it.
SELECT idem_cache_invalidate_tag('later');
SELECT pg_temp.peek('x') AS without, pg_temp.peek('x', '{later}') AS with;

-- A transaction's own invalidation spoils its fill, whether it comes before or after.
BEGIN;
SELECT idem_cache_invalidate('s', 'before');
SELECT pg_temp.fill('before', 'v'::text), pg_temp.fill('after', 'v'::text);
SELECT idem_cache_invalidate('s', 'after');
COMMIT;
SELECT pg_temp.peek('before') AS before, pg_temp.peek('after') AS after;

-- A value that may hold rolled-back data is refused, and its lease ended.
CREATE TABLE cached_rows (n integer);
SELECT token FROM idem_cache_get('s', 'undone') \gset
BEGIN;
SAVEPOINT work;
INSERT INTO cached_rows VALUES (1);
ROLLBACK TO work;
SELECT idem_cache_put('s', 'undone', :token, '1 row', '1 h') AS after_savepoint;
COMMIT;
SELECT token FROM idem_cache_get('s', 'undone') \gset
BEGIN;
INSERT INTO cached_rows VALUES (1);
ROLLBACK;
SELECT idem_cache_put('s', 'undone', :token, '1 row', '1 h') AS after_rollback;
SELECT token FROM idem_cache_get('s', 'undone') \gset
BEGIN;
SAVEPOINT work;
ROLLBACK TO work;
ROLLBACK;
SELECT idem_cache_put('s', 'undone', :token, '0 rows', '1 h') AS nothing_undone;

-- The trigger works at any moment and level, and writes one record a transaction and tag.
CREATE TRIGGER each_row BEFORE INSERT OR UPDATE OR DELETE ON cached_rows
    FOR EACH ROW EXECUTE FUNCTION idem_cache_invalidate_trigger('rows', 'all');
CREATE TRIGGER emptied AFTER TRUNCATE ON cached_rows
    EXECUTE FUNCTION idem_cache_invalidate_trigger('rows');
CREATE FUNCTION pg_temp.refill() RETURNS boolean LANGUAGE sql
    AS $$ SELECT pg_temp.fill('rows', 'v'::text, '{rows}') $$;
SELECT pg_temp.refill();
BEGIN;
INSERT INTO cached_rows SELECT generate_series(1, 100);
SELECT count(*) AS records FROM idem_store.cache_invalidations
WHERE xid = pg_current_xact_id()::text::bigint;
COMMIT;
SELECT pg_temp.refill() AS after_insert;
UPDATE cached_rows SET n = -n;
SELECT pg_temp.refill() AS after_update;
DELETE FROM cached_rows WHERE n < -2;
SELECT pg_temp.refill() AS after_delete, sum(n) FROM cached_rows;
TRUNCATE cached_rows;
SELECT pg_temp.refill() AS after_truncate;

-- It needs a grant for the table's owner, and none for the writer.
CREATE ROLE regress_cache_owner;
CREATE ROLE regress_cache_writer;
ALTER TABLE cached_rows OWNER TO regress_cache_owner;
GRANT INSERT ON cached_rows TO regress_cache_writer;
INSERT INTO cached_rows VALUES (1);
SELECT idem_grant('regress_cache_owner');
SET ROLE regress_cache_writer;
INSERT INTO cached_rows VALUES (1);
SELECT idem_cache_get('s', 'a');
SELECT idem_cache_put('s', 'a', 1, 'v', '1 h');
SELECT idem_cache_release('s', 'a', 1);
SELECT idem_cache_invalidate('s', 'a');
SELECT idem_cache_invalidate_tag('a');
SET ROLE regress_cache_owner;
SELECT outcome FROM idem_cache_get('s', 'rows');
SELECT idem_cache_forget();
SELECT count(*) FROM idem_store.cache_entries;
RESET ROLE;

-- Jitter only shortens a TTL, and a setting limits every life.
SELECT clock_timestamp() AS start \gset
SELECT bool_and(idem_cache_put('jitter', n::text, token, 'v', '100 h', jitter => 0.2))
FROM generate_series(1, 300) AS n, idem_cache_get('jitter', n::text);
SELECT min(fresh_until) - :'start' BETWEEN '80 h' AND '83 h' AS shortest,
       max(fresh_until) - clock_timestamp() BETWEEN '97 h' AND '100 h' AS longest
FROM idem_store.cache_entries WHERE scope = 'jitter';
SELECT pg_temp.fill('long', 'v'::text, ttl => '1000 years', stale => '1000 years');
SELECT outcome FROM idem_cache_get('s', 'long lease', lease => '1000 years');
SELECT key, expires_at - now() BETWEEN '167 h' AND '168 h' AS a_week
FROM idem_store.cache_entries WHERE key LIKE 'long%' ORDER BY key;

-- Mistakes.
SELECT idem_cache_get(NULL, 'a');
SELECT idem_cache_get('s', '');
SELECT idem_cache_get('s', repeat('k', 256));
SELECT idem_cache_get('s', 'a', '{""}');
SELECT idem_cache_get('s', 'a', '{NULL}');
SELECT idem_cache_get('s', 'a', array_fill('t'::text, '{1001}'));
SELECT idem_cache_get('s', 'a', wait => '-1 s');
SELECT idem_cache_get('s', 'a', lease => '0');
SELECT idem_cache_put('s', 'a', NULL, 'v', '1 h');
SELECT idem_cache_put('s', 'a', 1, 1, '1 h');
SELECT idem_cache_put('s', 'a', 1, 'v', NULL);
SELECT idem_cache_put('s', 'a', 1, 'v', '0');
SELECT idem_cache_put('s', 'a', 1, 'v', '1 h', '-1 s');
SELECT idem_cache_put('s', 'a', 1, 'v', '1 h', jitter => 1.1);
SELECT idem_cache_put('s', 'a', 1, 'v', '1 h', jitter => 'NaN');
SELECT idem_cache_invalidate_tag(NULL);
SELECT idem_cache_invalidate_trigger();
CREATE TRIGGER no_tag AFTER INSERT ON cached_rows EXECUTE FUNCTION idem_cache_invalidate_trigger();
INSERT INTO cached_rows VALUES (1);

SELECT idem_cache_forget('jitter');
SELECT pg_temp.peek('a') AS other_scopes_stay;
SELECT idem_cache_forget() > 0 AS forgot, idem_revoke('regress_cache_owner');
SELECT count(*) FROM idem_store.cache_entries;
DELETE FROM idem_store.cache_invalidations;
DROP TABLE cached_rows;
DROP ROLE regress_cache_owner, regress_cache_writer;
