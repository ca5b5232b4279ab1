-- A program written against 1.0.0, for a database that stored_by_1_0_0.sql has filled.
-- It must keep working as it is.

-- What was stored is all there.
SET ROLE stranger;
SELECT * FROM idem_reserve('alice', 'paid', '');
--> ERROR 42501
SET ROLE app;
SELECT outcome, status, headers, body FROM retry;
--> replay|201|{"link": ["a", "b"]}|café
SELECT answer = idem_reserve('alice', key, '{"b": 2, "a": 1}', 'POST /pay')
FROM first_answers WHERE key = 'paid';
--> t
SELECT answer = idem_reserve('alice', key, '\x00ff'::bytea), length((answer).body_binary)
FROM first_answers WHERE key = 'binary';
--> t|32000
SELECT answer = idem_reserve('alice', key, '') FROM first_answers WHERE key = 'bodiless';
--> t
SELECT * FROM idem_reserve('alice', 'paid', '{"a": 2, "b": 2}', 'POST /pay');
--> mismatch|paid|422|||||||||
SELECT outcome, key, status, body
FROM idem_http_reserve('alice', 'POST', '/orders?a=1', '"by-header"', '{}');
--> replay|by-header|201|ordered
SELECT * FROM idem_once('queue', '{seen,unseen}');
--> unseen
SELECT provider, outcome, key, idem_webhook_verify(provider, d.headers, d.body, secrets, query,
                                                   '100 years')
FROM deliveries d, idem_webhook_receive(provider, provider, d.headers, d.body, secrets, query,
                                        '100 years', '1 day')
ORDER BY provider;
--> github|duplicate|evt_1|t
--> mercadopago|duplicate|evt_1|t
--> shopify|duplicate|evt_1|t
--> slack|duplicate|evt_1|t
--> standard|duplicate|evt_1|t
--> stripe|duplicate|evt_1|t
SELECT * FROM charges;
--> paid|924d5c3d-6e88-80bd-af6c-8559e8a1e1f2
SELECT version, client, sum(requests) FROM usage GROUP BY version, client;
--> v2|old phone|1

-- Its leases go on.
SELECT scope, key, attempt, progress FROM abandoned;
--> alice|lapsed|1|"charged"
SELECT outcome, status FROM idem_reserve('alice', 'held', '', lease => '1 h');
--> in_progress|409
SELECT idem_checkpoint('alice', key, token) > now() FROM tokens WHERE key = 'held';
--> t
SELECT idem_complete('alice', key, 200, token => token) > now() FROM tokens WHERE key = 'held';
--> t
INSERT INTO tokens SELECT 'resumed', token FROM idem_resume('alice', 'lapsed', '1 h')
WHERE (outcome, attempt, progress) = ('resumed', 2, '"charged"') RETURNING key;
--> resumed
SELECT idem_complete('alice', key, 200, token => token) FROM tokens WHERE key = 'lapsed';
--> ERROR ID004
SELECT idem_release('alice', 'lapsed', token) FROM tokens WHERE key = 'resumed';
--> t
SELECT count(*) FROM idem_abandoned();
--> 0

-- So does its cache.
SELECT outcome, value FROM idem_cache_get('alice', 'page');
--> hit|cached
INSERT INTO tokens SELECT 'refill', token FROM idem_cache_get('alice', 'list', '{prices}')
WHERE outcome = 'fill' RETURNING key;
--> refill
SELECT idem_cache_put('alice', 'list', token, '\x01'::bytea, '1 h', '1 min', 0)
FROM tokens WHERE key = 'refill';
--> t
SELECT outcome, value_binary FROM idem_cache_get('alice', 'list', '{prices}', '0', '1 s');
--> hit|\x01
INSERT INTO prices VALUES (2);
SELECT outcome FROM idem_cache_get('alice', 'list', '{prices}');
--> fill
SELECT outcome FROM idem_cache_get('alice', 'filling');
--> busy
SELECT idem_cache_release('alice', key, token) FROM tokens WHERE key = 'filling';
--> t
SELECT idem_cache_invalidate('alice', 'page'), idem_cache_invalidate_tag('prices');
--> t|t
SELECT outcome FROM idem_cache_get('alice', 'page');
--> fill

