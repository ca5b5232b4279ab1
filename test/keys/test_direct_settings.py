"""Settings that were made while the library was not loaded, and so went unchecked."""

import psycopg
import pytest

from harness import wait_until
from support.errors import raises
from support.payments import pay
from support.sql import value

DAYS_LEFT = """SELECT round(extract(epoch FROM expires_at - created_at) / 86400)
               FROM idem_inspect('alice', 'k')"""


@pytest.mark.parametrize("wrong", ["7 days", "1 week", "0", "-1", "400000d"])
def test_an_unreadable_ttl_is_an_error_and_never_a_shorter_life(cluster, database, connect, wrong):
    cluster.value(f"ALTER DATABASE {database} SET idempotency.ttl = '{wrong}'")
    db = connect()
    for _ in range(2):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="'7d'"):
            pay(db, "k")

    # What does not use the setting goes on working.
    assert pay(db, "own ttl", ttl="1 h").outcome == "new"
    assert value(db, "SELECT idem_once('alice', '{m}')") == "m"

    db.execute("SET idempotency.ttl = '7d'")
    pay(db, "k")
    assert value(db, DAYS_LEFT) == 7
    db.execute("RESET ALL")
    with raises("22023"):
        pay(db, "other")


def test_so_is_an_unreadable_event_ttl(cluster, database, connect):
    cluster.value(f"ALTER DATABASE {database} SET idempotency.event_ttl = '90 days'")
    db = connect()
    with raises("22023"):
        db.execute("SELECT idem_once('alice', '{m}')")
    assert pay(db, "k").outcome == "new"


def test_an_unreadable_set_fails_until_it_is_undone(db):
    with raises("22023"), db.transaction():
        db.execute("SET LOCAL idempotency.ttl = '7 days'")
        pay(db, "k")
    pay(db, "k")
    assert value(db, DAYS_LEFT) == 1


@pytest.mark.parametrize("preload", ["", "idempotency"])
def test_a_mistake_in_the_configuration_file_is_cured_by_a_reload(start_cluster, set_up, preload):
    server = start_cluster({"shared_preload_libraries": preload, "idempotency.ttl": "7 days"})
    with server.connect(set_up(server, server.create_database())) as db:
        with raises("22023"):
            pay(db, "k")
        server.reload({"idempotency.ttl": "7d"})
        wait_until(lambda: value(db, "SHOW idempotency.ttl") == "7d")
        pay(db, "k")
        assert value(db, DAYS_LEFT) == 7
