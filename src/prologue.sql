\echo Use "CREATE EXTENSION idempotency" to load this file. \quit

-- Loading Rails' schema.rb makes our schema, and leaves it empty.
DO $$
BEGIN
    DROP SCHEMA IF EXISTS idem_store;
EXCEPTION WHEN dependent_objects_still_exist THEN
    RAISE duplicate_schema USING
        MESSAGE = 'schema idem_store already exists, and is not empty',
        HINT = 'If this database has the portable edition, run move_to_extension.sql instead.';
END $$;

