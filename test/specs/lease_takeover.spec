# A lapsed lease goes to one retry, unless its late holder gets there first.

setup { CREATE TABLE lease AS SELECT token FROM idem_reserve('s', 'k', '', lease => '1 microsecond'); }
teardown { DROP TABLE lease; SELECT idem_reset() >= 0 AS clean; }

session holder
step renew { BEGIN; SELECT idem_checkpoint('s', 'k', token, '"late"', '1 h') IS NOT NULL AS saved FROM lease; }
step give_up { BEGIN; SELECT idem_checkpoint('s', 'k', token, '"late"', '0') IS NOT NULL AS saved FROM lease; }
step complete { BEGIN; SELECT idem_complete('s', 'k', 201, token => token) IS NOT NULL AS stored FROM lease; }
step release { BEGIN; SELECT idem_release('s', 'k', token) FROM lease; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session job
step resume { BEGIN; SELECT outcome, attempt FROM idem_resume('s', 'k', '1 h'); }
step job_commit { COMMIT; }
step job_rollback { ROLLBACK; }

session client
step retry { SELECT outcome, attempt, progress FROM idem_reserve('s', 'k', '', lease => '1 h'); }

permutation resume retry job_commit retry complete rollback
permutation resume retry job_rollback retry
permutation resume job_rollback complete commit retry
permutation renew retry commit retry
permutation give_up retry commit retry
permutation complete retry commit retry
permutation complete retry rollback retry
permutation release retry commit retry
