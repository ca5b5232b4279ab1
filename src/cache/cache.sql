CREATE FUNCTION idem_cache_get(scope text, key text, tags text[] DEFAULT NULL,
                               wait interval DEFAULT NULL, lease interval DEFAULT '10 s')
    RETURNS idem_cache_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_get(text, text, text[], interval, interval)
    IS 'get a cached value, or the token with which to put one';

CREATE FUNCTION idem_cache_put(scope text, key text, token bigint, value anycompatible,
                               ttl interval, stale interval DEFAULT NULL,
                               jitter double precision DEFAULT 0.1)
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_put(text, text, bigint, anycompatible, interval, interval, double precision)
    IS 'end a fill with its value, and say whether that was stored';

CREATE FUNCTION idem_cache_release(scope text, key text, token bigint) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_release(text, text, bigint)
    IS 'give up a fill, so that another caller may try';

CREATE FUNCTION idem_cache_invalidate(scope text, key text) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate(text, text)
    IS 'invalidate a key when this transaction commits';

CREATE FUNCTION idem_cache_invalidate_tag(tag text) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate_tag(text)
    IS 'invalidate the entries of every scope that have a tag, when this transaction commits';

CREATE FUNCTION idem_cache_invalidate_trigger() RETURNS trigger
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate_trigger()
    IS 'a trigger that invalidates the tags that are its arguments';

CREATE FUNCTION idem_cache_forget(scope text DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_forget(text) IS 'erase the cache entries of a scope, or of all';

