"""Keys sharded with the business rows, on a coordinator and two workers."""

import collections
import hashlib
import hmac
import itertools
import json
import os
import signal
import threading
import time

import psycopg
import pytest

from harness import wait_until
from support.errors import raises
from support.sql import row, value, wait_until_waiting
from support.threads import in_background, together

from sharding import create_payments, pay

TENANTS = {"bigint": "42", "integer": "42", "text": "acme", 'text COLLATE "C"': "acme",
           "uuid": "6f1c0de5-8a41-4b7e-9d7a-3c2f5e9b1a04"}


@pytest.mark.parametrize("tenant_type", TENANTS)
def test_keys_and_leases_move_across(dbs, tenant_type):
    coordinator, scope = dbs[0], TENANTS[tenant_type] + "/alice"
    create_payments(coordinator, tenant_type)
    assert pay(coordinator, scope, "before") == "new"
    token = value(coordinator, "SELECT token FROM idem_reserve(%s, 'leased', '', lease => '1 h')",
                  scope)

    with coordinator.transaction(force_rollback=True):
        coordinator.execute("SELECT idem_distribute('payments')")
    assert value(coordinator, "SELECT count(*) FROM idem_store.keys") == 2
    assert [value(coordinator, "SELECT idem_distribute('payments')") for _ in "12"] == [True, False]
    assert value(coordinator, "SELECT count(*) FROM idem_store.keys") == 0

    assert [pay(db, scope, "before") for db in dbs] == ["replay"] * 3
    assert [pay(db, scope, "after") for db in reversed(dbs)] == ["new", "replay", "replay"]
    assert pay(dbs[1], TENANTS[tenant_type] + "/bob", "after") == "new"
    dbs[2].execute("SELECT idem_complete(%s, 'leased', 200, token => %s)", (scope, token))
    assert pay(dbs[1], scope, "leased") == "replay"


def test_mistakes_are_named(dbs):
    db = dbs[0]
    db.execute("CREATE TABLE local (tenant bigint); CREATE TABLE dated (day date)")
    db.execute("SELECT create_distributed_table('dated', 'day')")
    create_payments(db)
    for table in ("local", "dated"):
        with raises("22023"):
            db.execute("SELECT idem_distribute(%s)", (table,))
    with raises("25001"), db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        db.execute("SELECT idem_distribute('payments')")

    for node, sqlstate in ((dbs[1], "55000"), (db, "22023")):
        node.execute("SELECT idem_once('alice', '{m}')")
        with raises(sqlstate):
            db.execute("SELECT idem_distribute('payments')")
        assert value(node, "SELECT idem_reset()") == 1

    db.execute("SELECT idem_distribute('payments')")
    db.execute("CREATE TABLE other (tenant uuid)")
    db.execute("SELECT create_distributed_table('other', 'tenant')")
    with raises("55000"):
        db.execute("SELECT idem_distribute('other')")
    for scope in ("alice", "/1", "99999999999999999999/a"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="tenant of type bigint"):
            pay(dbs[1], scope, "k")


def test_distributing_the_table_by_hand_is_refused(dbs):
    dbs[0].execute("SELECT idem_once('s', '{m}')")
    dbs[0].execute("SELECT create_distributed_table('idem_store.keys', 'scope')")
    for db, call in itertools.product(dbs, ("idem_reserve('s', 'k', '')", "idem_once('s', '{m}')",
                                            "idem_inspect('s')", "idem_purge()")):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="idem_distribute"):
            db.execute(f"SELECT {call}")


