-- The one table of a conformance application.  It has no unique constraint, so that only the
-- package stands between a retry and a second row.  "switch" is the request's X-Do header.
CREATE TABLE payments (id bigserial PRIMARY KEY, note text, switch text);

-- Stop a request for as long as the suite holds the lock that it calls the gate.
CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1, 1);
    RETURN NULL;
END $$;

CREATE FUNCTION violate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = 'a deferred constraint fails, as the test asked';
END $$;

CREATE FUNCTION disconnect() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10);
    RETURN NULL;
END $$;

-- What a handler's SET LOCAL does, for the switch "set NAME VALUE".
CREATE FUNCTION set_local() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config(split_part(NEW.switch, ' ', 2), split_part(NEW.switch, ' ', 3), true);
    RETURN NULL;
END $$;

CREATE TRIGGER set_local AFTER INSERT ON payments
    FOR EACH ROW WHEN (NEW.switch LIKE 'set %') EXECUTE FUNCTION set_local();
CREATE TRIGGER wait AFTER INSERT ON payments
    FOR EACH ROW WHEN (NEW.switch = 'wait') EXECUTE FUNCTION wait_at_gate();
CREATE TRIGGER disconnect AFTER INSERT ON payments
    FOR EACH ROW WHEN (NEW.switch = 'disconnect') EXECUTE FUNCTION disconnect();

-- These three run inside COMMIT.
CREATE CONSTRAINT TRIGGER wait_commit AFTER INSERT ON payments INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.switch = 'wait-commit') EXECUTE FUNCTION wait_at_gate();
CREATE CONSTRAINT TRIGGER fail_commit AFTER INSERT ON payments INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.switch = 'fail-commit') EXECUTE FUNCTION violate();
CREATE CONSTRAINT TRIGGER disconnect_commit AFTER INSERT ON payments INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.switch = 'disconnect-commit') EXECUTE FUNCTION disconnect();
