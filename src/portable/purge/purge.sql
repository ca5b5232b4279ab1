-- Deleting expired keys, and reporting on it.  There is no worker: a package calls
-- idem_purge_if_due(), or a scheduler calls drain().

-- Delete up to max_rows keys that expired between two moments, and say when the last of them did.
-- A row that is in use is skipped.  Only a plain index scan stops reading at the limit.
CREATE OR REPLACE FUNCTION idem_store.purge(
    max_rows bigint, since timestamptz, moment timestamptz, OUT deleted bigint, OUT reached timestamptz)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    moment := least(moment, clock_timestamp());
    WITH purged AS (
        DELETE FROM idem_store.keys WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM idem_store.keys WHERE expires_at BETWEEN since AND moment
            ORDER BY expires_at LIMIT coalesce(max_rows, idem_store.purge_batch_size()) FOR UPDATE SKIP LOCKED))
        RETURNING expires_at)
    SELECT count(*), max(expires_at) INTO deleted, reached FROM purged;
    PERFORM setval('idem_store.last_purge', idem_store.microseconds(clock_timestamp()));
END $$;

CREATE OR REPLACE FUNCTION idem_purge(max_rows bigint DEFAULT NULL) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idem_store.require_grant('idem_purge()', writes => true);
    IF max_rows < 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'max_rows must not be negative',
            HINT = 'Pass NULL for one batch of idempotency.purge_batch_size rows.';
    END IF;
    RETURN (idem_store.purge(max_rows, '-infinity', 'infinity')).deleted;
END $$;

-- A procedure that commits cannot pin search_path, so this one qualifies every name.  It stops
-- at what had expired when it began, or a busy database would keep it going for ever.  Each batch
-- starts where the last one stopped, as a dump keeps the deleted rows in the index.
CREATE OR REPLACE PROCEDURE idem_store.drain()
    LANGUAGE plpgsql AS $$
DECLARE
    began pg_catalog.timestamptz := pg_catalog.clock_timestamp();
    since pg_catalog.timestamptz := '-infinity';
BEGIN
    WHILE since IS NOT NULL LOOP
        since := (idem_store.purge(NULL, since, began)).reached;
        COMMIT;
    END LOOP;
END $$;
COMMENT ON PROCEDURE idem_store.drain() IS 'delete every expired key, committing after each batch';

CREATE OR REPLACE FUNCTION idem_store.may_use_cron() RETURNS boolean
    LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_extension, pg_namespace AS n
                   WHERE extname = 'pg_cron' AND nspname = 'cron' AND has_schema_privilege(n.oid, 'USAGE'))
$$;

-- Delete one batch, unless pg_cron or another process sees to it or the table is locked.  Say
-- whether more is waiting.
CREATE OR REPLACE FUNCTION idem_store.purge_if_due() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idem_store.may_use_cron() THEN
        IF EXISTS (SELECT FROM cron.job
                   WHERE jobname = 'idempotency-purge' AND active AND database = current_database()) THEN
            RETURN false;
        END IF;
    END IF;
    IF NOT pg_try_advisory_xact_lock(idem_store.lock_for('', 'purge', '')) THEN
        RETURN false;
    END IF;
    LOCK idem_store.keys IN ROW EXCLUSIVE MODE NOWAIT;
    RETURN (idem_store.purge(NULL, '-infinity', 'infinity')).deleted >= idem_store.purge_batch_size();
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION idem_purge_if_due() RETURNS integer
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idem_store.require_grant('idem_purge_if_due()', writes => true);
    RETURN CASE WHEN idem_store.purge_if_due() THEN 0 ELSE 60 END;
END $$;

-- Have pg_cron call drain() if this database has it.  A job that is there already is left as it is.
CREATE OR REPLACE FUNCTION idem_store.schedule_purge() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF NOT idem_store.may_use_cron() THEN
        RAISE NOTICE USING
            MESSAGE = 'expired idempotency keys are deleted only by a package, or by CALL idem_store.drain()',
            HINT = 'If you use no package, have a scheduler run that every minute. Or make pg_cron usable in this database, and run this script again.';
    ELSIF NOT EXISTS (SELECT FROM cron.job WHERE jobname = 'idempotency-purge') THEN
        PERFORM cron.schedule('idempotency-purge', '* * * * *', 'CALL idem_store.drain()');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idem_store.status(
    OUT keys bigint, OUT expired bigint, OUT oldest_expired_at timestamptz, OUT abandoned bigint,
    OUT total_bytes bigint, OUT last_purge_at timestamptz)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Past this many live keys, the number is the one that the last vacuum saw.
    counted_exactly CONSTANT integer := 10000;
    moment timestamptz := clock_timestamp();
BEGIN
    SELECT count(*), min(expires_at) INTO expired, oldest_expired_at FROM idem_store.keys WHERE expires_at <= moment;
    SELECT count(*) INTO keys FROM (SELECT FROM idem_store.keys LIMIT expired + counted_exactly + 1) AS counted;
    IF keys > expired + counted_exactly THEN
        keys := greatest(keys, (SELECT reltuples::bigint FROM pg_class WHERE oid = 'idem_store.keys'::regclass));
    END IF;
    SELECT count(*) INTO abandoned FROM idem_store.abandoned();
    SELECT sum(pg_total_relation_size(oid)) INTO total_bytes
    FROM pg_class WHERE relnamespace = 'idem_store'::regnamespace AND relkind = 'r';
    last_purge_at := timestamptz '2000-01-01 00:00Z' + pg_sequence_last_value('idem_store.last_purge') * interval '1 us';
END $$;

CREATE OR REPLACE FUNCTION idem_status(
    OUT preloaded boolean, OUT keys bigint, OUT expired bigint, OUT oldest_expired_at timestamptz,
    OUT abandoned bigint, OUT total_bytes bigint, OUT last_purge_at timestamptz, OUT last_error text)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role('pg_monitor', 'USAGE') THEN
        PERFORM idem_store.require_grant('idem_status()', writes => false);
    END IF;
    preloaded := false;
    SELECT * INTO keys, expired, oldest_expired_at, abandoned, total_bytes, last_purge_at FROM idem_store.status();
END $$;
