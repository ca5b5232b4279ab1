CREATE FUNCTION idem_http_reserve(scope text, method text, target text, key_header text,
                                  body anycompatible, required boolean DEFAULT true,
                                  ttl interval DEFAULT NULL, wait interval DEFAULT NULL,
                                  lease interval DEFAULT NULL)
    RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_http_reserve(text, text, text, text, anycompatible, boolean, interval,
                                      interval, interval)
    IS 'reserve by the Idempotency-Key header, or get the whole HTTP response to send instead';

