-- Reading and writing the rows of idem_store.keys.

CREATE OR REPLACE FUNCTION idem_store.microseconds(moment timestamptz) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN extract(epoch FROM moment - '2000-01-01 00:00Z') * 1000000;

-- A first attempt's row.  Whatever has its usual value is stored as NULL, which takes no space.
CREATE OR REPLACE FUNCTION idem_store.key_row(
    scope text, kind text, key text, created_at timestamptz, operation text DEFAULT NULL,
    fingerprint bytea DEFAULT NULL, expires_at timestamptz DEFAULT NULL, status integer DEFAULT NULL,
    headers jsonb DEFAULT NULL, body text DEFAULT NULL, body_binary bytea DEFAULT NULL,
    ttl interval DEFAULT NULL)
    RETURNS idem_store.keys
    LANGUAGE sql IMMUTABLE
    RETURN ROW(created_at, expires_at, NULL, NULL, NULL, ttl, NULL, status, scope, kind, key,
               nullif(operation, ''), fingerprint, NULL, headers, body, body_binary)::idem_store.keys;

-- The key's row, or one of NULLs.
CREATE OR REPLACE FUNCTION idem_store.find_key(scope text, kind text, key text, OUT stored idem_store.keys)
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
    SELECT * INTO stored FROM idem_store.keys AS k WHERE k.scope = scope AND k.kind = kind AND k.key = key;
END $$;

-- Is there a row, and is it an unfinished lease or a key that has not expired?
CREATE OR REPLACE FUNCTION idem_store.is_alive(stored idem_store.keys, moment timestamptz) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN coalesce((stored).expires_at > moment, (stored).key IS NOT NULL);

-- Is it a completed key, as we write one?
CREATE OR REPLACE FUNCTION idem_store.is_completed(stored idem_store.keys) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN isfinite((stored).expires_at) AND (stored).status BETWEEN 0 AND 999
           AND ((stored).body IS NULL OR (stored).body_binary IS NULL);

-- Refuse to act on a row that we cannot have written.  The owner may INSERT anything, and a
-- replay without a status would say "do the work".
CREATE OR REPLACE FUNCTION idem_store.check_row(stored idem_store.keys) RETURNS void
    LANGUAGE plpgsql AS $$
DECLARE
    valid boolean;
BEGIN
    IF coalesce(stored.expires_at, 'infinity') = 'infinity' THEN
        valid := stored.token BETWEEN 1 AND 9223372036854775806 AND isfinite(stored.lapses_at)
            AND coalesce(stored.attempt, 1) BETWEEN 1 AND 2147483646
            AND stored.lease BETWEEN '1 us' AND idem_store.max_duration()
            AND stored.ttl BETWEEN '1 us' AND idem_store.max_duration();
    ELSE
        valid := idem_store.is_completed(stored);
    END IF;
    IF valid IS NOT TRUE THEN
        RAISE data_corrupted USING
            MESSAGE = 'the stored row of key ' || to_json(stored.key) || ' is neither a completed key nor a lease',
            HINT = 'Find out what inserted it, and remove it with idem_forget().';
    END IF;
END $$;

-- Add a row, in place of one that had expired when this one was begun.  Return false if the key
-- is another transaction's after all.  One that has not committed its row yet is waited for.
CREATE OR REPLACE FUNCTION idem_store.insert_key(fresh idem_store.keys) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    -- There is seldom a row in the way, and this statement starts faster than the next.
    INSERT INTO idem_store.keys VALUES (fresh.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        INSERT INTO idem_store.keys AS k VALUES (fresh.*)
        ON CONFLICT (scope, kind, key) DO UPDATE
        SET (created_at, expires_at, lapses_at, token, lease, ttl, attempt, status, scope, kind, key,
             operation, fingerprint, progress, headers, body, body_binary) = ROW(excluded.*)
        WHERE k.expires_at <= fresh.created_at;
    END IF;
    RETURN FOUND;
END $$;

-- Lock the row as it was found, unless another transaction is changing it or has done so since.
CREATE OR REPLACE FUNCTION idem_store.try_lock_row(stored idem_store.keys) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM idem_store.keys AS k
    WHERE k.scope = stored.scope AND k.kind = stored.kind AND k.key = stored.key
      AND (k.created_at, k.lapses_at, k.token) IS NOT DISTINCT FROM (stored.created_at, stored.lapses_at, stored.token)
    FOR UPDATE SKIP LOCKED;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION idem_store.keeps_snapshot() RETURNS boolean
    LANGUAGE sql STABLE
    RETURN current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

-- Raise 40001 if the key has a row that is newer than this transaction's snapshot.  A query
-- cannot see such a row, but an INSERT runs into it, so one is tried and undone.
CREATE OR REPLACE FUNCTION idem_store.check_snapshot(scope text, kind text, key text) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO idem_store.keys (created_at, scope, kind, key) VALUES (now(), scope, kind, key)
    ON CONFLICT DO NOTHING;
    RAISE SQLSTATE 'IDUND';
EXCEPTION WHEN SQLSTATE 'IDUND' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION idem_store.has_synchronous_standby() RETURNS boolean
    LANGUAGE sql STABLE
    RETURN current_setting('synchronous_standby_names') <> '';

-- Call this when the caller is about to be told that a key is completed.  A commit becomes
-- visible when its wait for a synchronous standby is cut short, and a replay writes nothing and
-- so waits for nothing.  With a record in the WAL, our commit waits until the standby has that
-- record, and with it every earlier one.
CREATE OR REPLACE FUNCTION idem_store.standby_must_have() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF idem_store.has_synchronous_standby() AND idem_store.synchronous_replay() AND NOT pg_is_in_recovery() THEN
        PERFORM pg_logical_emit_message(true, 'idempotency', '');
        IF current_setting('synchronous_commit') IN ('off', 'local') THEN
            PERFORM set_config('synchronous_commit', 'on', true);
        END IF;
    END IF;
END $$;
