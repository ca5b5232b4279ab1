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

