-- Jobs that 1.1.0's packages left open.
--
-- Their progress is {"name": text, "input": value, "steps": {name: value}}, with a "fingerprint" unless
-- other code began the lease.  They recorded no call before it was made, so one may be in flight.

-- The name of the job that a lease belongs to, in either format, or NULL if it is no job.
CREATE OR REPLACE FUNCTION idem_store.job_name(progress jsonb) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF jsonb_typeof(progress -> 'name') = 'string' AND progress ? 'input'
       AND jsonb_typeof(progress -> 'steps') = 'object' THEN
        RETURN progress ->> 'name';
    END IF;
    RETURN progress #>> '{name,job}';
END $$;
COMMENT ON FUNCTION idem_store.job_name(jsonb) IS 'internal: the name of the job that a lease belongs to';

-- Bring a job that the caller holds into today's format, if it is not.  The caller then saves the state.
CREATE OR REPLACE FUNCTION idem_store.job_convert(
    scope text, key text, INOUT token bigint, INOUT state jsonb, began timestamptz, deadline interval, ttl interval)
    LANGUAGE plpgsql AS $$
DECLARE
    earlier CONSTANT jsonb := state;
    step record;
BEGIN
    IF jsonb_typeof(earlier -> 'name') = 'object' THEN
        RETURN;
    END IF;
    state := idem_store.job_new_state(earlier ->> 'name', began, deadline)
             || jsonb_strip_nulls(jsonb_build_object('fingerprint', earlier -> 'fingerprint', 'calling', true, 'wrote', true));
    state := idem_store.job_add_step(scope, key, state, 0, '', (earlier -> 'input')::text);
    FOR step IN SELECT * FROM jsonb_each(earlier -> 'steps') WITH ORDINALITY AS steps (name, result, number) LOOP
        state := idem_store.job_add_step(scope, key, state, step.number::integer, step.name, step.result::text);
    END LOOP;
    token := idem_store.hand_back(scope, key, token, state, park => false, ttl => ttl);
END $$;
COMMENT ON FUNCTION idem_store.job_convert(text, text, bigint, jsonb, timestamptz, interval, interval)
    IS 'internal: take over a job that 1.1.0 left open';
