# Counting never waits or fails, and loses no committed request.

setup { SELECT idem_api_version_set('v1') AS defined; }
teardown { TRUNCATE idem_store.api_versions, idem_store.api_usage; }

session first
step first_begin { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step first_use { SELECT outcome FROM idem_api_use('v1', 'app'); }
step first_commit { COMMIT; }
step first_rollback { ROLLBACK; }
step lock_usage { LOCK idem_store.api_usage; }
step retire { SELECT idem_api_version_set('v1', sunset_at => '2020-01-01') AS defined; }

session second
step second_begin { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step second_use { SELECT outcome FROM idem_api_use('v1', 'app'); }
step second_commit { COMMIT; }
step total { SELECT sum(requests) FROM idem_api_usage(); }

# The day's first requests; then later ones, each after the other's snapshot.
permutation first_begin second_begin first_use second_use first_commit second_use second_commit total
permutation first_use first_begin first_use second_use first_use first_commit total
permutation first_use first_begin first_use second_use first_rollback total

# While the table is locked a request is answered, and not counted.
permutation first_use first_begin lock_usage second_use first_commit total

# A change of definition holds up no request, and counts from its commit.
permutation second_begin first_begin retire second_use first_commit second_use second_commit total
