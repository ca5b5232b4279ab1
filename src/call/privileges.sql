CREATE FUNCTION idem_grant(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_grant(regrole) IS 'let a role and its members use every scope';

CREATE FUNCTION idem_revoke(role regrole) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION idem_revoke(regrole) IS 'undo idem_grant()';

