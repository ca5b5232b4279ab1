"""Many connections after the same keys."""

import collections
import concurrent.futures
import queue
import random

import psycopg
import pytest

from support.payments import pay
from support.sql import row, value
from support.threads import together


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_fifty_at_once_pay_once(connect, db, store, level):
    crowd = [connect() for _ in range(50)]

    def attempt(connection):
        connection.execute(f"SET default_transaction_isolation = '{level}'")
        try:
            return pay(connection, key).outcome
        except psycopg.errors.SerializationFailure:
            assert store != "direct" and level != "read committed"
            return "in_progress"

    for key in "abc":
        outcomes = collections.Counter(together(attempt, crowd))
        assert outcomes["new"] == 1 and outcomes["in_progress"] + outcomes["replay"] == 49
        assert set(together(attempt, crowd)) == {"replay"}
    assert value(db, "SELECT array_agg(key ORDER BY key) FROM payments") == list("abc")


def test_a_slow_holder_does_not_drain_the_pool(connect, db):
    pool = queue.SimpleQueue()
    for _ in range(4):
        pool.put(connect(options="-c statement_timeout=30s"))

    def serve(key):
        connection = pool.get()
        try:
            return pay(connection, key).outcome
        finally:
            pool.put(connection)

    # The fifth connection holds its key until every other request has had an answer.
    with db.transaction(), concurrent.futures.ThreadPoolExecutor(60) as clients:
        assert row(db, "SELECT * FROM idem_reserve('alice', 'slow', '{}')").outcome == "new"
        outcomes = list(clients.map(serve, ["slow"] * 50 + list("0123456789")))
        db.execute("SELECT idem_complete('alice', 'slow', 201)")
    assert outcomes == ["in_progress"] * 50 + ["new"] * 10


def test_overlapping_batches_claim_each_id_once(connect):
    def consume(seed):
        connection, chance = connect(), random.Random(seed)
        claimed = []
        for start in range(0, 400, 20):
            batch = [str(id) for id in chance.sample(range(start, start + 40), 40)]
            for undone in (True, False)[chance.randrange(2):]:
                with connection.transaction(force_rollback=undone):
                    ids = value(connection, "SELECT ARRAY(SELECT idem_once('queue', %s))", batch)
            claimed += ids
        return claimed

    assert sorted(map(int, sum(together(consume, range(6)), []))) == list(range(420))


def test_each_lapse_has_one_heir(connect, db):
    crowd = [connect() for _ in range(12)]
    token = row(db, "SELECT * FROM idem_reserve('alice', 'k', '', lease => '1 h')").token

    def attempt(connection):
        call = ("idem_resume('alice', 'k')" if crowd.index(connection) % 2
                else "idem_reserve('alice', 'k', '')")
        return row(connection, f"SELECT * FROM {call}")

    for number in range(2, 22):
        db.execute("SELECT idem_checkpoint('alice', 'k', %s, lease => '0')", (token,))
        [heir] = [result for result in together(attempt, crowd) if result.outcome != "in_progress"]
        assert (heir.outcome, heir.attempt) == ("resumed", number) and heir.token > token
        token = heir.token


def test_a_lease_that_keeps_changing_is_never_missed(connect, db):
    """A look-up that runs beside an update must find the old version of the row or the new."""
    db.execute("""
        CREATE PROCEDURE hold() LANGUAGE plpgsql AS $$
        DECLARE
            token bigint;
        BEGIN
            FOR i IN 1..1000 LOOP
                token := (idem_reserve('alice', i::text, '', lease => '1 h')).token;
                COMMIT;
                PERFORM setval('current', i);
                PERFORM idem_checkpoint('alice', i::text, token);
                COMMIT;
                PERFORM idem_complete('alice', i::text, 200, token => token);
                COMMIT;
            END LOOP;
        END $$;
        CREATE SEQUENCE current MINVALUE 0;
        CREATE PROCEDURE retry() LANGUAGE plpgsql AS $$
        DECLARE
            i bigint := 0;
        BEGIN
            WHILE i < 1000 LOOP
                i := last_value FROM current;
                ASSERT i = 0 OR (idem_resume('alice', i::text)).outcome <> 'absent', 'missed';
                COMMIT;
            END LOOP;
        END $$""")
    together(lambda name: connect(options="-c statement_timeout=120s").execute(f"CALL {name}()"),
             ["hold", "retry", "retry"])
    assert value(db, "SELECT count(*) FROM idem_inspect('alice') WHERE status = 200") == 1000
