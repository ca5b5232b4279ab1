"""A database owner who is no superuser, and the roles that it lets in."""

import pytest

from support import PAYMENTS, pay, raises, row, value


@pytest.fixture
def roles(cluster):
    """An owner, an application, and a way to make the owner's databases."""
    databases = []

    def create():
        databases.append(cluster.create_database("OWNER keys_owner", extension=False))
        return databases[-1]

    cluster.value("CREATE ROLE keys_owner LOGIN; CREATE ROLE keys_app LOGIN")
    yield create
    for database in databases:
        cluster.value(f"DROP DATABASE {database} WITH (FORCE)")
    cluster.value("DROP ROLE keys_owner, keys_app")


def test_the_owner_installs_dumps_and_restores_again_and_again(cluster, roles):
    database = roles()
    with cluster.connect(database, "keys_owner") as owner:
        owner.execute(f"CREATE EXTENSION idempotency; {PAYMENTS};"
                      "GRANT ALL ON payments, payments_id_seq TO keys_app;"
                      "SELECT idem_grant('keys_app')")
        pay(owner, "k")
        tokens = [row(owner, "SELECT * FROM idem_reserve('alice', 'l', '', lease => '1 us')").token]

    # Each copy is made before a takeover, whose token the copy must not hand out again.
    for _ in range(2):
        dump = cluster.client("pg_dump", "-U", "keys_owner", database=database)
        tokens.append(cluster.value("SELECT token FROM idem_resume('alice', 'l')",
                                    database=database))
        database = roles()
        cluster.client("psql", "-X", "-U", "keys_owner", "-v", "ON_ERROR_STOP=1",
                       database=database, input=dump)
        with cluster.connect(database, "keys_app") as app:
            assert pay(app, "k").body == "paid 1"
            tokens.append(value(app, "SELECT token FROM idem_resume('alice', 'l')"))
    assert tokens == sorted(set(tokens))


def test_a_grant_and_its_end_reach_an_open_connection(cluster, roles, set_up):
    database = roles()
    with cluster.connect(database, "keys_owner") as owner, \
            cluster.connect(database, "keys_app") as app:
        owner.execute("CREATE EXTENSION idempotency")
        set_up(cluster, database)
        for key in "ab":
            with raises("42501"):
                app.execute("SELECT idem_once('alice', '{}')")
            owner.execute("SELECT idem_grant('keys_app')")
            assert value(app, "SELECT idem_once('alice', ARRAY[%s])", key) == key
            owner.execute("SELECT idem_revoke('keys_app')")
