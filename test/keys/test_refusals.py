"""Set-ups under which a key could not be kept are refused, and never silently ignored."""

import psycopg
import pytest

from support.errors import raises
from support.payments import pay
from support.sql import row, value
from support.threads import in_background

WRITES = [
    "idem_reserve('alice', 'k', '')", "idem_reserve('alice', 'k', '', lease => '1 h')",
    "idem_http_reserve('alice', 'POST', '/', 'k', '')", "idem_resume('alice', 'k')",
    "idem_complete('alice', 'k', 200)", "idem_release('alice', 'k')",
    "idem_checkpoint('alice', 'k', 1)", "idem_once('alice', '{k}')",
    "idem_webhook_receive('alice', 'github', '{}', '', '{secret}')", "idem_forget('alice', 'k')",
    "idem_forget_scope('alice')", "idem_reset()", "idem_purge()", "idem_grant('pg_monitor')",
    "idem_revoke('pg_monitor')"]
OTHER_WRITES = [
    "idem_cache_get('s', 'k')", "idem_cache_put('s', 'k', 1, '', '1 h')",
    "idem_cache_release('s', 'k', 1)", "idem_cache_invalidate('s', 'k')",
    "idem_cache_invalidate_tag('t')", "idem_cache_forget()", "idem_api_version_set('v1')",
    "idem_api_use('v1')"]


@pytest.mark.parametrize("workers", [0, 2], ids=["in the leader", "in a worker"])
def test_nothing_writes_in_a_parallel_plan(cluster, db, edition, workers):
    force = "debug_parallel_query" if cluster.installation.major >= 16 else "force_parallel_mode"
    db.execute("""CREATE FUNCTION mislabelled(call text) RETURNS void PARALLEL SAFE
                  LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || call; END $$""")
    pay(db, "something to erase")
    db.execute(f"SET {force} = on; SET max_parallel_workers = {workers}")
    calls = WRITES + OTHER_WRITES
    if edition == "portable":
        calls = [call for call in WRITES if not call.startswith(("idem_resume", "idem_webhook"))]
    for call in calls:
        # PL/pgSQL is stopped by the server's own checks, some of which have no SQLSTATE, and only
        # where it comes to write.  The two calls that are left out answer before that.
        with (pytest.raises(psycopg.Error, match="parallel") if edition == "portable"
              else raises("25000")):
            db.execute(f"SELECT mislabelled($call${call}$call$)")


def test_a_lease_does_not_wait_for_the_purge_of_its_expired_key(connect, db):
    lease = "SELECT outcome FROM idem_reserve('alice', 'k', '', lease => '1 h')"
    pay(db, "k", ttl="1 us")
    purger = connect()
    with purger.transaction():
        assert value(purger, "SELECT idem_purge()") == 1
        assert in_background(value, db, lease).result(20) == "in_progress"
    assert value(db, lease) == "new"


def test_a_prepared_transaction_has_no_pid_though_its_connection_lives_on(connect, db):
    db.execute("BEGIN")
    pay(db, "k")
    db.execute("PREPARE TRANSACTION 'holder of k'")
    try:
        assert row(connect(), "SELECT state, holder_pid FROM idem_inspect('alice', 'k')") \
            == ("in_progress", None)
    finally:
        db.execute("ROLLBACK PREPARED 'holder of k'")


def test_row_level_security_is_refused_for_those_to_whom_it_applies(db):
    with db.transaction(force_rollback=True):
        db.execute("""CREATE ROLE confined; SELECT idem_grant('confined');
                      ALTER TABLE idem_store.keys ENABLE ROW LEVEL SECURITY""")
        assert pay(db, "k").outcome == "new"
        db.execute("SET LOCAL ROLE confined")
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="row-level"):
            pay(db, "k")
