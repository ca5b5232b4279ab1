\echo Use "CREATE EXTENSION idempotency" to load this file. \quit

-- The tables have a schema of their own, so that ORMs and test cleaners leave them alone.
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

CREATE TABLE idem_store.api_versions (
    version       text COLLATE "C" PRIMARY KEY,
    deprecated_at timestamptz,
    sunset_at     timestamptz,
    link          text
);
COMMENT ON TABLE idem_store.api_versions IS 'versions of the API, and when each is retired';

-- A day's count is the sum of its parts: one for each request that ran at the same time.
CREATE TABLE idem_store.api_usage (
    day          timestamptz NOT NULL,      -- midnight, UTC
    part         bigint NOT NULL,
    requests     bigint NOT NULL,
    last_seen_at timestamptz NOT NULL,
    version      text COLLATE "C" NOT NULL,
    client       text COLLATE "C" NOT NULL,
    PRIMARY KEY (version, client, day, part)
) WITH (fillfactor = 50, vacuum_truncate = off);
CREATE INDEX api_usage_day_idx ON idem_store.api_usage (day);
COMMENT ON TABLE idem_store.api_usage IS 'requests by version, client and day';
COMMENT ON INDEX idem_store.api_usage_day_idx IS 'finds counts past their retention';

CREATE FUNCTION idem_cache_get(scope text, key text, tags text[] DEFAULT NULL,
                               wait interval DEFAULT NULL, lease interval DEFAULT '10 s')
    RETURNS idem_cache_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_get(text, text, text[], interval, interval)
    IS 'get a cached value, or the token with which to put one';

CREATE FUNCTION idem_cache_put(scope text, key text, token bigint, value anycompatible,
                               ttl interval, stale interval DEFAULT NULL,
                               jitter double precision DEFAULT 0.1)
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_put(text, text, bigint, anycompatible, interval, interval, double precision)
    IS 'end a fill with its value, and say whether that was stored';

CREATE FUNCTION idem_cache_release(scope text, key text, token bigint) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_release(text, text, bigint)
    IS 'give up a fill, so that another caller may try';

CREATE FUNCTION idem_cache_invalidate(scope text, key text) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate(text, text)
    IS 'invalidate a key when this transaction commits';

CREATE FUNCTION idem_cache_invalidate_tag(tag text) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate_tag(text)
    IS 'invalidate the entries of every scope that have a tag, when this transaction commits';

CREATE FUNCTION idem_cache_invalidate_trigger() RETURNS trigger
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_invalidate_trigger()
    IS 'a trigger that invalidates the tags that are its arguments';

CREATE FUNCTION idem_cache_forget(scope text DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_cache_forget(text) IS 'erase the cache entries of a scope, or of all';

CREATE FUNCTION idem_grant(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_grant(regrole) IS 'let a role and its members use every scope';

CREATE FUNCTION idem_revoke(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_revoke(regrole) IS 'undo idem_grant()';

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

CREATE FUNCTION idem_fingerprint(request anycompatible, operation text DEFAULT '') RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_fingerprint(anycompatible, text)
    IS 'the digest by which a retry is told from another request';

CREATE FUNCTION idem_downstream_key(scope text, key text, step text DEFAULT '') RETURNS uuid
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_downstream_key(text, text, text)
    IS 'the idempotency key to send to a gateway for one step of a request';

CREATE FUNCTION idem_downstream_key(scope text, key text, step text, fingerprint bytea) RETURNS uuid
    AS 'MODULE_PATHNAME', 'idem_downstream_key_of_request' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_downstream_key(text, text, text, bytea)
    IS 'the idempotency key to send to a gateway, which also depends on the request';

CREATE FUNCTION idem_etag(content anycompatible, weak boolean DEFAULT false) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_etag(anycompatible, boolean) IS 'an entity tag for a response body';

CREATE FUNCTION idem_http_precondition(method text, etag text, if_none_match text DEFAULT NULL,
                                       if_match text DEFAULT NULL)
    RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_http_precondition(text, text, text, text)
    IS 'the answer to a conditional request: 304, 412, or NULL to go on';

CREATE FUNCTION idem_http_cache_headers(visibility text, max_age interval DEFAULT NULL,
                                        stale_while_revalidate interval DEFAULT NULL,
                                        etag text DEFAULT NULL, vary text[] DEFAULT NULL,
                                        personalized boolean DEFAULT false)
    RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_http_cache_headers(text, interval, interval, text, text[], boolean)
    IS 'the Cache-Control, ETag and Vary headers of a response';

CREATE FUNCTION idem_cache_key(target text, headers jsonb, vary text[]) RETURNS text
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION idem_cache_key(text, jsonb, text[])
    IS 'a cache key for a request, which differs when a header named in vary does';

CREATE FUNCTION idem_http_reserve(scope text, method text, target text, key_header text,
                                  body anycompatible, required boolean DEFAULT true,
                                  ttl interval DEFAULT NULL, wait interval DEFAULT NULL,
                                  lease interval DEFAULT NULL)
    RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_http_reserve(text, text, text, text, anycompatible, boolean, interval,
                                      interval, interval)
    IS 'reserve by the Idempotency-Key header, or get the whole HTTP response to send instead';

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

CREATE FUNCTION idem_purge(max_rows bigint DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_purge(bigint) IS 'delete one batch of expired rows, and return how many';

CREATE FUNCTION idem_status(OUT preloaded boolean, OUT keys bigint, OUT expired bigint,
                            OUT oldest_expired_at timestamptz, OUT abandoned bigint,
                            OUT total_bytes bigint, OUT last_purge_at timestamptz,
                            OUT last_error text)
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_status() IS 'what is stored in this database, and how the purge is doing';

CREATE FUNCTION idem_stats() RETURNS TABLE (name text, count bigint)
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 20;
COMMENT ON FUNCTION idem_stats() IS 'outcomes and purged rows in this database since the server started';

CREATE FUNCTION idem_api_version_set(version text, deprecated_at timestamptz DEFAULT NULL,
                                     sunset_at timestamptz DEFAULT NULL, link text DEFAULT NULL)
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_version_set(text, timestamptz, timestamptz, text)
    IS 'define a version of the API, or replace its whole definition';

CREATE FUNCTION idem_api_use(version text, client text DEFAULT '') RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_use(text, text)
    IS 'count a request to a version, and get its headers or the refusal to send';

CREATE FUNCTION idem_api_usage(since timestamptz DEFAULT NULL)
    RETURNS TABLE (version text, client text, day date, requests bigint, last_seen_at timestamptz)
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_usage(timestamptz) IS 'who called which version, by day in UTC';

CREATE FUNCTION idem_api_forget(client text) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_forget(text) IS 'erase the usage counts of a client';

CREATE FUNCTION idem_webhook_verify(provider text, headers jsonb, body anycompatible,
                                    secrets text[], query text DEFAULT NULL,
                                    tolerance interval DEFAULT NULL)
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL SAFE;
COMMENT ON FUNCTION idem_webhook_verify(text, jsonb, anycompatible, text[], text, interval)
    IS 'whether a webhook was signed, recently enough, with one of the secrets';

CREATE FUNCTION idem_webhook_receive(scope text, provider text, headers jsonb, body anycompatible,
                                     secrets text[], query text DEFAULT NULL,
                                     tolerance interval DEFAULT NULL, ttl interval DEFAULT NULL)
    RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_webhook_receive(text, text, jsonb, anycompatible, text[], text, interval,
                                         interval)
    IS 'verify a webhook and reserve its event id, or get the answer to send instead';

-- This comes last in the install script, after every object that it applies to.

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
