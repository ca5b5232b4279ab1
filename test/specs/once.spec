# A consumer waits for a rival's claim, because skipping the id could lose the message.

setup { SELECT * FROM idem_once('s', ARRAY['expired'], '1 microsecond'); }
teardown { SELECT idem_reset() >= 0 AS clean; }

session first
setup { BEGIN; }
step savepoint { SAVEPOINT s; }
step claim_a { SELECT * FROM idem_once('s', ARRAY['a']); }
step claim_b { SELECT * FROM idem_once('s', ARRAY['b']); }
step claim_expired { SELECT * FROM idem_once('s', ARRAY['expired']); }
step undo { ROLLBACK TO s; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
step claim_all { SELECT * FROM idem_once('s', ARRAY['expired', 'b', 'a']); }

permutation claim_b claim_all commit
permutation claim_b claim_all rollback
permutation savepoint claim_b claim_all undo commit
permutation claim_expired claim_all commit

# It starts with "a", whatever the order given, so it does not hold "b" while it waits.
permutation claim_a claim_all claim_b commit
