"""Look-up, import, redaction and monitoring on a coordinator and two workers."""

from harness import wait_until

from support.errors import raises
from support.sql import row, value
from support.threads import in_background

from sharding import pay, work


def look_up(db, scope, key):
    return row(db, "SELECT outcome, status, body FROM idem_lookup(%s, %s)", scope, key)


def test_what_one_node_imports_and_redacts_holds_on_all(sharded):
    for node, db in enumerate(sharded):
        key = f"from-{node}"
        imports = ("SELECT count(*) FILTER (WHERE idem_import(n::text, %s, 201, 'old')) "
                   "FROM generate_series(1, 40) n")
        assert [value(db, imports, key), value(sharded[node - 1], imports, key)] == [40, 0]
        for tenant in map(str, range(1, 9)):
            assert {look_up(other, tenant, key) for other in sharded} == {("replay", 201, "old")}
            assert value(db, "SELECT idem_redact(%s)", tenant) == 1
            assert {look_up(other, tenant, key) for other in sharded} == {("replay", 201, None)}
            assert {pay(other, tenant, key) for other in sharded} == {"replay"}

        with raises("22023"):
            db.execute("SELECT idem_import(scope, 'k', 200) FROM unnest('{1, 2, x}'::text[]) scope")
        assert look_up(db, "1", "k").outcome == "absent"
    assert value(sharded[0], "SELECT count(*) FROM payments") == 0


def test_an_import_on_another_node_never_makes_a_second_payment(sharded):
    observer, importer, payer = sharded
    statement = "SELECT idem_import('42', %s, 201, 'old')"

    # The reservation is only a lock on the payer's node, so the import wins and the request fails.
    with raises("40001"), payer.transaction():
        assert value(payer, "SELECT outcome FROM idem_reserve('42', 'first', '')") == "new"
        payer.execute("INSERT INTO payments (tenant) VALUES (42)")
        assert look_up(payer, "42", "first").outcome == "in_progress"
        assert look_up(observer, "42", "first").outcome == "absent"
        assert value(importer, statement, "first")
        payer.execute("SELECT idem_complete('42', 'first', 201)")
    assert look_up(payer, "42", "first") == ("replay", 201, "old")

    with payer.transaction():
        assert work(payer, "42", "second") == "new"
        importing = in_background(value, importer, statement, "second")
        wait_until(lambda: value(observer, "SELECT count(*) FROM citus_lock_waits"))
    assert importing.result() is False
    assert value(observer, "SELECT array_agg(key) FROM payments") == ["second"]


def test_a_lease_is_settled_and_shown_from_every_node(sharded):
    for node, db in enumerate(sharded):
        key = f"from-{node}"
        with db.transaction():
            db.execute("SELECT idem_checkpoint('42', key, token, '{\"step\": 1}') "
                       "FROM idem_reserve('42', %s, '', lease => '1 h')", (key,))
            db.execute("SELECT idem_settle()")
            assert work(db, "42", key) == "in_progress"
        assert value(db, "SELECT idem_redact('42', %s)", key) == 0
        for other in sharded:
            assert not value(other, "SELECT idem_import('42', %s, 200)", key)
            assert row(other, "SELECT outcome, progress, token FROM idem_lookup('42', %s)",
                       key) == ("in_progress", {"step": 1}, None)


def test_a_synchronous_replay_writes_where_the_key_is(nodes, sharded):
    """A commit that wrote nothing would not wait for that node's standby."""
    assert pay(sharded[0], "42", "k") == "new"
    locker = "SELECT xmax::text FROM idem_store.sharded_keys WHERE tenant = 42"
    for node, db in zip(nodes, sharded):
        before = value(db, locker)
        assert pay(db, "42", "k") == "replay" and value(db, locker) == before

        # There is no standby to answer, so the replay is rolled back.
        node.reload({"synchronous_standby_names": "missing"})
        wait_until(lambda: value(db, "SHOW synchronous_standby_names"))
        with db.transaction(force_rollback=True):
            assert work(db, "42", "k") == "replay" and value(db, locker) != before
        with db.transaction(force_rollback=True):
            db.execute("SET TRANSACTION READ ONLY")
            assert look_up(db, "42", "k").outcome == "replay"
        node.reload({"synchronous_standby_names": ""})
        wait_until(lambda: not value(db, "SHOW synchronous_standby_names"))


def test_pg_monitor_reads_figures_and_no_keys_on_every_node(nodes, database, sharded):
    coordinator = sharded[0]
    for tenant in range(10):
        pay(coordinator, str(tenant), "k", ttl="1 us" if tenant < 3 else None)
    coordinator.execute("SELECT idem_reserve('42', 'lapsed', '', lease => '1 us')")
    coordinator.execute("CREATE ROLE exporter LOGIN; GRANT pg_monitor TO exporter")

    for node in nodes:
        with node.connect(database, "exporter") as db:
            assert row(db, "SELECT keys, expired, abandoned FROM idem_status()") == (11, 3, 1)
            assert value(db, "SELECT count FROM idem_stats() WHERE name = 'new'") == (
                11 if node is nodes[0] else 0)
            for query in ("SELECT idem_lookup('5', 'k')", "TABLE idem_store.sharded_keys"):
                with raises("42501"):
                    db.execute(query)


def test_a_client_is_forgotten_on_the_node_that_counted_it(sharded):
    for db in sharded:
        db.execute("SELECT idem_api_version_set('v1'); SELECT idem_api_use('v1', 'app')")
    assert [value(db, "SELECT idem_api_forget('app')") for db in sharded] == [1, 1, 1]
