# A duplicate is refused while the first request is open, and then follows its fate.

teardown { SELECT idem_reset() >= 0 AS clean; }

session first
setup { SET application_name = first; BEGIN; }
step reserve { SELECT outcome FROM idem_reserve('s', 'k', 'request'); }
step complete { SELECT idem_complete('s', 'k', 201, 'first') IS NOT NULL AS stored; }
step release { SELECT idem_release('s', 'k'); }
step savepoint { SAVEPOINT s; }
step undo { ROLLBACK TO s; }
step keep { RELEASE s; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { BEGIN; }
step retry { SELECT outcome, status, body, retry_after FROM idem_reserve('s', 'k', 'request'); }
step other_request { SELECT outcome FROM idem_reserve('s', 'k', 'other'); }
step other_keys {
	SELECT outcome, idem_complete(scope, key, 200) IS NOT NULL AS stored
	FROM (VALUES ('s', 'l'), ('t', 'k')) AS ids (scope, id), idem_reserve(scope, id, 'request');
}
step locks { SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid(); }
step inspect {
	SELECT i.state, application_name FROM idem_inspect('s', 'k') AS i LEFT JOIN pg_stat_activity ON pid = holder_pid;
}
teardown { ROLLBACK; }

permutation reserve retry complete retry locks commit retry locks
permutation reserve complete retry rollback retry
permutation reserve other_request complete other_request commit other_request
permutation reserve other_keys complete commit
permutation reserve inspect complete inspect commit inspect

# The key is free as soon as its reservation is gone for good, and no sooner.
permutation reserve release retry commit
permutation savepoint reserve retry undo retry commit
permutation reserve savepoint release retry undo retry rollback
permutation reserve savepoint complete undo retry complete keep retry commit retry

# Retries whose transactions stay open do not turn each other away.
permutation reserve complete commit retry reserve
