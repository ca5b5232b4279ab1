# Two connections use one token, as a request and its heartbeat do.  The second waits for the first.

setup { CREATE TABLE lease AS SELECT token FROM idem_reserve('s', 'k', '', lease => '1 h'); }
teardown { DROP TABLE lease; SELECT idem_reset() >= 0 AS clean; }

session request
setup { BEGIN; }
step checkpoint { SELECT idem_checkpoint('s', 'k', token, '"charged"') IS NOT NULL AS saved FROM lease; }
step complete { SELECT idem_complete('s', 'k', 201, token => token) IS NOT NULL AS stored FROM lease; }
step release { SELECT idem_release('s', 'k', token) FROM lease; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session heartbeat
step renew { SELECT idem_checkpoint('s', 'k', token) IS NOT NULL AS renewed FROM lease; }
step also_complete { SELECT idem_complete('s', 'k', 500, token => token) IS NOT NULL AS stored FROM lease; }
step forget { SELECT idem_forget('s', 'k', force => true); }
step inspect { SELECT state, status, progress FROM idem_inspect('s', 'k'); }

permutation checkpoint renew commit inspect
permutation complete also_complete commit inspect
permutation complete also_complete rollback inspect
permutation release renew commit inspect
permutation checkpoint forget commit inspect

# The one that is waited for can still finish.
permutation checkpoint renew complete commit inspect
