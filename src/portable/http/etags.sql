-- Entity tags, and the conditional requests of RFC 9110 that compare them.

-- A tag has no escapes, and a comma in it is a character like any other.
CREATE OR REPLACE FUNCTION idem_store.etag_pattern() RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN $re$(?:"|W/")[^\x01- "\x7f]*"$re$;

-- An argument that is one entity tag, or NULL.  The program made it, so a bad one is an error.
CREATE OR REPLACE FUNCTION idem_store.arg_etag(etag text) RETURNS text
    LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF etag COLLATE "C" !~ ('^' || idem_store.etag_pattern() || '$') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'etag is not a valid entity tag',
            HINT = 'Pass the result of idem_etag(), or text without spaces in double quotes, such as ''"v7"'' or ''W/"v7"''.';
    END IF;
    RETURN etag;
END $$;

-- Does a client's "*" or list of tags match the current tag?  NULL if the header is malformed.
CREATE OR REPLACE FUNCTION idem_store.matches_etag(header text, etag text, strong boolean) RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    -- A web server that compresses a response may append the content coding to its tag, as
    -- Apache does, and the client then sends "abc-gzip" for our "abc".
    spellings text[] := ARRAY(SELECT '"' || split_part(etag, '"', 2) || suffix || '"'
                              FROM unnest('{"", -gzip, -br, -zstd, -deflate}'::text[]) AS suffix);
BEGIN
    IF btrim(header, idem_store.blanks()) = '*' THEN
        RETURN etag IS NOT NULL;
    -- A list may have empty elements.
    ELSIF header || ',' !~ (E'^(?:[ \t\r\n,]|' || idem_store.etag_pattern() || E'[ \t\r\n]*,)*$') THEN
        RETURN NULL;
    END IF;
    RETURN EXISTS (SELECT FROM regexp_matches(header, idem_store.etag_pattern(), 'g') AS tag
                   WHERE ltrim(tag[1], 'W/') = ANY (spellings)
                     AND NOT (strong AND (starts_with(tag[1], 'W/') OR starts_with(etag, 'W/'))));
END $$;

-- NULL content has no tag, as a resource that does not exist has none.
CREATE OR REPLACE FUNCTION idem_etag(content anycompatible, weak boolean DEFAULT false) RETURNS text
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN weak THEN 'W/"' ELSE '"' END
        || encode(substr(sha256(idem_store.arg_payload(content, 'content')), 1, 16), 'hex') || '"';
END $$;

-- The two headers are evaluated in the order of section 13.2.2.  A malformed one is taken the
-- safe way: it never lets a write through, and never gives a 304.
CREATE OR REPLACE FUNCTION idem_http_precondition(
    method text, etag text, if_none_match text DEFAULT NULL, if_match text DEFAULT NULL)
    RETURNS integer
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verb text COLLATE "C" := idem_store.arg_method(method);
    ours text COLLATE "C" := idem_store.arg_etag(etag);
    reads boolean := verb IN ('GET', 'HEAD', 'QUERY');
    has_ours boolean;
BEGIN
    -- Conditions are ignored if the method selects no representation, or gets 404 anyway (13.2.1).
    IF verb IN ('OPTIONS', 'TRACE', 'CONNECT') OR (ours IS NULL AND (reads OR verb = 'DELETE')) THEN
        RETURN NULL;
    ELSIF if_match IS NOT NULL AND idem_store.matches_etag(if_match COLLATE "C", ours, strong => true) IS NOT TRUE THEN
        RETURN 412;
    END IF;
    has_ours := if_none_match IS NOT NULL AND idem_store.matches_etag(if_none_match COLLATE "C", ours, strong => false);
    RETURN CASE WHEN reads AND has_ours THEN 304 WHEN NOT reads AND has_ours IS NOT FALSE THEN 412 END;
END $$;
