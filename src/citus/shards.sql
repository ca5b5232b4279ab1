-- What the SQL store does to all shards at once.

CREATE FUNCTION idem_store.on_citus() RETURNS boolean
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_dist_partition
                   WHERE logicalrelid = to_regclass('idem_store.sharded_keys'));
END $$;
COMMENT ON FUNCTION idem_store.on_citus() IS 'internal: has Citus distributed sharded_keys?';

-- The query names the shard as %1$s.  Each shard runs it in a transaction of its own.
CREATE FUNCTION idem_store.sum_over_shards(query text) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    total bigint;
    failure text;
BEGIN
    IF NOT idem_store.on_citus() THEN
        EXECUTE format(query, 'idem_store.sharded_keys') INTO total;
        RETURN total;
    END IF;

    SELECT sum(result::bigint) FILTER (WHERE success), min(result) FILTER (WHERE NOT success)
    INTO total, failure FROM run_command_on_shards('idem_store.sharded_keys', query);
    IF failure IS NOT NULL THEN
        RAISE system_error USING MESSAGE = 'a shard of the keys did not answer: ' || failure;
    END IF;
    RETURN total;
END $$;
COMMENT ON FUNCTION idem_store.sum_over_shards(text) IS 'internal: add up a query''s result on each shard';

-- A DELETE of the distributed table could neither skip locked rows nor stop at a limit.
CREATE FUNCTION idem_store.purge_shards(moment timestamptz, max_rows bigint) RETURNS bigint
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT idem_store.sum_over_shards(format(
        'WITH deleted AS (
             DELETE FROM %%1$s WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM %%1$s WHERE expires_at <= %L
                 ORDER BY expires_at LIMIT %s FOR UPDATE SKIP LOCKED))
             RETURNING 1)
         SELECT count(*) FROM deleted', to_json(moment) #>> '{}', max_rows))
$$;
COMMENT ON FUNCTION idem_store.purge_shards(timestamptz, bigint)
    IS 'internal: delete up to max_rows expired keys from each shard';

CREATE FUNCTION idem_store.summarize_shards(moment timestamptz, OUT keys bigint, OUT expired bigint,
                                            OUT oldest_expired_at timestamptz, OUT bytes bigint)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT count(*), min(expires_at) INTO expired, oldest_expired_at
    FROM idem_store.sharded_keys WHERE expires_at <= moment;
    keys := idem_store.sum_over_shards(
        'SELECT CASE WHEN count(*) <= 10000 THEN count(*) ELSE greatest(count(*),
                    (SELECT reltuples::bigint FROM pg_class WHERE oid = %1$L::regclass)) END
         FROM (SELECT FROM %1$s LIMIT 10001) AS some_keys');
    bytes := idem_store.sum_over_shards('SELECT pg_total_relation_size(%1$L)');
END $$;
COMMENT ON FUNCTION idem_store.summarize_shards(timestamptz) IS 'internal: the figures of idem_status()';

-- On a cluster a grant is the privilege to use the sharded table, which Citus
-- keeps the same on every node.  It accepts a GRANT only on the coordinator.
CREATE FUNCTION idem_store.grant_shards(role regrole, wanted boolean) RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted boolean := EXISTS (
        SELECT FROM pg_class, aclexplode(relacl)
        WHERE oid = to_regclass('idem_store.sharded_keys') AND grantee = role
          AND privilege_type = 'UPDATE');
    answer record;
BEGIN
    IF granted = wanted OR role IN ('pg_database_owner'::regrole, (
            SELECT relowner FROM pg_class WHERE oid = to_regclass('idem_store.sharded_keys'))) THEN
        RETURN false;
    END IF;

    IF idem_store.on_citus() THEN
        IF NOT citus_is_coordinator() THEN
            SELECT * INTO answer FROM run_command_on_coordinator(
                format('SELECT idem_store.grant_shards(%L, %L)', role, wanted));
            IF NOT answer.success THEN
                RAISE system_error USING MESSAGE = 'the coordinator refused: ' || answer.result;
            END IF;
            RETURN true;
        END IF;
    END IF;

    EXECUTE format(CASE WHEN wanted
        THEN 'GRANT SELECT, INSERT, UPDATE, DELETE ON idem_store.sharded_keys TO %s'
        ELSE 'REVOKE ALL ON idem_store.sharded_keys FROM %s' END, role);
    RETURN true;
END $$;
COMMENT ON FUNCTION idem_store.grant_shards(regrole, boolean)
    IS 'internal: idem_grant() and idem_revoke() once the keys are sharded';

