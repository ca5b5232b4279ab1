# One caller fills a key, and no state of its transaction makes another wait unasked.

teardown { TRUNCATE idem_store.cache_entries, idem_store.cache_invalidations; }

session filler
step begin { BEGIN; }
step get {
  SELECT outcome, set_config('test.token', token::text, false) <> '' AS has_token
  FROM idem_cache_get('s', 'k', lease => '1 h');
}
step get_briefly {
  SELECT outcome, set_config('test.token', token::text, false) <> '' AS has_token
  FROM idem_cache_get('s', 'k', lease => '1 us');
}
step put {
  SELECT idem_cache_put('s', 'k', current_setting('test.token')::bigint, 'first', '1 h') AS stored;
}
step release { SELECT idem_cache_release('s', 'k', current_setting('test.token')::bigint); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session rival
step look { SELECT outcome, value FROM idem_cache_get('s', 'k'); }
step fill {
  SELECT outcome, idem_cache_put('s', 'k', token, 'second', '1 h') AS stored
  FROM idem_cache_get('s', 'k');
}
step leave_stale {
  SELECT idem_cache_put('s', 'k', token, 'old', '1 us', stale => '1 h') AS stored
  FROM idem_cache_get('s', 'k');
}

# The lease holds from an uncommitted get until the put commits.
permutation begin get look put look commit look
permutation get begin put look commit look
permutation get begin put rollback look

# It ends with a rollback or a release.
permutation begin get rollback look
permutation get release look

# It also ends on time, even in an open transaction.  Then the later fill counts.
permutation get_briefly fill put look
permutation begin get_briefly fill put commit look

# During a refresh the others get the old value.
permutation leave_stale begin get look put look commit look
