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

