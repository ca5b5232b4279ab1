-- idem_once().  Rival consumers are in test/specs/once.spec.

-- Each id that was never claimed comes back once, in the order of its bytes.
SELECT * FROM idem_once('once', ARRAY['b', 'a', 'b', 'B']);
SELECT * FROM idem_once('once', ARRAY[['a', 'c'], ['b', 'c']]);
SELECT count(*) FROM idem_once('once', '{}');

-- A claim is undone with its transaction or savepoint, and leaves nothing open.
BEGIN;
SELECT * FROM idem_once('once', '{d}');
SAVEPOINT s;
SELECT * FROM idem_once('once', '{d, e}');
ROLLBACK TO s;
COMMIT;
SELECT * FROM idem_once('once', '{d, e}');

-- Ids are apart from other scopes, and from request keys.
BEGIN;
SELECT * FROM idem_once('once/other', '{a}');
SELECT outcome FROM idem_reserve('once', 'a', '');
SELECT outcome FROM idem_reserve('once', 'f', '');
SELECT * FROM idem_once('once', '{f}');
ROLLBACK;

-- An id lives for event_ttl unless told otherwise, and can then be claimed again.
SELECT * FROM idem_once('once', '{brief}', '1 microsecond');
SET idempotency.event_ttl = '2h';
SELECT * FROM idem_once('once', '{brief}');
RESET idempotency.event_ttl;
SELECT key, kind, state, expires_at - created_at AS life FROM idem_inspect('once') WHERE key IN ('a', 'brief');

-- A batch can be larger than the lock table.
SELECT count(*) FROM idem_once('once', ARRAY(SELECT generate_series(1, 20000)::text));

SELECT idem_forget_scope('once');