@pytest.mark.parametrize("node", range(3))
def test_everything_works_from_every_node(sharded, node):
    db, other = sharded[node], sharded[node - 1]

    first = value(db, "SELECT token FROM idem_reserve('1', 'lease', '', lease => '1 h')")
    db.execute("SELECT idem_checkpoint('1', 'lease', %s, '[1]', '0')", (first,))
    assert row(db, "SELECT scope, key, progress FROM idem_abandoned()") == ("1", "lease", [1])
    resumed = row(other, "SELECT * FROM idem_resume('1', 'lease', '1 h')")
    assert (resumed.outcome, resumed.attempt, resumed.progress) == ("resumed", 2, [1])
    with raises("ID004"):
        db.execute("SELECT idem_release('1', 'lease', %s)", (first,))
    assert value(db, "SELECT idem_release('1', 'lease', %s)", resumed.token)

    signature = "sha256=" + hmac.new(b"secret", b"{}", hashlib.sha256).hexdigest()
    headers = json.dumps({"x-hub-signature-256": signature, "x-github-delivery": "event"})
    receive = "SELECT outcome FROM idem_webhook_receive('2', 'github', %s, '{}', '{secret}')"
    with db.transaction():
        assert value(db, receive, headers) == "new"
        db.execute("SELECT idem_complete('2', 'event', 200)")
    assert value(other, receive, headers) == "duplicate"

    assert db.execute("SELECT idem_once('3', '{b,a}')").fetchall() == [("a",), ("b",)]
    assert other.execute("SELECT idem_once('3', '{b,c}')").fetchall() == [("c",)]
    assert [found.key for found in db.execute("SELECT * FROM idem_inspect('3')")] == list("abc")
    assert value(db, "SELECT idem_forget('3', 'a')") == 1
    assert value(db, "SELECT idem_forget_scope('3')") == 2

    for tenant in range(20):
        pay(db, str(tenant), "brief", "1 us")
    assert row(db, "SELECT keys, expired, total_bytes > 0 AS sized FROM idem_status()") \
        == (21, 20, True)
    assert value(db, "SELECT idem_purge()") == 20
    assert value(db, "SELECT idem_reset()") == 1


def test_a_ttl_shorter_than_the_transaction_does_not_pay_twice(sharded):
    slow, fast, _ = sharded
    with raises("54000"), slow.transaction():
        assert value(slow, "SELECT outcome FROM idem_reserve('1', 'k', '', '', '1 s')") == "new"
        assert pay(fast, "1", "k", "1 us") == "new"
        assert value(fast, "SELECT idem_purge() FROM pg_sleep(1)") == 1
        slow.execute("INSERT INTO payments (tenant) VALUES (1)")
        slow.execute("SELECT idem_complete('1', 'k', 201)")
    assert value(fast, "SELECT count(*) FROM payments") == 1


def test_grants_hold_on_every_node(dbs):
    dbs[0].execute("CREATE ROLE early LOGIN; CREATE ROLE late LOGIN")
    create_payments(dbs[0])
    dbs[0].execute("GRANT INSERT ON payments TO PUBLIC")
    dbs[0].execute("SELECT idem_grant('early')")
    dbs[0].execute("SELECT idem_distribute('payments')")
    numbers = itertools.count()

    def allowed(role):
        answers = set()
        for db in dbs:
            db.execute(f"SET ROLE {role}")
            try:
                answers.add(pay(db, str(next(numbers)), "k") == "new")
            except psycopg.errors.InsufficientPrivilege as error:
                assert "idem_grant" in error.diag.message_hint
                answers.add(False)
            db.execute("RESET ROLE")
        return answers

    assert (allowed("early"), allowed("late")) == ({True}, {False})
    for db, other in zip(dbs, reversed(dbs)):
        assert [value(db, "SELECT idem_grant('late')") for _ in "12"] == [True, False]
        assert allowed("late") == {True}
        assert value(other, "SELECT idem_revoke('late')")
        assert allowed("late") == {False}


def test_a_request_uses_one_shard_and_no_two_phase_commit(sharded):
    sharded[0].execute("CREATE ROLE app LOGIN; GRANT INSERT ON payments TO app")
    sharded[0].execute("SELECT idem_grant('app')")
    for number, db in enumerate(sharded):
        db.execute("SET citus.log_remote_commands = on; SET ROLE app")
        commands = []
        db.add_notice_handler(lambda notice: commands.append(
            (notice.message_primary, notice.message_detail)))
        for tenant in range(8):
            commands.clear()
            assert pay(db, f"{tenant}/alice", f"k{number}") == "new"
            text = " ".join(command for command, _ in commands)
            assert "PREPARE TRANSACTION" not in text
            assert text.count("idem_store.sharded_keys_") == 2
            assert len({detail for _, detail in commands if detail}) <= 1


def test_between_nodes_the_unique_index_decides(sharded):
    coordinator, first, second = sharded
    with raises("40001"), second.transaction():
        assert value(second, "SELECT outcome FROM idem_reserve('1', 'k', '')") == "new"
        second.execute("INSERT INTO payments (tenant) VALUES (1)")
        assert pay(first, "1", "k") == "new"
        second.execute("SELECT idem_complete('1', 'k', 201)")
    assert pay(second, "1", "k") == "replay"
    assert value(coordinator, "SELECT count(*) FROM payments") == 1


