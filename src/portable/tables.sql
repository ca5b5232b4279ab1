-- What only the portable edition stores.  The first install makes it, and an update keeps it.

-- The keys that open transactions have reserved: see the trigger on this table.
CREATE UNLOGGED TABLE idem_store.reservations (
    created_at  timestamptz,
    ttl         interval,
    token       bigint,                     -- NULL unless it is a lease
    scope       text COLLATE "C" NOT NULL,
    kind        text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    operation   text,
    fingerprint bytea
) WITH (vacuum_truncate = off);
COMMENT ON TABLE idem_store.reservations IS 'keys that open transactions hold; no row is ever committed';

-- Each of these keeps one number.  Unlike a table, a sequence is read without a query,
-- is set without waiting for another transaction, and is not emptied by a test cleaner.
CREATE SEQUENCE idem_store.lock_seed MINVALUE -9223372036854775808;
COMMENT ON SEQUENCE idem_store.lock_seed IS 'the secret with which a key is hashed to its lock';
CREATE SEQUENCE idem_store.last_purge;
COMMENT ON SEQUENCE idem_store.last_purge IS 'when the last purge ran, in microseconds since 2000';

-- set_default() replaces this function.  It is STABLE so that the planner inlines it and
-- records the dependency: reading a default then costs nothing, and a change reaches
-- every connection.
CREATE FUNCTION idem_store.owners_defaults() RETURNS jsonb
    LANGUAGE sql STABLE RETURN '{}'::jsonb;
