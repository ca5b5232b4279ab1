\echo Use "CREATE EXTENSION idempotency" to load this file. \quit

-- The tables have a schema of their own, so that ORMs and test cleaners leave
-- them alone.  The database's owner gets what a dump and a restore need and no
-- more: with TRIGGER or REFERENCES it could have the purge run its code.
CREATE SCHEMA idem_store;
COMMENT ON SCHEMA idem_store IS 'tables of the idempotency extension';
GRANT USAGE ON SCHEMA idem_store TO PUBLIC;

CREATE TYPE idem_result AS (
    outcome     text,
    key         text,
    status      integer,
    headers     jsonb,
    body        text,
    body_binary bytea,
    retry_after integer,
    created_at  timestamptz,
    expires_at  timestamptz,
    token       bigint,
    attempt     integer,
    progress    jsonb
);
COMMENT ON TYPE idem_result IS 'an answer: if status is NULL do the work, otherwise send it and stop';

CREATE TABLE idem_store.grants (role regrole PRIMARY KEY);
COMMENT ON TABLE idem_store.grants IS 'roles that idem_grant() has let in';
GRANT SELECT, INSERT ON idem_store.grants TO pg_database_owner;

-- A dropped role would be dumped as a number, which may be someone else's elsewhere.
SELECT pg_catalog.pg_extension_config_dump('idem_store.grants',
    'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE FUNCTION idem_grant(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_grant(regrole) IS 'let a role and its members use every scope';

CREATE FUNCTION idem_revoke(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_revoke(regrole) IS 'undo idem_grant()';

