"""The programs in examples/clients, on default driver settings, directly and through PgBouncer."""

import json
import os
import secrets
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, Cluster, run
from support.pooler import transaction_pool
from support.processes import npm_install
from support.sql import value

EXAMPLES = ROOT / "examples/clients"
JDBC_JAR = os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar")
PASSWORD = secrets.token_hex()

NOTE = 'a "quote", a \\ backslash,\na new line, \\n, \\x00, 100%s, $1 ? \'é\' 🎟'
DETAILS = ('{ "amount":4200.0,\r\n\t"note" : %s }' % json.dumps(NOTE, ensure_ascii=False)).encode()
SCAN = b"\\x00\0" + bytes(range(256)) + b"\0"


def paid(number):
    return b'{"id" : %d, "details" : %s}' % (number, DETAILS)


@pytest.fixture(scope="module")
def server(installation):
    """JDBC needs TCP, which any local user can reach, so this server asks for a password."""
    server = Cluster(installation, {"listen_addresses": "127.0.0.1"})
    (server.data / "pg_hba.conf").write_text(
        "local all all trust\nhost shop shop 127.0.0.1/32 scram-sha-256\n")
    with server:
        server.value(f"CREATE ROLE shop LOGIN PASSWORD '{PASSWORD}'")
        server.value("CREATE DATABASE shop OWNER shop")
        with server.connect("shop", "shop") as db:
            db.execute((EXAMPLES / "schema.sql").read_text())
        yield server


@pytest.fixture(scope="module")
def pgbouncer(server):
    with transaction_pool(server, "shop", "shop", PASSWORD) as port:
        yield port


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    for name in ("client.mjs", "package.json", "package-lock.json"):
        shutil.copy(EXAMPLES / name, folder)
    npm_install(folder)
    run("javac", "-J-XX:TieredStopAtLevel=1", "-cp", JDBC_JAR, "-d", folder,
        EXAMPLES / "Client.java")
    return {"psycopg": [sys.executable, EXAMPLES / "client.py"],
            "node": ["node", folder / "client.mjs"],
            "jdbc": ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{JDBC_JAR}:{folder}", "Client"]}


@pytest.fixture
def shop(server):
    with server.connect("shop", "shop") as db:
        db.execute("TRUNCATE payments, receipts RESTART IDENTITY; SELECT idem_reset()")
        yield db


@pytest.fixture(params=["direct", "pgbouncer"])
def call(request, server, commands):
    port = server.port if request.param == "direct" else request.getfixturevalue("pgbouncer")
    environment = {
        **server.environment("shop"), "PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "shop",
        "PGPASSWORD": PASSWORD,
        "JDBC_URL": f"jdbc:postgresql://127.0.0.1:{port}/shop?user=shop&password={PASSWORD}"}

    def call(driver, operation, data, *keys, fails=False):
        done = subprocess.run([*commands[driver], operation, "alice", *keys], input=data,
                              env=environment, capture_output=True, timeout=120)
        assert (done.returncode != 0) == fails, done.stderr.decode()
        return done.stderr if fails else done.stdout

    return call


each_driver = pytest.mark.parametrize("driver", ["psycopg", "node", "jdbc"])


@each_driver
def test_every_outcome_and_exact_json(shop, call, driver):
    # More than the five uses after which psycopg and JDBC would prepare a statement.
    keys = [f"key{number}" for number in range(1, 9)]
    with shop.transaction():
        shop.execute("SELECT idem_reserve('alice', 'used', '{}', 'pay')")
        shop.execute("SELECT idem_complete('alice', 'used', 201, 'private')")
    with shop.transaction(force_rollback=True):
        shop.execute("SELECT idem_reserve('alice', 'held', '{}', 'pay')")
        output = call(driver, "pay", DETAILS, *keys, *keys, "used", "held")

    assert output == b"".join(
        b"%s 201 %s\n" % (outcome, paid(number))
        for outcome in (b"new", b"replay") for number in range(1, 9)
    ) + b"mismatch 422 \nin_progress 409 \n"
    payments = shop.execute("SELECT idempotency_key, details ->> 'note' AS note FROM payments")
    assert sorted(payments) == [(key, NOTE) for key in keys]


@each_driver
def test_exact_bytes(shop, call, driver):
    assert call(driver, "upload", SCAN, "k", "k") == b"new 201 %s\nreplay 201 %s\n" % (SCAN, SCAN)
    assert shop.execute("SELECT scan FROM receipts").fetchall() == [(SCAN,)]
    # The request arrived whole too, or it would have another fingerprint.
    assert value(shop, "SELECT outcome FROM idem_reserve('alice', 'k', %s, 'upload')",
                 SCAN) == "replay"


def test_failed_work_frees_the_key_and_one_driver_replays_another(shop, call, commands):
    for driver in commands:
        assert b"invalid input syntax for type json" in call(driver, "pay", b"{", "k", fails=True)

    respelled = json.dumps({"note": NOTE, "amount": 4200}).encode()
    assert call("psycopg", "pay", DETAILS, "k") == b"new 201 %s\n" % paid(1)
    for driver in ("node", "jdbc"):
        assert call(driver, "pay", respelled, "k") == b"replay 201 %s\n" % paid(1)
    assert value(shop, "SELECT count(*) FROM payments") == 1
