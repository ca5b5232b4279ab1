-- idem_import() and idem_redact().  Their races are in test/specs/import.spec.
\pset null (null)
\set VERBOSITY terse

-- An imported key replays.  Without a fingerprint it matches any request.
SELECT idem_import('import', 'any', 201, '{"id": 1}', '{"Location": "/1", "Set-Cookie": "a=b"}'),
       idem_import('import', 'exact', 402, '\x00ff'::bytea, fingerprint => idem_fingerprint('{"a": 1}', 'POST /pay'),
                   expires_at => now() + '3 h');
SELECT id, request, outcome, status, headers, body, body_binary, attempt,
       round(extract(epoch FROM expires_at - now()) / 3600) AS hours
FROM unnest(ARRAY['any', 'exact']) AS id, unnest(ARRAY['{"a":1}', '{"a":2}']) AS request,
     idem_reserve('import', id, request, 'POST /pay')
ORDER BY id, request;
SELECT outcome FROM idem_lookup('import', 'any', idem_fingerprint('anything'));

-- Nothing changes if the key is live, leased or reserved, or would be expired already.
SELECT outcome FROM idem_reserve('import', 'lapsed', '', lease => '1 microsecond');
BEGIN;
SELECT outcome FROM idem_reserve('import', 'open', '');
SELECT id, idem_import('import', id, 500) FROM unnest(ARRAY['any', 'lapsed', 'open', 'twice', 'twice']) AS id;
SELECT idem_import('import', 'past', 200, expires_at => now()), idem_import('import', 'past', 200, expires_at => '-infinity');
SELECT idem_complete('import', 'open', 200) IS NOT NULL AS stored;
COMMIT;

-- An expired key is replaced.
SELECT idem_complete('import', key, 200) IS NOT NULL AS stored FROM idem_reserve('import', 'old', '', ttl => '1 microsecond');
SELECT idem_import('import', 'old', 204);

-- Ids of messages and events live as long as those do.
SELECT idem_import('import', 'any', 200, kind => 'once'), idem_import('import', 'evt', 202, 'seen', kind => 'GitHub');
SELECT * FROM idem_once('import', '{any, fresh}');
SELECT outcome, status, body FROM idem_webhook_receive(
    'import', 'github',
    '{"x-github-delivery": "evt",
      "x-hub-signature-256": "sha256=fd8210d56b42c2da58965d852547fd37a4810a32ed1909016c5593fd95a04989"}',
    '{"action": "opened"}', ARRAY['a secret']);
SELECT key, kind, state, status, round(extract(epoch FROM expires_at - now()) / 86400) AS days
FROM idem_inspect('import') ORDER BY key, kind;

-- A bad row names its argument, even for a live key, and nothing of its statement is stored.
SELECT idem_import('import', id, status) FROM (VALUES ('good', 200), ('any', NULL)) AS old (id, status);
SELECT outcome FROM idem_lookup('import', 'good');
SELECT idem_import('', 'k', 200);
SELECT idem_import('import', repeat('k', 256), 200);
SELECT idem_import('import', 'k', 1000);
SELECT idem_import('import', 'k', 200, 17);
SELECT idem_import('import', 'k', 200, headers => '"text"');
SELECT idem_import('import', 'k', 200, fingerprint => md5('request')::bytea || '\x00');
SELECT idem_import('import', 'k', 200, expires_at => 'infinity');
SELECT idem_import('import', 'k', 200, kind => 'paypal');
SELECT idem_import('import', 'k', 200, fingerprint => idem_fingerprint(''), kind => 'stripe');
BEGIN READ ONLY;
SELECT idem_import('import', 'k', 200);
ROLLBACK;

-- Redacting keeps the key, its status, its fingerprint and its expiry, and counts what it changed.
SELECT idem_import('import/2', 'any', 200, 'kept');
SELECT idem_checkpoint('import', key, token, '{"card": 1}', '0') IS NOT NULL AS saved FROM idem_resume('import', 'lapsed');
SELECT idem_redact('import', 'exact'), idem_redact('import', 'exact'), idem_redact('import', 'unknown');
SELECT request, outcome, status, body_binary, round(extract(epoch FROM expires_at - now()) / 3600) AS hours
FROM unnest(ARRAY['{"a":1}', '{"a":2}']) AS request, idem_reserve('import', 'exact', request, 'POST /pay');
SELECT idem_redact('import');
SELECT scope, id, outcome, status, headers, body, progress
FROM (VALUES ('import', 'any'), ('import', 'lapsed'), ('import/2', 'any')) AS keys (scope, id), idem_lookup(scope, id);
SELECT idem_redact(NULL);
SELECT idem_redact('import', '');

SELECT idem_forget_scope('import', force => true), idem_forget_scope('import/2');
