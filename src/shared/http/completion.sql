-- Completing an HTTP request: which statuses are final, and which headers a replay has.

-- A success, a redirect and a decline are the request's outcome.  After any other status the
-- client may mend the cause and send the same key again, so the work is rolled back.
CREATE OR REPLACE FUNCTION idem_http_final() RETURNS jsonb
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN '[[200, 399], [402, 402]]'::jsonb;
COMMENT ON FUNCTION idem_http_final()
    IS 'the ranges of statuses that are stored and committed by default';

-- Leave out the headers that belong to one delivery or to one caller's credentials.  Cookies and
-- hop-by-hop headers are left out by idem_complete().
CREATE OR REPLACE FUNCTION idem_store.replayable_headers(headers jsonb) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT text[] := '{date, content-length, authorization, www-authenticate, authentication-info}';
    unwanted text;
BEGIN
    -- Most have their names in lower case and none for CORS, and those take no query.
    IF jsonb_typeof(headers) = 'object' AND NOT headers @?
       'strict $.keyvalue().key ? (@ like_regex "[A-Z]" || @ starts with "access-control-")' THEN
        RETURN headers - names;
    END IF;

    unwanted := '^(' || array_to_string(names, '|') || '|access-control-.*)$';
    IF jsonb_typeof(headers) = 'object' THEN
        RETURN headers - ARRAY(SELECT name FROM jsonb_object_keys(headers) AS name
                               WHERE name COLLATE "C" ~* unwanted);
    ELSIF jsonb_typeof(headers) = 'array' THEN
        RETURN (SELECT coalesce(jsonb_agg(pair ORDER BY place), '[]')
                FROM jsonb_array_elements(headers) WITH ORDINALITY AS pairs (pair, place)
                WHERE ((pair ->> 0) COLLATE "C" ~* unwanted) IS NOT TRUE);
    END IF;
    RETURN headers;
END $$;
COMMENT ON FUNCTION idem_store.replayable_headers(jsonb)
    IS 'internal: the headers of a response, less those that no replay may have';

CREATE OR REPLACE FUNCTION idem_http_complete(scope text, key text, status bigint, body bytea, headers jsonb)
    RETURNS timestamptz
    LANGUAGE sql
    RETURN idem_complete(scope, key, status, body, idem_store.replayable_headers(headers));
COMMENT ON FUNCTION idem_http_complete(text, text, bigint, bytea, jsonb)
    IS 'store an HTTP response, less the headers that belong to one delivery';
