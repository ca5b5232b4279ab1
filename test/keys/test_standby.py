"""Looking a key up on a standby, and replays that wait for one."""

import itertools

import pytest

from harness import wait_until
from support.payments import pay
from support.sql import row, value, wait_until_waiting
from support.threads import in_background

LOOK_UP = "SELECT outcome FROM idem_lookup('alice', %s)"
ANSWERS = ["idem_reserve('alice', 'k', '{}')", "idem_resume('alice', 'k')",
           "idem_lookup('alice', 'k')", "idem_once('alice', '{m}')"]


@pytest.fixture
def primary(start_cluster, set_up):
    server = start_cluster({"idempotency.purge_interval": 0})
    database = set_up(server, server.create_database())
    with server.connect(database) as db:
        pay(db, "k")
        db.execute("SELECT idem_once('alice', '{m}')")
    return server, database


def test_on_a_standby_absent_may_mean_not_yet(start_cluster, primary):
    server, database = primary
    standby = start_cluster({"synchronous_standby_names": "next"}, primary=server)
    with server.connect(database) as db, standby.connect(database) as reader:
        assert row(reader, "SELECT * FROM idem_lookup('alice', 'k')").body == "paid 1"

        reader.execute("SELECT pg_wal_replay_pause()")
        wait_until(lambda: value(reader, "SELECT pg_get_wal_replay_pause_state()") == "paused")
        pay(db, "later")
        db.execute("SELECT idem_reserve('alice', 'job', '', lease => '1 h')")
        assert [value(reader, LOOK_UP, key) for key in ("later", "job")] == ["absent", "absent"]

        reader.execute("SELECT pg_wal_replay_resume()")
        wait_until(lambda: value(reader, LOOK_UP, "job") == "in_progress")
        assert value(reader, LOOK_UP, "later") == "replay"


def test_without_a_synchronous_standby_a_replay_commits_nothing(db):
    pay(db, "k")
    db.execute("SELECT idem_once('alice', '{m}')")

    # Autovacuum may take a few transaction ids meanwhile.
    before = value(db, "SELECT txid_current()")
    for answer in ANSWERS * 25:
        db.execute(f"SELECT {answer}")
    assert value(db, "SELECT txid_current()") - before < 25


def test_a_synchronous_replay_does_not_commit_without_the_standby(primary, edition):
    server, database = primary
    server.reload({"synchronous_standby_names": "missing"})
    with server.connect(database) as db, server.connect(database) as observer:
        pid, warnings = db.info.backend_pid, []
        db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))

        # The checkpointer is what tells backends that there is a synchronous standby.
        wait_until(lambda: value(db, "SHOW synchronous_standby_names") == "missing")
        db.execute("CHECKPOINT; SET statement_timeout = '20s'")
        db.execute("SET idempotency.synchronous_replay = off")
        for answer in ANSWERS:
            db.execute(f"SELECT {answer}")
        db.execute("RESET idempotency.synchronous_replay")
        db.execute("SELECT idem_lookup('alice', 'unknown'), idem_reserve('alice', 'k', 'other')")
        assert warnings == []

        # Neither the caller's own setting nor a savepoint's rollback gets around it.  On the
        # portable edition, the two together do.
        off = "SET LOCAL synchronous_commit = off; SELECT {}"
        undone = "SAVEPOINT s; SELECT {}; ROLLBACK TO s"
        ways = [off, undone] if edition == "portable" else [off.format(f"1; {undone}")]
        for way, answer in itertools.product(ways, ANSWERS):
            db.execute("BEGIN; " + way.format(answer))
            commit = in_background(db.execute, "COMMIT")
            wait_until_waiting(observer, pid, "IPC")
            db.cancel()
            commit.result(30)
            assert "canceling wait for synchronous replication" in warnings.pop()
