"""Reading a table that is rewritten meanwhile.

ALTER TABLE and pg_repack write every row again, and an older snapshot sees none of the copies.
"""

import pytest

from caching import fill, get, invalidate, put
from support.sql import value, wait_until_waiting
from support.threads import in_background


def during_rewrite(connect, table, function, *arguments):
    """Call a function that waits for the table's lock, until a rewrite of it commits."""
    rewriter, caller = connect(), connect()
    with rewriter.transaction():
        rewriter.execute(f"ALTER TABLE idem_store.{table} ADD COLUMN padding float8"
                         " DEFAULT random()")
        calling = in_background(function, caller, *arguments)
        wait_until_waiting(connect(), caller.info.backend_pid)
    return calling.result()


@pytest.mark.parametrize("table", ["cache_entries", "cache_invalidations"])
@pytest.mark.parametrize("invalidated, outcome", [(True, "fill"), (False, "hit")])
def test_a_get(connect, db, table, invalidated, outcome):
    fill(db)
    if invalidated:
        invalidate(db)
    assert during_rewrite(connect, table, get).outcome == outcome


@pytest.mark.parametrize("table", ["cache_entries", "cache_invalidations"])
@pytest.mark.parametrize("invalidated", [True, False])
def test_a_put(connect, db, table, invalidated):
    token = get(db).token
    if invalidated:
        invalidate(db)
    assert during_rewrite(connect, table, put, token) != invalidated


def test_a_purge_between_finding_a_value_and_checking_it(connect, db):
    fill(db)
    invalidate(db)
    other, reader = connect(), connect()
    with db.transaction():
        db.execute("LOCK idem_store.cache_invalidations")
        reading = in_background(get, reader)
        wait_until_waiting(other, reader.info.backend_pid)
        other.execute("DELETE FROM idem_store.cache_entries")
        assert value(db, "SELECT idem_purge()") == 0
    assert reading.result().outcome == "fill"


@pytest.mark.parametrize("when", ["during the call", "since the snapshot"])
@pytest.mark.parametrize("table, query, answer", [
    ("keys", "SELECT outcome FROM idem_reserve('s', 'k', '{}')", "replay"),
    ("grants", "SELECT idem_revoke('pg_signal_backend')", True),
    ("api_versions", "SELECT outcome FROM idem_api_use('v1')", "current"),
    ("api_usage", "SELECT sum(requests) FROM idem_api_usage()", 1),
    ("cache_entries", "SELECT idem_cache_forget()", 1),
    ("cache_invalidations", "SELECT outcome FROM idem_cache_get('s', 'k')", "fill")])
def test_every_table(connect, db, when, table, query, answer):
    fill(db)
    invalidate(db)
    db.execute("""
        SELECT idem_reserve('s', 'k', '{}'), idem_complete('s', 'k', 201, 'paid');
        SELECT idem_grant('pg_signal_backend'), idem_api_version_set('v1'), idem_api_use('v1')""")
    if when == "during the call":
        assert during_rewrite(connect, table, value, query) == answer
    else:
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        connect().execute(f"ALTER TABLE idem_store.{table} ADD COLUMN padding float8"
                          " DEFAULT random()")
        assert value(db, query) == answer
