-- Leases.  The races between holders are in test/specs/lease_*.spec.
\pset null (null)
CREATE TEMP TABLE steps (key text DEFAULT idem_current_key(), step text);

-- A lease may be committed unfinished, and its token survives JavaScript.
SELECT * FROM idem_reserve('leases', 'a', 'request', 'POST /pay', ttl => '2 h', lease => '1 h') \gset first_
SELECT :'first_outcome' AS outcome, :first_attempt AS attempt, :first_token BETWEEN 1 AND 2 ^ 53 AS small,
       :{?first_status} AS has_status, :{?first_expires_at} AS expires;

-- While it is live, a retry is told how long is left, and nothing more.
SELECT outcome, status, retry_after BETWEEN 3000 AND 3600 AS an_hour, token, progress
FROM idem_reserve('leases', 'a', 'request', 'POST /pay');
SELECT outcome, status FROM idem_resume('leases', 'a');
SELECT outcome FROM idem_reserve('leases', 'a', 'another', 'POST /pay');

-- A checkpoint commits with its step's rows.  NULL keeps the progress, and the lease's length.
BEGIN;
SELECT date_trunc('hour', idem_checkpoint('leases', 'a', :first_token, '{"step": 1}', '3 h') - now()) AS lease;
INSERT INTO steps (step) VALUES ('charged');
COMMIT;
SELECT date_trunc('hour', idem_checkpoint('leases', 'a', :first_token) - now()) AS lease;
SELECT state, progress FROM idem_inspect('leases', 'a');
SELECT count(*) FROM idem_abandoned() WHERE scope = 'leases';

-- A length of 0 ends it now.  It is then listed, and still refuses another request.
SELECT idem_checkpoint('leases', 'a', :first_token, lease => '0') AS lapsed \gset
SELECT key, operation, attempt, progress, created_at = :'first_created_at' AS created, lapsed_at = :'lapsed' AS lapsed
FROM idem_abandoned() WHERE scope = 'leases';
SELECT * FROM idem_reserve('leases', 'a', 'another', 'POST /pay');

-- A retry takes over, for as long as the last lease unless it says otherwise.
SELECT * FROM idem_reserve('leases', 'a', 'request', 'POST /pay') \gset second_
SELECT :'second_outcome' AS outcome, :second_attempt AS attempt, :'second_progress' AS progress,
       :second_token > :first_token AS new_token, :'second_created_at' = :'first_created_at' AS same_start;
SELECT state, lapses_at - now() BETWEEN '2 h' AND '3 h' AS three_hours FROM idem_inspect('leases', 'a');

-- The old token is refused, and its holder's writes go with it.
BEGIN;
INSERT INTO steps VALUES ('a', 'late');
SELECT idem_complete('leases', 'a', 200, token => :first_token);
COMMIT;
TABLE steps;
\set VERBOSITY sqlstate
SELECT idem_checkpoint('leases', 'a', :first_token);
SELECT idem_release('leases', 'a', :first_token);

-- Outside the transaction that took it, a lease needs its token.
SELECT idem_complete('leases', 'a', 200);

-- A job takes over without the request.  A late holder may still finish, with the first call's ttl.
SELECT idem_checkpoint('leases', 'a', :second_token, lease => '0') IS NOT NULL AS ended;
SELECT * FROM idem_resume('leases', 'a', '1 microsecond') \gset third_
SELECT :'third_outcome' AS outcome, :third_attempt AS attempt, state FROM idem_inspect('leases', 'a');
SELECT date_trunc('hour', idem_complete('leases', 'a', 201, 'paid', token => :third_token) - now()) AS life;
SELECT outcome, status, body, attempt, token, progress FROM idem_reserve('leases', 'a', 'request', 'POST /pay');
SELECT outcome, status, body FROM idem_resume('leases', 'a');
SELECT idem_complete('leases', 'a', 500, token => :third_token);
SELECT idem_release('leases', 'a', :third_token);

-- Releasing deletes the key.  The next lease has another token.
SELECT token AS released FROM idem_reserve('leases', 'b', 'one', lease => '1 h') \gset
SELECT idem_release('leases', 'b', :released);
SELECT outcome, status FROM idem_resume('leases', 'b');
SELECT outcome, attempt, token > :released AS new_token FROM idem_reserve('leases', 'b', 'two', lease => '1 h');
SELECT idem_release('leases', 'b', :released);

-- The transaction that takes a lease can finish it without the token, and takes it only once.
BEGIN;
SELECT outcome, idem_current_key() FROM idem_reserve('leases', 'c', '', ttl => '1 microsecond', lease => '1 h');
SAVEPOINT s;
SELECT idem_reserve('leases', 'c', '');
ROLLBACK TO s;
SELECT idem_complete('leases', 'c', 200) IS NOT NULL AS stored;
COMMIT;

-- An expired key is absent to a job, and new to a request.
SELECT outcome FROM idem_resume('leases', 'c');
SELECT outcome, attempt FROM idem_reserve('leases', 'c', 'other', ttl => '1 microsecond', lease => '1 microsecond');

-- An unfinished lease outlives its ttl and the purge, and keeps large progress through takeovers.
SELECT token FROM idem_resume('leases', 'c') \gset
SELECT jsonb_agg(md5(i::text)) AS large FROM generate_series(1, 2000) AS i \gset
SELECT idem_checkpoint('leases', 'c', :token, :'large') IS NOT NULL AS saved;
SELECT idem_purge() >= 0 AS purged;
SELECT outcome, attempt, progress = :'large' AS kept FROM idem_reserve('leases', 'c', 'other');
SELECT key, attempt, progress = :'large' AS kept FROM idem_abandoned() WHERE scope = 'leases';

-- A transaction with one snapshot sees its own changes to a lease.
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT idem_checkpoint('leases', key, token, '1') IS NOT NULL AS saved,
       idem_complete('leases', key, 200) IS NOT NULL AS stored
FROM idem_resume('leases', 'c');
COMMIT;

SELECT idem_forget_scope('leases', force => true);
