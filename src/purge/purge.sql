CREATE FUNCTION idem_purge(max_rows bigint DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_purge(bigint) IS 'delete one batch of expired rows, and return how many';

CREATE FUNCTION idem_purge_if_due() RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_purge_if_due()
    IS 'purge a batch if nothing else does, and return the seconds until the next call';

CREATE FUNCTION idem_status(OUT preloaded boolean, OUT keys bigint, OUT expired bigint,
                            OUT oldest_expired_at timestamptz, OUT abandoned bigint,
                            OUT total_bytes bigint, OUT last_purge_at timestamptz,
                            OUT last_error text)
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_status() IS 'what is stored in this database, and how the purge is doing';

CREATE FUNCTION idem_stats() RETURNS TABLE (name text, count bigint)
    AS 'MODULE_PATHNAME' LANGUAGE C ROWS 20;
COMMENT ON FUNCTION idem_stats() IS 'outcomes and purged rows in this database since the server started';

