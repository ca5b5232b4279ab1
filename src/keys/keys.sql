-- A row is a completed key or, while expires_at is NULL, an unfinished lease.
-- Columns of fixed width come first, widest first, so that none is padded.
CREATE TABLE idem_store.keys (
    created_at  timestamptz NOT NULL,
    expires_at  timestamptz,
    lapses_at   timestamptz,
    token       bigint,
    lease       interval,
    ttl         interval,
    attempt     integer,                    -- NULL for the first
    status      smallint,
    scope       text COLLATE "C" NOT NULL,
    kind        text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    operation   text,                       -- NULL for ''
    fingerprint bytea,
    progress    jsonb,
    headers     jsonb,
    body        text,
    body_binary bytea,
    PRIMARY KEY (scope, kind, key)
) WITH (
    -- Every row is deleted in its turn: vacuum early, and fast enough to keep up.
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 1000,
    vacuum_index_cleanup = on,
    -- Truncating locks requests out, to give back space that the next keys need.
    vacuum_truncate = off
);
CREATE INDEX keys_expires_at_idx ON idem_store.keys (expires_at);
COMMENT ON TABLE idem_store.keys IS 'completed keys and unfinished leases';
COMMENT ON INDEX idem_store.keys_expires_at_idx IS 'finds expired keys, and leases under NULL';
GRANT SELECT, INSERT ON idem_store.keys TO pg_database_owner;
SELECT pg_catalog.pg_extension_config_dump('idem_store.keys', '');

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

CREATE FUNCTION idem_fingerprint(request anycompatible, operation text DEFAULT '') RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_fingerprint(anycompatible, text)
    IS 'the digest by which a retry is told from another request';

CREATE FUNCTION idem_checkpoint(scope text, key text, token bigint, progress jsonb DEFAULT NULL,
                                lease interval DEFAULT NULL)
    RETURNS timestamptz
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_checkpoint(text, text, bigint, jsonb, interval)
    IS 'save progress and renew a lease, and return when it lapses';

CREATE FUNCTION idem_downstream_key(scope text, key text, step text DEFAULT '') RETURNS uuid
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_downstream_key(text, text, text)
    IS 'the idempotency key to send to a gateway for one step of a request';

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

