-- The tables have a schema of their own, so that ORMs and test cleaners leave them alone.
CREATE SCHEMA idem_store;
COMMENT ON SCHEMA idem_store IS 'tables of the idempotency extension';
GRANT USAGE ON SCHEMA idem_store TO PUBLIC;

