-- Transaction ids in these tables are 64 bits wide, so they never wrap around.
-- They mean nothing to another server, so neither table is dumped.

-- A row is a value or, while fresh_until is NULL, the lease of a caller that is computing one.
CREATE UNLOGGED TABLE idem_store.cache_entries (
    subject       bigint NOT NULL,          -- the hash of scope and key
    token         bigint NOT NULL,
    fresh_until   timestamptz,
    expires_at    timestamptz NOT NULL,
    oldest_unseen bigint NOT NULL,          -- unseen[1]
    scope         text COLLATE "C" NOT NULL,
    key           text COLLATE "C" NOT NULL,
    unseen        bigint[] NOT NULL,        -- the filler's snapshot
    subjects      bigint[] NOT NULL,        -- subject, and the hashes of the tags
    etag          text,
    value         text,
    value_binary  bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = off);
CREATE INDEX cache_entries_subject_idx ON idem_store.cache_entries (subject);
CREATE INDEX cache_entries_expires_at_idx ON idem_store.cache_entries (expires_at);
CREATE INDEX cache_entries_oldest_unseen_idx ON idem_store.cache_entries (oldest_unseen);
COMMENT ON TABLE idem_store.cache_entries IS 'cached values, and the leases of those filling them';
COMMENT ON INDEX idem_store.cache_entries_subject_idx IS 'not unique, so that no writer waits for another';
COMMENT ON INDEX idem_store.cache_entries_expires_at_idx IS 'finds expired entries';
COMMENT ON INDEX idem_store.cache_entries_oldest_unseen_idx IS 'finds which invalidations are still needed';

-- Logged although the entries are not: a prepared transaction can commit after a crash.
CREATE TABLE idem_store.cache_invalidations (
    subject    bigint,
    xid        bigint,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (subject, xid)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = off);
CREATE INDEX cache_invalidations_xid_idx ON idem_store.cache_invalidations (xid);
COMMENT ON TABLE idem_store.cache_invalidations IS 'which transaction invalidated which key or tag';
COMMENT ON INDEX idem_store.cache_invalidations_xid_idx IS 'finds records that everyone sees';

CREATE TYPE idem_cache_result AS (
    outcome      text,
    value        text,
    value_binary bytea,
    etag         text,
    token        bigint
);
COMMENT ON TYPE idem_cache_result IS 'the answer of idem_cache_get()';

