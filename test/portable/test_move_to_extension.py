"""Moving a database from the portable edition to the extension, as an owner who is no superuser."""

import shlex

import psycopg
import pytest

from harness import ROOT, portable_script
from support.catalog import differences, read_catalog
from support.errors import raises
from support.pages import changed, code_of
from support.payments import PAYMENTS, crowd_paying, pay
from support.scheduler import cron_settings, offer_cron
from support.sql import row, value, wait_until_waiting
from support.threads import in_background

MOVE = (ROOT / "src/portable/move_to_extension.sql").read_text()
OWNER, APP, STRANGER = "move_owner", "move_app", "move_stranger"
KEYS = "SELECT * FROM idem_store.keys ORDER BY scope, kind, key"
LEASE = "SELECT * FROM idem_reserve('alice', %s, '{}', lease => %s)"


@pytest.fixture(scope="module")
def roles(cluster):
    for role in (OWNER, APP, STRANGER):
        cluster.value(f"CREATE ROLE {role} LOGIN")


@pytest.fixture
def database(cluster, roles):
    name = cluster.create_database(f"OWNER {OWNER}", extension=False)
    with cluster.connect(name, OWNER) as db:
        db.execute(portable_script())
        db.execute(f"""{PAYMENTS}; GRANT ALL ON payments, payments_id_seq TO {APP};
                       SELECT idem_grant('{APP}')""")
    yield name
    cluster.value(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def owner(connect):
    return connect(user=OWNER)


def has_moved(db):
    return value(db, "SELECT count(*) FROM pg_extension WHERE extname = 'idempotency'") == 1


def warnings_of_move(db):
    said = []
    db.add_notice_handler(lambda notice: said.append(notice.message_primary))
    db.execute(MOVE)
    return said


def start_move(owner, db, script=MOVE):
    """Return once the move waits for a lock."""
    move = in_background(owner.execute, script)
    wait_until_waiting(db, owner.info.backend_pid)
    return move


def test_keys_leases_and_grants_are_kept(cluster, database, connect, owner):
    app = connect(user=APP)
    pay(app, "paid")
    live, lapsed = row(app, LEASE, "live", "1 h"), row(app, LEASE, "lapsed", "1 h")
    app.execute("SELECT idem_checkpoint('alice', 'lapsed', %s, '[1]', '0')", (lapsed.token,))
    app.execute("SELECT idem_once('queue', '{m}'), idem_import('alice', 'old', 200, 'x'::bytea)")
    keys = owner.execute(KEYS).fetchall()

    command = changed(code_of("moving.md", "move_to_ext", "sh"), "-U owner shop", f"-U {OWNER}")
    cluster.client(*shlex.split(command), database=database, cwd=ROOT)

    assert has_moved(owner) and len(keys) == 5 and owner.execute(KEYS).fetchall() == keys
    assert pay(app, "paid").body == "paid 1" and pay(app, "next").outcome == "new"
    assert value(app, "SELECT array_agg(key ORDER BY id) FROM payments") == ["paid", "next"]
    assert row(app, LEASE, "live", "1 h").outcome == "in_progress"
    app.execute("SELECT idem_complete('alice', 'live', 201, token => %s)", (live.token,))
    resumed = row(app, LEASE, "lapsed", "1 h")
    assert (resumed.outcome, resumed.attempt, resumed.progress) == ("resumed", 2, [1])
    with raises("ID004"):
        app.execute("SELECT idem_release('alice', 'lapsed', %s)", (lapsed.token,))
    with raises("42501"):
        pay(connect(user=STRANGER), "paid")


def test_the_result_is_a_fresh_install_and_a_second_run_does_nothing(cluster, owner, db):
    owner.execute("SET search_path = nowhere")
    owner.execute(MOVE)
    assert warnings_of_move(owner) == ["this database has the idempotency extension already"]
    assert value(owner, "SHOW search_path") == "nowhere"

    name = cluster.create_database(f"OWNER {OWNER}", extension=False)
    with cluster.connect(name, OWNER) as fresh:
        fresh.execute(f"""CREATE EXTENSION idempotency; {PAYMENTS};
                          GRANT ALL ON payments, payments_id_seq TO {APP}""")
        assert differences(read_catalog(db), read_catalog(fresh)) == []


def test_every_column_keeps_its_default_in_a_schema_of_any_name(cluster, roles):
    with cluster.connect(cluster.create_database(f"OWNER {OWNER}", extension=False), OWNER) as db:
        db.execute('CREATE SCHEMA "Our; API"; SET search_path = "Our; API"')
        db.execute(portable_script())
        db.execute("""
            CREATE TABLE "a b" (n int, "c'd" uuid DEFAULT idem_current_key()::uuid)
                PARTITION BY LIST (n);
            CREATE TABLE same PARTITION OF "a b" FOR VALUES IN (1);
            CREATE TABLE other PARTITION OF "a b" ("c'd" DEFAULT gen_random_uuid()) DEFAULT;
            CREATE VIEW shown AS TABLE same;
            ALTER VIEW shown ALTER "c'd" SET DEFAULT md5(idem_current_key())::uuid;
            CREATE FUNCTION idem_of_our_own() RETURNS int LANGUAGE sql AS 'SELECT 7'""")
        query = "SELECT adrelid, pg_get_expr(adbin, adrelid) FROM pg_attrdef ORDER BY 1"
        before = db.execute(query).fetchall()
        db.execute(MOVE)
        assert has_moved(db) and len(before) == 4 and db.execute(query).fetchall() == before
        assert value(db, "SELECT idem_of_our_own()") == 7


def test_the_owners_defaults_become_the_databases(database, connect, db):
    db.execute(f"ALTER DATABASE {database} SET idempotency.event_ttl = '50d'")
    owner = connect(user=OWNER)
    for default in (("ttl", "7d"), ("event_ttl", "40d"), ("purge_batch_size", "5")):
        owner.execute("SELECT idem_store.set_default(%s, %s)", default)
    assert warnings_of_move(owner) == ["idempotency.purge_batch_size is no longer '5'",
                                       "idempotency.ttl is '7d' only for new connections"]
    for scope, app in (("new connection", connect(user=APP)), ("old connection", owner)):
        pay(app, "k", scope=scope)
        app.execute("SELECT idem_once(%s, '{m}')", (scope,))
    assert [(key.expires_at - key.created_at).days for key in owner.execute(KEYS)] == [50, 7, 50, 1]


def test_a_role_that_lost_its_grant_does_not_get_it_back(connect, owner):
    owner.execute(f"REVOKE ALL ON ALL FUNCTIONS IN SCHEMA idem_store FROM {APP}")
    owner.execute(MOVE)
    with raises("42501"):
        pay(connect(user=APP), "k")


DEPENDENTS = {
    "view public.v": "CREATE VIEW v AS SELECT * FROM idem_status()",
    "column r of table public.t": "CREATE TABLE t (r idem_result[])",
    "column f of table public.t":
        "CREATE TABLE t (f bytea GENERATED ALWAYS AS (idem_fingerprint('1'::text)) STORED)",
    "index public.i": "CREATE INDEX i ON payments (idem_downstream_key('s', key))",
    "type public.d": "CREATE DOMAIN d AS text DEFAULT idem_current_key()",
    "function public.f()": "CREATE FUNCTION f() RETURNS idem_result RETURN idem_lookup('s', 'k')",
    "table idem_store.t": "CREATE TABLE idem_store.t ()",
    "function idem_store.f()": "CREATE FUNCTION idem_store.f() RETURNS int RETURN 1",
    "function public.idem_etag(integer)":
        "CREATE FUNCTION idem_etag(int) RETURNS int RETURN 1",
    "index idem_store.i": "CREATE INDEX i ON idem_store.keys (status)",
    "constraint c on table idem_store.keys":
        "ALTER TABLE idem_store.keys ADD CONSTRAINT c CHECK (status > 0)",
    "policy p on table idem_store.keys": "CREATE POLICY p ON idem_store.keys USING (true)",
    "trigger t on table idem_store.keys": """CREATE TRIGGER t BEFORE UPDATE ON idem_store.keys
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
    "in publication p": "CREATE PUBLICATION p FOR TABLE idem_store.keys",
}


def test_any_other_dependent_object_is_named_and_nothing_changes(owner):
    pay(owner, "k")
    for name, definition in DEPENDENTS.items():
        with pytest.raises(psycopg.errors.DependentObjectsStillExist) as caught:
            owner.execute(f"{definition}; {MOVE}")
        assert name in caught.value.diag.message_primary
    assert not has_moved(owner) and pay(owner, "k").outcome == "replay"

    owner.execute("CREATE VIEW v AS SELECT keys FROM idem_status()")
    owner.execute(f"DROP VIEW v; {MOVE}; CREATE VIEW v AS SELECT keys FROM idem_status()")
    assert has_moved(owner) and value(owner, "TABLE v") == 1


def test_refusals(cluster, portable_cluster, connect, owner):
    pay(owner, "k")
    with raises("42501"):
        connect(user=APP).execute(MOVE)
    with raises("25000"):
        connect(user=OWNER, options="-c default_transaction_isolation=serializable").execute(MOVE)
    for change in (
        "ALTER TABLE idem_store.keys ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "CREATE OR REPLACE FUNCTION idem_store.portable_version() RETURNS text RETURN '99.0.0'",
    ):
        with raises("55000"):
            owner.execute(f"{change}; {MOVE}")
    assert not has_moved(owner) and pay(owner, "k").outcome == "replay"

    with pytest.raises(psycopg.Error, match="does not have the portable edition"):
        cluster.value(MOVE, database=cluster.create_database(extension=False))
    with pytest.raises(psycopg.Error, match="does not offer version"):
        portable_cluster.value(MOVE, database=portable_cluster.create_database())


def test_the_move_waits_for_an_open_request_and_keeps_its_key(connect, owner, db):
    app = connect(user=APP)
    with app.transaction():
        app.execute("SELECT idem_reserve('alice', 'k', '{}')")
        move = start_move(owner, db)
        app.execute("INSERT INTO payments DEFAULT VALUES")
        app.execute("SELECT idem_complete('alice', 'k', 201, 'first')")
    move.result()
    assert has_moved(owner) and pay(app, "k").body == "first"


@pytest.mark.parametrize("script, claimed_again", [
    pytest.param(MOVE, [], id="as shipped"),
    pytest.param(changed(MOVE, "IN ARRAY locks", "IN ARRAY locks[:0]"), [("m",)],
                 id="without the locks")])
def test_a_key_that_commits_during_the_move_is_kept(connect, owner, db, script, claimed_again):
    app = connect(user=APP)
    with app.transaction():
        app.execute("SELECT idem_once('queue', '{m}')")
        move = start_move(owner, db, script)
    move.result()
    assert app.execute("SELECT idem_once('queue', '{m}')").fetchall() == claimed_again


QUEUED = [
    "SELECT idem_reserve('alice', 'k', '{}')",
    "SELECT idem_reserve('alice', 'k', '{}', wait => '10 s')",
    "SELECT idem_reserve('alice', 'k', '{}', lease => '1 h')",
    "SELECT idem_http_reserve('alice', 'POST', '/', 'k', '{}')",
    "SELECT idem_once('alice', '{k}')",
    "SELECT idem_import('alice', 'k', 200)",
    "SELECT idem_complete('alice', 'leased', 200, token => TOKEN)",
    "SELECT idem_checkpoint('alice', 'leased', TOKEN)",
    "SELECT idem_release('alice', 'leased', TOKEN)",
]


@pytest.mark.parametrize("warm", [False, True], ids=["first call", "plans cached"])
def test_a_call_that_is_queued_behind_the_move_fails_and_writes_nothing(connect, owner, db, warm):
    """If it went on, it would hold a lock that the extension's requests do not look at."""
    token = row(owner, LEASE, "leased", "1 h").token
    calls = {connect(user=APP): call.replace("TOKEN", str(token)) for call in QUEUED}
    keys = owner.execute(KEYS).fetchall()
    for app, call in list(calls.items()) * (7 * warm):
        with app.transaction(force_rollback=True):
            app.execute(call)

    with owner.transaction():
        owner.execute(MOVE)
        queued = []
        for app, call in calls.items():
            app.execute("BEGIN")
            queued.append(in_background(app.execute, call))
            wait_until_waiting(db, app.info.backend_pid)

    for (app, call), outcome in zip(calls.items(), queued):
        assert isinstance(outcome.exception(), psycopg.DatabaseError), call
        app.execute("COMMIT")
    assert owner.execute(KEYS).fetchall() == keys
    for app, call in calls.items():
        with app.transaction(force_rollback=True):
            app.execute(call)


def test_a_snapshot_from_before_the_move_still_replays(connect, owner):
    app = connect(user=APP)
    pay(app, "k")
    app.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner.execute(MOVE)
    app.execute("SELECT FROM payments")
    assert pay(app, "k").body == "paid 1"


def test_a_move_that_times_out_lets_the_requests_go_on(connect, owner):
    app = connect(user=APP)
    owner.execute("SET lock_timeout = '50ms'")
    with app.transaction(force_rollback=True):
        app.execute("SELECT idem_reserve('alice', 'k', '{}')")
        with raises("55P03"):
            owner.execute(MOVE)
    assert pay(app, "k").outcome == "new" and not has_moved(owner)


@pytest.mark.parametrize("first", ["SELECT FROM payments", "SELECT FROM idem_inspect('alice')"])
def test_a_request_that_began_elsewhere_finishes_before_the_move(connect, owner, db, first):
    app = connect(user=APP)
    db.execute(f"GRANT {OWNER} TO {APP}")
    with app.transaction():
        app.execute(first)
        move = start_move(owner, db)
        pay(app, "k")
    db.execute(f"REVOKE {OWNER} FROM {APP}")
    move.result()
    assert has_moved(owner) and pay(app, "k").outcome == "replay"


def test_a_request_that_comes_during_the_copy_does_not_deadlock_it(connect, owner, db):
    pause = "INSERT INTO idem_store.keys"
    app = connect(user=APP)
    pay(app, "warm")
    db.execute("SELECT pg_advisory_lock(1)")
    move = start_move(owner, db, changed(MOVE, pause, f"PERFORM pg_advisory_xact_lock(1); {pause}"))
    request = in_background(pay, app, "k")
    wait_until_waiting(db, app.info.backend_pid)
    db.execute("SELECT pg_advisory_unlock(1)")
    move.result()
    assert request.exception().sqlstate != "40P01"
    assert pay(app, "k").outcome == "new"


def test_retrying_clients_pay_once_for_each_key(connect, owner):
    with crowd_paying([connect(user=APP) for _ in range(4)]):
        owner.execute(MOVE)
    assert has_moved(owner)


def test_the_job_of_pg_cron_goes_and_others_stay(installation, start_cluster):
    server = start_cluster(cron_settings(installation))
    with offer_cron(server) as owner:
        owner.execute(portable_script())
        owner.execute("SELECT cron.schedule('report', '0 0 1 1 *', 'SELECT 1')")
        assert value(owner, "SELECT count(*) FROM cron.job") == 2
        owner.execute(MOVE)
        assert owner.execute("SELECT jobname FROM cron.job").fetchall() == [("report",)]

        # A job that the move could not see does no harm.
        with raises("42883"):
            owner.execute("CALL idem_store.drain()")
