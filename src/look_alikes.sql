
-- A body of the form RETURN ... was resolved just now, with the extension's schema on the path.
-- Another role's overload there might have fitted better than our function or the built-in one.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    look_alike text;
BEGIN
    WITH members AS (
        SELECT classid, objid FROM pg_depend JOIN pg_extension AS e ON (refclassid, refobjid) = (e.tableoid, e.oid)
        WHERE extname = 'idempotency' AND deptype = 'e')
    SELECT pg_describe_object(refclassid, refobjid, 0) INTO look_alike
    FROM members JOIN pg_depend USING (classid, objid)
    WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
      AND (refclassid, refobjid) NOT IN (TABLE members);
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = look_alike || ' would be called in place of the one that is meant',
            HINT = 'Drop it, or put the extension in another schema.';
    END IF;
END $$;
