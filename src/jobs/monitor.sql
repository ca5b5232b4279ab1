
-- Only pg_monitor may call the one shared function that runs as its owner, whatever default privileges say.
DO $$
DECLARE
    counts CONSTANT pg_catalog.regprocedure := 'idem_store.job_counts_for_monitor()';
    role pg_catalog.text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    FOR role IN SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
                FROM pg_proc, aclexplode(proacl) WHERE oid = counts AND grantee <> proowner
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s CASCADE', counts, role);
    END LOOP;
    GRANT EXECUTE ON FUNCTION idem_store.job_counts_for_monitor() TO pg_monitor;
END $$;
