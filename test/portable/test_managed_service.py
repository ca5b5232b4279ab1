"""The portable edition where a managed service puts it: behind a pooler, with pg_cron, on PGlite.

No server here has any of our files, and no owner is a superuser but PGlite's.
"""

import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path

import psycopg
import pytest

from harness import ROOT, portable_script, run, wait_until
from support.deliveries import deliver
from support.errors import raises
from support.pages import changed, code_of
from support.payments import PAYMENTS, pay
from support.pooler import transaction_pool
from support.processes import npm_install
from support.scheduler import cron_settings, offer_cron
from support.sql import row, value
from support.threads import together

README_PAYMENT = changed(code_of("../README.md", "idem_reserve"),
                         "CREATE EXTENSION idempotency;", "")
PASSWORD = secrets.token_hex()


@pytest.fixture
def edition():
    return "portable"


def test_the_readme_installs_it_and_pays(portable_cluster, tmp_path):
    lines = code_of("../README.md", "make portable", "sh")
    shutil.copytree(ROOT / "src", tmp_path / "src")
    for name in ("Makefile", "idempotency.control"):
        shutil.copy(ROOT / name, tmp_path)
    database, owner = portable_cluster.create_database(extension=False), portable_cluster.OWNER
    run("sh", "-ec", lines, cwd=tmp_path, env={
        "PATH": f"{portable_cluster.installation.bindir}:{os.environ['PATH']}",
        "PG_CONFIG": "false", "DATABASE_URL": portable_cluster.dsn(database, owner)})

    with portable_cluster.connect(database, owner) as db:
        db.execute(README_PAYMENT)
        assert value(db, "SELECT body FROM idem_lookup('user-42', '7f3c9a2e')") == '{"id": 1}'
        assert value(db, "SELECT key FROM payments") == "7f3c9a2e"


@pytest.fixture
def pooled(portable_cluster):
    """Open connections through PgBouncer, through which the edition was installed too."""
    database, owner = portable_cluster.create_database(extension=False), portable_cluster.OWNER

    def connect():
        return stack.enter_context(contextlib.closing(psycopg.connect(
            host="127.0.0.1", port=port, dbname=database, user=owner, password=PASSWORD,
            autocommit=True, prepare_threshold=None, row_factory=psycopg.rows.namedtuple_row)))

    with contextlib.ExitStack() as stack:
        port = stack.enter_context(transaction_pool(portable_cluster, database, owner, PASSWORD))
        connect().execute(f"{portable_script()} {PAYMENTS}")
        yield connect


def test_every_outcome_through_pgbouncer(pooled):
    db, other = pooled(), pooled()
    assert [pay(db, "k", request).outcome for request in ("1", "1", "2")] \
        == ["new", "replay", "mismatch"]
    with other.transaction(force_rollback=True):
        other.execute("SELECT idem_reserve('alice', 'held', '{}')")
        assert pay(db, "held").outcome == "in_progress"
    assert pay(db, "held").outcome == "new"
    assert [deliver("stripe").handle(db).outcome for _ in range(2)] == ["new", "duplicate"]


def test_a_lease_goes_from_one_server_connection_to_the_next(pooled):
    db = pooled()
    first = row(db, "SELECT token, pg_backend_pid() AS pid "
                    "FROM idem_reserve('alice', 'k', '{}', lease => '1 h')")
    assert value(db, "SELECT pg_backend_pid() FROM idem_checkpoint('alice', 'k', %s, '[1]', '0')",
                 first.token) != first.pid
    second = row(db, "SELECT * FROM idem_resume('alice', 'k')")
    assert (second.outcome, second.progress) == ("resumed", [1])
    with raises("ID004"):
        db.execute("SELECT idem_complete('alice', 'k', 201, token => %s)", (first.token,))
    db.execute("SELECT idem_complete('alice', 'k', 201, token => %s)", (second.token,))
    assert pay(db, "k").outcome == "replay"


def test_a_client_leaves_nothing_on_a_server_connection(pooled):
    db, gone = pooled(), pooled()
    pay(db, "paid")
    with raises("ID001"):
        db.execute("SELECT idem_reserve('alice', 'unfinished', '{}')")
    db.execute("SELECT idem_reserve('alice', 'leased', '{}', lease => '1 h')")
    gone.execute("BEGIN; SELECT idem_reserve('alice', 'dropped', '{}')")
    gone.close()

    wait_until(lambda: not value(db, """
        SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
        WHERE locktype = 'advisory' AND datname = current_database()"""))
    for _ in range(3):
        with raises("ID002"):
            db.execute("SELECT idem_current_key()")
    assert [pay(db, key).outcome for key in ("unfinished", "dropped")] == ["new", "new"]


def test_an_owners_default_and_the_purge_through_pgbouncer(pooled):
    db = pooled()
    for key in "abc":
        pay(db, key)
    db.execute("SELECT idem_store.set_default('ttl', '1ms')")
    for key in "def":
        pay(db, key)
    wait_until(lambda: value(db, "SELECT expired FROM idem_status()") == 3)
    db.execute("CALL idem_store.drain()")
    assert value(db, "SELECT string_agg(key, '') FROM idem_inspect('alice')") == "abc"


def test_more_clients_than_server_connections_pay_once_for_each_key(pooled):
    keys = [str(number) for number in range(20)]
    outcomes = together(lambda db: [pay(db, key).outcome for key in keys],
                        [pooled() for _ in range(8)])
    assert [of_key.count("new") for of_key in zip(*outcomes)] == [1] * len(keys)
    assert sorted(key for key, in pooled().execute("SELECT key FROM payments")) == sorted(keys)


@pytest.mark.release
def test_pg_cron_purges(installation, start_cluster):
    """It waits for the job's own schedule, and so for up to a minute."""
    server = start_cluster(cron_settings(installation))
    with offer_cron(server) as db:
        with db.transaction():
            for _ in range(2):
                db.execute(portable_script())
            db.execute("SELECT idem_once('queue', '{kept}')")
            db.execute("SELECT idem_once('queue', %s, '1 us')", (list(map(str, range(2500))),))
        assert value(db, "SELECT count(*) FROM cron.job") == 1

        ended = "SELECT * FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
        job = wait_until(lambda: row(db, ended), timeout=150)
        assert job.status == "succeeded", job
        assert row(db, "SELECT keys, expired FROM idem_status()") == (1, 0)


@pytest.mark.skipif("IDEM_MATRIX" in os.environ, reason="PGlite is tried by make test only")
def test_pglite(tmp_path):
    shutil.copytree(Path(__file__).with_name("pglite"), tmp_path, dirs_exist_ok=True)
    npm_install(tmp_path)
    report = run("node", "payments.mjs", cwd=tmp_path, timeout=300,
                 input=json.dumps({"edition": portable_script(), "readme": README_PAYMENT}))
    assert json.loads(report) == {
        "retry": 'replay {"id": 1}',
        "together": ["new", "replay a", "declined", "new", "new"],
        "shared": ["new", "ID003"],
        "withoutBegin": "ID001",
        "payments": ["7f3c9a2e", "a", "b", "c"],
        "idem_store.keys": ["7f3c9a2e", "a", "b", "c"]}