-- New requests.
BEGIN;
SELECT outcome, status FROM idem_reserve('alice', 'later', '{}'::jsonb, 'POST /pay', '1 h', '1 s', NULL);
--> new|
INSERT INTO payments VALUES (1) RETURNING key, idem_current_key();
--> later|later
SELECT idem_complete('alice', 'later', 201, '{"id": 2}'::json, '{"a": "b"}', NULL);
SELECT outcome FROM idem_reserve(scope => 'alice', key => 'released', request => '');
--> new
SELECT idem_release('alice', 'released');
--> t
COMMIT;
SELECT outcome, status, body FROM idem_reserve('alice', 'later', '{}', 'POST /pay');
--> replay|201|{"id": 2}
SELECT * FROM idem_reserve('alice', 'expired', 'another request');
--> ERROR ID001
SELECT idem_complete('alice', 'never reserved', 200);
--> ERROR ID002
SELECT outcome, status FROM idem_http_reserve('alice', 'POST', '/orders', NULL, '{}');
--> invalid|400
SELECT outcome FROM idem_http_reserve('alice', 'POST', '/orders', NULL, '{}', required => false);
--> unkeyed
SELECT outcome, status FROM idem_api_use('v1');
--> gone|410
SELECT outcome, headers->>'deprecation' FROM idem_api_use('v2', 'new phone');
--> deprecated|@1577836800
SELECT count(DISTINCT client) FROM idem_api_usage('2020-01-01') WHERE version = 'v2';
--> 2
SELECT keys, expired, abandoned FROM idem_status();
--> 15|1|0

-- What anyone may call.
SET ROLE stranger;
SELECT idem_fingerprint('{"a": 1}'), idem_fingerprint('\x00'::bytea, 'POST /pay');
--> \xb03ffe9424841d72d9beedeabd9dc8efb8de5d2a09bb1cbab0c27c894b6a99b8|\x87342833be464d967ff8b4782ff4683a4efc0083b3faa65f92b69d58d5c83df5
SELECT idem_downstream_key('alice', 'paid'), idem_downstream_key('alice', 'paid', step => 'charge');
--> 19fbd097-361e-8f78-80c1-44df7b0ed659|924d5c3d-6e88-80bd-af6c-8559e8a1e1f2
SELECT idem_etag('page'), idem_etag('page', weak => true);
--> "3660315a9af3df255d8f19ab077e4797"|W/"3660315a9af3df255d8f19ab077e4797"
SELECT idem_http_precondition('GET', '"a"', '"a"'), idem_http_precondition('PUT', '"a"', if_match => '"b"');
--> 304|412
SELECT idem_http_cache_headers('private', '1 min', '1 s', '"a"', '{accept}', true);
--> {"etag": "\"a\"", "vary": "accept", "cache-control": "private, max-age=60, stale-while-revalidate=1"}
SELECT idem_cache_key('/page', '{"Accept": "text/html"}', '{accept}');
--> 71eda0647c9a9ac4e9f21c8e8a5fa082e2ddde797ee0fe43879b7e07423570df

-- Administration.
SET ROLE owner;
SELECT idem_grant('app'), idem_grant('stranger'), idem_revoke('stranger');
--> f|t|t
SELECT idem_api_version_set('v3');
--> t
SELECT key, kind, state, operation, status FROM idem_inspect('alice', 'paid');
--> paid|request|completed|POST /pay|201
SELECT idem_purge(100) > 0;
--> t
SELECT idem_forget('alice', 'paid'), idem_forget_scope('queue', force => true);
--> 1|2
SELECT idem_cache_forget('alice') > 0;
--> t
SELECT idem_reset() > 0;
--> t
SELECT count(*) FROM idem_inspect('alice');
--> 0
RESET ROLE;
