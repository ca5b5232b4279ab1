-- idem_lookup() and idem_settle().  Other connections' keys are in test/specs/lookup.spec.
\pset null (null)
CREATE TEMP VIEW looked_up AS
SELECT id, outcome, status, body, headers, retry_after > 60 AS long_wait, token, attempt, progress
FROM unnest(ARRAY['done', 'expired', 'live', 'lapsed', 'open', 'unknown']) AS id, idem_lookup('lookup', id);

SELECT count(idem_complete('lookup', key, 201, 'paid', '{"location": "/1"}'))
FROM (VALUES ('done', '1 h'::interval), ('expired', '1 microsecond')) AS requests (id, ttl),
     idem_reserve('lookup', id, '{"a": 1}', 'POST /pay', ttl);
SELECT count(idem_checkpoint('lookup', key, token, '{"step": 1}', lease))
FROM (VALUES ('live', '1 h'::interval), ('lapsed', '0')) AS requests (id, lease),
     idem_reserve('lookup', id, '{"a": 1}', 'POST /pay', lease => '1 h');

-- It never says "do the work", and never gives a token away.
BEGIN;
SELECT outcome FROM idem_reserve('lookup', 'open', '');
TABLE looked_up;
ROLLBACK;

-- It writes nothing and locks nothing.  A fingerprint, if given, must be the request's.
BEGIN READ ONLY;
SELECT id, request, outcome, status, body, progress
FROM unnest(ARRAY['done', 'live', 'unknown']) AS id, unnest(ARRAY['{"a":1}', '{"a":2}']) AS request,
     idem_lookup('lookup', id, idem_fingerprint(request, 'POST /pay'))
ORDER BY id, request;
SELECT pg_current_xact_id_if_assigned() AS xid,
       (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) AS locks;
COMMIT;

-- Other scopes and kinds are other keys.
SELECT * FROM idem_once('lookup', '{message}');
SELECT (idem_lookup('lookup', 'message')).outcome, (idem_lookup('lookup/2', 'done')).outcome;

\set VERBOSITY terse
SELECT idem_lookup('lookup', NULL);
SELECT idem_lookup('lookup', 'done', encode(idem_fingerprint(''), 'hex')::bytea);

-- idem_settle() catches a forgotten completion in a transaction that will never commit.
BEGIN;
SELECT idem_settle();
SELECT outcome FROM idem_reserve('lookup', 'test', '');
SAVEPOINT forgotten;
SELECT idem_settle();
\echo :LAST_ERROR_SQLSTATE
ROLLBACK TO forgotten;
SELECT idem_complete('lookup', 'test', 200) IS NOT NULL AS stored;
SELECT idem_settle();
SELECT outcome FROM idem_reserve('lookup', 'test', '');

-- After it, a lease is another request's: a retry is turned away, and finishing needs the token.
SELECT token FROM idem_reserve('lookup', 'job', '', lease => '1 h') \gset
SAVEPOINT unsettled;
SELECT idem_settle();
SELECT outcome FROM idem_reserve('lookup', 'job', '');
SELECT idem_complete('lookup', 'job', 200);
ROLLBACK TO unsettled;
SELECT idem_current_key();
SELECT idem_checkpoint('lookup', 'job', :token, lease => '0') IS NOT NULL AS ended;
SELECT idem_settle();
SAVEPOINT settled;
SELECT idem_current_key();
ROLLBACK TO settled;
SELECT outcome, attempt, token > :token AS new_token FROM idem_reserve('lookup', 'job', '');
SELECT idem_settle();
SELECT idem_complete('lookup', 'job', 200, token => :token);
ROLLBACK;

SELECT idem_forget_scope('lookup', force => true);
