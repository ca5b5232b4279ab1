-- A row is a completed key or, while expires_at is NULL, an unfinished lease.  A lease that is
-- parked has expires_at = 'infinity'.  The rows of kind 'step' are the saved steps of jobs.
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
    -- Every row is deleted in its turn, so vacuum must be fast enough to keep up.  It
    -- must not come early, as each pass writes most of the primary key to the WAL.
    autovacuum_vacuum_scale_factor = 0.2,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_limit = 1000,
    vacuum_index_cleanup = on,
    -- Truncating locks requests out, to give back space that the next keys need.
    vacuum_truncate = off
);
CREATE INDEX keys_expires_at_idx ON idem_store.keys (expires_at);
COMMENT ON TABLE idem_store.keys IS 'completed keys and unfinished leases';
COMMENT ON INDEX idem_store.keys_expires_at_idx IS 'finds expired keys, and leases under NULL';

