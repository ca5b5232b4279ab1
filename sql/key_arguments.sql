-- Mistakes in the calling program, and limits.
\pset format unaligned
\pset tuples_only on

-- Run a call, undo it, and say how it ended.  Every error must have a hint.
CREATE FUNCTION pg_temp.try(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE 'SELECT ' || call;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN
        RETURN 'accepted';
    WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        RETURN SQLSTATE || ' ' || SQLERRM || CASE hint WHEN '' THEN ', WITHOUT A HINT' ELSE '' END;
END $$;

-- Scopes and keys are 1 to 255 bytes, in every function that takes them.
SELECT DISTINCT pg_temp.try(format(call, name, '''k'''))
FROM unnest(ARRAY['NULL', '''''', 'repeat(''x'', 256)', 'repeat(chr(233), 128)', 'repeat(''x'', 10000)']) AS name,
     unnest(ARRAY['idem_reserve(%s, %s, '''')', 'idem_complete(%s, %s, 200)', 'idem_release(%s, %s)',
                  'idem_checkpoint(%s, %s, 1)', 'idem_resume(%s, %s)', 'idem_downstream_key(%s, %s)',
                  'idem_once(%s, ARRAY[%s])', 'idem_inspect(%s, %s)', 'idem_forget(%s, %s)',
                  'idem_forget_scope(%s)']) AS call
ORDER BY 1;
SELECT DISTINCT pg_temp.try(format(call, name))
FROM unnest(ARRAY['NULL', '''''', 'repeat(''x'', 256)', 'repeat(''x'', 10000)']) AS name,
     unnest(ARRAY['idem_reserve(''s'', %s, '''')', 'idem_complete(''s'', %s, 200)', 'idem_release(''s'', %s)',
                  'idem_checkpoint(''s'', %s, 1)', 'idem_resume(''s'', %s)', 'idem_downstream_key(''s'', %s)',
                  'idem_forget(''s'', %s)']) AS call
ORDER BY 1;
SELECT pg_temp.try($$ idem_complete(repeat('s', 255), key, 200)
                      FROM idem_reserve(repeat('s', 255), repeat('k', 255), '') $$);
SELECT pg_temp.try($$ idem_once('s', NULL) $$);
SELECT pg_temp.try($$ idem_once('s', ARRAY['a', NULL]) $$);
SELECT pg_temp.try($$ idem_once('s', ARRAY['a', '']) $$);
SELECT pg_temp.try($$ idem_once('s', ARRAY[repeat('x', 256)]) $$);

-- Statuses and tokens.
SELECT status, pg_temp.try(format($$ idem_complete('s', key, %s) FROM idem_reserve('s', 'k', '') $$, status))
FROM unnest(ARRAY['NULL', '-1', '1000', '4294967496']) AS status;
SELECT pg_temp.try($$ idem_checkpoint('s', 'k', NULL) $$);
SELECT pg_temp.try($$ idem_complete('s', key, 200, token => 0) FROM idem_reserve('s', 'k', '') $$);
SELECT pg_temp.try($$ idem_complete('another', key, 200) FROM idem_reserve('s', 'k', '') $$);
SELECT pg_temp.try($$ idem_current_key() $$);

-- Lengths of time.
SELECT length, pg_temp.try(format($$ idem_reserve('s', 'k', '', %s => %L) $$, name, length))
FROM unnest(ARRAY['ttl', 'wait', 'lease']) WITH ORDINALITY AS names (name, i),
     unnest(ARRAY['0', '-1 us', '1 day -25 h', '1000 years', '1020 years', '178000000 years', '-178000000 years'])
         WITH ORDINALITY AS lengths (length, j)
ORDER BY i, j;
SELECT pg_temp.try($$ idem_once('s', '{a}', '0') $$);
SELECT pg_temp.try($$ idem_resume('s', 'k', '0') $$);
SELECT pg_temp.try($$ idem_checkpoint('s', 'k', 1, lease => '-1 s') $$);

-- Types whose text depends on settings are not payloads, even when NULL.
SELECT pg_temp.try(format($$ idem_reserve('s', 'k', %s) $$, request))
FROM unnest(ARRAY['1.5', 'now()', 'ARRAY[''a'']', 'ROW(1)', '''a''::char(2)', 'NULL::integer']) AS request;
SELECT pg_temp.try($$ idem_complete('s', key, 200, true) FROM idem_reserve('s', 'k', '') $$);

-- The size of any one payload.
SET idempotency.max_payload_size = 100;
SELECT pg_temp.try($$ idem_complete('s', key, 200, repeat('x', 100)) FROM idem_reserve('s', 'k', repeat('x', 100)) $$);
SELECT pg_temp.try($$ idem_reserve('s', 'k', repeat('x', 101)) $$);
SELECT pg_temp.try($$ idem_reserve('s', 'k', '1e100'::jsonb) $$);
SELECT pg_temp.try($$ idem_reserve('s', 'k', '', repeat('x', 101)) $$);
SELECT pg_temp.try($$ idem_complete('s', 'k', 200, repeat('x', 101)::bytea) $$);
SELECT pg_temp.try($$ idem_complete('s', 'k', 200, headers => jsonb_build_object('a', repeat('x', 100))) $$);
SELECT pg_temp.try($$ idem_complete('s', key, 200, repeat('x', 100), '{"a": "b"}')
                      FROM idem_reserve('s', 'k', repeat('x', 100), repeat('x', 100)) $$);
SELECT pg_temp.try($$ idem_http_reserve('s', 'POST', repeat('x', 96), 'k', '') $$);
SELECT pg_temp.try($$ idem_fingerprint('', repeat('x', 101)) $$);
SELECT pg_temp.try($$ idem_checkpoint('s', 'k', 1, to_jsonb(repeat('x', 100))) $$);
RESET idempotency.max_payload_size;

-- Only reservations that are open count towards their limit.
SELECT pg_temp.try($$ idem_reserve('s', i::text, '') FROM generate_series(1, 1000) AS i $$);
SELECT pg_temp.try($$ idem_reserve('s', i::text, '') FROM generate_series(1, 1001) AS i $$);
SET idempotency.max_open_reservations = 1;
SELECT pg_temp.try($$ idem_complete('s', key, 200) FROM generate_series(1, 3) AS i, idem_reserve('s', i::text, '') $$);
RESET idempotency.max_open_reservations;

-- The rest is for the C extension only.
-- The library under declarations that are older than it, or wrong.
CREATE FUNCTION pg_temp.declared(symbol text, arguments text, result text, call text) RETURNS text
    LANGUAGE sql AS $$
    SELECT pg_temp.try(format(
        '1; CREATE FUNCTION pg_temp.f(%s) RETURNS %s AS ''$libdir/idempotency'', %L LANGUAGE C; SELECT %s',
        arguments, result, symbol, call))
$$;
SELECT symbol, pg_temp.declared(symbol, arguments, result, call) FROM (VALUES
    ('idem_reserve', 'text, text, text', 'idem_result', $$ pg_temp.f('s', 'k', '') $$),
    ('idem_reserve', 'text, text, OUT outcome text, OUT key text', 'record', $$ pg_temp.f('s', 'k') $$),
    ('idem_inspect', 'text', 'TABLE (key text, kind text)', $$ pg_temp.f('s') $$),
    ('idem_reserve', '', 'idem_result', $$ pg_temp.f() $$),
    ('idem_reserve', 'integer, integer', 'idem_result', $$ pg_temp.f(1, 2) $$),
    ('idem_reserve', 'text, text, text, text, bigint', 'idem_result', $$ pg_temp.f('s', 'k', '', '', 1) $$),
    ('idem_reserve', 'text, text', 'integer', $$ pg_temp.f('s', 'k') $$),
    ('idem_reserve', 'text, text', 'record', $$ pg_temp.f('s', 'k') $$),
    ('idem_reserve', 'text, text', 'record', $$ * FROM pg_temp.f('s', 'k') AS (outcome integer) $$),
    ('idem_reserve', 'text, text', 'pg_class', $$ pg_temp.f('s', 'k') $$),
    ('idem_complete', 'text, text, integer', 'timestamptz', $$ pg_temp.f('s', 'k', 200) $$),
    ('idem_once', 'text, integer[]', 'SETOF text', $$ pg_temp.f('s', '{1}') $$),
    ('idem_once', 'text, text[]', 'text', $$ pg_temp.f('s', '{a}') $$),
    ('idem_once', 'text, text[]', 'SETOF bigint', $$ pg_temp.f('s', '{a}') $$),
    ('idem_once', 'text, text[]', 'TABLE (a text, b text)', $$ pg_temp.f('s', '{a}') $$),
    ('idem_fingerprint', 'text', 'numeric', $$ pg_temp.f('') $$),
    ('idem_downstream_key', 'text, text', 'text', $$ pg_temp.f('s', 'k') $$),
    ('idem_forget', 'text, text, text', 'bigint', $$ pg_temp.f('s', 'k', 'yes') $$),
    ('idem_reset', '', 'text', $$ pg_temp.f() $$)
) AS declarations (symbol, arguments, result, call);

-- Sharding the keys needs Citus.
SELECT pg_temp.try($$ idem_distribute('pg_class') $$);
SELECT pg_temp.try($$ idem_distribute(NULL) $$);
