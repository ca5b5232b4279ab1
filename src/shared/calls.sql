-- The public functions, under names that no search path affects.
--
-- The public functions are in whichever schema the owner chose, and the shared functions pin their
-- search path.  A body of the form RETURN ... is resolved when it is created, so these reach them.

CREATE OR REPLACE FUNCTION idem_store.call_complete(scope text, key text, status bigint, body bytea, headers jsonb)
    RETURNS timestamptz
    LANGUAGE sql RETURN idem_complete(scope, key, status, body, headers);
COMMENT ON FUNCTION idem_store.call_complete(text, text, bigint, bytea, jsonb) IS 'internal: idem_complete()';

CREATE OR REPLACE FUNCTION idem_store.once_reserve(
    scope text, key text, request bytea, operation text, ttl interval, wait interval)
    RETURNS idem_result
    LANGUAGE sql RETURN idem_reserve(scope, key, request, operation, ttl, wait);
COMMENT ON FUNCTION idem_store.once_reserve(text, text, bytea, text, interval, interval)
    IS 'internal: idem_reserve(), for a package''s once';

CREATE OR REPLACE FUNCTION idem_store.call_settle() RETURNS boolean
    LANGUAGE sql RETURN idem_settle();
COMMENT ON FUNCTION idem_store.call_settle() IS 'internal: idem_settle()';
