CREATE FUNCTION idem_etag(content anycompatible, weak boolean DEFAULT false) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_etag(anycompatible, boolean) IS 'an entity tag for a response body';

CREATE FUNCTION idem_http_precondition(method text, etag text, if_none_match text DEFAULT NULL,
                                       if_match text DEFAULT NULL)
    RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_http_precondition(text, text, text, text)
    IS 'the answer to a conditional request: 304, 412, or NULL to go on';

CREATE FUNCTION idem_http_cache_headers(visibility text, max_age interval DEFAULT NULL,
                                        stale_while_revalidate interval DEFAULT NULL,
                                        etag text DEFAULT NULL, vary text[] DEFAULT NULL,
                                        personalized boolean DEFAULT false)
    RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_http_cache_headers(text, interval, interval, text, text[], boolean)
    IS 'the Cache-Control, ETag and Vary headers of a response';

CREATE FUNCTION idem_cache_key(target text, headers jsonb, vary text[]) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_cache_key(text, jsonb, text[])
    IS 'a cache key for a request, which differs when a header named in vary does';

