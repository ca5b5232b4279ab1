-- Who may call what.  Installing, dumping and restoring are in test/keys/test_owner.py.
\set VERBOSITY terse
CREATE ROLE regress_idem_owner;
CREATE ROLE "regress_idem App";
CREATE ROLE regress_idem_member IN ROLE "regress_idem App";
ALTER DATABASE :"DBNAME" OWNER TO regress_idem_owner;

CREATE FUNCTION pg_temp.allowed(call text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'SELECT ' || call;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' OR SQLSTATE 'ID002' OR SQLSTATE 'ID004' THEN RETURN true;
    WHEN insufficient_privilege OR undefined_function THEN RETURN false;
END $$;
CREATE TEMP VIEW allowed AS
SELECT split_part(call, '(', 1) AS name, pg_temp.allowed(call) FROM (VALUES
    ($$idem_fingerprint('')$$), ($$idem_downstream_key('s', 'k')$$), ($$idem_current_key()$$),
    ($$idem_reserve('s', 'k', '')$$), ($$idem_complete('s', 'k', 200)$$), ($$idem_release('s', 'k')$$),
    ($$idem_once('s', '{k}')$$), ($$idem_checkpoint('s', 'k', 1)$$), ($$idem_resume('s', 'k')$$),
    ($$idem_abandoned()$$), ($$idem_inspect('s')$$), ($$idem_forget('s', 'k')$$),
    ($$idem_forget_scope('s')$$), ($$idem_reset()$$), ($$idem_purge()$$), ($$idem_grant('pg_monitor')$$),
    ($$idem_revoke('pg_monitor')$$), ($$idem_api_version_set('v1')$$), ($$idem_distribute('pg_class')$$),
    ($$idem_lookup('s', 'k')$$), ($$idem_import('s', 'k', 200)$$), ($$idem_settle()$$), ($$idem_redact('s')$$),
    ($$idem_status()$$), ($$idem_purge_if_due()$$),
    ($$idem_store.shard_keys('text')$$),
    ($$count(*) FROM idem_store.keys$$), ($$min(role::text) FROM idem_store.grants$$)
) AS calls (call);
GRANT SELECT ON allowed TO PUBLIC;

-- Any role may call what touches no stored data.
SET SESSION AUTHORIZATION "regress_idem App";
SELECT name FROM allowed WHERE allowed;
\set VERBOSITY default
SELECT idem_reserve('privileges', 'a', '');
\set VERBOSITY terse

-- pg_monitor may also see the figures, and no key.
RESET SESSION AUTHORIZATION;
SET ROLE pg_monitor;
SELECT name FROM allowed WHERE allowed;

-- The owner may call everything but what is for superusers.
SET SESSION AUTHORIZATION regress_idem_owner;
SELECT idem_grant('"regress_idem App"'), idem_grant('"regress_idem App"');
SELECT idem_grant(4000000000::oid);
SELECT idem_grant(NULL);
SELECT name FROM allowed WHERE NOT allowed;

-- On the tables it has only what a dump and a restore need.
SELECT relname, string_agg(privilege_type, ', ' ORDER BY privilege_type)
FROM pg_class, aclexplode(relacl)
WHERE oid IN ('idem_store.keys'::regclass, 'idem_store.grants'::regclass) AND grantee <> relowner
GROUP BY relname ORDER BY relname;
CREATE TABLE idem_store.sharded_keys ();

-- A member of a granted role can use keys in any scope, whatever its search_path.
SET SESSION AUTHORIZATION regress_idem_member;
SELECT name FROM allowed WHERE NOT allowed;
SET search_path = '';
SELECT public.idem_complete('privileges', key, 200) IS NOT NULL AS stored
FROM public.idem_reserve('privileges', 'a', '');
RESET search_path;

-- That ends with the membership or the grant, and a rolled-back grant is none.
RESET SESSION AUTHORIZATION;
BEGIN;
REVOKE "regress_idem App" FROM regress_idem_member;
SET LOCAL ROLE regress_idem_member;
SELECT outcome FROM idem_reserve('privileges', 'a', '');
ROLLBACK;
SELECT idem_revoke('"regress_idem App"'), idem_revoke('"regress_idem App"');
BEGIN;
SELECT idem_grant('regress_idem_member');
SET LOCAL ROLE regress_idem_member;
SELECT outcome FROM idem_reserve('privileges', 'a', '');
ROLLBACK;
SET ROLE regress_idem_member;
SELECT outcome FROM idem_reserve('privileges', 'a', '');
RESET ROLE;

SELECT idem_forget_scope('privileges');
ALTER DATABASE :"DBNAME" OWNER TO CURRENT_USER;
DROP ROLE regress_idem_owner, "regress_idem App", regress_idem_member;
