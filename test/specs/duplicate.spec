# A duplicate is refused while the first request is open, and then follows its fate.

teardown { SELECT idem_reset() >= 0 AS clean; }

session first
setup { BEGIN; }
step first_reserve { SELECT outcome FROM idem_reserve('s', 'k', 'request'); }
step first_complete { SELECT idem_complete('s', 'k', 201, 'first') IS NOT NULL AS stored; }
step first_commit { COMMIT; }
step first_rollback { ROLLBACK; }

session second
setup { BEGIN; }
step second_reserve { SELECT outcome, status, body FROM idem_reserve('s', 'k', 'request'); }
teardown { ROLLBACK; }

permutation first_reserve second_reserve first_complete second_reserve first_commit second_reserve
permutation first_reserve first_complete second_reserve first_rollback second_reserve
