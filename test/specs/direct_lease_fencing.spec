# From a takeover on, even an uncommitted one, the old token is refused without waiting.

setup { CREATE TABLE lease AS SELECT token FROM idem_reserve('s', 'k', '', lease => '1 microsecond'); }
teardown { DROP TABLE lease; SELECT idem_reset() >= 0 AS clean; }

session holder
step checkpoint { SELECT idem_checkpoint('s', 'k', token) IS NOT NULL AS saved FROM lease; }
step complete { SELECT idem_complete('s', 'k', 201, token => token) IS NOT NULL AS stored FROM lease; }
step release { SELECT idem_release('s', 'k', token) FROM lease; }

session job
setup { BEGIN; SAVEPOINT s; }
step resume { SELECT outcome FROM idem_resume('s', 'k', '1 h'); }
step job_complete { SELECT idem_complete('s', 'k', 200) IS NOT NULL AS stored; }
step job_release { SELECT idem_release('s', 'k'); }
step undo { ROLLBACK TO s; }
teardown { COMMIT; }

permutation resume checkpoint complete release
permutation resume job_complete complete
permutation resume job_release complete
permutation resume undo complete
