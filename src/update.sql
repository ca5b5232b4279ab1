\echo Use "ALTER EXTENSION idempotency UPDATE" to load this file. \quit

-- The update from 1.1.0.  The Makefile adds the shared functions to it.

CREATE FUNCTION idem_purge_if_due() RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_purge_if_due()
    IS 'purge a batch if nothing else does, and return the seconds until the next call';

