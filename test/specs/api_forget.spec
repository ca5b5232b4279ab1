# Erasing a client's counts while its requests are being counted.

setup { SELECT idem_api_version_set('v1') AS defined; }
teardown { TRUNCATE idem_store.api_versions, idem_store.api_usage; }

session request
step begin { BEGIN; }
step use { SELECT outcome FROM idem_api_use('v1', 'app'); }
step other { SELECT outcome FROM idem_api_use('v1', 'other'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session owner
step owner_begin { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step forget { SELECT idem_api_forget('app'); }
step owner_commit { COMMIT; }
step owner_rollback { ROLLBACK; }
step counts { SELECT client, sum(requests) FROM idem_api_usage() GROUP BY 1 ORDER BY 1; }

# It waits for a request that has added to an old count, and then erases the row's new version.
permutation use other begin use forget commit counts
permutation use begin use forget rollback counts

# It erases what was counted after its snapshot.
permutation use owner_begin use forget owner_commit counts

# A request does not wait for it, and neither brings the old count back nor loses its own.
permutation use use owner_begin forget use owner_commit counts
permutation use use owner_begin forget use owner_rollback counts

# A first request that has not committed counts as coming after it.
permutation begin use forget commit counts
