# The purge against retries of an expired key.  It never waits, a retry waits
# for it only at completion, and the new row survives whatever the order.

setup
{
	DO $$ BEGIN
		PERFORM idem_reset(), idem_purge(1000000);
		PERFORM idem_reserve('s', 'k', 'old', ttl => '1 microsecond');
		PERFORM idem_complete('s', 'k', 200, 'old');
	END $$;
}
teardown { DO $$ BEGIN PERFORM idem_reset(); END $$; }

session purger
setup { BEGIN; }
step purge { SELECT idem_purge(); }
step purge_commit { COMMIT; }
step purge_rollback { ROLLBACK; }

session retry
setup { BEGIN; }
step reserve { SELECT outcome FROM idem_reserve('s', 'k', 'new'); }
step complete { SELECT idem_complete('s', 'k', 201, 'new') IS NOT NULL AS stored; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session other
step other_reserve { SELECT outcome, body FROM idem_reserve('s', 'k', 'new'); }
step other_purge { SELECT idem_purge(); }

permutation purge reserve other_reserve complete purge_commit other_reserve commit other_reserve
permutation purge reserve complete purge_rollback commit other_purge other_reserve
permutation reserve purge purge_commit other_reserve complete commit other_reserve
permutation reserve complete purge other_reserve commit purge purge_commit other_reserve
permutation reserve complete purge rollback purge purge_commit
permutation purge other_purge purge_rollback other_purge rollback
