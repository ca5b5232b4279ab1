-- Reservations follow savepoints, as rows do.
\pset null (null)
\set VERBOSITY sqlstate
CREATE TEMP TABLE work (key text DEFAULT idem_current_key());
CREATE TEMP VIEW locks AS
    SELECT count(*) AS locks FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();

-- The work fails, and the refusal is what is stored.
BEGIN;
SELECT outcome FROM idem_reserve('savepoints', 'declined', '');
SAVEPOINT s;
INSERT INTO work DEFAULT VALUES;
SELECT 1 / 0;
ROLLBACK TO s;
SELECT idem_complete('savepoints', 'declined', 402) IS NOT NULL AS stored;
COMMIT;
SELECT outcome, status, (SELECT count(*) FROM work) AS work FROM idem_reserve('savepoints', 'declined', '');

-- A reservation dies with its savepoint, however deep it was made.
BEGIN;
SAVEPOINT s;
SAVEPOINT deeper;
SELECT outcome FROM idem_reserve('savepoints', 'a', '');
RELEASE deeper;
TABLE locks;
ROLLBACK TO s;
TABLE locks;
SELECT idem_current_key();
ROLLBACK TO s;
COMMIT;

-- It outlives a savepoint that is released, and a later one that is rolled back.
BEGIN;
SAVEPOINT s;
SELECT outcome FROM idem_reserve('savepoints', 'a', '');
RELEASE s;
SAVEPOINT s;
ROLLBACK TO s;
COMMIT;

-- A completion or a release that is rolled back leaves the reservation open.
BEGIN;
SELECT outcome FROM idem_reserve('savepoints', 'a', '');
SAVEPOINT s;
SAVEPOINT deeper;
SELECT idem_complete('savepoints', 'a', 200) IS NOT NULL AS stored;
RELEASE deeper;
ROLLBACK TO s;
SELECT idem_current_key(), * FROM locks;
SELECT idem_release('savepoints', 'a');
ROLLBACK TO s;
SELECT idem_current_key(), * FROM locks;
COMMIT;

-- The first request is the one that is reopened, though another took its place for a while.
BEGIN;
SELECT outcome FROM idem_reserve('savepoints', 'a', 'first');
SAVEPOINT s;
SELECT idem_release('savepoints', 'a');
SELECT outcome FROM idem_reserve('savepoints', 'a', 'second');
SELECT idem_complete('savepoints', 'a', 202) IS NOT NULL AS stored;
ROLLBACK TO s;
SELECT idem_complete('savepoints', 'a', 201) IS NOT NULL AS stored;
COMMIT;
SELECT outcome, status FROM idem_reserve('savepoints', 'a', 'first');

-- A release gives the lock up as soon as it can no longer be undone alone.
BEGIN;
SELECT outcome FROM idem_reserve('savepoints', 'b', '');
SAVEPOINT s;
SAVEPOINT deeper;
SELECT idem_release('savepoints', 'b');
RELEASE deeper;
TABLE locks;
RELEASE s;
TABLE locks;
COMMIT;

-- The current key is the latest that is open.
BEGIN;
SELECT outcome FROM idem_reserve('savepoints', 'outer', '');
SELECT outcome, idem_current_key() FROM idem_reserve('savepoints', 'inner', '');
SAVEPOINT s;
SELECT idem_release('savepoints', 'inner'), idem_current_key();
ROLLBACK TO s;
SELECT idem_release('savepoints', 'outer'), idem_current_key();
ROLLBACK;

-- Exception blocks and commits in a procedure count too.
DO $$
BEGIN
    FOR i IN 1..4 LOOP
        BEGIN
            PERFORM idem_reserve('savepoints', 'loop ' || i, '');
            PERFORM idem_complete('savepoints', 'loop ' || i, 100 / (i % 2));
        EXCEPTION WHEN division_by_zero THEN
        END;
        COMMIT;
    END LOOP;
END $$;
SELECT key FROM idem_inspect('savepoints') WHERE key LIKE 'loop%';

-- A lease's checkpoint and completion are undone like any other write.
SELECT token AS one FROM idem_reserve('savepoints', 'one', '', lease => '1 h') \gset
SELECT token AS two FROM idem_reserve('savepoints', 'two', '', lease => '1 h') \gset
BEGIN;
SELECT idem_checkpoint('savepoints', 'one', :one, '1') < idem_checkpoint('savepoints', 'two', :two, '1', '2 h') AS saved;
SAVEPOINT s;
SELECT idem_checkpoint('savepoints', 'one', :one, '2') IS NOT NULL AS saved, idem_current_key();
SELECT idem_complete('savepoints', 'one', 200) IS NOT NULL AS stored, idem_current_key();
ROLLBACK TO s;
SELECT idem_current_key(), state, progress FROM idem_inspect('savepoints', 'one');
SELECT idem_release('savepoints', 'two'), idem_current_key();
ROLLBACK;

-- A lease is one reservation, however many savepoints have checkpointed it.
BEGIN;
SET LOCAL idempotency.max_open_reservations = 4;
CREATE TEMP TABLE leases AS VALUES ('one', :one), ('two', :two);
DO $$
DECLARE
    lease record;
BEGIN
    FOR lease IN SELECT leases.* FROM generate_series(1, 10) AS round, leases ORDER BY round, column1 LOOP
        BEGIN
            PERFORM idem_checkpoint('savepoints', lease.column1, lease.column2);
        EXCEPTION WHEN division_by_zero THEN
        END;
    END LOOP;
END $$;
SELECT idem_current_key();
SELECT idem_release('savepoints', 'two'), idem_current_key();
SELECT idem_release('savepoints', 'one'), idem_current_key();
ROLLBACK;

SELECT idem_forget_scope('savepoints', force => true);
