-- API versions: their headers, their end, and who still calls them.
\pset null (null)
\set VERBOSITY terse
SET timezone = 'Pacific/Kiritimati';

SELECT idem_api_version_set('current'),
       idem_api_version_set('announced', '2999-01-01 Z', link => 'https://example.com/v2?a=b#c'),
       idem_api_version_set('deprecated', '2023-06-30 23:59:59.9 Z', '9999-12-31 23:59:59 Z', '/v2'),
       idem_api_version_set('ending', sunset_at => '2999-02-03 01:05:06-03', link => '/v2'),
       idem_api_version_set('gone', '1970-01-01 Z', '2018-11-11 11:11:11 Z', '/v2');

\pset format unaligned
SELECT outcome, key, status, headers, body
FROM unnest(ARRAY['current', 'announced', 'deprecated', 'ending', 'gone', 'CURRENT', '',
                  repeat('v', 10000)]) AS version,
     idem_api_use(version);
\pset format aligned

-- Setting replaces the whole definition.
SELECT idem_api_version_set('gone');
SELECT outcome, status, headers FROM idem_api_use('gone');

-- The sunset goes by the clock, not by the start of the transaction.
BEGIN;
SELECT idem_api_version_set('gone', sunset_at => clock_timestamp());
SELECT outcome FROM idem_api_use('gone', 'rolled back');
ROLLBACK;

BEGIN READ ONLY;
SELECT outcome FROM idem_api_use('deprecated', 'read only');
COMMIT;

-- Known versions are counted, by day in UTC.  A long client name is cut between characters.
SELECT count(idem_api_use('current', client))
FROM unnest(ARRAY['ios', 'ios', 'web', NULL, repeat('é', 5000)]) AS client;
INSERT INTO idem_store.api_usage (version, client, day, part, requests, last_seen_at)
VALUES ('current', 'old', '2020-01-01 Z', 1, 2, '2020-01-01 23:00 Z'),
       ('current', 'old', '2020-01-01 Z', 2, 3, '2020-01-01 01:00 Z'),
       ('current', 'old', '2020-01-02 Z', 1, 7, '2020-01-02 01:00 Z');
SELECT version, left(client, 5) AS client, octet_length(client) AS bytes, sum(requests) AS requests,
       bool_and(day = (last_seen_at AT TIME ZONE 'UTC')::date) AS in_utc
FROM idem_api_usage() GROUP BY version, idem_api_usage.client ORDER BY 1, 3, 2;
SET timezone = 'UTC';
SET datestyle = 'ISO';
SELECT * FROM idem_api_usage('2020-01-01 12:00') WHERE client = 'old';
SELECT * FROM idem_api_usage('2020-01-01 23:01') WHERE client = 'old';

-- A day is purged when all of it is past the retention.
INSERT INTO idem_store.api_usage (version, client, day, part, requests, last_seen_at)
SELECT 'current', 'old', now() - age, 1, 1, now() - age
FROM unnest('{400 days 23:00, 401 days 01:00}'::interval[]) AS age;
SELECT idem_purge(1000000) >= 3 AS purged;
SELECT date_trunc('hour', now() - last_seen_at) AS age FROM idem_api_usage() WHERE client = 'old' \gset
SELECT :'age'::interval = '400 days 23:00' AS kept;

-- Mistakes.
SELECT idem_api_version_set(NULL);
SELECT idem_api_version_set('');
SELECT idem_api_version_set('v', '2030-01-02', '2030-01-01');
SELECT idem_api_version_set('v', 'infinity');
SELECT idem_api_version_set('v', '1969-12-31');
SELECT idem_api_version_set('v', sunset_at => '10000-01-01');
SELECT idem_api_version_set('v', link => E'/a\r\nSet-Cookie: a=b');
SELECT idem_api_version_set('v', link => '/a>; rel="other"');
SELECT idem_api_version_set('v', link => '');
SELECT idem_api_version_set('v', link => repeat('/a', 1025));
SELECT idem_api_use(NULL);
SELECT outcome FROM idem_api_use('v');

CREATE ROLE regress_versions;
SET ROLE regress_versions;
SELECT idem_api_use('current');
SELECT idem_api_usage();
RESET ROLE;
SELECT idem_grant('regress_versions');
SET ROLE regress_versions;
SELECT outcome FROM idem_api_use('current', 'granted');
SELECT requests FROM idem_api_usage() WHERE client = 'granted';
SELECT idem_api_version_set('current');
SELECT idem_api_forget('granted');
RESET ROLE;

-- A client is forgotten in every version, by the name that it gave, however long.
SELECT count(idem_api_use(version, client))
FROM unnest(ARRAY['current', 'v']) AS version, unnest(ARRAY[repeat('leaving', 50), 'leaving']) AS client;
SELECT idem_api_forget(repeat('leaving', 50)), idem_api_forget('nobody');
SELECT version, client FROM idem_api_usage() WHERE client LIKE 'leaving%';
SELECT idem_api_forget(NULL);

SELECT idem_revoke('regress_versions');
DROP ROLE regress_versions;
TRUNCATE idem_store.api_versions, idem_store.api_usage;