def test_a_request_that_is_open_during_the_move_is_kept(nodes, database, dbs):
    create_payments(dbs[0])
    with nodes[0].connect(database) as client, nodes[0].connect(database) as observer:
        with client.transaction():
            client.execute("SELECT idem_once('1', '{m}')")
            move = in_background(dbs[0].execute, "SELECT idem_distribute('payments')")
            wait_until_waiting(observer, dbs[0].info.backend_pid)
        move.result()
        assert client.execute("SELECT idem_once('1', '{m}')").fetchall() == []


def test_the_worker_purges_the_shards(nodes, sharded):
    for tenant in range(20):
        pay(sharded[0], str(tenant), "brief", "1 us")
    pay(sharded[0], "1", "lasting")
    nodes[1].reload({"idempotency.purge_interval": "100ms"})
    try:
        wait_until(lambda: value(sharded[0], "SELECT count(*) FROM idem_store.sharded_keys") == 1)
    finally:
        nodes[1].reload({"idempotency.purge_interval": 0})


def test_a_purge_that_is_terminated_while_connecting_leaves_no_lock(nodes, sharded):
    """A server that is paused accepts no connection, which keeps the purge waiting for one."""
    purges = "FROM pg_stat_activity WHERE backend_type = 'idempotency purge'"
    paused = int((nodes[2].data / "postmaster.pid").read_text().split()[0])
    os.kill(paused, signal.SIGSTOP)
    try:
        nodes[1].reload({"idempotency.purge_interval": "100ms"})
        wait_until(lambda: value(sharded[1], f"""
            SELECT count(*) {purges} AND wait_event = 'ClientRead'
               AND xact_start < now() - interval '0.5 s'"""))
        nodes[1].reload({"idempotency.purge_interval": 0})
        sharded[1].execute(f"SELECT pg_terminate_backend(pid, 30000) {purges}")
        assert value(sharded[1], "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == 0
    finally:
        os.kill(paused, signal.SIGCONT)
        nodes[1].reload({"idempotency.purge_interval": 0})


def test_one_payment_a_key_through_a_crash_and_a_shard_move(nodes, database, sharded):
    """Three clients, one on each node, send the same keys in step and retry until answered."""
    outcomes = collections.Counter()
    stop = threading.Event()
    sent = [0]

    def send(node, connections, number):
        for _ in range(3000):
            try:
                if node not in connections:
                    connections[node] = node.connect(database)
                outcome = pay(connections[node], f"{number % 16}/alice", f"k{number}")
            except psycopg.Error as error:
                outcome = "40001" if error.sqlstate == "40001" else "failed"
                if outcome == "failed" and node in connections:
                    connections.pop(node).close()
            outcomes[outcome] += 1
            if outcome in ("new", "replay"):
                return
            time.sleep(0.02)
        pytest.fail(f"key {number} is stuck")

    def clients():
        connections = {}
        while not stop.is_set():
            together(lambda node: send(node, connections, sent[0]), nodes)
            sent[0] += 1
        for connection in connections.values():
            connection.close()

    def wait_for_keys(count):
        target = sent[0] + count
        wait_until(lambda: sent[0] >= target or load.done() and load.result(), 120)

    load = in_background(clients)
    try:
        wait_for_keys(100)
        nodes[1].stop("immediate")
        wait_until(lambda: outcomes["failed"])
        nodes[1].start()
        wait_for_keys(100)

        shard = value(sharded[0], """SELECT min(shardid) FROM citus_shards
                                     WHERE table_name = 'payments'::regclass AND nodeport = %s""",
                      nodes[1].port)
        nodes[0].value("""SELECT citus_move_shard_placement(%s, '127.0.0.1', %s, '127.0.0.1', %s,
                                                            'force_logical')""",
                       shard, nodes[1].port, nodes[2].port, database=database)
        wait_for_keys(100)
    finally:
        stop.set()
    load.result(120)

    print(f"{sent[0]} keys: {dict(outcomes)}")
    with nodes[0].connect(database) as db:
        assert value(db, "SELECT nodeport FROM citus_shards WHERE shardid = %s", shard) \
            == nodes[2].port
        assert row(db, "SELECT count(*), count(DISTINCT key) AS keys FROM payments") \
            == (sent[0], sent[0])
        assert value(db, "SELECT count(*) FROM idem_store.sharded_keys") == sent[0]
    assert outcomes["40001"] > 0
