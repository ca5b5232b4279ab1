"""Updating either edition while it is in use, as in a rolling deploy."""

import contextlib
import http.client
import json
import os
import shutil
from pathlib import Path

import pytest

from harness import ROOT, Cluster, portable_script, run
from harness.node import packages
from harness.program import Program
from harness.python import frameworks_python
from moving import ROLES, reserve
from support.catalog import differences, read_catalog
from support.payments import PAYMENTS, crowd_paying, pay
from support.releases import LATEST, UPDATE, check_out_release, released_portable_script
from support.sql import value

SHOPS = Path(__file__).with_name("shops_of_1_1_0")
MOVE = (ROOT / "src/portable/move_to_extension.sql").read_text()
KEYS = "SELECT * FROM idem_store.keys WHERE scope = 'alice' ORDER BY kind, key"


@pytest.fixture(scope="module")
def cluster(installation):
    with Cluster(installation) as server:
        server.value(ROLES)
        yield server


@pytest.fixture
def database(cluster):
    yield cluster.create_database("OWNER owner", extension=False)
    cluster.drop_databases()


@pytest.fixture
def owner(connect):
    return connect(user="owner")


def install_release(owner, edition, release=LATEST):
    """Returns the statement that updates it."""
    owner.execute(released_portable_script(release) if edition == "portable"
                  else f"CREATE EXTENSION idempotency VERSION '{release}'")
    owner.execute(f"""{PAYMENTS}; GRANT ALL ON payments, payments_id_seq TO app;
                      SELECT idem_grant('app')""")
    return portable_script() if edition == "portable" else UPDATE


@pytest.mark.parametrize("edition, release", [
    ("extension", "1.0.0"), ("extension", "1.1.0"), ("portable", "1.1.0")])
def test_requests_go_on_and_what_was_stored_stays(connect, owner, edition, release):
    update = install_release(owner, edition, release)
    owner.execute("SET lock_timeout = '60s'")
    app, *crowd = (connect(user="app") for _ in range(4))
    pay(app, "paid")
    token = reserve(app, "leased", "1 h").token
    keys = owner.execute(KEYS).fetchall()

    with crowd_paying(crowd) as errors, app.transaction():
        assert reserve(app, "open").outcome == "new"
        owner.execute(update)
        assert owner.execute(KEYS).fetchall() == keys
        assert reserve(connect(user="app"), "open").outcome == "in_progress"
        app.execute("SELECT idem_store.http_complete('alice', 'open', 201, '', '{}')")

    # A call that is inside the old functions at that instant may miss a helper that was dropped.
    assert len(errors) <= (len(crowd) if edition == "portable" else 0), errors

    app.execute("SELECT idem_complete('alice', 'leased', 201, token => %s)", (token,))
    assert {pay(app, key).outcome for key in ("paid", "leased", "open")} == {"replay"}


@pytest.mark.parametrize("updater", ["owner", "postgres"])
def test_an_updated_portable_catalog_equals_a_fresh_one(cluster, connect, owner, updater):
    with cluster.connect(cluster.create_database("OWNER owner", extension=False), "owner") as fresh:
        for db, script in ((owner, released_portable_script(LATEST)), (fresh, portable_script())):
            db.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO stranger")
            db.execute(script)
            db.execute("""SELECT idem_grant('app'), idem_store.set_default('ttl', '2d');
                          CREATE FUNCTION idem_store.theirs() RETURNS int RETURN 1;
                          REVOKE ALL ON FUNCTION idem_store.theirs FROM stranger;
                          CREATE VIEW retry AS SELECT * FROM idem_reserve('s', 'k', '')""")
        db = connect(user=updater)
        with db.transaction():
            db.execute(portable_script())
            assert value(db, "SELECT current_user") == updater
        found = differences(read_catalog(owner), read_catalog(fresh))
        assert not found, "updated and fresh differ in\n" + "\n".join(found)


def test_the_released_portable_edition_moves_to_the_extension(connect, owner):
    install_release(owner, "portable")
    app = connect(user="app")
    pay(app, "paid")
    owner.execute(MOVE)
    assert value(owner, "SELECT to_regproc('idem_store.portable_version')") is None
    assert [pay(app, key).outcome for key in ("paid", "next")] == ["replay", "new"]


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """The commands that start an application on each of the released packages."""
    if "IDEM_MATRIX" in os.environ:
        pytest.skip("the released packages are tried by make test only")
    clients = check_out_release(tmp_path_factory.mktemp("shops") / "source", LATEST) / "clients"
    node, python = clients / "node", clients / "python"

    (node / "node_modules").symlink_to(packages("clients/node") / "node_modules")
    run("sh", "-c", "node_modules/.bin/tsc --noCheck && node embed.js", cwd=node)
    (python / "pg_idempotency/portable.sql").write_text(released_portable_script(LATEST))
    return [["node", shutil.copy(SHOPS / "shop.mjs", node)],
            [frameworks_python(), shutil.copy(SHOPS / "released_shop.py", python)]]


def post(shop, path, key):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", shop.port)) as connection:
        connection.request("POST", path, "", {"Idempotency-Key": key})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


@pytest.mark.parametrize("edition", ["extension", "portable"])
def test_the_released_packages_go_on_working(cluster, database, owner, shops, tmp_path, edition):
    update = install_release(owner, edition)
    environment = {**cluster.environment(database), "PGUSER": "app"}
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(Program(shop, tmp_path, environment)) for shop in shops]
        paid = [post(shop, "/payments", "before") for shop in running]
        assert paid == [(201, {"id": 1}), (201, {"id": 2})]
        assert [post(shop, "/charges", "across")[0] for shop in running] == [503, 503]

        owner.execute(update)
        for shop, first in zip(running, paid):
            assert post(shop, "/payments", "before") == first
            assert post(shop, "/charges", "across") == (201, {"chargedIn": 1})
            shop.restart()
            assert post(shop, "/payments", "after") == post(shop, "/payments", "after") != first
            assert post(shop, "/charges", "later")[0] == 503
            assert post(shop, "/charges", "later") == (201, {"chargedIn": 1})
    assert value(owner, "SELECT count(*) FROM payments") == 8
    assert value(owner, "SELECT to_regproc('idem_http_final')")
