-- The table of outcomes, one request at a time.
\pset null (null)

-- An absent key is new, and its completion commits with the work.
BEGIN;
SELECT outcome, key, status, attempt, token, expires_at FROM idem_reserve('keys', 'a', '{"n": 1}');
SELECT idem_current_key();
SELECT idem_complete('keys', 'a', 201, '{"id":  1}', '{"Location": "/1"}') > now() + '23 h' AS lasts;
COMMIT;

SELECT outcome, status, headers, body, body_binary FROM idem_reserve('keys', 'a', '{ "n": 1.0 }');
SELECT * FROM idem_reserve('keys', 'a', '{"n": 2}');
SELECT key, kind, state, status FROM idem_inspect('keys');
SELECT idem_forget_scope('keys');
