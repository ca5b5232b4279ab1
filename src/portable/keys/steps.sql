-- The saved steps of a job.
--
-- Each step is a completed row among the keys, so it is dumped and purged as they are.  Its key is
-- its number, a space and the job's key.  The numbers count up from 0 with no gap, so the steps are
-- found without a search.  A step lives for as long as its job is unfinished, and then expires with it.

-- When a parked lease lapses, and when the steps of an unfinished job expire.
CREATE OR REPLACE FUNCTION idem_store.far_future() RETURNS timestamptz
    LANGUAGE sql IMMUTABLE
    RETURN timestamptz '9999-01-01 00:00Z';

CREATE OR REPLACE FUNCTION idem_store.steps_of(scope text, key text) RETURNS SETOF idem_store.keys
    LANGUAGE plpgsql ROWS 10 AS $$
DECLARE
    step idem_store.keys;
    number integer := 0;
BEGIN
    LOOP
        step := idem_store.find_key(scope, 'step', number || ' ' || key);
        EXIT WHEN step.key IS NULL;
        RETURN NEXT step;
        number := number + 1;
    END LOOP;
END $$;

-- A step that has an expiry already is left over from an earlier use of the key.
CREATE OR REPLACE FUNCTION idem_store.expire_steps(scope text, key text, expiry timestamptz) RETURNS void
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    id text;
BEGIN
    FOR id IN SELECT s.key FROM idem_store.steps_of(scope, key) AS s WHERE s.expires_at = idem_store.far_future() LOOP
        UPDATE idem_store.keys AS k SET expires_at = expiry WHERE k.scope = scope AND k.kind = 'step' AND k.key = id;
    END LOOP;
END $$;

-- The steps of an unfinished job need force.
CREATE OR REPLACE FUNCTION idem_store.delete_steps(scope text, key text, force boolean) RETURNS void
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    id text;
BEGIN
    FOR id IN SELECT s.key FROM idem_store.steps_of(scope, key) AS s LOOP
        DELETE FROM idem_store.keys AS k
        WHERE k.scope = scope AND k.kind = 'step' AND k.key = id AND (force OR k.expires_at <> idem_store.far_future());
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idem_store.redact_steps(scope text, key text) RETURNS void
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    id text;
BEGIN
    FOR id IN SELECT s.key FROM idem_store.steps_of(scope, key) AS s WHERE s.body IS NOT NULL LOOP
        UPDATE idem_store.keys AS k SET body = NULL
        WHERE k.scope = scope AND k.kind = 'step' AND k.key = id AND k.expires_at <> idem_store.far_future();
    END LOOP;
END $$;
