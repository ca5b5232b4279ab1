# A look-up sees another transaction's key at every stage, and never turns a request away.

teardown { SELECT idem_reset() >= 0 AS clean; }

session request
setup { BEGIN; }
step reserve { SELECT outcome FROM idem_reserve('s', 'k', 'request'); }
step lease { SELECT outcome FROM idem_reserve('s', 'k', 'request', lease => '1 h'); }
step complete { SELECT idem_complete('s', 'k', 201, 'paid') IS NOT NULL AS stored; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session reader
setup { BEGIN READ ONLY; }
step look { SELECT outcome, status, body FROM idem_lookup('s', 'k'); }
teardown { COMMIT; }

permutation look reserve look complete look commit look
permutation reserve complete rollback look
permutation lease look commit look
