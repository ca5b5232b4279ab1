-- idempotency, portable edition @VERSION@
--
-- Run this as the owner of the database, with psql, a driver or a migration tool.
-- Running it again is harmless, and is how it is updated.
--
-- It is one statement, so that it is atomic with or without a transaction around
-- it.  It has no percent sign, and no colon before a name, which some tools would
-- take for placeholders.
DO $install$
DECLARE
    callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
    home pg_catalog.text := coalesce(pg_catalog.current_schema(), 'public');
    installed pg_catalog.text;
    functions_before pg_catalog.oid[];
    look_alike pg_catalog.text;
    added pg_catalog.regprocedure;
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Processes that start together take turns.
PERFORM pg_advisory_xact_lock(hashtextextended('idempotency portable edition', 0));

IF EXISTS (SELECT FROM pg_extension WHERE extname = 'idempotency') THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'this database has the idempotency extension',
        HINT = 'It does all that the portable edition does. To update it, run ALTER EXTENSION idempotency UPDATE.';
END IF;
IF getdatabaseencoding() <> 'UTF8' THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the portable edition needs a database in UTF8, not ' || getdatabaseencoding(),
        HINT = 'Create the database with ENCODING UTF8, or use the C extension.';
END IF;

-- An update goes to the schema that has the functions already, whatever the search path.
IF EXISTS (SELECT FROM pg_namespace WHERE nspname = 'idem_store') THEN
    SELECT nspname INTO home
    FROM pg_proc AS p JOIN pg_type AS t ON t.oid = prorettype JOIN pg_namespace AS n ON n.oid = typnamespace
    WHERE pronamespace = 'idem_store'::regnamespace AND typname = 'idem_result';
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema idem_store exists, and is not the portable edition''s',
            HINT = 'Rename or drop it.';
    END IF;
    installed := idem_store.portable_version();
END IF;
IF string_to_array(installed, '.')::integer[] > string_to_array('@VERSION@', '.')::integer[] THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'this database has version ' || installed || ' of the portable edition, and this script is of @VERSION@',
        HINT = 'Keep the newer version, which serves programs written for this one.';
END IF;

functions_before := ARRAY(SELECT oid FROM pg_proc WHERE starts_with(proname, 'idem_'));
PERFORM set_config('search_path', quote_ident(home) || ', pg_temp', true);

IF installed IS NULL THEN
-- include ../shared/schema/idem_store.sql
-- include ../shared/schema/result.sql
-- include ../shared/schema/grants.sql
-- include ../shared/schema/keys.sql
-- include tables.sql
END IF;

CREATE OR REPLACE FUNCTION idem_store.portable_version() RETURNS text
    LANGUAGE sql STABLE RETURN '@VERSION@';

-- The functions that programs call run as their caller, so that they can tell who that
-- is.  They check privileges and arguments, and hand over to a SECURITY DEFINER function
-- of idem_store, which alone can reach the tables.  Both kinds pin search_path.  The
-- other functions of idem_store are helpers, and run with the rights and the path of
-- whichever called them.
--
-- A function in PL/pgSQL takes on the collation of its arguments, which could be one
-- that ignores letter case.  So text is passed on with COLLATE "C".
-- include base/settings.sql
-- include call/arguments.sql
-- include call/payloads.sql
-- include call/results.sql
-- include message/headers.sql
-- include fingerprint/canonical.sql
-- include fingerprint/fingerprint.sql
-- include keys/reservations.sql
-- include keys/locks.sql
-- include keys/store.sql
-- include keys/reserve.sql
-- include keys/finish.sql
-- include keys/claim.sql
-- include call/privileges.sql
-- include keys/keys.sql
-- include keys/inspect.sql
-- include keys/erase.sql
-- include purge/purge.sql
-- include http/key_header.sql
-- include http/contract.sql
-- include http/etags.sql
-- include http/cache_control.sql
-- include webhook/providers.sql
-- include webhook/secrets.sql
-- include webhook/delivery.sql
-- include webhook/verify.sql
-- include webhook/event_id.sql
-- include webhook/webhooks.sql
-- include ../shared/outline.sql

-- comments

PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- A body of the form RETURN ... was resolved just now, with the functions' schema on the path.
-- An overload there that fitted better than the built-in one would run with the owner's rights.
SELECT pg_describe_object(refclassid, refobjid, 0) INTO look_alike
FROM pg_depend JOIN pg_proc AS ours ON (classid, objid) = ('pg_proc'::regclass, ours.oid)
WHERE pronamespace = 'idem_store'::regnamespace AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
  AND (pg_identify_object(refclassid, refobjid, 0)).schema NOT IN ('idem_store', 'pg_catalog')
  AND NOT EXISTS (SELECT FROM pg_proc AS called WHERE (called.tableoid, called.oid) = (refclassid, refobjid)
                  AND starts_with(called.proname, 'idem_') AND called.proowner = ours.proowner);
IF FOUND THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = look_alike || ' would be called in place of the built-in one',
        HINT = 'Drop it, or put another schema first on the search path.';
END IF;

-- Default privileges may have kept PUBLIC from the new functions, or let a role at the tables.
FOR added IN SELECT oid FROM pg_proc WHERE starts_with(proname, 'idem_') AND oid <> ALL (functions_before) LOOP
    EXECUTE 'GRANT EXECUTE ON FUNCTION ' || added || ' TO PUBLIC';
END LOOP;
PERFORM idem_store.forget_lost_grants();
PERFORM idem_store.close_tables();
PERFORM idem_store.apply_grants();

IF pg_sequence_last_value('idem_store.lock_seed') IS NULL THEN
    PERFORM setval('idem_store.lock_seed', uuid_hash_extended(gen_random_uuid(), 0));
END IF;
PERFORM idem_store.schedule_purge();

PERFORM set_config('search_path', callers_path, true);
END
$install$;
