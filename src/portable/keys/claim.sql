-- Keys that are stored in one step: message ids, and keys that another system completed.
--
-- One transaction may store a million of them, so neither keeps a key's lock.

-- Claim message ids, and return those that were free.  A rival is waited for: if we skipped the
-- message and it rolled back, nobody would handle the message.
CREATE OR REPLACE FUNCTION idem_store.claim(scope text, ids text[], ttl interval) RETURNS SETOF text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    id text;
    moment timestamptz;
    withheld boolean := false;
BEGIN
    -- With one order for everyone, overlapping batches cannot deadlock.
    FOR id IN SELECT DISTINCT unnest(ids) COLLATE "C" ORDER BY 1 LOOP
        moment := clock_timestamp();
        IF NOT idem_store.is_alive(idem_store.find_key(scope, 'once', id), moment)
           AND idem_store.insert_key(idem_store.key_row(scope, 'once', id, moment, expires_at => moment + ttl)) THEN
            RETURN NEXT id;
        ELSE
            withheld := true;
        END IF;
    END LOOP;
    IF withheld THEN
        PERFORM idem_store.standby_must_have();
    END IF;
END $$;

-- Store a completed key, unless it is live, held or already expired.
CREATE OR REPLACE FUNCTION idem_store.import(
    scope text, kind text, key text, status integer, body text, body_binary bytea, headers jsonb,
    fingerprint bytea, expires_at timestamptz)
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    stored idem_store.keys := idem_store.find_key(scope, kind, key);
    moment timestamptz := clock_timestamp();
BEGIN
    IF expires_at <= moment OR idem_store.is_alive(stored, moment)
       OR idem_store.find_reservation(scope, kind, key) IS NOT NULL
       OR NOT idem_store.lock_is_free(idem_store.lock_for(scope, kind, key)) THEN
        RETURN false;
    END IF;
    RETURN idem_store.insert_key(idem_store.key_row(scope, kind, key, moment, NULL, fingerprint, expires_at,
                                                    status, headers, body, body_binary));
END $$;
