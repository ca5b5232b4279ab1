-- This follows every object that it applies to.  Only the shared functions come later: they run
-- as their caller, so anyone may execute their helpers.

-- These tables are dumped.  The database's owner gets what a dump and a restore
-- need and no more: with TRIGGER or REFERENCES it could have the purge run its code.
GRANT SELECT, INSERT
    ON idem_store.grants, idem_store.keys, idem_store.api_versions, idem_store.api_usage
    TO pg_database_owner;

-- A dropped role would be dumped as a number, which may be someone else's elsewhere.
SELECT pg_catalog.pg_extension_config_dump('idem_store.grants',
    'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');
SELECT pg_catalog.pg_extension_config_dump('idem_store.keys', '');
SELECT pg_catalog.pg_extension_config_dump('idem_store.api_versions', '');
SELECT pg_catalog.pg_extension_config_dump('idem_store.api_usage', '');

-- ALTER DEFAULT PRIVILEGES applies to an extension's objects too.  A role that
-- could write these tables could grant itself, one with TRIGGER could have the
-- purge run its code, and one with CREATE could plant a table for the keys.
-- SELECT stays, for backup roles.
CREATE FUNCTION idem_store.revoke_writes(target regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('REVOKE %s ON %s FROM %s CASCADE', privilege_type, target,
                      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(relacl)
        WHERE oid = target AND grantee <> relowner AND privilege_type <> 'SELECT'
          -- The database's owner restores the tables that are dumped.
          AND NOT (grantee = 'pg_database_owner'::regrole AND privilege_type = 'INSERT'
                   AND oid IN (SELECT unnest(extconfig) FROM pg_extension))
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION idem_store.revoke_writes(regclass)
    IS 'internal: take back what default privileges gave on a table, except SELECT';

CREATE FUNCTION idem_store.revoke_excess() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    -- On the sharded table and its shards, the privileges are what idem_grant() has given.
    PERFORM idem_store.revoke_writes(oid) FROM pg_class
    WHERE relnamespace = 'idem_store'::regnamespace AND relkind = 'r'
      AND NOT starts_with(relname, 'sharded_keys');

    FOR statement IN
        SELECT format('REVOKE %s FROM %s CASCADE', privilege,
                      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM (SELECT 'CREATE ON SCHEMA idem_store', grantee
              FROM pg_namespace, aclexplode(nspacl)
              WHERE nspname = 'idem_store' AND grantee <> nspowner AND privilege_type = 'CREATE'
              UNION ALL
              SELECT 'EXECUTE ON FUNCTION ' || oid::regprocedure, grantee
              FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
              WHERE pronamespace = 'idem_store'::regnamespace AND grantee <> proowner
             ) AS excess (privilege, grantee)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION idem_store.revoke_excess()
    IS 'internal: leave the tables unwritable and the internal functions nobody''s';

SELECT idem_store.revoke_excess();
