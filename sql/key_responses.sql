-- A response comes back as it was stored.
\pset null (null)
CREATE TEMP SEQUENCE keys;
CREATE FUNCTION pg_temp.replayed(body anycompatible, headers jsonb DEFAULT NULL) RETURNS idem_result
    LANGUAGE plpgsql AS $$
DECLARE
    key text := nextval('keys');
BEGIN
    PERFORM idem_reserve('responses', key, body);
    PERFORM idem_complete('responses', key, 200, body, headers);
    RETURN idem_reserve('responses', key, body);
END $$;
CREATE DOMAIN pg_temp.bytes AS bytea;
CREATE DOMAIN pg_temp.picture AS pg_temp.bytes;

-- Bytes are in body_binary and the rest in body.  NULL and empty stay distinct.
SELECT label, (r).outcome, '[' || (r).body || ']' AS body, (r).body_binary, (r).headers FROM (VALUES
    ('untyped NULL', pg_temp.replayed(NULL)),
    ('NULL bytes', pg_temp.replayed(NULL::bytea)),
    ('empty text', pg_temp.replayed('')),
    ('empty bytes', pg_temp.replayed(''::bytea)),
    ('varchar', pg_temp.replayed(' a '::varchar(9))),
    ('json', pg_temp.replayed('{ "b" :1.0,"a":"\"\\\n\u0000", "b":1e1}'::json)),
    ('jsonb', pg_temp.replayed('{"b":1.0,"a":null}'::jsonb)),
    ('domain', pg_temp.replayed('\x1f8b0800ff00'::pg_temp.picture))
) AS replays (label, r);

SELECT length(body_binary), body_binary = sent AS exact
FROM (SELECT string_agg(set_byte('\x00', 0, i), '') AS sent FROM generate_series(0, 255) AS i) AS bytes,
     pg_temp.replayed(sent);

-- Large bodies, which arrive and are kept out of line: one compresses and one does not.
CREATE TEMP TABLE large AS
    SELECT repeat(U&'\20ac\000d\000a', 2000000) AS words, string_agg(sha512(int4send(i)), '') AS noise
    FROM generate_series(1, 16384) AS i;
SELECT octet_length(body), body = words AS exact FROM large, pg_temp.replayed(words);
SELECT octet_length(body_binary), body_binary = noise AS exact FROM large, pg_temp.replayed(noise);

-- Header names are in lower case, and repeated ones are all kept.
SELECT name, value FROM pg_temp.replayed('', '{
    "Location": "/payments/1", "Link": ["</a>; rel=next", "</b>; rel=prev"], "Expires": "Thu, 01 Jan 2099",
    "X-Twice": "1", "x-twice": ["2", "3"], "x-one": ["1"], "x-none": [], "x-empty": "", "Set-Cookie": "id=1"
}'), jsonb_each(headers) AS kept (name, value) ORDER BY name;

-- Cookies and hop-by-hop headers are not, nor those that Connection names.
SELECT headers FROM pg_temp.replayed('', '{
    "SET-COOKIE": ["a=1", "b=2"], "Connection": ["close ,X-Hop", "\tx-other"], "Keep-Alive": "5", "TE": "trailers",
    "Trailer": "a", "Transfer-Encoding": "chunked", "Upgrade": "h2c", "Proxy-Authenticate": "Basic",
    "Proxy-Authorization": "Basic", "Proxy-Connection": "close", "x-hop": "1", "X-Other": "1", "x-kept": "1"
}');

-- What could not be sent is refused, without showing the value.
\set SHOW_CONTEXT never
SELECT pg_temp.replayed('', '{"x-a": "secret\r\nset-cookie: id=1"}');
\echo :SQLSTATE
\set VERBOSITY terse
SELECT pg_temp.replayed('', '{"x-a": ["1", "\n"]}');
SELECT pg_temp.replayed('', '{"x a": "1"}');
SELECT pg_temp.replayed('', '{"set-cookie ": "1"}');
SELECT pg_temp.replayed('', '{"": "1"}');
SELECT pg_temp.replayed('', '{"x-a": {}}');
SELECT pg_temp.replayed('', '{"x-a": [["1"]]}');
SELECT pg_temp.replayed('', '["x-a", "1"]');
SELECT pg_temp.replayed('', '"x-a: 1"');

SELECT idem_forget_scope('responses');
