-- The inbox: a webhook's event is committed as a job's input, and acknowledged before the job runs.

CREATE OR REPLACE FUNCTION idem_store.job_receive(
    name text, scope text, provider text, headers jsonb, body bytea, secrets text[], query text DEFAULT NULL,
    tolerance interval DEFAULT NULL, ttl interval DEFAULT NULL, lease interval DEFAULT NULL,
    deadline interval DEFAULT NULL, OUT answer idem_result)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event_id text;
    content text;
    input text;
    job_key text;
BEGIN
    answer := idem_store.call_webhook_receive(scope, provider, headers, body, secrets, query, tolerance, ttl);
    IF answer.status IS NOT NULL THEN
        RETURN;
    END IF;
    event_id := answer.key;
    content := convert_from(coalesce(body, ''), 'UTF8');

    IF event_id IS NOT NULL THEN
        PERFORM idem_store.http_complete(scope, event_id, 200, '', '{}');
    ELSIF content ~ '"type"\s*:\s*"url_verification"' AND content::json ->> 'type' = 'url_verification' THEN
        -- Slack asks this of a new address, and wants its challenge back.
        answer.status := 200;
        answer.headers := '{"content-type": "text/plain"}';
        answer.body := content::json ->> 'challenge';
        RETURN;
    END IF;

    -- A delivery that has no id, such as a Slack command, cannot be told from another.
    job_key := lower(provider COLLATE "C") || ' ' || coalesce(event_id, gen_random_uuid()::text);
    IF octet_length(job_key) > 255 THEN
        job_key := encode(sha256(convert_to(job_key, 'UTF8')), 'hex');
    END IF;

    SELECT * INTO lease, deadline, ttl FROM idem_store.job_defaults(lease, deadline, ttl);
    answer := idem_store.call_reserve(scope, job_key, 'inbox', ttl, lease);
    IF answer.outcome = 'new' THEN
        answer := idem_store.job_take(answer, name, scope, lease, deadline, ttl);
        input := json_build_object('id', event_id, 'body', content);
        -- An event that was acknowledged is never freed, as if it had written rows.
        PERFORM idem_store.job_start(scope, job_key, answer.token, input, true, NULL);
        answer.progress := answer.progress || jsonb_build_object('input', input);
    ELSIF answer.outcome = 'resumed' THEN
        answer := idem_store.job_take(answer, name, scope, lease, deadline, ttl);
    ELSIF answer.outcome = 'mismatch' THEN
        RAISE unique_violation USING
            MESSAGE = 'a request has used the key ' || to_json(job_key) || ', which this event needs',
            HINT = 'Give the inbox a scope of its own.';
    END IF;

    answer.status := 200;
    answer.headers := '{}';
    answer.body := '';
    answer.body_binary := NULL;
END $$;
COMMENT ON FUNCTION idem_store.job_receive(text, text, text, jsonb, bytea, text[], text, interval, interval, interval, interval)
    IS 'for packages: verify a webhook, and commit its event as the input of a job';
