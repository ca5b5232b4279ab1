CREATE TABLE idem_store.api_versions (
    version       text COLLATE "C" PRIMARY KEY,
    deprecated_at timestamptz,
    sunset_at     timestamptz,
    link          text
);
COMMENT ON TABLE idem_store.api_versions IS 'versions of the API, and when each is retired';
GRANT SELECT, INSERT ON idem_store.api_versions TO pg_database_owner;
SELECT pg_catalog.pg_extension_config_dump('idem_store.api_versions', '');

-- A day's count is the sum of its parts: one for each request that ran at the same time.
CREATE TABLE idem_store.api_usage (
    day          timestamptz NOT NULL,      -- midnight, UTC
    part         bigint NOT NULL,
    requests     bigint NOT NULL,
    last_seen_at timestamptz NOT NULL,
    version      text COLLATE "C" NOT NULL,
    client       text COLLATE "C" NOT NULL,
    PRIMARY KEY (version, client, day, part)
) WITH (fillfactor = 50, vacuum_truncate = off);
CREATE INDEX api_usage_day_idx ON idem_store.api_usage (day);
COMMENT ON TABLE idem_store.api_usage IS 'requests by version, client and day';
COMMENT ON INDEX idem_store.api_usage_day_idx IS 'finds counts past their retention';
GRANT SELECT, INSERT ON idem_store.api_usage TO pg_database_owner;
SELECT pg_catalog.pg_extension_config_dump('idem_store.api_usage', '');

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

