# Two retries of an expired key, and its erasure.  The purge is in direct_purge.spec.

setup
{
	SELECT idem_complete('s', key, 200, 'old') IS NOT NULL AS stored
	FROM idem_reserve('s', 'k', 'request', ttl => '1 microsecond');
}
teardown { SELECT idem_reset() >= 0 AS clean; }

session first
setup { BEGIN; }
step reserve { SELECT outcome FROM idem_reserve('s', 'k', 'request'); }
step lease { SELECT outcome FROM idem_reserve('s', 'k', 'request', lease => '1 h'); }
step complete { SELECT idem_complete('s', 'k', 201, 'fresh') IS NOT NULL AS stored; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
step retry { BEGIN; SELECT outcome, body FROM idem_reserve('s', 'k', 'request'); }
step leave { ROLLBACK; }

session eraser
step forget { BEGIN; SELECT idem_forget('s', 'k'); }
step forgotten { COMMIT; }
step remembered { ROLLBACK; }

permutation reserve retry leave complete retry leave commit retry leave
permutation reserve complete rollback retry leave
permutation lease retry leave commit retry leave
permutation forget reserve complete forgotten commit retry leave
permutation forget reserve complete remembered commit retry leave

# An eraser that had to wait looks again, and must not take a lease for the row that it first saw.
permutation lease forget commit forgotten retry leave
