-- The business table's own constraints, which outlast the keys.
\set VERBOSITY sqlstate
CREATE TEMP TABLE payments (
    id serial,
    customer text NOT NULL,
    order_id integer NOT NULL,
    idempotency_key text NOT NULL DEFAULT idem_current_key() CHECK (idempotency_key <> ''),
    UNIQUE (customer, idempotency_key)
);
CREATE FUNCTION pg_temp.pay(who text, key text, order_id integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    outcome text := (idem_reserve(who, key, order_id::text, ttl => '1 microsecond')).outcome;
    payment integer;
BEGIN
    INSERT INTO payments (customer, order_id) VALUES (who, order_id)
    ON CONFLICT (customer, idempotency_key) DO NOTHING;
    SELECT id INTO payment FROM payments WHERE customer = who AND idempotency_key = key;
    PERFORM idem_complete(who, key, 201, payment::text);
    RETURN outcome || ', payment ' || payment;
END $$;

-- No payment is inserted without a key: not before the reservation, nor after its completion.
INSERT INTO payments (customer, order_id) VALUES ('layer', 1);
INSERT INTO payments (customer, order_id, idempotency_key) VALUES ('layer', 1, '');
BEGIN;
SELECT idem_complete('layer', key, 200) IS NOT NULL AS stored FROM idem_reserve('layer', 'early', '');
INSERT INTO payments (customer, order_id) VALUES ('layer', 1);
ROLLBACK;

-- None is inserted twice after its key has expired.
SELECT pg_temp.pay('layer', 'a', 1);
SELECT pg_temp.pay('layer', 'a', 1);
SELECT pg_temp.pay('layer/2', 'a', 2);

-- Two keys for one order take an index on the order.
CREATE UNIQUE INDEX ON payments (order_id);
SELECT pg_temp.pay('layer', 'second tab', 1);
SELECT customer, order_id, idempotency_key FROM payments ORDER BY id;

SELECT idem_forget_scope('layer') + idem_forget_scope('layer/2') AS forgotten;
