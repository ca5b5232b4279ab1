# A completion is seen by a snapshot that is older, and the extension causes no serialization failure.

teardown { SELECT idem_reset() >= 0 AS clean; }

session one
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1; }
step one_reserve { SELECT outcome FROM idem_reserve('s', 'a', ''); }
step one_lease { SELECT outcome FROM idem_reserve('s', 'a', '', lease => '1 h'); }
step one_complete { SELECT idem_complete('s', 'a', 201, 'first') IS NOT NULL AS stored; }
step one_claim { SELECT * FROM idem_once('s', ARRAY['a']); }
step one_commit { COMMIT; }

session two
step repeatable_read { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1; }
step two_retry { SELECT outcome, body FROM idem_reserve('s', 'a', ''); }
step two_reserve { SELECT outcome FROM idem_reserve('s', 'b', ''); }
step two_complete { SELECT idem_complete('s', 'b', 201) IS NOT NULL AS stored; }
step two_claim { SELECT * FROM idem_once('s', ARRAY['a', 'b']); }
step two_commit { COMMIT; }

permutation repeatable_read one_reserve one_complete one_commit two_retry two_commit
permutation serializable one_reserve one_complete two_retry one_commit two_retry two_commit
permutation serializable one_lease one_commit two_retry two_commit
permutation serializable one_claim two_claim one_commit two_commit

# Each looks at the empty index and then writes to it, which SQL would count as a cycle.
permutation serializable one_reserve two_reserve one_complete two_complete one_commit two_commit
