-- Something of every kind that 1.0.0 stores, and the user's objects that depend on it.
-- calls_of_1_0_0.sql finds it all again.  The role "owner" owns the database.
SET ROLE owner;
SELECT idem_grant('app'), idem_grant('stranger'), idem_revoke('stranger');
--> t|t|t

CREATE TABLE payments (amount bigint, key text NOT NULL DEFAULT idem_current_key());
CREATE TABLE tokens (key text, token bigint);
CREATE TABLE first_answers (key text, answer idem_result);
CREATE TABLE prices (amount bigint);
CREATE TRIGGER invalidate AFTER INSERT ON prices
    EXECUTE FUNCTION idem_cache_invalidate_trigger('prices');
CREATE INDEX ON payments (idem_downstream_key('alice', key));
CREATE VIEW abandoned AS SELECT * FROM idem_abandoned();
CREATE VIEW usage AS SELECT * FROM idem_api_usage();
CREATE VIEW retry AS SELECT * FROM idem_reserve('alice', 'paid', '{"b":2,"a":1}', 'POST /pay');
CREATE VIEW charges AS SELECT key, idem_downstream_key('alice', key, 'charge') FROM payments;

-- These were signed in 2023, so they need a long tolerance.
CREATE TABLE deliveries (provider text, headers jsonb, query text,
                         body text DEFAULT '{"id": "evt_1", "event_id": "evt_1"}',
                         secrets text[] DEFAULT '{whsec_YSBzZWNyZXQgb2YgdGhlIHRlc3RzJyBvd24h}');
INSERT INTO deliveries VALUES
    ('github', '{"x-github-delivery": "evt_1", "x-hub-signature-256":
        "sha256=bdb339a57d7586e75111e87f78c3928acedce325b4612af6e3e17ad7d4073e5d"}', NULL),
    ('mercadopago', '{"x-request-id": "r-1", "x-signature":
        "ts=1700000000,v1=36fdc320f9022147c9b24967687a9cfcda1647c9beb77f5032cd5d44fcf935bf"}',
        'type=payment&data.id=Pay7'),
    ('shopify', '{"x-shopify-webhook-id": "evt_1",
        "x-shopify-hmac-sha256": "vbM5pX11hudREeh/eMOSis7c4yW0YSr24+F619QHPl0="}', NULL),
    ('slack', '{"x-slack-request-timestamp": "1700000000", "x-slack-signature":
        "v0=21d4629c81c73c35d0244e40c684af34e7e72c182f8c5e5318b52f1b29621386"}', NULL),
    ('standard', '{"webhook-id": "evt_1", "webhook-timestamp": "1700000000",
        "webhook-signature": "v1,TvNSaTIYz8qKmFfGvaY60wM8qtZMdiWCxlOI9qdrjhg="}', NULL),
    ('stripe', '{"stripe-signature":
        "t=1700000000,v1=2ce2120e97d0712be79e8209c52c1d2b13e6a106fab799879de143395df62f34"}', NULL);
GRANT ALL ON payments, tokens, first_answers, prices, deliveries, abandoned, usage, retry, charges
    TO app;

SELECT idem_api_version_set('v1', '2020-01-01Z', '2021-01-01Z'),
       idem_api_version_set('v2', '2020-01-01Z', link => 'https://example.com/v3');

-- Completed keys.
SET ROLE app;
BEGIN;
SELECT idem_reserve('alice', 'paid', '{"a": 1, "b": 2}', 'POST /pay');
INSERT INTO payments VALUES (4200);
SELECT idem_complete('alice', 'paid', 201, 'café', '{"Link": ["a", "b"]}');
SELECT idem_reserve('alice', 'binary', '\x00ff'::bytea);
SELECT idem_complete('alice', 'binary', 402,
                     (SELECT string_agg(sha256(int4send(n)), '') FROM generate_series(1, 1000) n));
SELECT idem_reserve('alice', 'bodiless', '');
SELECT idem_complete('alice', 'bodiless', 204);
SELECT idem_http_reserve('alice', 'POST', '/orders?a=1', '"by-header"', '{}');
SELECT idem_complete('alice', 'by-header', 201, 'ordered');
SELECT idem_reserve('alice', 'expired', '', ttl => '1 us');
SELECT idem_complete('alice', 'expired', 200);
SELECT idem_once('queue', '{seen}');
SELECT idem_complete(provider, (idem_webhook_receive(provider, provider, headers, body, secrets,
                                                     query, '100 years')).key, 200)
FROM deliveries;
COMMIT;
INSERT INTO first_answers VALUES
    ('paid', idem_reserve('alice', 'paid', '{"a": 1, "b": 2}', 'POST /pay')),
    ('binary', idem_reserve('alice', 'binary', '\x00ff'::bytea)),
    ('bodiless', idem_reserve('alice', 'bodiless', ''));

-- Leases.
INSERT INTO tokens SELECT key, token FROM idem_reserve('alice', 'held', '', lease => '1 h');
INSERT INTO tokens SELECT key, token FROM idem_reserve('alice', 'lapsed', '', lease => '1 h');
SELECT idem_checkpoint('alice', key, token, '"charged"', '0') FROM tokens WHERE key = 'lapsed';

-- Cached values, of which one is invalidated, and a fill that is under way.
INSERT INTO tokens SELECT 'page', token FROM idem_cache_get('alice', 'page');
INSERT INTO tokens SELECT 'list', token FROM idem_cache_get('alice', 'list', '{prices}');
SELECT idem_cache_put('alice', key, token, 'cached', '1 h') FROM tokens WHERE key IN ('page', 'list');
--> t
--> t
INSERT INTO prices VALUES (1);
INSERT INTO tokens SELECT 'filling', token FROM idem_cache_get('alice', 'filling', lease => '1 h');

SELECT outcome FROM idem_api_use('v2', 'old phone');
--> deprecated
RESET ROLE;
