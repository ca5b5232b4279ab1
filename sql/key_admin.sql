-- idem_inspect(), idem_forget(), idem_forget_scope() and idem_reset().
\pset null (null)
SELECT idem_reset() >= 0 AS clean;

SELECT count(idem_complete(scope, key, 201, 'body'))
FROM (VALUES ('admin', 'done', '1 h'::interval), ('admin', 'old', '1 microsecond'), ('admin/2', 'done', '1 h'))
         AS requests (scope, id, ttl),
     idem_reserve(scope, id, '', 'POST /pay', ttl);
SELECT * FROM idem_once('admin', '{done}');
SELECT idem_checkpoint('admin', key, token, '{"step": 1}') IS NOT NULL AS saved
FROM idem_reserve('admin', 'live', '', lease => '1 h');
SELECT outcome FROM idem_reserve('admin', 'lapsed', '', lease => '1 microsecond');

SELECT key, kind, state, operation, status, created_at < now() AS dated, expires_at > now() AS alive,
       attempt, progress, holder_pid, lapses_at > now() AS held
FROM idem_inspect('admin');
SELECT key, kind FROM idem_inspect('admin', 'done');
SELECT count(*) FROM idem_inspect('admin', 'absent');

-- A plain reservation has no row, so it is found by its key, or through the expired row that it will replace.
BEGIN;
SELECT outcome FROM unnest(ARRAY['open', 'old']) AS id, idem_reserve('admin', id, '');
SELECT key, state, status, holder_pid = pg_backend_pid() AS ours FROM idem_inspect('admin', 'open');
SELECT key FROM idem_inspect('admin') WHERE state = 'in_progress';

-- Forgetting that row does not disturb the reservation.
SELECT idem_forget('admin', 'old');
SELECT idem_complete('admin', 'old', 200) IS NOT NULL AS stored;
ROLLBACK;

-- A key is forgotten in every kind, but only in its scope.
SELECT idem_forget('admin', 'done');
SELECT idem_forget('admin', 'done');
BEGIN;
SELECT scope, outcome FROM unnest(ARRAY['admin', 'admin/2']) AS scope, idem_reserve(scope, 'done', '', 'POST /pay');
ROLLBACK;

-- An unfinished lease needs force, whether or not it has lapsed.
SELECT idem_forget('admin', 'lapsed');
SELECT idem_forget_scope('admin');
SELECT key FROM idem_inspect('admin');
BEGIN;
SELECT outcome FROM idem_resume('admin', 'lapsed');
SELECT idem_forget('admin', 'lapsed', force => true);
SELECT idem_current_key();
ROLLBACK;
BEGIN;
SELECT idem_forget_scope('admin', force => true);
ROLLBACK;

SELECT idem_reset();
SELECT idem_reset();
