# A transaction with one snapshot must not get a lease's progress without the rows that go with it.

setup
{
	CREATE TABLE lease AS SELECT token FROM idem_reserve('s', 'k', '', lease => '1 microsecond');
	CREATE FUNCTION answer(query text, OUT answer text) LANGUAGE plpgsql AS $$
	BEGIN
		EXECUTE query INTO answer;
	EXCEPTION WHEN serialization_failure THEN
		answer := SQLSTATE;
	END $$;
}
teardown { DROP TABLE lease; DROP FUNCTION answer; SELECT idem_reset() >= 0 AS clean; }

session holder
step checkpoint { SELECT idem_checkpoint('s', 'k', token, '"charged"') IS NOT NULL AS saved FROM lease; }

session reader
step read_committed { BEGIN; SELECT 1; }
step repeatable_read { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1; }
step resume { SELECT answer($$ SELECT progress FROM idem_resume('s', 'k') $$); }
step complete { SELECT answer($$ SELECT idem_complete('s', 'k', 201, token => token) IS NOT NULL FROM lease $$); }
step release { SELECT answer($$ SELECT idem_release('s', 'k', token) FROM lease $$); }
teardown { ROLLBACK; }

permutation repeatable_read checkpoint resume complete release
permutation serializable checkpoint resume complete release
permutation read_committed checkpoint resume
permutation checkpoint serializable resume
