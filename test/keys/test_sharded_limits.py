"""Where the SQL store promises less than the direct one, work still commits once."""

import pytest

from support.errors import raises
from support.payments import pay
from support.sql import row, value, wait_until_waiting
from support.threads import in_background


def test_a_snapshot_that_misses_a_completion_fails_to_commit_a_second(connect, db):
    with raises("40001"), db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        pay(connect(), "k")
        pay(db, "k")
    assert pay(db, "k").outcome == "replay"
    assert value(db, "SELECT count(*) FROM payments") == 1


def test_a_snapshot_that_misses_a_lease_leaves_it_alone(connect, db):
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    token = row(connect(), "SELECT * FROM idem_reserve('alice', 'k', '', lease => '1 h')").token
    assert row(db, "SELECT * FROM idem_resume('alice', 'k')").outcome == "absent"
    with raises("40001"), db.transaction():
        db.execute("SELECT idem_reserve('alice', 'k', '', lease => '1 h')")
    with raises("ID004"):
        db.execute("SELECT idem_checkpoint('alice', 'k', %s)", (token,))


def test_past_the_locks_that_are_kept_the_primary_key_decides(connect, db):
    rival = connect()
    pid = rival.info.backend_pid
    with db.transaction():
        db.execute("SET LOCAL idempotency.max_open_reservations = 1")
        pay(db, "locked")
        pay(db, "unlocked")
        assert pay(rival, "locked").outcome == "in_progress"
        answer = in_background(pay, rival, "unlocked")
        wait_until_waiting(connect(), pid)
    with raises("40001"):
        answer.result(30)
    assert value(db, "SELECT count(*) FROM payments") == 2


@pytest.mark.parametrize("used_before", [False, True])
def test_a_rival_whose_key_expired_before_it_committed_still_wins(connect, db, used_before):
    brief = ("SELECT idem_complete('alice', key, 201)"
             " FROM idem_reserve('alice', 'k', '', ttl => '1 us')")
    loser = connect()
    if used_before:
        db.execute(brief)
    with db.transaction():
        db.execute("SET LOCAL idempotency.max_open_reservations = 1")
        pay(db, "locked")
        db.execute(brief)
        loser.execute("BEGIN")
        assert value(loser, "SELECT outcome FROM idem_reserve('alice', 'k', '')") == "new"
    with raises("40001"):
        loser.execute("SELECT idem_complete('alice', 'k', 201)")


def test_a_reservation_that_outlasts_its_ttl_is_not_completed(db):
    with raises("54000"), db.transaction():
        db.execute("SELECT idem_reserve('alice', 'k', '', ttl => '10 ms'), pg_sleep(0.02)")
        db.execute("SELECT idem_complete('alice', 'k', 201)")


def test_an_old_token_waits_for_the_takeover_and_is_then_refused(connect, db):
    holder = connect()
    pid = holder.info.backend_pid
    token = row(holder, "SELECT * FROM idem_reserve('alice', 'k', '', lease => '1 us')").token
    with db.transaction():
        assert row(db, "SELECT * FROM idem_resume('alice', 'k')").outcome == "resumed"
        answer = in_background(row, holder, "SELECT idem_release('alice', 'k', %s)", token)
        wait_until_waiting(connect(), pid)
    with raises("ID004"):
        answer.result(30)


def test_serializable_transactions_with_different_keys_can_conflict(connect, db):
    other = connect()
    for connection, key in ((db, "a"), (other, "b")):
        connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        connection.execute("SELECT idem_reserve('alice', %s, '')", (key,))
    db.execute("SELECT idem_complete('alice', 'a', 200); COMMIT")
    with raises("40001"):
        other.execute("SELECT idem_complete('alice', 'b', 200); COMMIT")
