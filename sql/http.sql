\pset format unaligned
\pset null NULL
\set VERBOSITY sqlstate

-- The header, as clients send it.  Each probe releases what it was granted.
CREATE FUNCTION pg_temp.key_of(header text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    r idem_result := idem_http_reserve('web', 'POST', '/payments', header, '{}');
BEGIN
    IF r.status IS NOT NULL THEN
        RETURN concat_ws(' ', r.outcome, r.status, r.key, r.body::jsonb ->> 'code', r.body::jsonb ->> 'detail');
    END IF;
    PERFORM idem_release('web', r.key);
    RETURN '<' || r.key || '>';
END $$;

SELECT to_json(header) AS header, pg_temp.key_of(header) FROM unnest(ARRAY[
    'k-1', '"k-1"', E' \t"k-1" \r\n', E' k-1\r\n', 'K-1', 'order 7', '" k "', 'a;b=1', 'a\b',
    '"a\"b\\c"', '"a,b"', '"k-1";v=1; x;y="p;q,";z=?0',
    NULL, '', '  ', '""', '"', '"k-1', 'k-1"', '"k-1\', '"a\n"', '"k-1"x', '"k-1" "k-2"',
    '"k-1";', '"k-1";V=1', '"k-1";v=', '"k-1";v="', 'k-1, k-1', '"k-1", "k-2"',
    E'a\r\nb', E'"a\tb"', U&'caf\00e9']) header;

SELECT n, quoted, left(pg_temp.key_of(quoted || repeat('k', n) || quoted), 64) AS key_of
FROM unnest('{255, 256, 1000000}'::int[]) n, unnest(ARRAY['', '"']) quoted ORDER BY 1, 2;
SELECT length(pg_temp.key_of('"' || repeat('\\', 255) || '"')) - 2 AS escapes_count_once;

-- Safe methods ignore the header; others may go without one if it is not required.
SELECT method, outcome, key, status
FROM unnest('{GET, head, QUERY, OPTIONS, TRACE}'::text[]) method,
     idem_http_reserve('web', method, '/', '"broken', '');
SELECT to_json(header) AS header, outcome, status FROM unnest(ARRAY[NULL, '', '"']) header,
     idem_http_reserve('web', 'PATCH', '/', header, '', required => false);
BEGIN READ ONLY;
SELECT outcome FROM idem_http_reserve('web', 'GET', '/', NULL, '');
SELECT outcome FROM idem_http_reserve('web', 'POST', '/', 'k', '');
ROLLBACK;

-- A first request, and its retry: quoted, in lower case, with other spacing.
BEGIN;
SELECT outcome, key, status, headers, body
FROM idem_http_reserve('web', 'POST', '/payments', 'k-1', '{"a":1,"b":2}', ttl => '1 hour');
SELECT idem_current_key();
SELECT idem_complete('web', 'k-1', 201, '{"id":  1}',
    '{"Location": "/payments/1", "Set-Cookie": "s=1", "Idempotent-Replayed": "false"}') AS expires_at \gset
SELECT :'expires_at' - now() BETWEEN '60 min' AND '70 min' AS lives_an_hour;
COMMIT;
SELECT outcome, key, status, headers, body
FROM idem_http_reserve('web', 'post', '/payments', '"k-1"', '{ "b": 2.0, "a": 1 }'::bytea);

-- It is the same key, and the same operation, as idem_reserve() has.
SELECT outcome, headers FROM idem_reserve('web', 'k-1', '{"a":1,"b":2}', 'POST /payments');

-- Another method, path, query or body is refused, and learns nothing.
SELECT outcome, status, headers, r.body, created_at FROM (VALUES
    ('PUT', '/payments', '{"a":1,"b":2}'), ('POST', '/refunds', '{"a":1,"b":2}'),
    ('POST', '/payments?x=1', '{"a":1,"b":2}'), ('POST', '/payments', NULL)) v(method, target, body),
    idem_http_reserve('web', method, target, 'k-1', v.body) r;
SELECT headers, body FROM idem_http_reserve('web', 'POST', '/payments', NULL, '');

-- A body past the limit is the client's fault, whatever its type.  Without a key it is not read.
SET idempotency.max_payload_size = 100;
SELECT outcome, key, status, headers, body FROM idem_http_reserve('web', 'POST', '/', 'k', repeat('x', 101));
SELECT (idem_http_reserve('web', 'POST', '/payments', 'k-1', repeat('x', 100)::bytea)).status AS at_the_limit,
       (idem_http_reserve('web', 'POST', '/', 'k', repeat('x', 101)::bytea)).status AS bytes,
       (idem_http_reserve('web', 'POST', '/', 'k', '1e131071'::jsonb)).status AS jsonb,
       (idem_http_reserve('web', 'POST', '/', NULL, repeat('x', 101), required => false)).outcome AS unkeyed;
RESET idempotency.max_payload_size;

-- A live lease gives a 409 that says when to come back.  A bare response gains the replay header.
SELECT token FROM idem_http_reserve('web', 'POST', '/pay', 'k-2', '', lease => '1 hour') \gset
SELECT outcome, status, headers - 'retry-after' AS headers, body,
       retry_after BETWEEN 3500 AND 3600 AND headers ->> 'retry-after' = retry_after::text AS agree
FROM idem_http_reserve('web', 'POST', '/pay', 'k-2', '', wait => '10 ms');
SELECT idem_complete('web', 'k-2', 204, token => :token) IS NOT NULL AS completed;
SELECT outcome, status, headers, body FROM idem_http_reserve('web', 'POST', '/pay', 'k-2', '');

-- The program's own mistakes are errors.
SELECT idem_http_reserve(NULL, 'POST', '/', 'k', '');
SELECT idem_http_reserve('web', NULL, '/', 'k', '');
SELECT idem_http_reserve('web', 'POST /', '/', 'k', '');
SELECT idem_http_reserve('web', 'POST', '', 'k', '');
SELECT idem_http_reserve('web', 'POST', '/', 'k', 42);
SELECT idem_http_reserve('web', 'GET', '/', 'k', '', ttl => '-1 s');
SELECT outcome FROM idem_http_reserve('web', 'POST', '/', 'left open', '');
CREATE ROLE regress_http_stranger;
SET ROLE regress_http_stranger;
SELECT idem_http_reserve('web', 'POST', '/payments', 'k-1', '');
RESET ROLE;
DROP ROLE regress_http_stranger;

SELECT idem_forget_scope('web');
