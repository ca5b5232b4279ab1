-- Moving the keys to a table that Citus shards with the business rows.  That
-- table is not a member of the extension, because Citus leaves a member to the
-- install script on other nodes, and its tenant's type is not known until now.

CREATE FUNCTION idem_distribute(colocate_with regclass) RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tenant pg_attribute;
BEGIN
    IF NOT current_setting('is_superuser')::boolean THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for idem_distribute()',
            HINT = 'Call it as a superuser.';
    ELSIF colocate_with IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'colocate_with must not be NULL',
            HINT = 'Name a distributed table that holds business rows.';
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'idem_distribute() needs Citus',
            HINT = 'Install Citus on every node, and run CREATE EXTENSION citus.';
    END IF;

    SELECT a.* INTO tenant
    FROM pg_dist_partition p JOIN pg_attribute a ON a.attrelid = p.logicalrelid
    WHERE p.logicalrelid = colocate_with AND p.partmethod = 'h'
      AND a.attname = column_to_column_name(p.logicalrelid, p.partkey);
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('table %s is not distributed by a tenant column', colocate_with),
            HINT = 'Call create_distributed_table() on it first.';
    ELSIF tenant.atttypid <> ALL ('{bigint, integer, smallint, uuid, text, varchar}'::regtype[]) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a tenant cannot be of type %s', tenant.atttypid::regtype),
            HINT = 'Distribute by an integer, uuid or text column.';
    END IF;

    LOCK idem_store.keys, idem_store.grants;
    IF to_regclass('idem_store.sharded_keys') IS NOT NULL THEN
        IF (SELECT count(*) = 2 AND count(DISTINCT colocationid) = 1 FROM pg_dist_partition
            WHERE logicalrelid IN (colocate_with, to_regclass('idem_store.sharded_keys'))) THEN
            RETURN false;
        END IF;
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the keys are already sharded, but not with %s', colocate_with),
            HINT = 'Co-locate the two tables with alter_distributed_table().';
    END IF;

    IF EXISTS (SELECT FROM run_command_on_workers('SELECT EXISTS (SELECT FROM idem_store.keys)')
               WHERE result <> 'f') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'a worker node has keys of its own, or cannot be reached',
            HINT = 'Until idem_distribute(), use keys on the coordinator only.';
    END IF;

    PERFORM idem_store.shard_keys(tenant.atttypid, tenant.attcollation, colocate_with);
    RETURN true;
END $$;
COMMENT ON FUNCTION idem_distribute(regclass)
    IS 'shard the keys with a Citus table; false if that was done before';

-- Without a table to co-locate with, this leaves the SQL store on one server.
CREATE FUNCTION idem_store.shard_keys(tenant_type regtype, tenant_collation oid DEFAULT 0,
                                      colocate_with regclass DEFAULT NULL) RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'idem_distribute() must run under READ COMMITTED',
            HINT = 'An older snapshot would leave the newest keys behind.';
    END IF;
    LOCK idem_store.keys, idem_store.grants;

    EXECUTE format(
        'CREATE TABLE idem_store.sharded_keys (tenant %s %s NOT NULL, LIKE idem_store.keys,
                                               PRIMARY KEY (tenant, scope, kind, key)) %s',
        tenant_type,
        'COLLATE ' || nullif(tenant_collation, 0)::regcollation,
        (SELECT 'WITH (' || array_to_string(reloptions, ', ') || ')'
         FROM pg_class WHERE oid = 'idem_store.keys'::regclass));
    CREATE INDEX ON idem_store.sharded_keys (expires_at);
    COMMENT ON TABLE idem_store.sharded_keys IS 'completed keys and unfinished leases, by tenant';

    PERFORM idem_store.revoke_writes('idem_store.sharded_keys');
    GRANT SELECT, INSERT, UPDATE, DELETE ON idem_store.sharded_keys TO pg_database_owner;
    PERFORM idem_store.grant_shards(role, true) FROM idem_store.grants
    WHERE role IN (SELECT oid FROM pg_roles);

    -- Before PostgreSQL 16, an owner who is NOINHERIT gets nothing from pg_database_owner.
    PERFORM idem_store.grant_shards(datdba, true) FROM pg_database
    WHERE datname = current_database() AND NOT pg_has_role(datdba, 'pg_database_owner', 'USAGE');

    IF colocate_with IS NOT NULL THEN
        PERFORM create_distributed_table('idem_store.sharded_keys', 'tenant',
                                         colocate_with => colocate_with::text);
    END IF;

    BEGIN
        EXECUTE format('SELECT count(split_part(scope, ''/'', 1)::%s) FROM idem_store.keys',
                       tenant_type);
    EXCEPTION WHEN data_exception THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a stored scope does not start with a tenant of type %s', tenant_type),
            DETAIL = to_json(SQLERRM),
            HINT = 'Change the application''s scopes first, and let the old keys expire.';
    END;
    EXECUTE format('INSERT INTO idem_store.sharded_keys
                    SELECT split_part(scope, ''/'', 1)::%s, * FROM idem_store.keys', tenant_type);
    TRUNCATE idem_store.keys, idem_store.grants;
    RETURN true;
END $$;
COMMENT ON FUNCTION idem_store.shard_keys(regtype, oid, regclass)
    IS 'internal: move the keys to the store that goes through SQL';

