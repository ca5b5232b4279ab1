CREATE FUNCTION idem_reserve(scope text, key text, request anycompatible,
                             operation text DEFAULT '', ttl interval DEFAULT NULL,
                             wait interval DEFAULT NULL, lease interval DEFAULT NULL)
    RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_reserve(text, text, anycompatible, text, interval, interval, interval)
    IS 'take a key for this transaction, or get the answer to send instead';

CREATE FUNCTION idem_complete(scope text, key text, status bigint,
                              body anycompatible DEFAULT NULL::text, headers jsonb DEFAULT NULL,
                              token bigint DEFAULT NULL)
    RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_complete(text, text, bigint, anycompatible, jsonb, bigint)
    IS 'store the response to a reserved key, and return when the key expires';

CREATE FUNCTION idem_release(scope text, key text, token bigint DEFAULT NULL) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_release(text, text, bigint)
    IS 'give up a reserved key, so that a retry runs again';

CREATE FUNCTION idem_current_key() RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_current_key() IS 'the latest key that this transaction has open';

CREATE FUNCTION idem_once(scope text, keys text[], ttl interval DEFAULT NULL) RETURNS SETOF text
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION idem_once(text, text[], interval)
    IS 'claim message ids, and return those that were never claimed before';

CREATE FUNCTION idem_checkpoint(scope text, key text, token bigint, progress jsonb DEFAULT NULL,
                                lease interval DEFAULT NULL)
    RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_checkpoint(text, text, bigint, jsonb, interval)
    IS 'save progress and renew a lease, and return when it lapses';

CREATE FUNCTION idem_abandoned()
    RETURNS TABLE (scope text, key text, operation text, attempt integer, progress jsonb,
                   created_at timestamptz, lapsed_at timestamptz)
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION idem_abandoned() IS 'unfinished leases that have lapsed';

CREATE FUNCTION idem_resume(scope text, key text, lease interval DEFAULT NULL) RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_resume(text, text, interval)
    IS 'take over a lapsed lease without having its request';

CREATE FUNCTION idem_inspect(scope text, key text DEFAULT NULL)
    RETURNS TABLE (key text, kind text, state text, operation text, status integer,
                   created_at timestamptz, expires_at timestamptz, attempt integer, progress jsonb,
                   holder_pid integer, lapses_at timestamptz)
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION idem_inspect(text, text) IS 'the state of one key, or of all in a scope';

CREATE FUNCTION idem_forget(scope text, key text, force boolean DEFAULT false) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_forget(text, text, boolean) IS 'erase a key; an unfinished lease needs force';

CREATE FUNCTION idem_forget_scope(scope text, force boolean DEFAULT false) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_forget_scope(text, boolean)
    IS 'erase the keys of a scope; unfinished leases need force';

CREATE FUNCTION idem_reset() RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_reset() IS 'erase every key and lease, for test suites';

CREATE FUNCTION idem_lookup(scope text, key text, fingerprint bytea DEFAULT NULL)
    RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_lookup(text, text, bytea) IS 'read a key without reserving it';

CREATE FUNCTION idem_import(scope text, key text, status bigint,
                            body anycompatible DEFAULT NULL::text, headers jsonb DEFAULT NULL,
                            fingerprint bytea DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
                            kind text DEFAULT 'request')
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_import(text, text, bigint, anycompatible, jsonb, bytea, timestamptz, text)
    IS 'store a key that another system completed; false if it is live, held or expired';

CREATE FUNCTION idem_redact(scope text, key text DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_redact(text, text)
    IS 'erase the stored responses of a key or a scope, and keep the keys';

CREATE FUNCTION idem_settle() RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_settle() IS 'stand in for COMMIT inside a test''s transaction';

