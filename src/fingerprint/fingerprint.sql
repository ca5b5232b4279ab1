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

