-- Coming through a dump and a restore.
--
-- A restore can leave out our privileges, which lets anyone execute the definers.  It can add the
-- default privileges of its database, and it can leave the trigger on the reservations weakened.
-- So a restore repairs the edition as its last step.  If it never gets there, as when it restores
-- the schema alone, the definers check each call until the script has been run again.

-- Of two callers, the one that does not get the lock goes on with the other's seed, or with none.
CREATE OR REPLACE FUNCTION idem_store.seed_locks() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF pg_sequence_last_value('idem_store.lock_seed') IS NULL AND current_setting('transaction_read_only') = 'off'
       AND pg_try_advisory_xact_lock(hashtextextended('idempotency lock seed', 0)) THEN
        PERFORM setval('idem_store.lock_seed', uuid_hash_extended(gen_random_uuid(), 0))
        WHERE pg_sequence_last_value('idem_store.lock_seed') IS NULL;
    END IF;
END $$;

-- An ordinary trigger does not fire under session_replication_role = replica.  Enabling all
-- triggers, as pg_restore --disable-triggers does at its end, makes ours an ordinary one.
CREATE OR REPLACE FUNCTION idem_store.always_fires(reservations regclass) RETURNS boolean
    LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = reservations AND tgname = 'reservation_is_closed' AND tgenabled = 'A')
$$;

CREATE OR REPLACE FUNCTION idem_store.repair() RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idem_store.forget_lost_grants();
    PERFORM idem_store.close_tables();
    PERFORM idem_store.apply_grants();
    PERFORM idem_store.seed_locks();
    IF NOT idem_store.always_fires('idem_store.reservations') THEN
        ALTER TABLE idem_store.reservations ENABLE ALWAYS TRIGGER reservation_is_closed;
    END IF;
    RETURN true;
END $$;

-- A restore refreshes materialized views after it has set every privilege, and runs no other code
-- of ours.  Until it has, this one is not populated.
IF to_regclass('idem_store.repaired') IS NULL THEN
    CREATE MATERIALIZED VIEW idem_store.repaired AS SELECT idem_store.repair() WITH NO DATA;
    COMMENT ON MATERIALIZED VIEW idem_store.repaired IS 'refreshing this puts the privileges right, as a restore does';
END IF;

-- Each definer begins by asking this: see the file "build".  It is declared IMMUTABLE so that it
-- runs when that line is planned, and costs a request nothing.  The line names the table, so it is
-- planned again if the trigger changes.
CREATE OR REPLACE FUNCTION idem_store.is_repaired(reservations regclass) RETURNS boolean
    LANGUAGE sql IMMUTABLE AS $$
    SELECT relispopulated AND idem_store.always_fires(reservations)
    FROM pg_class WHERE oid = 'idem_store.repaired'::regclass
$$;

-- Repair the edition now.  A refresh would wait for a dump, so it is done only where it is needed.
CREATE OR REPLACE FUNCTION idem_store.finish_restore() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT relispopulated FROM pg_class WHERE oid = 'idem_store.repaired'::regclass) THEN
        PERFORM idem_store.repair();
        RETURN;
    END IF;

    -- A schema that was restored without its data has the privileges that idem_grant() gave, and
    -- no rows for them.  Default privileges would have covered set_grant() too.
    INSERT INTO idem_store.grants
    SELECT unnest(idem_store.grantees('idem_store.settle'))
    INTERSECT SELECT unnest(idem_store.grantees('idem_store.reserve'))
    EXCEPT SELECT unnest(idem_store.grantees('idem_store.set_grant') || 0::oid)
    ON CONFLICT DO NOTHING;
    REFRESH MATERIALIZED VIEW idem_store.repaired;
END $$;

-- What a definer does in a database that has not been repaired.  If the privileges came through
-- whole, they decide as usual.  If too many can execute the definers, only the owner gets in.
CREATE OR REPLACE FUNCTION idem_store.check_restored() RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    hint CONSTANT text := 'Have the owner run the script of the portable edition again.';
    owners CONSTANT oid[] := ARRAY[quote_ident(current_user)::regrole, 'pg_database_owner'];
    caller CONSTANT name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF NOT idem_store.always_fires('idem_store.reservations') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the trigger on idem_store.reservations is no longer enabled always', HINT = hint;
    ELSIF EXISTS (SELECT FROM pg_class, aclexplode(relacl)
                  WHERE oid = 'idem_store.keys'::regclass AND grantee <> ALL (owners)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'a restore has given other roles privileges on idem_store.keys', HINT = hint;
    ELSIF NOT idem_store.grantees('idem_store.set_grant') <@ owners
          AND NOT EXISTS (SELECT FROM unnest(owners) AS owner WHERE pg_has_role(caller, owner, 'USAGE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied, as a restore has changed the privileges in idem_store', HINT = hint;
    END IF;
    PERFORM idem_store.seed_locks();
    RETURN true;
END $$;
