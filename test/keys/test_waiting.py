"""The "wait" argument, and transactions that end in other ways than COMMIT or ROLLBACK."""

import time

import pytest

from harness import wait_until
from support.errors import raises
from support.payments import pay
from support.sql import row, value, wait_until_waiting
from support.threads import in_background

RESERVE = "SELECT * FROM idem_reserve('alice', 'k', '{}', wait => %s, lease => %s)"
COMPLETE = "SELECT idem_complete('alice', 'k', 201, 'paid')"
LOCKS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


@pytest.fixture
def holder(connect):
    """A connection that has reserved the key and inserted its payment."""
    connection = connect()
    connection.execute("BEGIN")
    assert row(connection, RESERVE, None, None).outcome == "new"
    connection.execute("INSERT INTO payments DEFAULT VALUES")
    return connection


def start_waiting(waiter, observer):
    waiter.execute("BEGIN")
    pid = waiter.info.backend_pid
    answer = in_background(row, waiter, RESERVE, "1 h", None)
    wait_until_waiting(observer, pid, "Extension", "Timeout")
    return answer


@pytest.mark.parametrize("ending, outcome", [
    (f"{COMPLETE}; COMMIT", "replay"), (f"{COMPLETE}; ROLLBACK", "new"),
    ("SELECT idem_release('alice', 'k')", "new")], ids=["commit", "rollback", "release"])
def test_a_waiter_follows_the_holder(connect, db, edition, holder, ending, outcome):
    answer = start_waiting(db, connect())
    holder.execute(ending)
    if edition == "portable" and "release" in ending:
        holder.execute("COMMIT")
    assert answer.result(30).outcome == outcome
    assert value(db, LOCKS) == (outcome == "new")


def test_a_wait_ends_by_the_clock_or_by_a_cancel(connect, db, holder):
    with db.transaction():
        started = time.monotonic()
        assert row(db, RESERVE, "50 ms", None).outcome == "in_progress"
        assert time.monotonic() - started >= 0.05
        assert value(db, LOCKS) == 0

    answer = start_waiting(db, connect())
    db.cancel()
    with raises("57014"):
        answer.result(30)


def test_a_waiter_takes_over_a_lease_that_lapses(connect, db):
    holder = connect()
    token = row(holder, RESERVE, None, "1 h").token
    answer = start_waiting(db, holder)
    holder.execute("SELECT idem_checkpoint('alice', 'k', %s, lease => '10 ms')", (token,))
    assert answer.result(30).outcome == "resumed"


@pytest.mark.parametrize("sent", ["SELECT", COMPLETE, f"{COMPLETE}; COMMIT"],
                         ids=["reserved", "completed", "committing"])
@pytest.mark.parametrize("killed", [False, True], ids=["dropped", "killed"])
def test_a_lost_connection_leaves_both_or_neither(db, holder, sent, killed):
    pid = holder.info.backend_pid
    holder.pgconn.send_query(sent.encode())
    if killed:
        db.execute("SELECT pg_terminate_backend(%s)", (pid,))
    holder.close()
    wait_until(lambda: not value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", pid))

    paid = value(db, "SELECT count(*) FROM payments")
    assert not paid or "COMMIT" in sent
    assert pay(db, "k").outcome == ("replay" if paid else "new")
    assert value(db, "SELECT count(*) FROM payments") == 1


def test_an_open_reservation_cannot_be_prepared(db, holder):
    with raises("ID001"):
        holder.execute("PREPARE TRANSACTION 'open'")
    assert value(db, "SELECT count(*) FROM payments") == 0
    assert pay(holder, "k").outcome == "new"


def test_keys_leases_and_prepared_transactions_survive_a_crash(start_cluster, set_up):
    server = start_cluster({"idempotency.purge_interval": 0})
    database = set_up(server, server.create_database())
    with server.connect(database) as db:
        for key in ("committed later", "rolled back later"):
            db.execute("BEGIN")
            pay(db, key)
            db.execute(f"PREPARE TRANSACTION '{key}'")
            assert pay(db, key).outcome == "in_progress"
        token = row(db, RESERVE, None, "1 h").token
        pay(db, "committed")
        db.execute("BEGIN")
        pay(db, "open")
        server.stop("immediate")
        db.close()

    with server.start().connect(database) as db:
        assert pay(db, "committed later").outcome == "in_progress"
        assert row(db, "SELECT state, holder_pid FROM idem_inspect('alice', 'committed later')") \
            == ("in_progress", None)
        db.execute("COMMIT PREPARED 'committed later'")
        db.execute("ROLLBACK PREPARED 'rolled back later'")
        db.execute("SELECT idem_complete('alice', 'k', 200, token => %s)", (token,))

        expected = {"committed": "replay", "committed later": "replay", "k": "replay",
                    "rolled back later": "new", "open": "new"}
        assert {key: pay(db, key).outcome for key in expected} == expected
        assert row(db, "SELECT count(*) AS rows, count(DISTINCT key) FROM payments") == (4, 4)

    with start_cluster(primary=server).connect(database) as standby:
        assert row(standby, "SELECT * FROM idem_inspect('alice', 'open')").state == "completed"
        with raises("25006"):
            pay(standby, "open")
