-- The stored formats of docs/fingerprint.md.  If these digests change, keys stored by an earlier
-- version no longer match their retries, and gateways charge again.
\pset format unaligned
\pset null (null)

SELECT operation, request, encode(idem_fingerprint(request, operation), 'hex') FROM (VALUES
    ('', ''),
    ('', 'amount=4200'),
    ('POST /payments', '{"amount": 4200, "currency": "EUR"}'),
    ('POST /payments', '{"a": 1, "a": 2}'),
    ('', '[null, true, false, [], {}, ""]'),
    ('', '[0, -0.0, 1, -0.50, 1e400, 12.5e-99999999999999999999]'),
    ('', '{"\uffff": "\n\"\\", "\ud83d\ude00": "\u00e9", "z": {"b": 1, "a": 2}}')
) AS vectors (operation, request);

SELECT scope, key, step, idem_downstream_key(scope, key, step) FROM (VALUES
    ('user-42', '7f3c9a2e', ''), ('user-42', '7f3c9a2e', NULL), ('user-42', '7f3c9a2e', 'charge'),
    ('ab', 'c', ''), ('a', 'bc', ''), ('a', 'b', 'c')
) AS vectors (scope, key, step);

-- The examples of the page, spelled out.
SELECT idem_fingerprint('{"b": [4200, true], "a": "x"}', 'POST /payments')
     = sha256('idem-fp1\000\000\000\016POST /paymentsJ{"a\000"x\000"b\000[#42e2\000t]}') AS json,
       idem_fingerprint('a=1') = sha256('idem-fp1\000\000\000\000Ba=1') AS bytes;

-- The SQL type does not matter, and NULL is the empty request.
SELECT count(DISTINCT fingerprint) FROM unnest(ARRAY[
    idem_fingerprint('{"b":1,"a":2}'), idem_fingerprint('{"b":1,"a":2}'::varchar),
    idem_fingerprint('{"b":1,"a":2}'::json), idem_fingerprint('{"b":1,"a":2}'::jsonb),
    idem_fingerprint('\357\273\277{"b":1,"a":2}'::bytea)]) AS fingerprint;
SELECT idem_fingerprint(NULL, NULL) = idem_fingerprint(''), idem_fingerprint('b', 'a') <> idem_fingerprint('', 'ab');

-- What a retry may change, and what it may not.
BEGIN;
CREATE FUNCTION pg_temp.retry(first text, second text) RETURNS text LANGUAGE sql AS $$
    SELECT idem_complete('fingerprint', key, 200) FROM idem_reserve('fingerprint', md5(first || second), first);
    SELECT outcome FROM idem_reserve('fingerprint', md5(first || second), second);
$$;
SELECT pg_temp.retry(first, second), first, second FROM (VALUES
    ('{"amount": 12345.0, "to": "x"}', '{"to":"x","amount":12345}'),
    ('[10, 0]', '[1e1, -0.0e5]'),
    ('"\u0041\/"', '"A/"'),
    ('1e999999999', '10E+999999998'),
    ('9007199254740992', '9007199254740993'),
    ('0.1', '0.10000000000000000001'),
    ('[1, 2]', '[2, 1]'),
    ('10', '"10"'),
    ('{"a": null}', '{}'),
    ('["ab", "c"]', '["a", "bc"]'),
    ('true', 't'),
    ('', 'null'),
    ('{"a": 1, "a": 2}', '{"a": 2}'),
    ('{"a": 1, "a": 2}', '{"a":1,"a":2}'),
    ('"\u0000"', ' "\u0000"'),
    ('"\ud83d"', ' "\ud83d"')
) AS requests (first, second);

-- No request is refused for its content.
SELECT pg_temp.retry(request, request), left(request, 12) FROM unnest(ARRAY[
    '"\u0000"', '1e999999999', '{"broken": ', repeat('[', 100000), repeat('[', 100000) || repeat(']', 100000),
    repeat('9', 1000000), '1e' || repeat('9', 1000000)]) AS request;
ROLLBACK;

-- A downstream key that depends on the request.  These values are frozen too.
SELECT request, step, idem_downstream_key('user-42', '7f3c9a2e', step, idem_fingerprint(request))
FROM (VALUES ('{"amount": 4200}', 'charge'), ('{"amount": 9900}', 'charge'), ('{"amount": 4200}', ''),
             ('{"amount": 4200}', NULL)) AS calls (request, step);
SELECT idem_downstream_key('user-42', '7f3c9a2e', 'charge', NULL);
SELECT idem_downstream_key('user-42', '7f3c9a2e', 'charge', '');
