CREATE TABLE idem_store.api_versions (
    version       text COLLATE "C" PRIMARY KEY,
    deprecated_at timestamptz,
    sunset_at     timestamptz,
    link          text
);
COMMENT ON TABLE idem_store.api_versions IS 'versions of the API, and when each is retired';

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

