CREATE FUNCTION idem_api_version_set(version text, deprecated_at timestamptz DEFAULT NULL,
                                     sunset_at timestamptz DEFAULT NULL, link text DEFAULT NULL)
    RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_version_set(text, timestamptz, timestamptz, text)
    IS 'define a version of the API, or replace its whole definition';

CREATE FUNCTION idem_api_use(version text, client text DEFAULT '') RETURNS idem_result
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_use(text, text)
    IS 'count a request to a version, and get its headers or the refusal to send';

CREATE FUNCTION idem_api_usage(since timestamptz DEFAULT NULL)
    RETURNS TABLE (version text, client text, day date, requests bigint, last_seen_at timestamptz)
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_usage(timestamptz) IS 'who called which version, by day in UTC';

CREATE FUNCTION idem_api_forget(client text) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_api_forget(text) IS 'erase the usage counts of a client';

